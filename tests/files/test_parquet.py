import duckdb
import pytest

from evald.errors import EvaldError
from evald.files.parquet import BATCH_ROWS
from tests.files.reading import read


def write(folder, name, query):
    duckdb.sql(query).write_parquet(str(folder / "written.parquet"))
    (folder / name).parent.mkdir(exist_ok=True)
    return (folder / "written.parquet").rename(folder / name)


def test_plain_cells_are_text_and_nested_ones_keep_their_shape(tmp_path):
    query = """SELECT 9007199254740993 AS id, 0.8::FLOAT AS "the ""score\"\"", true AS label,
        12.30::DECIMAL(9, 2) AS amount, NULL::INT AS weight, [0.25, 0.75]::DOUBLE[] AS ps,
        {'p': 0.5::DOUBLE} AS result, MAP {'a': 1} AS by_class,
        TIMESTAMPTZ '2024-03-04 10:00:00+05:30' AS zoned,
        TIMESTAMP '2024-03-04 10:00:00' AS naive"""
    assert read(write(tmp_path, "a.parquet", query))[0] == {
        1: {
            "id": "9007199254740993",
            'the "score"': "0.8",
            "label": "true",
            "amount": "12.30",
            "weight": "",
            "ps": [0.25, 0.75],
            "result": {"p": 0.5},
            "by_class": {"a": 1},
            "zoned": "2024-03-04T04:30:00.000000Z",
            "naive": "2024-03-04 10:00:00",
        }
    }


def test_positions_are_row_numbers(tmp_path):
    path = write(tmp_path, "a.parquet", f"SELECT range AS id FROM range(1, {2 * BATCH_ROWS + 2})")
    assert read(path)[0] == {n: {"id": str(n)} for n in range(1, 2 * BATCH_ROWS + 2)}


@pytest.mark.parametrize(
    "name", ["*.pq", "[a].pq", "?.pq", "it's.pq", "id=5/b.pq", "b\\*.pq", "b.gz"]
)
def test_a_name_is_only_a_name(tmp_path, name):
    write(tmp_path, "a.pq", "SELECT 'other' AS id")
    assert read(write(tmp_path, name, "SELECT 'mine' AS id"))[0] == {1: {"id": "mine"}}


def test_a_damaged_file_is_named(tmp_path):
    with pytest.raises(EvaldError, match=r"a\.parquet as Parquet"):
        read(tmp_path / "a.parquet", b"PAR1 and no more")
