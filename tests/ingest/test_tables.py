import datetime
import gzip

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from verosim.errors import InputError
from verosim.ingest import ReadOptions, read_object_batches
from verosim.schema.document_batch import join_batches

COLUMNS = {"id": [1, 2], "text": ["one", None], "x": [0.5, float("nan")], "time": [datetime.datetime(2020, 1, 2), None]}
ROWS = [
    {"id": 1, "text": "one", "x": 0.5, "time": "2020-01-02T00:00:00"},
    {"id": 2, "text": None, "x": None, "time": None},
]
FLOAT_MAP = pa.map_(pa.string(), pa.float32())


def read_table(table, **options):
    return join_batches(list(read_object_batches(table, ReadOptions(**options))))


@pytest.mark.parametrize("source", ["arrow", "parquet", "pandas", "polars"])
@pytest.mark.parametrize(
    ("data_type", "value"),
    [
        (pa.float32(), 4.7),
        (pa.float16(), 0.1),
        (pa.float64(), 4.699999809265137),
        (pa.list_(pa.float32()), [4.7, None]),
        (pa.list_(pa.float16(), 2), [4.7, 0.1]),
        (pa.large_list(pa.list_(pa.float32())), [[4.7], None, []]),
        (pa.struct({"a": pa.float32(), "b": pa.string()}), {"a": 4.7, "b": "x"}),
        (FLOAT_MAP, {"a": 4.7, "b": None}),
        (FLOAT_MAP, {}),
        (pa.list_(pa.struct({"a": pa.map_(pa.string(), FLOAT_MAP)})), [{"a": {"b": {"c": 4.7}}}]),
    ],
    ids=str,
)
def test_read_table_shortens_narrow_floats_and_converts_maps_to_objects(
    tmp_path, read_sources, decode_stored, source, data_type, value
):
    table = pa.table({"id": [1, 2], "text": ["a", "b"], "value": pa.array([value, None], data_type)})
    if source == "parquet":
        pq.write_table(table, tmp_path / "a.parquet")
        batch = read_sources(tmp_path / "a.parquet")
    elif source == "pandas":
        batch = read_table(table.to_pandas(types_mapper=pd.ArrowDtype))
    else:
        batch = read_table(pl.from_arrow(table) if source == "polars" else table)
    assert [document["value"] for document in decode_stored(batch)] == [value, None]


@pytest.mark.parametrize("dtype", ["float32", "float16", "Float32", "category", "Sparse[float32]"])
def test_read_table_shortens_pandas_narrow_floats(dtype):
    values = pd.Series([4.7, None], dtype="float32").astype(dtype)
    assert read_table(pd.DataFrame({"id": [1, 2], "text": "a", "value": values})).fields["value"] == [4.7, None]


def test_read_table_shortens_floats_in_encoded_and_extension_arrays(decode_stored):
    tensor = pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([[4.7]], np.float32))
    encoded = pa.array([4.7], pa.float32()).dictionary_encode()
    table = pa.table({"id": [1], "text": ["a"], "tensor": tensor, "encoded": encoded})
    expected = [{"id": 1, "text": "a", "tensor": [4.7], "encoded": 4.7}]
    assert decode_stored(read_table(table)) == decode_stored(read_table(pl.from_arrow(table))) == expected


def test_read_table_converts_integer_map_keys_and_rejects_duplicate_key():
    labels = pa.array([[(1, "a")], [(2, "a"), (2, "b")]], pa.map_(pa.int32(), pa.string()))
    batch = read_table(pa.table({"id": [1, 2], "text": ["a", "b"], "labels": labels}), on_error="skip")
    assert batch.fields["labels"] == [{"1": "a"}]
    assert [(rejected.line, rejected.reason) for rejected in batch.rejected] == [
        (2, "field 'labels': a map has the key '2' twice")
    ]


def test_filter_matches_float32_and_map_entry_from_parquet(create_index, tmp_path):
    labels = pa.array([{"lang": "en"}, {"lang": "fr"}], pa.map_(pa.string(), pa.string()))
    columns = {"id": ["a", "b"], "text": ["wave"] * 2, "labels": labels, "rating": np.array([2.2, 4.7], np.float32)}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    index = create_index({})
    index.load(tmp_path / "a.parquet")
    for where in ({"rating": {"gte": 4.7}}, {"labels.lang": "fr"}):
        assert index.search("wave", where=where).ids == ["b"]


@pytest.mark.parametrize("index", [pd.RangeIndex(500, 300, -2), pd.Index([f"d{row}" for row in range(100)])])
def test_read_table_converts_named_pandas_index_to_field(tmp_path, write_file, read_sources, index):
    frame, path = pd.DataFrame({"text": "a"}, index=index.rename("id")), tmp_path / "a.parquet"
    frame.to_parquet(path, row_group_size=30)
    batches = [
        read_table(frame),
        read_table(pa.Table.from_pandas(frame)),
        read_sources(path),
        read_sources(path, split_bytes=1),
    ]
    batches.append(read_sources(write_file("a.parquet.gz", gzip.compress(path.read_bytes()))))
    assert [batch.ids for batch in batches] == [list(map(str, index))] * 5


def test_read_table_ignores_range_index_of_filtered_table():
    table = pa.Table.from_pandas(pd.DataFrame({"text": ["a", "b"]}).rename_axis("id"))
    with pytest.raises(InputError, match="no id"):
        read_table(table.take([1]))


def test_read_table_keeps_integer_ids_in_column_with_missing_value():
    batch = read_table(pd.DataFrame({"sku": [7, None], "text": "a"}), id_field="sku", on_error="skip")
    assert (batch.ids, len(batch.rejected)) == (["7"], 1)


@pytest.mark.parametrize(
    "table", [pd.DataFrame, pl.DataFrame, pa.table, lambda columns: pd.DataFrame(columns).set_index("id")]
)
def test_read_table_converts_rows_to_json(decode_stored, table):
    batch = read_table(table(COLUMNS))
    assert (decode_stored(batch), batch.ids, batch.texts) == (ROWS, ["1", "2"], {"text": [b"one", b""]})


def test_read_parquet_reads_row_group_splits_and_locates_errors(tmp_path, write_file, read_sources, decode_stored):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table(COLUMNS), path, row_group_size=1)
    assert decode_stored(read_sources(path)) == decode_stored(read_sources(path, split_bytes=1)) == ROWS
    with pytest.raises(InputError, match=r"a\.parquet:2: the record has no id"):
        read_sources(path, id_field="time", split_bytes=1)
    with pytest.raises(InputError, match=r"truncated\.parquet: not a readable"):
        read_sources(write_file("truncated.parquet", path.read_bytes()[:-9]))
