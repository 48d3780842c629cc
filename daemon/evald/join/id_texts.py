"""The text of ids, for a monitor with `show_ids`.

The event that completes a pair brings the text, so it is kept only until that event is applied.
A deadline brings none: with `default_label`, the text is stored for as long as its id is held.
"""

from collections.abc import Iterable, Mapping

from evald.config.monitor import Monitor
from evald.state.keyspace import Keyspace


class IdTexts:
    """Ids are named by their digests."""

    def __init__(self, monitor: Monitor, keyspace: Keyspace) -> None:
        self._keyspace = keyspace
        self._held = keyspace.under("held") if monitor.default_label is not None else None
        self._brought: Mapping[bytes, str] = keyspace.get("ahead", {})

    def bring(self, texts: Mapping[bytes, str], are_events_ahead: bool) -> None:
        self._brought = {**self._brought, **texts} if are_events_ahead else texts

    def hold(self, predicted: list[bytes]) -> None:
        if (held := self._held) is not None:
            for digest in self._brought.keys() & predicted:
                held.staged[held.prefix + digest] = self._brought[digest].encode()

    def of(self, digests: list[bytes]) -> list[str | None]:
        if (held := self._held) is None:
            return list(map(self._brought.get, digests))
        keys = [held.prefix + digest for digest in digests]
        stored = held.store.find(key for key in keys if key not in held.staged)
        texts = (held.staged.get(key, stored.get(key)) for key in keys)
        return [None if text is None else text.decode() for text in texts]

    def release(self, gone: Iterable[bytes]) -> None:
        if (held := self._held) is not None:
            held.staged.update(dict.fromkeys(held.prefix + digest for digest in gone))

    def save(self, ahead: list[bytes]) -> None:
        """`ahead` are the ids of the events that a checkpoint between two strides leaves."""
        self._keyspace.update("ahead", {d: self._brought[d] for d in ahead if d in self._brought})
