import shutil

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS = [
    {"id": "a", "text": "x", "year": 2020, "zip": "007", "city": "a/b é=+", "open": True},
    {"id": "b", "text": "y", "year": None, "zip": "123", "city": "Oslo", "open": False},
]
PARTITION_KEYS = ["year", "zip", "city", "open"]


@pytest.mark.parametrize("source", ["data", "data/**/*.parquet", "data.zip"])
@pytest.mark.parametrize("library", ["arrow", "polars"])
def test_assign_partitions_converts_directories_to_typed_fields(tmp_path, read_sources, decode_stored, library, source):
    if library == "arrow":
        pq.write_to_dataset(pa.Table.from_pylist(ROWS), tmp_path / "data", PARTITION_KEYS)
    else:
        pl.DataFrame(ROWS).write_parquet(tmp_path / "data", partition_by=PARTITION_KEYS)
    shutil.make_archive(tmp_path / "data", "zip", tmp_path / "data")
    assert decode_stored(read_sources(tmp_path / source)) == ROWS


@pytest.mark.parametrize("source", ["", "year=2020", "year=2020/month=01/part.jsonl"])
def test_assign_partitions_includes_directories_above_source(tmp_path, write_file, read_sources, decode_stored, source):
    write_file("run=1/data/year=2020/month=01/part.jsonl", '{"id": "a", "text": "x"} \r\n')
    expected = [{"id": "a", "text": "x", "year": 2020, "month": "01"}]
    assert decode_stored(read_sources(tmp_path / "run=1/data" / source)) == expected


def test_add_partition_fields_keeps_existing_field(tmp_path, write_file, read_sources):
    write_file("year=2020/a.csv", "id,text,year\na,x,1999\n")
    write_file("year=2020/b.csv", "id,text\nb,y\n")
    assert read_sources(tmp_path).fields["year"] == ["1999", 2020]
