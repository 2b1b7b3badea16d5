"""Pure functions that classify and order one stored value. Numbers from CSV and dates from JSON are strings."""

import calendar
import math
import re
import unicodedata
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import IntEnum, auto
from fractions import Fraction
from typing import Any, Literal

type Number = int | Decimal | Fraction
"""These types compare with each other exactly. A float is converted to the decimal that JSON stores for it."""
type Period = tuple[int, int]
"""The first and the last microsecond of a timestamp, day, month or year, counted from 1970 in UTC."""
type EqualityKey = tuple[bool, Any]
"""Whether a value is a Boolean, and the value, since True == 1."""
type KeyFunction = Callable[[Any], Any]
"""A picklable, pure function from a stored scalar to its key, or to None. Adapters define comparisons with these."""
type Domain = Literal["text", "number", "date", "boolean", "unquoted_number", "unquoted_boolean"] | KeyFunction
"""`number` and `boolean` include text that parses as one, and the unquoted domains do not."""

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
MICROSECONDS_PER_DAY = 86_400_000_000
MAX_EXACT_FLOAT = 2.0**53
"""Up to this magnitude, an integral float and its shortest decimal form are the same integer."""

NUMBER = re.compile(r"[+-]?(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][+-]?[0-9]{1,8})?")
GROUPED_NUMBER = re.compile(
    r"[+-]?[1-9][0-9]{0,2}(?:(?: [0-9]{3})++|(?:'[0-9]{3})++|(?:,[0-9]{3})++|(?:,[0-9]{2})+,[0-9]{3})(?:\.[0-9]++)?"
)
DECIMAL_COMMA = re.compile(
    r"[+-]?(?:(?:[0-9]++|[1-9][0-9]{0,2}(?:(?:\.[0-9]{3})++|(?: [0-9]{3})++|(?:'[0-9]{3})++)),[0-9]++"
    r"|[1-9][0-9]{0,2}(?:\.[0-9]{3}){2})"  # Three dots without a comma can be an IP address.
)
AMBIGUOUS_COMMA = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")
AMBIGUOUS_DOT = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}")
NUMBER_WITH_SYMBOL = re.compile(r"[-+(]?(?:[A-Z]{0,2}([^\w\s.,+-]) ?)?[-+]?[0-9][0-9.,' ]*+([^\w\s)])?\)?")

YEAR = re.compile(r"[0-9]{4}")
YEAR_FIRST = re.compile(r"([0-9]{4})[-/]([0-9]{1,2})(?:[-/]([0-9]{1,2})([Tt ].*)?)?")
YEAR_LAST = re.compile(r"[0-9]{1,2}[-/.][0-9]{1,2}[-/.](?:[0-9]{4}|[0-9]{2})(?:[T ].*)?")
NAMED_MONTH = re.compile(
    r"(?:[a-z]{3,9}, )?(?:[0-9]{1,2}[ -])?(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?[ -](?:[0-9]{1,2}(?:st|nd|rd|th)?,? )?[0-9]{4}"
    r"(?:,? [0-9]{1,2}:.*)?",
    re.IGNORECASE,
)

DIGIT = re.compile(r"\d")
LEADING_DIGIT = re.compile(r"\W*+\d")
NON_ASCII = re.compile(r"[^\x00-\x7f]")
ASCII_FORMS = frozendict(zip("−’٫٬．，＋－／：％", "-'.'.,+-/:%", strict=True))
PLACEHOLDERS = frozenset(("", "-", "--", "–", "—", "?", "#n/a", "n/a", "na", "nan", "none", "null", "tbd", "unknown"))
INFINITIES = frozenset(("inf", "infinity", "∞"))
BOOLEANS = frozendict(true=True, false=False)


