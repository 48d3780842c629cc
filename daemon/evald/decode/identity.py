"""The id that every event has, and the record that a prediction came in."""

from itertools import repeat

import numpy as np

from evald.decode.columns import Rows, id_digests, name_digest
from evald.decode.fields import Fields, as_array
from evald.decode.ids import NO_VALUE, column_ids, id_texts
from evald.files.arrow_column import ArrowColumn
from evald.records import Records


def fill_ids(
    rows: Rows, fields: Fields, records: Records, is_optional: bool, keeps_texts: bool
) -> dict[bytes, str]:
    """Returns the text of the ids that the records gave, by digest, if that is to be kept."""
    if not keeps_texts and (digests := fields.at_once("id", _column_digests)) is not None:
        rows["id"] = digests
        return {}
    values = fields.values("id") or [None] * len(fields)
    given = texts = fields.sift("id", id_texts(values), None)
    if not all(texts):
        if not is_optional:
            is_missing = np.array([text is None for text in texts])
            is_word = np.array([type(v) is str and v.strip() in NO_VALUE for v in values])
            fields.refuse("id", is_word, "missing_field", "is a word for no value, such as NA")
            fields.refuse("id", is_missing, "missing_field", "is missing")
        made_up = _made_up_ids(fields, records)
        texts = [text or other for text, other in zip(texts, made_up, strict=True)]
    rows["id"] = id_digests(map(str.encode, texts))
    if not keeps_texts:
        return {}
    return {digest: text for digest, text in zip(rows["id"].tolist(), given, strict=True) if text}


def _made_up_ids(fields: Fields, records: Records) -> list[str]:
    """The same on every reading, and unlike any real id, which has no outer space."""
    origin, places = ascii(records.origin), fields.places
    positions = as_array(records.positions)[places].tolist()
    arrivals = (
        repeat("") if records.arrivals is None else as_array(records.arrivals)[places].tolist()
    )
    return [
        f" {origin} {position} {index} {arrival}"
        for position, index, arrival in zip(positions, fields.scope.indexes, arrivals, strict=False)
    ]


def _column_digests(column: ArrowColumn) -> Rows | None:
    ids = column_ids(column)
    return None if ids is None else id_digests(ids)


def fill_origins(rows: Rows, fields: Fields, records: Records) -> dict[int, str]:
    """Returns the text of the digest that it used."""
    origin = records.origin.encode(errors="backslashreplace").decode()  # a file's name may need it
    rows["origin"] = digest = name_digest(origin)
    rows["position"] = as_array(records.positions)[fields.places]
    return {digest: origin}
