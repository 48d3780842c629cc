"""A value of any size, as consecutive records that fit Kafka's default limit.

Each key ends with the piece's number, and each value begins with how many pieces there are.

>>> records = list(cut(b"k", b"abcde", replaces_bytes=7, piece_bytes=3))
>>> [value and value[2:] for _, value in records]
[b'abc', b'de', None]
>>> pieces = Pieces()
>>> [pieces.add(offset, *record) for offset, record in enumerate(records)]
[None, (0, b'k', b'abcde'), None]
"""

from collections.abc import Iterator

PIECE_BYTES = 900_000


def cut(
    key: bytes, value: bytes | None, replaces_bytes: int, piece_bytes: int = PIECE_BYTES
) -> Iterator[tuple[bytes, bytes | None]]:
    """The pieces that only the last value had are deleted, or compaction would keep them."""
    count = 0 if value is None else max(1, -(-len(value) // piece_bytes))
    for number in range(max(1, count, -(-replaces_bytes // piece_bytes))):
        piece = (value or b"")[number * piece_bytes : (number + 1) * piece_bytes]
        yield key + number.to_bytes(2), count.to_bytes(2) + piece if number < count else None


class Pieces:
    """Compaction may leave some pieces of an outdated value, and those are passed over."""

    def __init__(self) -> None:
        self._held: list[bytes] = []
        self._key = b""
        self.start: int | None = None  # the offset of a value that is not yet whole

    def add(
        self, offset: int, key: bytes, value: bytes | None
    ) -> tuple[int, bytes, bytes | None] | None:
        """The first offset, the key and the value, once that is whole."""
        key, number = key[:-2], int.from_bytes(key[-2:])
        if number == 0:
            self._held, self._key, self.start = [], key, offset
        start, self.start = self.start, None
        if start is None or (key, number, offset) != (self._key, len(self._held), start + number):
            return None
        if value is None:
            return None if number else (offset, key, None)
        self._held.append(value[2:])
        if len(self._held) < int.from_bytes(value[:2]):
            self.start = start
            return None
        whole, self._held = b"".join(self._held), []
        return start, key, whole
