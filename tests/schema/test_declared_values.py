"""Declared types are checked on every way into an index."""

import json
from datetime import date, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

import verosim
from verosim import BooleanField, DateField, InputError, KeywordField, NumberField, ParameterError, TextField
from verosim.schema.field_paths import list_batch_values, list_values
from verosim.schema.fields import Field, FieldValueError

FIELDS = {
    "title": TextField(),
    "meta.summary": TextField(),
    "version": KeywordField(),
    "price": NumberField(),
    "offers.price": NumberField(),
    "in_stock": BooleanField(),
    "released": DateField("%d/%m/%Y"),
    "updated": DateField(),
}
INVALID_VALUES = [
    ("title", {"title": 1984}),
    ("meta.summary", {"meta": [{"summary": "a"}, {"summary": {"b": "c"}}]}),
    ("version", {"version": 1.1}),
    ("price", {"price": "12"}),
    ("price", {"price": True}),
    ("price", {"price": [1, [2]]}),
    ("offers.price", {"offers": [{"price": 1}, {"price": "cheap"}]}),
    ("in_stock", {"in_stock": 0}),
    ("released", {"released": "31/02/2024"}),
    ("updated", {"updated": "01/02/2024"}),
    ("updated", {"updated": ""}),
]


@pytest.fixture
def index(tmp_path):
    return verosim.Index.create(tmp_path / "index", fields=FIELDS)


@pytest.mark.parametrize(("path", "values"), INVALID_VALUES)
def test_add_and_load_name_record_and_field_of_wrong_type(index, tmp_path, path, values):
    documents = [{"id": "a", "title": "x"}, {"id": "b", "title": "x", **values}]
    (source := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, documents)))
    with index.writer() as writer, pytest.raises(InputError, match=f'"b".*field {path!r} must be'):
        writer.add(documents[1])
    with pytest.raises(InputError, match=f"in.jsonl:2: field {path!r} must be"):
        index.load(source)
    assert len(index) == 0
    assert (index.load(source, on_error="skip").rejected, "a" in index, "b" in index) == (1, True, False)


def test_add_accepts_nulls_lists_and_missing_fields(index):
    documents = [
        {"id": "a"},
        {"id": "b", "title": None, "price": [1, 2.5, None], "meta": None, "offers": [{"price": [3]}, {}]},
        {"id": "c", "version": ["007"], "in_stock": [True], "released": "01/02/2024", "updated": ["2024-01", "2024"]},
    ]
    with index.writer() as writer:
        writer.add(documents[0])
        writer.add_many(documents[1:])
    assert [index.get(document["id"]) for document in documents] == documents


def test_add_and_load_store_decimals_as_numbers_and_dates_as_iso_text(index, tmp_path):
    parquet, arrow = pytest.importorskip("pyarrow.parquet"), pytest.importorskip("pyarrow")
    values = {"title": "x", "price": Decimal("9.50"), "offers": [{"price": Decimal(3)}], "released": date(2024, 2, 1)}
    with index.writer() as writer:
        writer.add({"id": "a", **values})
    parquet.write_table(arrow.Table.from_pylist([{"id": "b", **values}]), tmp_path / "in.parquet")
    index.load(tmp_path / "in.parquet")
    for id in "ab":
        assert index.get(id) == {
            "id": id,
            "title": "x",
            "price": 9.5,
            "offers": [{"price": 3}],
            "released": "2024-02-01",
        }


def test_load_converts_csv_cells_and_partitions_to_declared_types(index, tmp_path):
    (directory := tmp_path / "data" / "version=7").mkdir(parents=True)
    (directory / "a.csv").write_text('id,title,Price,in_stock,other\na,1984,007,TRUE,1\nb,x," 1 234,5",0,\nc,,, ,\n')
    (tmp_path / "data" / "b.tsv").write_text("id\ttitle\tversion\toffers.price\nd\tx\t1.10\t1e3\ne\tx\t\t\n")
    index.load(tmp_path / "data")
    assert list(map(index.get, "abcde")) == [
        {"id": "a", "title": "1984", "price": 7, "in_stock": True, "other": "1", "version": "7"},
        {"id": "b", "title": "x", "price": 1234.5, "in_stock": False, "other": "", "version": "7"},
        {"id": "c", "other": "", "version": "7"},
        {"id": "d", "title": "x", "version": "1.10", "offers.price": 1000.0},
        {"id": "e", "title": "x"},
    ]


