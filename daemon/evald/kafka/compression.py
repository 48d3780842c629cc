"""Kafka's four codecs, with a bound on what comes out. kafka-python's own have none.

A batch may hold a single record, so each is driven without a file object, whose set-up would cost
several times as much as the work.
"""

import zlib
from collections.abc import Iterator

import cramjam
import lz4.frame
import zstandard

_PIECE_BYTES = 2**16
_GZIP_INPUT_BYTES = 2**12  # which can grow a thousand times
_GZIP_FORMAT = 16 + zlib.MAX_WBITS
# Java's producers cut snappy into blocks, each after its length. Others send a single block.
_BLOCKS_MAGIC = b"\x82SNAPPY\0"
_BLOCKS_HEADER_BYTES = 16


class TooLargeError(Exception):
    """The message says what the batch has too much of."""


class Decompressor:
    """For many batches in turn, up to the first that fails."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._lz4_context = lz4.frame.create_decompression_context()
        self._zstd_context = zstandard.ZstdDecompressor()

    def decompress(self, codec: int, packed: bytes) -> bytes:
        """It stops soon after `most_bytes`. For damage, each codec raises errors of its own."""
        if not codec:
            return packed
        pieces, size = [], 0
        for piece in self._CODECS[codec](self, packed):
            self._check(size := size + len(piece))
            pieces.append(piece)
        return b"".join(pieces)

    def _check(self, size: int) -> None:
        if size > self._most_bytes:
            raise TooLargeError(f"unpacks to more than {self._most_bytes:,} bytes")

    def _gzip(self, packed: bytes) -> Iterator[bytes]:
        at = 0
        while at < len(packed):
            member = zlib.decompressobj(_GZIP_FORMAT)
            while not member.eof:
                if not (some := packed[at : at + _GZIP_INPUT_BYTES]):
                    raise EOFError
                yield member.decompress(some)
                at += len(some) - len(member.unused_data)

    def _snappy(self, packed: bytes) -> Iterator[bytes]:
        for block in _snappy_blocks(packed):
            self._check(cramjam.snappy.decompress_raw_len(block))
            yield bytes(cramjam.snappy.decompress_raw(block))

    def _lz4(self, packed: bytes) -> Iterator[bytes]:
        rest, is_whole = memoryview(packed), True
        while rest or not is_whole:
            piece, used, is_whole = lz4.frame.decompress_chunk(
                self._lz4_context, rest, _PIECE_BYTES
            )
            if not (piece or used):
                raise EOFError
            yield piece
            rest = rest[used:]

    def _zstd(self, packed: bytes) -> Iterator[bytes]:
        stream = self._zstd_context.stream_reader(packed, read_across_frames=True)
        while piece := stream.read(_PIECE_BYTES):
            yield piece

    _CODECS = {1: _gzip, 2: _snappy, 3: _lz4, 4: _zstd}


def _snappy_blocks(packed: bytes) -> Iterator[bytes]:
    if not packed.startswith(_BLOCKS_MAGIC):
        yield packed
        return
    end = _BLOCKS_HEADER_BYTES
    while end < len(packed):
        start = end + 4
        end = start + int.from_bytes(packed[end:start])
        yield packed[start:end]
