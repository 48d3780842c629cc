"""Reading a whole file into plain lists."""

from evald.files.chunk import TableHints
from evald.files.reader import read_file

COLUMNS = frozenset({"id", "score", "label", "amount"})
NUMBERS = frozenset({"score", "amount"})


def read(path, content=None, **options):
    """The records by line, and the causes of the broken rows by line."""
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    chunks = list(read_file(path, TableHints(COLUMNS, NUMBERS, **options)))
    records = {
        line: value
        for chunk in chunks
        for line, value in zip(chunk.records.positions, chunk.records.values, strict=True)
    }
    return records, {line: cause for chunk in chunks for line, cause in chunk.broken}
