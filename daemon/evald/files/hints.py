"""What a source's config says about the table that it reads."""

from collections.abc import Iterable, Iterator, Sequence

from evald.config.locators import choices_of, paths_of
from evald.config.paths import MESSAGE, ROW, Path, parse_path
from evald.config.source import FIELDS, Source
from evald.files.chunk import TableHints, column_key

_NUMBERS = ("score", "probabilities", "confidence", "weight", "amount", "label", "predicted")


def table_hints(
    source: Source, stream: str, slices: Sequence[str], only_read: bool = False
) -> TableHints:
    """With `only_read`, a table may lose the columns that this source does not look at."""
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
        only=_columns_read(source, read, slices) if only_read else None,
    )


def _columns_read(source: Source, read: list[Path], slices: Sequence[str]) -> frozenset[str] | None:
    """None if whole rows are needed."""
    in_rows = [path.steps for path in read if path.root in (ROW, MESSAGE)]
    are_named = all(steps and isinstance(steps[0], str) for steps in in_rows)
    if source.payloads or source.rows is not None or not are_named:
        return None
    return _columns(read).union(map(column_key, slices))


def _paths(source: Source, fields: Iterable[str]) -> Iterator[Path]:
    for name in fields:
        if name in source.fields:
            yield from paths_of(choices_of(source.fields[name]))
        elif name != "confidence":  # it is read only where it is listed
            yield Path(ROW, (name,))


def _columns(paths: Iterable[Path]) -> frozenset[str]:
    firsts = [path.steps[0] for path in paths if path.root in (ROW, MESSAGE) and path.steps]
    return frozenset(column_key(step) for step in firsts if isinstance(step, str))
