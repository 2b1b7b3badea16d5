"""Specs: parameter objects with the string form `name:key=value,key=value`, in the CLI and in the API."""

import dataclasses
from numbers import Integral, Real
from typing import Any, ClassVar

from verosim.errors import ParameterError

MIN_MAGNITUDE, MAX_MAGNITUDE = 1e-50, 1e50
"""Parameters and weights stay within these, so that no product of them overflows."""


@dataclasses.dataclass(frozen=True)
class Spec:
    name: ClassVar[str]

    def __str__(self) -> str:
        fields = sorted(dataclasses.fields(self), key=lambda field: field.kw_only is True)
        values = {field.name: str(getattr(self, field.name)).removesuffix(".0") for field in fields}
        return f"{self.name}:{','.join(map('='.join, values.items()))}".rstrip(":")

    def require_number(self, key: str, low: float, high: float, *, inclusive: bool = False) -> None:
        value: Any = getattr(self, key)
        is_real = isinstance(value, Real) and not isinstance(value, bool)
        if is_real and ((low <= value <= high) if inclusive else (low + MIN_MAGNITUDE <= value < high)):
            return object.__setattr__(self, key, float(value))
        bounds = f"{'at least' if inclusive else 'above'} {low:g} and {'at most' if inclusive else 'below'} {high:g}"
        raise ParameterError(f"{self.name}: {key} must be a number {bounds}, got {value!r}")

    def require_integer(self, key: str, low: int, high: int) -> None:
        object.__setattr__(self, key, validate_integer(f"{self.name}: {key}", getattr(self, key), low, high))

    def require_choice(self, key: str, *choices: str) -> None:
        if getattr(self, key) not in choices:
            raise ParameterError(f"{self.name}: {key} must be {' or '.join(choices)}, got {getattr(self, key)!r}")


def validate_integer(name: str, value: Any, low: int, high: int | None = None) -> int:
    is_integer = type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))
    if is_integer and value >= low and (high is None or value <= high):
        return int(value)
    bounds = f"of at least {low}" if high is None else f"from {low} to {high:,}"
    raise ParameterError(f"{name} must be an integer {bounds}, got {value!r}")


def parse_spec[Base: Spec](base_class: type[Base], spec: object, option_name: str) -> Base:
    """Return `spec` if it is an instance of `base_class`, and otherwise parse it as the string form of one."""
    if isinstance(spec, base_class):
        return spec
    if isinstance(spec, type):
        raise ParameterError(f"{option_name} must be an instance, got a class; write {spec.__name__}()")
    classes = {cls.name: cls for cls in _list_subclasses(base_class) if "name" in vars(cls)}
    name, _, assignments = spec.partition(":") if isinstance(spec, str) else ("", "", "")
    if (spec_class := classes.get(name.strip().lower().replace("_", "-"))) is None:
        raise ParameterError(f"unknown {option_name} {spec!r}; choose from {', '.join(classes)}")
    types: dict[str, Any] = {field.name: type(field.default) for field in dataclasses.fields(spec_class)}
    values: dict[str, Any] = {}
    for assignment in filter(str.strip, assignments.split(",")):
        key, separator, text = map(str.strip, assignment.partition("="))
        if key not in types or not separator or key in values:
            expected = f"{', '.join(f'{key}=…' for key in types)}, each at most once" if types else "no parameters"
            raise ParameterError(f"{spec_class.name}: bad parameter {assignment.strip()!r}; expected {expected}")
        try:
            values[key] = types[key](text)
        except ValueError:
            values[key] = text  # The constructor rejects it with a message that gives the valid range.
    return spec_class(**values)


def _list_subclasses[Base: Spec](cls: type[Base]) -> list[type[Base]]:
    """Return `cls` and its direct and indirect subclasses."""
    return [cls, *(subclass for child in cls.__subclasses__() for subclass in _list_subclasses(child))]
