"""Reads Parquet files, and pandas, Polars and Arrow tables.

Converters restore the type information that these libraries drop when they convert a column to Python objects: all
three widen float16 and float32 to `float`, and Arrow returns a map as a list of pairs.
"""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import repeat
from typing import IO, Any, NamedTuple

import numpy as np

from verosim.extras import require_extra
from verosim.ingest.splits import Split
from verosim.schema.declared_values import restore_decimals
from verosim.schema.document_parser import ParserOptions, find_id_keys
from verosim.schema.fields import Schema
from verosim.schema.json_values import SCALAR_TYPES, convert_to_json_value
from verosim.schema.limits import LONE_SURROGATE, MAX_BATCH_DOCUMENTS
from verosim.schema.records import InvalidRecord, RawBatch, RecordError, encode_json

type _Converter = Callable[[Any], Any] | None
"""Prepares a non-null value for `convert_to_json_value`. None if the values of a type need no preparation."""

_NARROW_FLOATS = (np.float16, np.float32)
_INITIAL_ROW_COUNT = 64
_MAX_PARQUET_ROWS = 8192


class _TableColumn(NamedTuple):
    name: Any
    values: list[Any]
    converter: _Converter = None


def read_table(table: Any, options: ParserOptions) -> Iterator[RawBatch] | None:
    """Return the rows of `table`, or None if it is not a table. Only an imported library can have created it."""
    pandas, polars, arrow = map(sys.modules.get, ("pandas", "polars", "pyarrow"))
    if pandas and isinstance(table, pandas.DataFrame):
        index_names = [name for name in table.index.names if name is not None and name not in table.columns]
        frame = table.reset_index(index_names) if index_names else table
        return _read_slices(frame, lambda rows: _read_pandas_columns(frame.iloc[rows]), options)
    if polars and isinstance(table, polars.DataFrame):
        return _read_slices(table, lambda rows: _read_polars_columns(table[rows]), options)
    if arrow and isinstance(table, arrow.Table | arrow.RecordBatch):
        range_indexes = _find_range_indexes(table.schema, len(table))
        return _read_slices(table, lambda rows: _read_arrow_columns(table[rows], range_indexes, rows.start), options)
    return None


