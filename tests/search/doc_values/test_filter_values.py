"""How filters, sorts and facets compare numbers, dates, text and Python objects."""

import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from fractions import Fraction
from pathlib import PurePosixPath
from uuid import UUID

import numpy as np
import pandas
import pytest

import verosim

Color = Enum("Color", {"RED": "red", "EXACT": Decimal("0.3"), "DAY": date(2024, 5, 6)})
Level = IntEnum("Level", {"HIGH": 3})
Mode = StrEnum("Mode", {"FAST": "fast"})


@pytest.fixture
def index_values(create_index):
    """Return a function that indexes each value as the field `v` of the documents a, b, c and so on."""
    return lambda *values: create_index(
        [{"id": id, "text": "x", "v": value} for id, value in zip("abcdefgh", values, strict=False)], commits=2
    )


def search_ids(index, condition):
    return "".join(index.search("x", where={"v": condition}).ids)


@pytest.mark.parametrize(
    ("low", "high"),
    [
        (Decimal(2**53), Decimal(2**53 + 1)),
        (Decimal(f"{2**53}.0"), Decimal(f"{2**53 + 1}.0")),
        (0.1, Decimal("0.10000000000000000001")),
        (10**60, 10**60 + 1),
        (2**60, 2.0**60),
        (Decimal("1e400"), Decimal("1e1000")),
        (0, Decimal("1e-400")),
    ],
    ids=lambda value: str(value)[:25],
)
def test_close_numbers_are_distinct_in_equality_ranges_sorts_and_facets(index_values, low, high):
    index = index_values(high, low)
    assert [search_ids(index, condition) for condition in (high, str(high), low, {"gt": low}, {"lt": high})] == list(
        "aabab"
    )
    assert index.search("x", sort="v").ids == ["b", "a"]
    assert [search_ids(index, value) for value, _ in index.search("x").facets("v")] == ["b", "a"]
    assert index.delete(where={"v": high}) == 1
    assert "b" in index


@pytest.mark.parametrize("operand", [0.1, Decimal("0.10"), Fraction(1, 10), np.float32(0.1)], ids=repr)
def test_where_compares_a_float_as_its_shortest_decimal(index_values, operand):
    index = index_values(0.1, "0.1", Decimal("0.100"), 0.2)
    assert search_ids(index, operand) == search_ids(index, {"gte": operand, "lte": operand}) == "abc"


def test_where_compares_strings_verbatim(index_values):
    texts = ["1234-5-6", "1234-05-06", "1234/5/6", "1234-05-06T00:00:00", "true", "TRUE", "7", "7.0"]
    index = index_values(*texts)
    assert [search_ids(index, text) for text in texts] == list("abcdefgh")
    assert search_ids(index, date(1234, 5, 6)) == "abcd"
    assert index.delete(where={"v": texts[0]}) == 1


@pytest.mark.parametrize(
    ("values", "condition", "expected_ids"),
    [
        (["2023-12-31", "2024-01-01", "2024-05-31T23:00", "2024-06-01"], {"gte": "2024-01", "lte": "2024-05"}, "bc"),
        (["2024-01-31", "2024-03", "2024/4/30", "2024-05-01"], {"gt": "2024-01", "lt": "2024-05"}, "bc"),
        (["2024-01-01", "1999", "2025", "2023-12-31", 2024], {"gte": "2024"}, "ace"),
        (["2024-12-31", "2025-01-01"], {"lte": "2024"}, "a"),
        (["2024-01-01", "2024-05-31", "2024-06-01"], {"gte": "2024", "lte": np.datetime64("2024-05")}, "ab"),
        (["2009-10", "2011-12", "2012-13", "2013-14"], {"gte": "2010-11", "lte": "2012-13"}, "bc"),
        (["0fff", "1000", "1a2b", "1e10", "2000"], {"gte": "1000", "lte": "1fff"}, "bcd"),
        (["09:00:00", "10:30:00"], {"gt": time(10)}, "b"),
        ([1, "n/a", "free", True, "1e999"], {"lt": math.inf}, "ae"),
        ([1, "A1", 9], {"gt": 5, "ne": "A1"}, "c"),
    ],
)
def test_range_returns_every_match(index_values, values, condition, expected_ids):
    assert search_ids(index_values(*values), condition) == expected_ids


@pytest.mark.parametrize(
    ("values", "condition"),
    [
        (["1234", "1a2b"], {"gte": "1000", "lt": "2000"}),
        (["2024-03-01", "1999"], {"gte": "2024-01"}),
        (["2024-03-01", 1710000000], {"gte": date(2024, 1, 1)}),
        (["2024-03-01", "March 4, 2024"], {"gte": "2024"}),
        (["2024-03-01", "2024-03-04 10:00 UTC"], {"gte": "2024-01-01"}),
        (["2024-02-01", "01/02/2024"], {"ne": date(2024, 2, 1)}),
        ([2025, "2024-03-01"], {"gte": 2024}),
        ([5, "12 kg"], {"gt": 1}),
        (["19,99", "1.250"], {"gt": 100}),
        (["1a2b", 1234], {"lt": "1fff"}),
    ],
)
def test_condition_names_the_value_that_it_cannot_compare(index_values, values, condition):
    index = index_values(*values)
    for call in (lambda: search_ids(index, condition), lambda: index.delete(where={"not": {"v": condition}})):
        with pytest.raises(verosim.QueryError, match="in document 'b'") as raised:
            call()
        assert repr(values[1]) in str(raised.value)
    assert len(index) == 2


