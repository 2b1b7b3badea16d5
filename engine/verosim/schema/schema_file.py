"""Reads a schema from TOML: a table for each field, or just its type."""

import dataclasses
import tomllib
from collections.abc import Iterator, Mapping
from os import PathLike
from typing import Any

from verosim.analysis.analyzer import Analyzer
from verosim.errors import InputError, ParameterError
from verosim.formats.lines import read_lines
from verosim.schema.fields import FIELD_CLASSES, Field, Schema, validate_schema

MAX_SCHEMA_FILE_LENGTH = 1 << 22
ANALYZER_OPTIONS = ("name", "stop_words", "stemmer", "fold_accents")


def read_schema(path: str | PathLike[str]) -> Schema:
    """Return the declarations at the top level of a file, or in its `fields` table if that is all it has."""
    text = "".join(line for _, line in read_lines(path, "utf-8", MAX_SCHEMA_FILE_LENGTH))
    try:
        table = tomllib.loads(text)
        if table.keys() == {"fields"} and isinstance(table["fields"], dict) and not _is_declaration(table["fields"]):
            table = table["fields"]
        declarations = list(_parse_table(table, ""))
        paths = [field_path for field_path, _ in declarations]
        if not paths:
            raise ParameterError('it declares no field; write a line such as title = { type = "text" }')
        if len(set(paths)) < len(paths):
            raise ParameterError(f"field {max(paths, key=paths.count)!r} is declared twice")
        return validate_schema(dict(declarations))
    except (tomllib.TOMLDecodeError, ParameterError) as error:
        raise InputError(f"{path} is not a valid schema: {error}") from None
    except RecursionError:
        raise InputError(f"{path} is not a valid schema: it nests too deeply") from None


def _is_declaration(table: Mapping[str, Any]) -> bool:
    return isinstance(table.get("type"), str)


def _is_path_prefix(table: Mapping[str, Any]) -> bool:
    names_field = any(isinstance(value, dict) or value in tuple(FIELD_CLASSES) for value in table.values())
    return names_field and not _is_declaration(table)


def _parse_table(table: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Field]]:
    """TOML reads an unquoted dotted key as nested tables, so a table without a type is a prefix of paths."""
    for key, value in table.items():
        if isinstance(value, dict) and _is_path_prefix(value):
            yield from _parse_table(value, f"{prefix}{key}.")
            continue
        try:
            yield prefix + key, _parse_field(dict(value) if isinstance(value, dict) else {"type": value})
        except ParameterError as error:
            raise ParameterError(f"field {prefix + key!r}: {error}") from None


def _parse_field(options: dict[str, Any]) -> Field:
    type_name = options.pop("type", None)
    if not isinstance(type_name, str) or type_name not in FIELD_CLASSES:
        raise ParameterError(f"type must be one of {', '.join(FIELD_CLASSES)}, got {type_name!r:.80}")
    field_class = FIELD_CLASSES[type_name]
    _check_options(
        f"a {type_name} field", options, ("type", *(field.name for field in dataclasses.fields(field_class)))
    )
    if isinstance(analyzer := options.get("analyzer"), dict):
        _check_options("analyzer", analyzer, ANALYZER_OPTIONS)
        options["analyzer"] = Analyzer(**analyzer)
    return field_class(**options)


def _check_options(owner: str, options: Mapping[str, Any], names: tuple[str, ...]) -> None:
    if unknown := options.keys() - names:
        raise ParameterError(f"{owner} has no option {min(unknown)!r}; choose from {', '.join(names)}")
