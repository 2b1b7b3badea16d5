"""The classification of one stored value."""

from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from verosim.schema.values import NUMBER_KINDS, NUMERAL_KINDS, ValueKind, classify_value, parse_number, parse_period

NUMBERS = {
    "007": "7",
    " -1.50 ": "-1.5",
    "1E+1000": "1e1000",
    "9" * 5000: "9" * 5000,
    "1,200.50": "1200.5",
    "1,234,567": "1234567",
    "1,25,000": "125000",
    "19,99": "19.99",
    "1.250,5": "1250.5",
    "1.250.000": "1250000",
    "1 250": "1250",
    "1 250,500": "1250.5",
    "1\N{NARROW NO-BREAK SPACE}250\N{NO-BREAK SPACE}000.5": "1250000.5",
    "1’250.5": "1250.5",
    "１２５０．５": "1250.5",
    "١٢٬٣٤٥٫٦": "12345.6",
    "\N{LEFT-TO-RIGHT MARK}\N{MINUS SIGN}5": "-5",
}
DATES = {
    "2024-03": datetime(2024, 3, 1),
    "2024/3/4": datetime(2024, 3, 4),
    "２０２４－０３－０４": datetime(2024, 3, 4),
    "2024-03-04t05:06:07z": datetime(2024, 3, 4, 5, 6, 7),
    "2024-03-04 05:00+02:00": datetime(2024, 3, 4, 3),
    "2012-13": datetime(2012, 1, 1),
    "1999-00": datetime(1999, 1, 1),
}
TEXTS_BY_KIND = {
    ValueKind.AMBIGUOUS_NUMBER: ["1,234", "１，２３４"],
    ValueKind.AMBIGUOUS_DATE: ["01/02/2024", "1.2.24", "13-02-2024 10:00"],
    ValueKind.FORMATTED_NUMBER: ["$1,250.50", "19,99 €", "-£5", "US$ 5", "($5)", "5%", "￥５"],
    ValueKind.FORMATTED_DATE: ["March 4, 2024", "4 Mar 2024", "May 2024", "Mon, 04 Mar 2024 10:00:00 GMT"],
    ValueKind.TEXT_WITH_NUMERAL: [
        "12 kg",
        "1a2b",
        "10²",
        "½",
        "三百",
        "-inf",
        "2024-02-30",
        "192.168.100.200",
        "1_000",
        "#5",
    ],
    ValueKind.PLACEHOLDER: ["", " ", "N/A", "-"],
    ValueKind.TEXT: ["apple", "true", "東京", "May"],
}


@pytest.mark.parametrize("text", NUMBERS, ids=lambda text: text[:20])
def test_classify_value_reads_numeric_text_exactly(text):
    kind, key = classify_value(text)
    assert kind in NUMBER_KINDS
    assert key == parse_number(text) == Decimal(NUMBERS[text])


@pytest.mark.parametrize("text", DATES)
def test_classify_value_reads_a_date_as_its_first_microsecond(text):
    assert classify_value(text) == (ValueKind.DATE, int(DATES[text].replace(tzinfo=UTC).timestamp()) * 10**6)


@pytest.mark.parametrize(("kind", "text"), [(kind, text) for kind, texts in TEXTS_BY_KIND.items() for text in texts])
def test_classify_value_returns_no_key_for_other_text(kind, text):
    assert classify_value(text) == (kind, None)


def test_parse_period_covers_the_entire_month():
    assert parse_period("2024-02") == (parse_period("2024-02-01")[0], parse_period("2024-02-29")[1])


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_parse_number_returns_the_shortest_decimal_of_a_float(value):
    assert parse_number(value) == parse_number(repr(value)) == Fraction(repr(value))


@given(st.text("0123456789１٣ .,'-/:TeZ$", max_size=12) | st.text(max_size=6))
def test_classify_value_never_treats_text_with_a_digit_as_words(text):
    kind, key = classify_value(text)
    assert kind in NUMERAL_KINDS or not any(map(str.isdecimal, text))
    assert (key is not None) == (kind in NUMBER_KINDS or kind is ValueKind.DATE)
