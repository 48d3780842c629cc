"""Stored values are MessagePack, with an extension for NumPy arrays. Nothing is a pickle."""

from typing import Any

import msgpack
import numpy as np

_ARRAY = 1


def pack(value: Any) -> bytes:
    packed: bytes = msgpack.packb(value, default=_pack_numpy)
    return packed


def unpack(packed: bytes) -> Any:
    return msgpack.unpackb(packed, ext_hook=_unpack_array, strict_map_key=False)


def _pack_numpy(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        return msgpack.ExtType(_ARRAY, pack([value.dtype.str, value.shape, value.tobytes()]))
    raise TypeError(f"cannot store a {type(value).__name__}")


def _unpack_array(_: int, packed: bytes) -> Any:
    dtype, shape, data = unpack(packed)
    return np.frombuffer(data, dtype).reshape(shape).copy()
