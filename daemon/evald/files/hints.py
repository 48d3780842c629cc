"""What a source's config says about the table that it reads."""

from collections.abc import Iterable, Iterator, Sequence

from evald.config.locators import choices_of, paths_of
from evald.config.paths import MESSAGE, ROW, Path, parse_path
from evald.config.source import FIELDS, Source
from evald.files.chunk import TableHints, column_key

_NUMBERS = ("score", "probabilities", "confidence", "weight", "amount", "label", "predicted")


def table_hints(source: Source, stream: str, slices: Sequence[str]) -> TableHints:
    source = source.with_preset(stream)
    fields = [*FIELDS[stream], *(slices if stream == "predictions" else ())]
    read = [*_paths(source, fields), *map(parse_path, source.where)]
    # A cell that a path goes on to open, as with `.csv()`, is not one number.
    numbers = [path for path in _paths(source, _NUMBERS) if len(path.steps) == 1]
    return TableHints(
        columns=_columns(read),
        number_columns=_columns(numbers),
        delimiter=source.delimiter,
        decimal=source.decimal,
        skip_rows=source.skip_rows,
        encoding=source.encoding,
        sheet=source.sheet,
        id_columns=_columns(_paths(source, ["id"])),
        holds_messages=source.rows is not None,
        refuses_weight="weight" not in source.fields and source.rows is None,
    )


def _paths(source: Source, fields: Iterable[str]) -> Iterator[Path]:
    for name in fields:
        if name in source.fields:
            yield from paths_of(choices_of(source.fields[name]))
        elif name != "confidence":  # it is read only where it is listed
            yield Path(ROW, (name,))


def _columns(paths: Iterable[Path]) -> frozenset[str]:
    firsts = [path.steps[0] for path in paths if path.root in (ROW, MESSAGE) and path.steps]
    return frozenset(column_key(step) for step in firsts if isinstance(step, str))
