"""Kafka's four codecs, with a bound on what comes out. kafka-python's own have none."""

import gzip
import io
from collections.abc import Iterator

import cramjam
import lz4.frame
import zstandard

_GZIP, _SNAPPY, _LZ4, _ZSTD = 1, 2, 3, 4
_PIECE_BYTES = 2**18
# Java's producers cut snappy into blocks, each after its length. Others send a single block.
_BLOCKS_MAGIC = b"\x82SNAPPY\0"
_BLOCKS_HEADER_BYTES = 16


class TooLargeError(Exception):
    """The message says what the batch has too much of."""


def decompress(codec: int, packed: bytes, most_bytes: int) -> bytes:
    """It stops soon after `most_bytes`. For damage, each codec raises errors of its own."""
    data = bytearray()
    if codec == _SNAPPY:
        for block in _snappy_blocks(packed):
            _check(len(data) + cramjam.snappy.decompress_raw_len(block), most_bytes)
            data += memoryview(cramjam.snappy.decompress_raw(block))
    else:
        with _stream(codec, io.BytesIO(packed)) as stream:
            while piece := stream.read(_PIECE_BYTES):
                _check(len(data) + len(piece), most_bytes)
                data += piece
    return bytes(data)


def _check(size: int, most_bytes: int) -> None:
    if size > most_bytes:
        raise TooLargeError(f"unpacks to more than {most_bytes:,} bytes")


def _stream(
    codec: int, packed: io.BytesIO
) -> io.BufferedIOBase | zstandard.ZstdDecompressionReader:
    if codec == _GZIP:
        return gzip.GzipFile(fileobj=packed)
    if codec == _LZ4:
        return lz4.frame.LZ4FrameFile(packed)  # type: ignore[no-any-return]
    if codec == _ZSTD:
        return zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
    raise ValueError(f"no codec has the number {codec}")


def _snappy_blocks(packed: bytes) -> Iterator[bytes]:
    if not packed.startswith(_BLOCKS_MAGIC):
        yield packed
        return
    stream = io.BytesIO(packed)
    stream.seek(_BLOCKS_HEADER_BYTES)
    while length := stream.read(4):
        yield stream.read(int.from_bytes(length))
