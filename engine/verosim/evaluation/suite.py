"""A benchmark's collections and systems, from TOML, BEIR directories or ir_datasets ids. Field names are TOML keys."""

import os
import re
from collections.abc import Sequence
from copy import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from verosim.errors import InputError, ParameterError
from verosim.evaluation.measure_names import parse_measure
from verosim.evaluation.measures import DEFAULT_MEASURES
from verosim.evaluation.tuning import ParameterValue, apply_setting, expand_grid
from verosim.formats.lines import PathArgument, read_lines
from verosim.ingest.splits import DATASET

IR_DATASETS_PREFIX = f"{DATASET}:"
MAX_SUITE_FILE_LENGTH = 1 << 20
MAX_RESULTS_FILE_LENGTH = 1 << 28

_HitCount = Annotated[int, Meta(ge=1, le=1 << 30)]
_DisplayName = Annotated[str, Meta(max_length=60)]


class Collection(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """`source` is a BEIR directory or an ir_datasets id. `documents`, `topics` and `qrels` override or replace it."""

    name: _DisplayName = ""
    source: str | None = None
    split: str | None = None
    documents: str | list[str] | None = None
    topics: str | None = None
    qrels: str | None = None
    field: str | None = None
    encoding: str = "utf-8"
    ignore_identical_ids: bool | None = None
    analyzer: str = "english"
    text_fields: list[str] | None = None
    schema: str | None = None
    """The path of a schema file."""
    lean: bool = False

    def __post_init__(self) -> None:
        if self.source is None and not (self.documents and self.topics and self.qrels):
            raise ParameterError("a collection needs a source, or documents, topics and qrels")


class System(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """Named search options. With a `grid`, they are tuned by cross-validation on each collection."""

    name: _DisplayName
    model: str | None = None
    feedback: str | None = None
    dependence: str | None = None
    term_weights: str | None = None
    rescoring: str | None = None
    preset: str | None = None
    syntax: str | None = None
    prior: str | None = None
    field_weights: dict[str, float] | None = None
    grid: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.grid is not None:
            # TOML reads the key `feedback.terms` as a nested table.
            nested = msgspec.convert(self.grid, dict[str, list[ParameterValue] | dict[str, list[ParameterValue]]])
            self.grid = {}
            for name, axis in nested.items():
                self.grid |= {f"{name}.{key}": axis[key] for key in axis} if isinstance(axis, dict) else {name: axis}
            apply_setting(self.options, expand_grid(self.grid)[0])

    @property
    def options(self) -> dict[str, Any]:
        fields = msgspec.structs.asdict(self)
        return {name: value for name, value in fields.items() if value is not None and name not in ("name", "grid")}


def create_default_systems() -> list[System]:
    return [
        System(name="bm25", model="bm25"),
        System(name="dirichlet-tuned", model="dirichlet", grid={"mu": [50, 100, 200, 500, 1000, 2000, 5000]}),
        System(name="default"),
        System(name="accurate", preset="accurate"),
    ]


class Suite(Struct, forbid_unknown_fields=True, kw_only=True):
    """The first system is the baseline, and the first measure is the tuning objective and is plotted."""

    name: str = "Benchmark"
    measures: Annotated[list[str], Meta(min_length=1)] = field(default_factory=lambda: list(DEFAULT_MEASURES))
    k: _HitCount = 1000
    latency_k: _HitCount = 10
    folds: Annotated[int, Meta(ge=2)] = 5
    test: Literal["t", "randomization"] = "t"
    collections: Annotated[list[Collection], Meta(min_length=1)]
    systems: Annotated[list[System], Meta(min_length=1)] = field(default_factory=create_default_systems)

    def __post_init__(self) -> None:
        for measure in self.measures:
            parse_measure(measure)
        self.collections = [_apply_default_name(collection) for collection in self.collections]
        _validate_names("collection", [collection.name for collection in self.collections])
        _validate_names("system", [system.name for system in self.systems])


class _ResultsFile(Struct):
    suite: Suite


def read_suite(*sources: PathArgument) -> Suite:
    """Read a TOML suite or an earlier `results.json`, or create a suite from BEIR directories and `irds:` ids."""
    names = [os.fspath(source) for source in sources]
    if not names:
        raise ParameterError("sources must name a suite file, BEIR directories or ir_datasets ids, got none")
    path = Path(names[0])
    if len(names) > 1 or names[0].startswith(IR_DATASETS_PREFIX) or path.is_dir():
        return Suite(collections=[Collection(source=_resolve_source(name, Path())) for name in names])
    if not path.exists():
        raise InputError(f"{path} does not exist; for an ir_datasets id, write {IR_DATASETS_PREFIX}{names[0]}")
    is_json = path.suffix.lower() == ".json"
    max_length = MAX_RESULTS_FILE_LENGTH if is_json else MAX_SUITE_FILE_LENGTH
    text = "".join(line for _, line in read_lines(path, "utf-8", max_length))
    try:
        suite = msgspec.json.decode(text, type=_ResultsFile).suite if is_json else msgspec.toml.decode(text, type=Suite)
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is not a valid suite: {error}") from None
    except RecursionError:
        raise InputError(f"{path} is not a valid suite: it nests too deeply") from None
    return resolve_paths(suite, path.parent)


def resolve_paths(suite: Suite, base_directory: Path) -> Suite:
    """Return `suite` with its relative paths resolved against `base_directory`."""
    collections = []
    for collection in suite.collections:
        paths: dict[str, Any] = {}
        for key in ("source", "documents", "topics", "qrels", "schema"):
            if isinstance(value := getattr(collection, key), str):
                paths[key] = _resolve_source(value, base_directory)
            elif value:
                paths[key] = [_resolve_source(source, base_directory) for source in value]
        collections.append(replace(collection, **paths))
    return replace(suite, collections=collections)


def sanitize_file_name(name: str) -> str:
    """Convert a collection or system name to one safe path component."""
    return re.sub(r"[^\w.+-]+", "_", name).strip(".")


def _resolve_source(source: str, directory: Path) -> str:
    return source if source.startswith(IR_DATASETS_PREFIX) else str((directory / Path(source).expanduser()).resolve())


def _apply_default_name(collection: Collection) -> Collection:
    source = collection.source or ""
    if source.startswith(IR_DATASETS_PREFIX):
        return replace(collection, name=collection.name or source.removeprefix(IR_DATASETS_PREFIX))
    return replace(collection, name=collection.name or Path(source or collection.topics or "").name)


def _validate_names(kind: str, names: Sequence[str]) -> None:
    used_file_names = {""}
    for name in names:
        if (file_name := sanitize_file_name(name).casefold()) in used_file_names:
            raise ParameterError(f"{kind} names must differ in more than case and punctuation; rename {name!r}")
        used_file_names.add(file_name)