def test_range_on_ids_names_the_id_that_it_cannot_compare(create_index):
    with pytest.raises(verosim.QueryError, match="'1a2b'"):
        create_index({"1234": "x", "1a2b": "x"}, lean=True).search("x", where={"id": {"gte": "1000"}})


@pytest.mark.parametrize("bound", ["1,234", "$100", "March 2024", math.nan, None, True, b"1"], ids=repr)
def test_range_rejects_a_bound_without_a_defined_order(index_values, bound):
    with pytest.raises(verosim.QueryError, match="'v'"):
        search_ids(index_values(1), {"gte": bound})


@pytest.mark.parametrize(
    ("low", "high"), [("2024-02-01", "2024-02-30"), ("10", "ten"), ("1234567", "2024-01"), (1, "a")]
)
def test_range_rejects_bounds_of_different_kinds(index_values, low, high):
    with pytest.raises(verosim.QueryError, match="of one kind"):
        search_ids(index_values("a"), {"gte": low, "lte": high})


def load_prices(tmp_path, separator, prices):
    rows = [("id", "text", "price"), *((f"d{i}", "x", f'"{price}"') for i, price in enumerate(prices, 1))]
    (path := tmp_path / "prices.csv").write_text("".join(separator.join(row) + "\n" for row in rows), "utf-8")
    index = verosim.Index.create(tmp_path / "index")
    index.load(path)
    return index


@pytest.mark.parametrize(
    ("separator", "prices"), [(";", ["1 250,5", "19,99", "300,25"]), (",", ["１２５０．５", "19.99", "300.25"])]
)
def test_range_and_sort_read_localized_csv_numbers(tmp_path, separator, prices):
    index = load_prices(tmp_path, separator, prices)
    assert index.search("x", where={"price": {"gte": 100}}).ids == ["d1", "d3"]
    assert index.search("x", sort="-price").ids == ["d1", "d3", "d2"]


@pytest.mark.parametrize("options", [{"where": {"price": {"gte": 100}}}, {"sort": "price"}, {"prior": "price"}])
def test_search_error_quotes_a_currency_value(tmp_path, options):
    with pytest.raises(verosim.QueryError, match=r"'price' has '\$1,250.50' in document 'd1'"):
        load_prices(tmp_path, ",", ["$1,250.50", "19.99", "300.25"]).search("x", **options)


def test_sort_treats_an_amount_among_titles_as_text(index_values):
    assert index_values("Zoo", "100%", "May 2024").search("x", sort="v").ids == list("bca")


@pytest.mark.parametrize(
    "value",
    [
        *(UUID(int=7), PurePosixPath("a/b"), *Color, Level.HIGH, Mode.FAST, Decimal("1.50"), Decimal("1E+3")),
        *(timedelta(seconds=1.1), time(10, 30), time(10, tzinfo=UTC), date(2024, 5, 6), datetime(2024, 5, 6, 7)),
        *(np.int8(3), np.uint64(2**64 - 1), np.float32(4.7), np.float16(0.1), np.float64(0.3), np.bool_(True)),
        *(np.str_("a"), np.timedelta64(90, "m"), np.datetime64("2024-05-06T07:08:09.123456789"), np.datetime64("2024")),
        *(pandas.Timestamp("2024-05-06T07:08:09.123456789+02:00"), pandas.Timedelta(minutes=5)),
        *(None, math.nan, pandas.NA, pandas.NaT, Decimal("NaN")),
    ],
    ids=repr,
)
def test_where_matches_each_value_that_add_accepts(create_index, value):
    index = create_index([{"id": "a", "text": "x", "v": value}, {"id": "b", "text": "x", "v": "other"}])
    assert [search_ids(index, condition) for condition in (value, [value], {"ne": value})] == ["a", "a", "b"]


@pytest.mark.parametrize("external_id", [UUID(int=7), Color.RED, Level.HIGH, Decimal(7), np.int64(7)], ids=repr)
def test_where_matches_each_id_that_add_accepts(create_index, external_id):
    index = create_index([{"id": external_id, "text": "x"}, {"id": "other", "text": "x"}])
    assert index.delete(where={"id": external_id}) == 1
    assert index.search("x").ids == ["other"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([2024, "2024", [2024, "2024", "2024.0"], "2025"], [(2024, 3), ("2025", 1)]),
        (["7", "007", "7"], [("7", 2), ("007", 1)]),
        ([True, "true", "TRUE", 1], [(True, 3), (1, 1)]),
        (["2024-05-06", "2024-05-06T12:00:00"], [("2024-05-06", 1), ("2024-05-06T12:00:00", 1)]),
        ([1e23, 10**23, "1e23"], [(10**23, 3)]),
    ],
)
def test_facet_count_equals_the_total_of_its_filter(index_values, values, expected):
    index = index_values(*values)
    assert index.search("x").facets("v") == expected
    assert [(value, index.search("x", where={"v": value}).total) for value, _ in expected] == expected
