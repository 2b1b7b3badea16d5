"""The rules of docs/queries.md for filters, sorts and facets, one document at a time.

It parses nothing: tables give the meaning of each string. A result of None is "unknown", as in SQL.
"""

import operator
from datetime import date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

NUMERIC_TEXTS = {
    "7": 7,
    "007": 7,
    "7.0": 7,
    "0.1": Fraction(1, 10),
    "0.10000000000000000001": Fraction(10**19 + 1, 10**20),
    "2024": 2024,
    "1999": 1999,
    "9007199254740993": 2**53 + 1,
    "1e23": 10**23,
    "1 250,5": Fraction(2501, 2),
    "１２５０．５": Fraction(2501, 2),
}
INSTANT, DAY = timedelta(microseconds=1), timedelta(days=1)
DATE_TEXTS = {
    "2024-01": (datetime(2024, 1, 1), 31 * DAY),
    "2024-05": (datetime(2024, 5, 1), 31 * DAY),
    "2024-05-06": (datetime(2024, 5, 6), DAY),
    "2024-5-6": (datetime(2024, 5, 6), DAY),
    "2024/5/6": (datetime(2024, 5, 6), DAY),
    "2024-05-06T12:00:00": (datetime(2024, 5, 6, 12), INSTANT),
    "2024-05-31T23:30:00-02:00": (datetime(2024, 6, 1, 1, 30), INSTANT),
    "2024-12-31": (datetime(2024, 12, 31), DAY),
    "1999-12-31": (datetime(1999, 12, 31), DAY),
}
YEARS = {"2024": (datetime(2024, 1, 1), 366 * DAY), "1999": (datetime(1999, 1, 1), 365 * DAY)}
AMBIGUOUS_TEXTS = ["1,234", "01/02/2024"]
TEXTS_WITH_DIGITS = ["12 kg", "1a2b"]
WORDS = ["apple", "pear", "true", "TRUE", "n/a", ""]
UNQUOTED_NUMBERS = [0, 1, 1.0, 7, 0.1, 2024, 1250.5, 2**53, 2**53 + 1, 2**60, 2.0**60, 1e23, 10**23]
COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


def get_values(document, field):
    value = document.get(field)
    return [item for item in (value if isinstance(value, list) else [value]) if item is not None]


@lru_cache(typed=True)
def get_number(value):
    if isinstance(value, str):
        return NUMERIC_TEXTS.get(value)
    is_number = isinstance(value, int | float | Decimal | Fraction) and not isinstance(value, bool)
    return Fraction(str(value)) if is_number else None


def get_boolean(value):
    return value if isinstance(value, bool) else {"true": True, "TRUE": True}.get(value)


def get_start(value):
    return DATE_TEXTS[value][0] if value in DATE_TEXTS else None


def get_period(operand):
    if isinstance(operand, datetime):
        return operand, INSTANT
    if isinstance(operand, date):
        return datetime(operand.year, operand.month, operand.day), DAY
    return (DATE_TEXTS | YEARS).get(operand) if isinstance(operand, str) else None


def evaluate_or(results):
    results = list(results)
    return True if True in results else None if None in results else False


def evaluate_not(result):
    return None if result is None else not result


def evaluate_and(results):
    return evaluate_not(evaluate_or(map(evaluate_not, results)))


def evaluate_equality(value, operand):
    if isinstance(operand, date):
        start, length = get_period(operand)
        return None if value == "01/02/2024" else value in DATE_TEXTS and start <= get_start(value) < start + length
    if isinstance(value, str) and isinstance(operand, str):
        return value == operand
    return any(parse(value) is not None and parse(value) == parse(operand) for parse in (get_number, get_boolean))


def evaluate_range(value, bounds):
    has_digit = any(map(str.isdigit, str(value)))
    if any(isinstance(bound, str) and not (bound in NUMERIC_TEXTS or bound in DATE_TEXTS) for bound in bounds.values()):
        if isinstance(value, str):
            return all(COMPARISONS[name](value, bound) for name, bound in bounds.items())
    elif get_number(value) is not None and all(get_number(bound) is not None for bound in bounds.values()):
        return all(COMPARISONS[name](get_number(value), get_number(bound)) for name, bound in bounds.items())
    elif value in DATE_TEXTS and all(map(get_period, bounds.values())):
        periods = {name: get_period(bound) for name, bound in bounds.items()}
        return all(
            COMPARISONS[name](get_start(value), start + length - INSTANT if name in ("gt", "lte") else start)
            for name, (start, length) in periods.items()
        )
    return None if has_digit else False


def evaluate_filter(document, where):
    ((key, condition),) = where.items()
    if key in ("and", "or"):
        return (evaluate_and if key == "and" else evaluate_or)(evaluate_filter(document, child) for child in condition)
    if key == "not":
        return evaluate_not(evaluate_filter(document, condition))
    values, ((name, operand), *_) = get_values(document, key), condition.items()
    if name in COMPARISONS:
        return evaluate_or(evaluate_range(value, condition) for value in values)
    if name == "exists":
        return bool(values) == operand
    operands = operand if name in ("in", "not_in") else [operand]
    equal = evaluate_or(evaluate_equality(value, item) for value in values for item in operands)
    return equal if name in ("eq", "in") else evaluate_not(equal)


def get_sort_key(value):
    if isinstance(value, bool):
        return 0, int(value)
    if get_number(value) is not None:
        return 0, get_number(value)
    return (1, get_start(value)) if value in DATE_TEXTS else (2, value)


def sort_documents(documents, field, is_descending):
    """Return the ids in order. The documents have equal scores."""
    keys, missing = {}, []
    for document in sorted(documents, key=lambda document: document["id"]):
        if values := [value for value in get_values(document, field) if value != ""]:
            keys[document["id"]] = (max if is_descending else min)(map(get_sort_key, values))
        else:
            missing.append(document["id"])
    return sorted(keys, key=keys.get, reverse=is_descending) + missing
