"""Hive partitioning: a directory named `year=2020` gives a field to every record in the files below it."""

import copy
import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

import msgspec

from verosim.ingest.splits import Split
from verosim.schema.declared_values import parse_untyped_values
from verosim.schema.document_batch import slice_documents
from verosim.schema.fields import Schema
from verosim.schema.records import RawBatch, encode_json

_PARTITIONED_FORMATS = ("parquet", "jsonl", "json", "csv", "tsv")
_PARTITION_DIRECTORY = re.compile(r"([^=\ud800-\udfff]+)=([^\ud800-\udfff]*)")
_NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"

_decode_scalar = msgspec.json.Decoder(bool | int | float).decode


def assign_partitions(splits: Sequence[Split]) -> list[Split]:
    """Return `splits` with `Split.partition` set. A key has the same type in all of them."""
    partitions = [_parse_partition(split) for split in splits]
    values_by_key = {
        key: _infer_values({partition[key] for partition in partitions if key in partition})
        for key in set().union(*partitions)
    }
    return [
        copy.replace(split, partition=tuple((key, values_by_key[key][text]) for key, text in partition.items()))
        if partition
        else split
        for split, partition in zip(splits, partitions, strict=True)
    ]


def _parse_partition(split: Split) -> dict[str, str]:
    """Parse the directories below the source argument, and the partition directories directly above."""
    if split.format not in _PARTITIONED_FORMATS or "=" not in split.source:
        return {}
    matches = [_PARTITION_DIRECTORY.fullmatch(directory.name) for directory in PurePath(split.source).parents]
    depth = split.name.count("/")
    matches[depth:] = takewhile(bool, matches[depth:])
    return {unquote(match[1]): unquote(match[2]) for match in reversed(matches) if match}


def _infer_values(texts: set[str]) -> dict[str, Any]:
    """Map each of a key's `texts` to a number or a boolean if all convert without loss, and otherwise to itself."""
    texts = texts - {_NULL_VALUE}
    try:
        values = {text: _decode_scalar(text) for text in texts}
        is_lossless = all(encode_json(value).decode() == text for text, value in values.items())
    except msgspec.DecodeError:
        is_lossless = False
    return {_NULL_VALUE: None, **(values if is_lossless else {text: text for text in texts})}


def add_partition_fields(raw: RawBatch, partition: Sequence[tuple[str, Any]], schema: Schema) -> None:
    """Add the `partition` fields to each record that does not have them already. A declared type overrides theirs."""
    values = dict(partition)
    for key in values.keys() & schema.keys():
        if not isinstance(values[key], str | None):
            values[key] = encode_json(values[key]).decode()
    parse_untyped_values([values], schema)
    json_texts = slice_documents(raw.stored, raw.stored_ends)
    for row, document in enumerate(raw.documents):
        if fields := {key: value for key, value in values.items() if key not in document}:
            # Splicing keeps the record's original JSON text, and so every digit of its numbers.
            json_texts[row] = json_texts[row].rstrip()[:-1] + (b"," if document else b"") + encode_json(fields)[1:]
            document.update(fields)
    raw.set_json_texts(json_texts)
