"""Packed arrays, string classification and encoded columns against plain references."""

import random
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest

from verosim.codec.doc_values.column import Column
from verosim.codec.doc_values.entries import create_entries, create_sort_key, split_by_type
from verosim.codec.doc_values.packed_arrays import PackedWriter, read_items
from verosim.codec.streams import DOC_VALUES, create_memory_stream
from verosim.schema.values import classify_value

TOKENS = [
    *"0123456789",
    *"-+.,:/ TZeE$%'_\0\1é１",
    "2024",
    "-02",
    "-30",
    "00",
    "May",
    "mon",
    "US",
    "n/a",
    "inf",
    "null",
]


@pytest.mark.parametrize("width", [0, 1, 7, 20, 55, 56, 57, 63, 64])
def test_read_items_returns_what_was_packed(width):
    rng, writer = random.Random(width), PackedWriter()
    items = np.array([rng.getrandbits(width) - 2**63 + (width < 64) * 12345 for _ in range(700)])
    writer.append_array(items[:3])
    array = writer.append_array(items)
    indexes = np.array([*range(700), *rng.choices(range(700), k=50)])
    streams = create_memory_stream(DOC_VALUES, writer.finish()[0])
    assert read_items(streams, array, indexes).tolist() == items[indexes].tolist()


def create_timestamp(rng):
    zone = rng.choice([None, timezone(timedelta(minutes=rng.randrange(-1439, 1440)))])
    instant = datetime.min + timedelta(days=rng.randrange(3_652_059), microseconds=rng.randrange(86_400 * 10**6))
    text = instant.replace(tzinfo=zone).isoformat(rng.choice("T "), rng.choice(["minutes", "seconds", "microseconds"]))
    return rng.choice([text, text[:10], text[: rng.randrange(19, 27)] + rng.choice(["", "Z", "-00:00", "9Z"])])


def create_string(rng):
    text = rng.choice([create_timestamp(rng), f"{rng.uniform(-2000, 2000):.{rng.randrange(18)}f}", ""])
    if not text or rng.random() < 0.3:
        index = rng.randrange(len(text) + 1)
        text = text[:index] + "".join(rng.choices(TOKENS, k=rng.randrange(1 if text else 0, 5))) + text[index + 1 :]
    return text


def create_column(values):
    groups = split_by_type(np.arange(len(values), dtype=np.int32), values)
    return Column.from_entries([create_entries(*group, None) for group in groups], len(values), None)


def test_column_classifies_sorts_and_returns_values_as_the_reference_does():
    rng = random.Random(0)
    values = [create_string(rng) for _ in range(20_000)]
    values += [True, False, 0, -0.5, 1e-300, 10**400, -(10**400), *(2**60 + i for i in range(-300, 300, 7))]
    column = create_column(values)
    _, codes = column.read_doc_codes(np.arange(len(values), dtype=np.int32))
    dictionary = column.read_values(np.arange(column.scalar_count))
    assert [dictionary[code] for code in codes] == values
    assert len(dictionary) == len({(type(value), value) for value in values})
    for kind, section in column.sections.items():
        section_values = dictionary[section.start : section.stop]
        assert [value for value in section_values if classify_value(value)[0] != kind] == []
        sort_keys = [create_sort_key(value, None) for value in section_values]
        assert sort_keys == sorted(sort_keys)
        assert column.read_sort_keys(kind, section, column._read_keys(np.array(section)).tolist()) == sort_keys
    assert column.is_consistent()


def test_column_stores_no_text_for_iso_timestamps():
    start, rng = datetime(2020, 1, 1), random.Random(0)
    column = create_column([(start + timedelta(seconds=rng.randrange(10**8))).isoformat() for _ in range(5000)])
    assert column.info.size < 8 * 5000


@pytest.mark.parametrize("array", ["keys", "postings", "codes"])
def test_is_consistent_detects_a_changed_array(array):
    column = create_column([random.Random(i).randrange(50) for i in range(200)])
    record = vars(column.arrays.streams)["record"]
    record[getattr(column.info, array) - 3] ^= 0x55
    assert not column.is_consistent()
