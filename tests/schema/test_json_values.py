import datetime
import enum
import uuid
from decimal import Decimal
from pathlib import PurePosixPath

import numpy as np
import pytest

import verosim
from verosim.schema.json_values import convert_to_json_value

UUID_TEXT = "12345678-1234-5678-1234-567812345678"
Color = enum.Enum("Color", {"RED": "red"}, type=str)
Level = enum.Enum("Level", {"HIGH": 3})


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.float32(4.7), 4.7),
        (np.float16(0.1), 0.1),
        (np.float32("inf"), None),
        (float(np.float32(4.7)), 4.699999809265137),
        (np.array(4.7, np.float32), 4.7),
        (np.array([[4.7, np.nan]], ">f4"), [[4.7, None]]),
        (np.ma.array([4.7, 1], np.float32, mask=[False, True]), [4.7, None]),
        ({"a": [np.float32(1e-30), uuid.UUID(UUID_TEXT)]}, {"a": [1e-30, UUID_TEXT]}),
        (np.array([1_500_000_000, "NaT"], "m8[ns]"), [1.5, None]),
        (np.array(0, "M8[ns]"), "1970-01-01T00:00:00"),
    ],
)
def test_convert_to_json_value_returns_stored_form(value, expected):
    assert convert_to_json_value(value) == expected


@pytest.mark.parametrize(("bits_type", "float_type"), [(np.uint16, np.float16), (np.uint32, np.float32)])
def test_convert_to_json_value_round_trips_narrow_float_arrays_like_scalars(bits_type, float_type):
    values = np.random.default_rng(0).integers(np.iinfo(bits_type).max, size=2000, dtype=bits_type).view(float_type)
    values = values[np.isfinite(values)]
    converted = convert_to_json_value(values)
    assert converted == [convert_to_json_value(value) for value in values]
    assert np.array_equal(np.array(converted, float_type), values)


@pytest.mark.parametrize(
    ("document_id", "expected_id"),
    [
        (uuid.UUID(UUID_TEXT), UUID_TEXT),
        (PurePosixPath("a/b.md"), "a/b.md"),
        (Color.RED, "red"),
        (Level.HIGH, "3"),
        (Decimal(2**70), str(2**70)),
        (datetime.date(2024, 1, 2), "2024-01-02"),
        (np.uint8(7), "7"),
    ],
)
def test_id_accepted_by_add_is_accepted_by_every_lookup(create_index, document_id, expected_id):
    index = create_index([{"id": document_id, "text": "word"}, {"id": "other", "text": "word more"}])
    assert document_id in index
    assert (
        index.get(document_id) == index.get(expected_id) == {"id": convert_to_json_value(document_id), "text": "word"}
    )
    assert index.score("word", [document_id]).tolist() == index.score("word", [expected_id]).tolist()
    assert index.explain("word", document_id) == index.explain("word", expected_id)
    assert index.term_vector(document_id) == {"word": 1}
    assert index.more_like_this(document_id).ids == ["other"]
    assert (index.delete(document_id), index.delete([document_id]), len(index)) == (1, 0, 1)


@pytest.mark.parametrize("document_id", [None, True, 1.5, b"a", ["a"], object()])
def test_id_rejected_by_add_is_rejected_by_get(create_index, document_id):
    index = create_index({})
    with pytest.raises(verosim.InputError), index.writer() as writer:
        writer.add({"id": document_id, "text": "word"})
    with pytest.raises(verosim.ParameterError, match="an id must be a string or an integer"):
        index.get(document_id)