def _read_slices(
    table: Any, read_columns: Callable[[slice], list[_TableColumn]], options: ParserOptions
) -> Iterator[RawBatch]:
    start, row_count = 0, _INITIAL_ROW_COUNT
    while start < len(table):
        raw = _create_raw_batch(read_columns(slice(start, start + row_count)), start + 1, options)
        yield raw
        start += row_count
        row_count = max(1, min(row_count * options.batch_bytes // (len(raw.stored) + 1), MAX_BATCH_DOCUMENTS))


def _read_pandas_columns(frame: Any) -> list[_TableColumn]:
    columns = []
    for name, series in frame.items():
        converter = _create_pandas_converter(series.dtype)
        values = series.tolist()
        if converter:  # Converters expect None for a missing value.
            values = [None if is_missing else value for value, is_missing in zip(values, series.isna(), strict=True)]
        columns.append(_TableColumn(name, values, converter))
    return columns


def _read_polars_columns(frame: Any) -> list[_TableColumn]:
    return [_TableColumn(series.name, series.to_list(), _create_polars_converter(series.dtype)) for series in frame]


def _find_range_indexes(schema: Any, row_count: int) -> dict[str, range]:
    """Return the values of a named pandas `RangeIndex`, which Arrow and Parquet store as metadata, not as a column."""
    try:
        ranges = {
            index["name"]: range(index["start"], index["stop"], index["step"])
            for index in (schema.pandas_metadata or {}).get("index_columns", ())
            if isinstance(index, dict) and isinstance(index["name"], str) and index["name"] not in schema.names
        }
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise RecordError(f"the pandas metadata of the table is malformed: {error!r}") from error
    # A table that was filtered or partitioned keeps metadata that no longer describes its rows.
    return {name: values for name, values in ranges.items() if len(values) == row_count}


def _read_arrow_columns(table: Any, range_indexes: dict[str, range], row_offset: int) -> list[_TableColumn]:
    columns = [_TableColumn(name, list(values[row_offset:][: len(table)])) for name, values in range_indexes.items()]
    try:
        for field, array in zip(table.schema, table.columns, strict=True):
            columns.append(_TableColumn(field.name, array.to_pylist(), _create_arrow_converter(field.type)))
    except (ValueError, OverflowError) as error:
        raise RecordError(f"a column contains a value that cannot be read: {error}") from error
    return columns


def _create_raw_batch(columns: list[_TableColumn], first_row: int, options: ParserOptions) -> RawBatch:
    names = [column.name for column in columns]
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise RecordError(f"column names must be distinct strings, got {names!r:.200}")
    errors: dict[int, str] = {}
    id_keys = find_id_keys(names, None) + find_id_keys(names, options.id_field)
    for column in columns:
        if not SCALAR_TYPES.issuperset(map(type, column.values)):
            _convert_column(column, column.name in id_keys, options.schema, errors)
    documents = list(map(dict, map(zip, repeat(names), zip(*(column.values for column in columns), strict=True))))
    ordinals: Sequence[int] = range(first_row, first_row + len(documents))
    invalid = [InvalidRecord.from_text(ordinals[row], reason, repr(documents[row])) for row, reason in errors.items()]
    if invalid:
        ordinals = [ordinal for ordinal in ordinals if ordinal - first_row not in errors]
        documents = [documents[ordinal - first_row] for ordinal in ordinals]
    return RawBatch.from_documents(documents, ordinals, invalid, LONE_SURROGATE)


def _convert_column(column: _TableColumn, is_id_column: bool, schema: Schema, errors: dict[int, str]) -> None:
    name, values, converter = column
    schema = frozendict({path: field for path, field in schema.items() if f"{path}.".startswith(f"{name}.")})
    for row, value in enumerate(values):
        try:
            # pandas turns a column of integers into floats as soon as one is missing.
            is_integer_id = is_id_column and type(value) is float and value.is_integer() and abs(value) < 2**53
            values[row] = int(value) if is_integer_id else convert_to_json_value(_apply_converter(converter, value))
            if schema and type(value) is not float:
                restore_decimals({name: _apply_converter(converter, value)}, cell := {name: values[row]}, schema)
                values[row] = cell.get(name)
        except RecordError as error:
            errors.setdefault(row, f"field {name!r}: {error}")


@contextmanager
def open_parquet(source: Any) -> Iterator[Any]:
    """Open a Parquet file from a path or a seekable stream."""
    with require_extra("parquet", "Reading Parquet"):
        import pyarrow
        import pyarrow.parquet
    try:
        with pyarrow.parquet.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except pyarrow.ArrowException as error:
        raise RecordError(f"not a readable Parquet file: {error}") from error


def read_parquet(source: str | IO[bytes], split: Split, options: ParserOptions) -> Iterator[tuple[RawBatch, float]]:
    """Yield batches numbered by row in the file, each with the fraction of `split` read so far."""
    with open_parquet(source) as file:
        groups = [file.metadata.row_group(group) for group in range(file.num_row_groups)]
        start_row = sum(group.num_rows for group in groups[: split.start])
        row_count = sum(group.num_rows for group in groups[split.start : split.stop])
        range_indexes = _find_range_indexes(file.schema_arrow, file.metadata.num_rows)
        read_count = 0
        for index in range(len(groups))[split.start : split.stop]:
            group = groups[index]
            batch_size = group.num_rows * options.batch_bytes // (group.total_byte_size + 1)
            for table in file.iter_batches(max(1, min(batch_size, _MAX_PARQUET_ROWS)), [index], use_threads=False):
                columns = _read_arrow_columns(table, range_indexes, start_row + read_count)
                raw = _create_raw_batch(columns, start_row + read_count + 1, options)
                read_count += len(table)
                yield raw, read_count / row_count


def _create_arrow_converter(data_type: Any) -> _Converter:
    arrow = sys.modules["pyarrow"]
    if isinstance(data_type, arrow.BaseExtensionType):
        return _create_arrow_converter(data_type.storage_type)
    if isinstance(data_type, arrow.DictionaryType | arrow.RunEndEncodedType):
        return _create_arrow_converter(data_type.value_type)
    if isinstance(data_type, arrow.MapType):
        return partial(_convert_map, *map(_create_arrow_converter, (data_type.key_type, data_type.item_type)))
    if isinstance(data_type, arrow.StructType):
        return _create_struct_converter({field.name: _create_arrow_converter(field.type) for field in data_type})
    if hasattr(data_type, "value_type"):  # The five list types have no common base class.
        return _create_list_converter(_create_arrow_converter(data_type.value_type))
    return np.float32 if data_type == arrow.float32() else np.float16 if data_type == arrow.float16() else None


def _create_polars_converter(data_type: Any) -> _Converter:
    polars = sys.modules["polars"]
    if isinstance(data_type, polars.BaseExtension):
        return _create_polars_converter(data_type.ext_storage())
    if isinstance(data_type, polars.Map):
        return partial(_convert_map, *map(_create_polars_converter, (data_type.key, data_type.value)))
    if isinstance(data_type, polars.Struct):
        return _create_struct_converter({name: _create_polars_converter(field_type) for name, field_type in data_type})
    if isinstance(data_type, polars.List | polars.Array):
        return _create_list_converter(_create_polars_converter(data_type.inner))
    return np.float32 if data_type == polars.Float32 else np.float16 if data_type == polars.Float16 else None


def _create_pandas_converter(data_type: Any) -> _Converter:
    pandas = sys.modules["pandas"]
    if isinstance(data_type, pandas.ArrowDtype):
        return _create_arrow_converter(data_type.pyarrow_dtype)
    if isinstance(data_type, pandas.CategoricalDtype):
        return _create_pandas_converter(data_type.categories.dtype)
    return data_type.type if data_type.type in _NARROW_FLOATS else None


def _apply_converter(converter: _Converter, value: Any) -> Any:
    return value if converter is None or value is None else converter(value)


def _create_list_converter(item_converter: _Converter) -> _Converter:
    if item_converter is None:
        return None
    if item_converter in _NARROW_FLOATS:
        return partial(np.array, dtype=item_converter)  # A null item becomes NaN, which is stored as null.
    return lambda items: [_apply_converter(item_converter, item) for item in items]


def _create_struct_converter(field_converters: dict[str, _Converter]) -> _Converter:
    if not any(field_converters.values()):
        return None
    return lambda fields: {name: _apply_converter(field_converters[name], value) for name, value in fields.items()}


def _convert_map(key_converter: _Converter, value_converter: _Converter, entries: Any) -> dict[str, Any]:
    """Convert a map to a JSON object. A key that is not a string becomes its JSON text."""
    converted = {}
    for key, value in entries.items() if isinstance(entries, Mapping) else entries:
        json_key = convert_to_json_value(_apply_converter(key_converter, key))
        name = json_key if isinstance(json_key, str) else encode_json(json_key).decode()
        if name in converted:
            raise RecordError(f"a map has the key {name!r:.60} twice")
        converted[name] = _apply_converter(value_converter, value)
    return converted
