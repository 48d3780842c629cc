"""When two spellings name the same class."""

import re
import unicodedata
from decimal import Decimal

_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,2})?")
_TRUTH = {"true": "1", "false": "0"}


def label_key(label: str | float) -> str:
    """`1`, `1.0`, `"1"` and `true` share a key, and case and outer spaces do not count."""
    text = unicodedata.normalize("NFC", str(label).strip().casefold())
    if not _NUMBER.fullmatch(text):
        return _TRUTH.get(text, text)
    numerator, denominator = Decimal(text).as_integer_ratio()
    return str(numerator) if denominator == 1 else f"{numerator}/{denominator}"
