"""The field types that a schema declares. Each converts a JSON value or a filter operand to its typed value."""

import calendar
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from datetime import UTC, date, datetime
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, Self

from verosim.analysis.analyzer import Analyzer
from verosim.errors import ParameterError
from verosim.schema.values import Number, Period, parse_boolean, parse_number, parse_period
from verosim.specs import MAX_MAGNITUDE, MIN_MAGNITUDE

type Schema = frozendict[str, Field]
"""The declared fields by dotted path."""

_YEAR_OR_MONTH = re.compile(r"([0-9]{4})(?:-([0-9]{2}))?")
_MAX_ISO_DATE_LENGTH = len("2024-01-31")
_SAMPLE_TIMESTAMP = datetime(2013, 11, 25, 17, 45, 36, 123456, UTC)


class FieldValueError(ValueError):
    """A value does not have its field's type. The caller adds the field and the record to the message."""


@dataclass(frozen=True)
class Field:
    type_name: ClassVar[str]
    json_types: ClassVar[frozenset[type]] = frozenset((str,))
    """The types of the scalars that a stored document can have in the field."""

    @property
    def expected_value(self) -> str:
        return "a string"

    def convert_value(self, value: Any) -> Any:
        """Return the typed value of one scalar, which can also be its string form, or raise `FieldValueError`."""
        if isinstance(value, str):
            return value
        raise self.create_error(value)

    def create_error(self, value: Any) -> FieldValueError:
        return FieldValueError(f"must be {self.expected_value}, got {value!r:.80}")

    def to_json(self) -> dict[str, Any]:
        return {"type": self.type_name} | {option.name: getattr(self, option.name) for option in fields(self)}

    @staticmethod
    def from_json(declaration: Mapping[str, Any]) -> Field:
        options = dict(declaration)
        field_class = FIELD_CLASSES[options.pop("type")]
        if isinstance(options.get("analyzer"), Mapping):
            options["analyzer"] = Analyzer.from_settings(options["analyzer"])
        return field_class(**options)

    def with_installed_versions(self) -> Self:
        return self


@dataclass(frozen=True)
class TextField(Field):
    """A searched field. `analyzer` defaults to the index's, and `weight` is the default for `field_weights`."""

    analyzer: str | Analyzer | None = None
    weight: float = 1.0

    type_name = "text"

    def __post_init__(self) -> None:
        if isinstance(self.analyzer, str):
            object.__setattr__(self, "analyzer", Analyzer(self.analyzer))
        elif not isinstance(self.analyzer, Analyzer | None):
            raise ParameterError(f"analyzer must be a name or an Analyzer, got {self.analyzer!r:.80}")
        weight: Any = self.weight
        is_real = isinstance(weight, Real) and not isinstance(weight, bool)
        if not (is_real and (weight == 0 or MIN_MAGNITUDE <= weight <= MAX_MAGNITUDE)):
            bounds = f"from {MIN_MAGNITUDE:g} to {MAX_MAGNITUDE:g}"
            raise ParameterError(f"weight must be 0 or a number {bounds}, got {weight!r:.80}")
        object.__setattr__(self, "weight", float(weight))

    def to_json(self) -> dict[str, Any]:
        analyzer = self.analyzer.to_settings() if isinstance(self.analyzer, Analyzer) else None
        return super().to_json() | {"analyzer": analyzer}

    def with_installed_versions(self) -> Self:
        if isinstance(self.analyzer, Analyzer):
            return replace(self, analyzer=self.analyzer.with_installed_versions())
        return self


@dataclass(frozen=True)
class KeywordField(Field):
    """A string that is compared and sorted as text, whatever it looks like."""

    type_name = "keyword"

    def convert_value(self, value: Any) -> str:
        """An integer operand stands for its decimal digits."""
        return str(value if type(value) is int else super().convert_value(value))


@dataclass(frozen=True)
class NumberField(Field):
    """An integer or a floating-point number."""

    type_name = "number"
    json_types = frozenset((int, float))

    @property
    def expected_value(self) -> str:
        return "a number"

    def convert_value(self, value: Any) -> Number:
        if (number := parse_number(value)) is None:
            raise self.create_error(value)
        return number


@dataclass(frozen=True)
class BooleanField(Field):
    """True or false."""

    type_name = "boolean"
    json_types = frozenset((bool,))

    @property
    def expected_value(self) -> str:
        return "true or false"

    def convert_value(self, value: Any) -> bool:
        if (boolean := parse_boolean(value.strip() if isinstance(value, str) else value)) is None:
            raise self.create_error(value)
        return boolean


