"""The partitions and files that predictions came from. A held row names its own in two bytes."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from evald.state.keyspace import Keyspace

_MOST = 2**16  # later ones are unknown


class OriginTable:
    """Code 0 and digest 0 stand for an origin that is not known."""

    def __init__(self, keyspace: Keyspace) -> None:
        self._keyspace = keyspace
        self.texts: dict[int, str] = keyspace.get("origins", {})  # by digest, in order of code
        self._index()

    def admit(self, texts: Mapping[int, str]) -> None:
        new = [(digest, text) for digest, text in texts.items() if digest not in self.texts]
        if new := new[: _MOST - len(self.digests)]:
            self.texts.update(new)
            self._keyspace.put("origins", self.texts)
            self._index()

    def codes(self, digests: NDArray[np.uint64]) -> NDArray[np.intp]:
        places = self.digests.searchsorted(digests, sorter=self._order)
        codes = self._order.take(places, mode="clip")
        return np.where(self.digests[codes] == digests, codes, 0)

    def _index(self) -> None:
        self.digests = np.array([0, *self.texts], np.uint64)  # by code
        self._order = np.argsort(self.digests)
