"""Decimals as Avro and Kafka Connect send them: a big-endian integer, and a scale."""

from decimal import Decimal

_BYTES = 64
_PLACES = 150


def scaled_decimal(unscaled: bytes, scale: int) -> Decimal:
    if abs(scale) > _PLACES or not 0 < len(unscaled) <= _BYTES:
        raise ValueError
    return Decimal(f"{int.from_bytes(unscaled, signed=True)}e{-scale}")