@pytest.mark.parametrize("cell", ["n/a", "nan", "1e999", "9" * 5000, "1,234", "1.250", "$5"])
def test_load_rejects_csv_cell_that_is_not_clearly_a_number(index, tmp_path, cell):
    (source := tmp_path / "in.csv").write_text(f"id;title;price\na;x;19,99\nb;x;{cell}\n")
    with pytest.raises(InputError, match=r"in.csv:3: field 'price' must be a number"):
        index.load(source)


def test_load_rejects_file_without_any_declared_text_field(index, tmp_path):
    (source := tmp_path / "in.jsonl").write_text('{"id": "a", "meta": {"sumary": "x"}}')
    with pytest.raises(InputError, match=r"the schema names 'title', 'meta.summary', which no record has"):
        index.load(source)


def test_cluster_load_checks_types_and_sees_updated_schema(tmp_path):
    distributed = pytest.importorskip("distributed")
    (source := tmp_path / "in.jsonl").write_text(
        '{"id": "a", "meta": {"summary": "dogs"}, "note": "cats", "price": "x"}'
    )
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        index = verosim.Index.create(tmp_path / "index", text_fields=["meta.summary"], shards=2, cluster=client)
        index.load(source)
        index.update_schema({"note": TextField("standard", 2)})
        assert [index.search(query).ids for query in ("dog", "cats", "cat")] == [["a"], ["a"], []]
        index.delete("a")
        index.update_schema({"price": NumberField()})
        with pytest.raises(InputError, match=r"in.jsonl:1: field 'price' must be a number"):
            index.load(source)


KEYS = st.sampled_from(["a", "b", "a.b"])
VALUES = st.recursive(st.none() | st.integers(0, 9), lambda s: st.lists(s, max_size=3) | st.dictionaries(KEYS, s))


@given(st.lists(st.dictionaries(KEYS, VALUES), max_size=3), st.sampled_from(["a", "a.b", "a.b.a"]))
def test_list_batch_values_equals_list_values(documents, path):
    expected = [repr(value) for document in documents for value in list_values(document, path) if value is not None]
    assert sorted(repr(value) for value in list_batch_values(documents, path) if value is not None) == sorted(expected)


def test_date_field_convert_value_returns_period_of_format_precision():
    iso = DateField().convert_value
    assert DateField("%d/%m/%Y").convert_value("01/02/2024") == iso("2024-02-01") == iso(date(2024, 2, 1))
    assert DateField("%m/%Y").convert_value("02/2024") == iso("2024-02") == (iso("2024-02-01")[0], iso("2024-02-29")[1])
    assert DateField("%d/%m/%Y %H:%M%z").convert_value("01/02/2024 10:30+0100") == iso(datetime(2024, 2, 1, 9, 30))
    with pytest.raises(FieldValueError, match="must be an ISO 8601 date"):
        iso("2024-13")


def test_field_from_json_inverts_to_json():
    for field in [*FIELDS.values(), TextField(verosim.Analyzer("spanish", stop_words=["x"]), 0.5)]:
        assert Field.from_json(json.loads(json.dumps(field.to_json()))) == field


@pytest.mark.parametrize(
    ("get_settings", "message"),
    [
        (lambda: {"fields": ["a"]}, "fields must be a mapping"),
        (lambda: {"fields": {"a": TextField}}, r"must be one of TextField\(\)"),
        (lambda: {"fields": {"a..b": TextField()}}, "dotted path"),
        (lambda: {"fields": {"a": TextField(weight=-1)}}, "weight must be"),
        (lambda: {"fields": {"a": TextField(weight=0)}}, "weight above 0"),
        (lambda: {"fields": {"a": TextField("klingon")}}, "unknown analyzer"),
        (lambda: {"fields": {"a": DateField("dd/mm/yyyy")}}, "strptime format"),
        (lambda: {"fields": {"a": TextField(weight=2)}, "lean": True}, "lean index"),
        (lambda: {"fields": {"a": TextField("standard"), "b": TextField()}, "lean": True}, "lean index"),
    ],
)
def test_create_rejects_invalid_schema(tmp_path, get_settings, message):
    with pytest.raises(ParameterError, match=message):
        verosim.Index.create(tmp_path / "index", **get_settings())
    assert not (tmp_path / "index").exists()