@dataclass(frozen=True)
class DateField(Field):
    """A date or a timestamp: text in the `strptime` format `format` or in ISO 8601. The default time zone is UTC."""

    format: str | None = None

    type_name = "date"

    def __post_init__(self) -> None:
        if self.format is None:
            return
        try:
            is_valid = self._parse_format(_SAMPLE_TIMESTAMP.strftime(self.format)).year == _SAMPLE_TIMESTAMP.year
        except TypeError, ValueError, re.PatternError, DeprecationWarning:
            is_valid = False
        if is_valid and re.match("%Y-%d", self.format):
            raise ParameterError(f"format must be distinguishable from ISO 8601, got {self.format!r}")
        if not is_valid:
            raise ParameterError(f"format must be a strptime format with a year, such as %d/%m/%Y, got {self.format!r}")

    @property
    def expected_value(self) -> str:
        return f"a date in the format {self.format}" if self.format else "an ISO 8601 date such as 2024-01-31"

    def convert_value(self, value: Any) -> Period:
        """Return the first and last microsecond of the timestamp, day, month or year. A stored date is the first."""
        try:
            period = self._parse_text(value.strip()) if isinstance(value, str) else parse_period(value)
        except ValueError, OverflowError:
            period = None
        if period is None:
            raise self.create_error(value)
        return period

    def _parse_format(self, text: str) -> datetime:
        return datetime.strptime(text, self.format or "")

    @cached_property
    def _precision(self) -> str:
        """The smallest unit that `format` keeps."""
        parsed = self._parse_format(_SAMPLE_TIMESTAMP.strftime(self.format or ""))
        return "time" if parsed.hour else "day" if parsed.day > 1 else "month" if parsed.month > 1 else "year"

    def _parse_text(self, text: str) -> Period | None:
        if self.format:
            try:
                parsed = self._parse_format(text)
            except ValueError:
                pass  # Date objects are stored in ISO 8601.
            else:
                if self._precision in ("time", "day"):
                    return parse_period(parsed if self._precision == "time" else parsed.date())
                return _get_calendar_period(parsed.year, parsed.month if self._precision == "month" else None)
        if match := _YEAR_OR_MONTH.fullmatch(text):
            return _get_calendar_period(int(match[1]), int(match[2]) if match[2] else None)
        if len(text) <= _MAX_ISO_DATE_LENGTH:
            with suppress(ValueError):
                return parse_period(date.fromisoformat(text))
        return parse_period(datetime.fromisoformat(text.replace("z", "Z")))


def _get_calendar_period(year: int, month: int | None) -> Period | None:
    first_month, last_month = (1, 12) if month is None else (month, month)
    first_day = parse_period(date(year, first_month, 1))
    last_day = parse_period(date(year, last_month, calendar.monthrange(year, last_month)[1]))
    return first_day and last_day and (first_day[0], last_day[1])


FIELD_CLASSES: frozendict[str, type[Field]] = frozendict(
    {cls.type_name: cls for cls in (TextField, KeywordField, NumberField, BooleanField, DateField)}
)


def get_declared_analyzer(field: Field | None) -> Analyzer | None:
    return field.analyzer if isinstance(field, TextField) and isinstance(field.analyzer, Analyzer) else None


def validate_schema(declarations: object) -> Schema:
    """Return `declarations` as a schema, or raise `ParameterError`."""
    if not isinstance(declarations, Mapping):
        raise ParameterError(f'fields must be a mapping such as {{"title": TextField()}}, got {declarations!r:.80}')
    paths_by_lowercase: dict[str, str] = {}
    for path, field in declarations.items():
        if not (isinstance(path, str) and all(path.split(".")) and path.isprintable()):
            raise ParameterError(f"a key of fields must be a field name or a dotted path, got {path!r:.80}")
        if not isinstance(field, tuple(FIELD_CLASSES.values())):
            names = ", ".join(f"{cls.__name__}()" for cls in FIELD_CLASSES.values())
            raise ParameterError(f"fields[{path!r}] must be one of {names}, got {field!r:.80}")
        if isinstance(field, TextField) and (other := paths_by_lowercase.setdefault(path.lower(), path)) != path:
            raise ParameterError(f"text fields must differ in more than letter case, got {other!r} and {path!r}")
    return frozendict(declarations)