class ValueKind(IntEnum):
    UNQUOTED_BOOLEAN = auto()
    UNQUOTED_NUMBER = auto()
    NUMERIC_TEXT = auto()
    DECIMAL_COMMA = auto()
    """Numeric text in a locale whose decimal separator is a comma, such as `19,99`."""
    THREE_DECIMALS = auto()
    """Numeric text such as `1.250`, which is another number in the locales of `DECIMAL_COMMA`."""
    DATE = auto()
    AMBIGUOUS_NUMBER = auto()
    """`1,234`"""
    AMBIGUOUS_DATE = auto()
    """`01/02/2024`"""
    FORMATTED_NUMBER = auto()
    """An amount of a currency, or a percentage."""
    FORMATTED_DATE = auto()
    """`March 4, 2024`"""
    TEXT_WITH_NUMERAL = auto()
    """Any other text that may denote a number or a date: `12 kg`, `1a2b`, `½`."""
    PLACEHOLDER = auto()
    """Text that marks a missing value: `n/a`."""
    TEXT = auto()


NUMBER_KINDS = frozenset(
    (ValueKind.UNQUOTED_NUMBER, ValueKind.NUMERIC_TEXT, ValueKind.DECIMAL_COMMA, ValueKind.THREE_DECIMALS)
)
AMBIGUOUS_KINDS = frozenset((ValueKind.AMBIGUOUS_NUMBER, ValueKind.AMBIGUOUS_DATE))
FORMATTED_KINDS = frozenset((ValueKind.FORMATTED_NUMBER, ValueKind.FORMATTED_DATE))
NUMERAL_KINDS = NUMBER_KINDS | AMBIGUOUS_KINDS | FORMATTED_KINDS | {ValueKind.DATE, ValueKind.TEXT_WITH_NUMERAL}
"""The values that may denote a number or a date."""
DOMAIN_KINDS: dict[Domain, frozenset[ValueKind]] = {
    "number": NUMBER_KINDS,
    "date": frozenset((ValueKind.DATE,)),
    "text": frozenset(ValueKind) - {ValueKind.UNQUOTED_BOOLEAN, ValueKind.UNQUOTED_NUMBER},
}


def classify_value(value: str | float | bool) -> tuple[ValueKind, Number | None]:
    """Return the kind of a stored scalar, and its number or its first microsecond if it has one."""
    if isinstance(value, bool):
        return ValueKind.UNQUOTED_BOOLEAN, int(value)
    if not isinstance(value, str):
        return ValueKind.UNQUOTED_NUMBER, parse_number(value)
    if not DIGIT.search(value):
        return _classify_words(value), None
    text = _normalize_text(value)
    if period := _parse_date(text):
        return ValueKind.DATE, period[0]
    return _parse_number(text) or (_classify_unparsed(text), None)


def _classify_words(value: str) -> ValueKind:
    text = value.strip().lower()
    if text in PLACEHOLDERS:
        return ValueKind.PLACEHOLDER
    has_numeral = text.lstrip("+-") in INFINITIES or (
        not text.isascii() and any(map(str.isnumeric, re.findall(r"\w+", text)))
    )
    return ValueKind.TEXT_WITH_NUMERAL if has_numeral else ValueKind.TEXT


def _classify_unparsed(text: str) -> ValueKind:
    if AMBIGUOUS_COMMA.fullmatch(text):
        return ValueKind.AMBIGUOUS_NUMBER
    if YEAR_LAST.fullmatch(text):
        return ValueKind.AMBIGUOUS_DATE
    if NAMED_MONTH.fullmatch(text):
        return ValueKind.FORMATTED_DATE
    symbols = filter(None, match.groups()) if (match := NUMBER_WITH_SYMBOL.fullmatch(text)) else ()
    is_amount = any(symbol == "%" or unicodedata.category(symbol) == "Sc" for symbol in symbols)
    return ValueKind.FORMATTED_NUMBER if is_amount else ValueKind.TEXT_WITH_NUMERAL


def _normalize_text(value: str) -> str:
    """Strip `value`, and convert digits, spaces and separators to ASCII. NFKC would turn 10² into 102."""
    return (value if value.isascii() else NON_ASCII.sub(_convert_character, value)).strip()


def _convert_character(match: re.Match[str]) -> str:
    character = match[0]
    if character.isdecimal():
        return str(int(character))
    if unicodedata.category(character) == "Cf":  # Directional marks surround signs in right-to-left locales.
        return ""
    return " " if character.isspace() else ASCII_FORMS.get(character, character)


