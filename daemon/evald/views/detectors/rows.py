"""A table is one array to compute with, and is stored by the names of its rows."""

import numpy as np

from evald.views.facts import Floats


class Rows:
    def __init__(self, *names: str) -> None:
        self._names = names

    def named(self, table: Floats) -> dict[str, Floats]:
        return dict(zip(self._names, table, strict=True))

    def stacked(self, rows: dict[str, Floats]) -> Floats:
        return np.array([rows[name] for name in self._names])