def _parse_number(text: str) -> tuple[ValueKind, Number] | None:
    kind = ValueKind.NUMERIC_TEXT
    if NUMBER.fullmatch(text):
        if text[-4:-3] == "." and AMBIGUOUS_DOT.fullmatch(text):
            kind = ValueKind.THREE_DECIMALS
    elif AMBIGUOUS_COMMA.fullmatch(text):
        return None
    elif GROUPED_NUMBER.fullmatch(text):
        text = re.sub(r"[ ',]", "", text)
    elif DECIMAL_COMMA.fullmatch(text):
        kind, text = ValueKind.DECIMAL_COMMA, re.sub(r"[ '.]", "", text).replace(",", ".")
    else:
        return None
    # `int` is faster to compare and hash, but quadratic in the number of digits.
    return kind, int(text) if len(text) < 20 and text.lstrip("+-").isdigit() else Decimal(text)


def _parse_date(text: str) -> Period | None:
    if not (match := YEAR_FIRST.fullmatch(text)):
        return None
    year, month, day, time = match.groups()
    try:
        if day:
            parsed = date(int(year), int(month), int(day))
            return parse_period(datetime.fromisoformat(f"{parsed}{time.upper()}") if time else parsed)
        if 1 <= int(month) <= 12:
            return _get_months_period(int(year), int(month), int(month))
        # A season such as 2012-13 counts as its first year, so it is ordered after 2011-12, which is also a month.
        return _get_months_period(int(year), 1, 12) if int(month) == (int(year) + 1) % 100 else None
    except ValueError:
        return None


def _get_months_period(year: int, first_month: int, last_month: int) -> Period:
    last_day = date(year, last_month, calendar.monthrange(year, last_month)[1])
    return _get_day_start(date(year, first_month, 1)), _get_day_start(last_day) + MICROSECONDS_PER_DAY - 1


def _get_day_start(day: date) -> int:
    return (day - EPOCH.date()).days * MICROSECONDS_PER_DAY


def parse_number(value: Any) -> Number | None:
    """Return the exact number that `value` is or parses as. Booleans and NaN are not numbers."""
    if isinstance(value, str):
        parsed = _parse_number(_normalize_text(value)) if LEADING_DIGIT.match(value) else None
        return parsed[1] if parsed else None
    if isinstance(value, float):
        if value.is_integer() and abs(value) <= MAX_EXACT_FLOAT:
            return int(value)
        return None if math.isnan(value) else Decimal(float.__repr__(value))
    if isinstance(value, Decimal):
        return None if value.is_nan() else value
    return value if isinstance(value, int | Fraction) and not isinstance(value, bool) else None


def parse_boolean(value: Any) -> bool | None:
    """Return the Boolean that `value` is or parses as, in any letter case."""
    if isinstance(value, str):
        return BOOLEANS.get(value.lower())
    return value if isinstance(value, bool) else None


def parse_period(value: Any) -> Period | None:
    """Return the period of a date object, or of text that starts with a year and a month. The default zone is UTC."""
    if isinstance(value, str):
        return _parse_date(_normalize_text(value))
    if isinstance(value, datetime):
        start = ((value if value.tzinfo else value.replace(tzinfo=UTC)) - EPOCH) // MICROSECOND
        return start, start
    if isinstance(value, date):
        start = _get_day_start(value)
        return start, start + MICROSECONDS_PER_DAY - 1
    return None


def parse_year(value: str) -> Period | None:
    """Return the period of a four-digit year. Only a range's bound is parsed as one; a stored `2024` is a number."""
    text = _normalize_text(value)
    return _get_months_period(int(text), 1, 12) if YEAR.fullmatch(text) and int(text) else None


def parse_timestamp(value: Any) -> int | None:
    period = parse_period(value)
    return None if period is None else period[0]


def get_unquoted_key(value: str | float | bool) -> EqualityKey | None:
    """Return a key that is equal for an unquoted number or Boolean and for all text that parses as it."""
    if (boolean := parse_boolean(value)) is not None:
        return True, boolean
    return None if (number := parse_number(value)) is None else (False, number)


def convert_to_float(kind: ValueKind, key: Number | None) -> float:
    """Convert a result of `classify_value` to a float, which is NaN unless the value is a number."""
    if key is None or kind not in NUMBER_KINDS:
        return math.nan
    try:
        return float(key)
    except OverflowError:
        return math.inf if key > 0 else -math.inf
