"""The settings of an index. Only the schema can change after it is created."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from verosim.analysis.analyzer import Analyzer
from verosim.errors import ParameterError, UnsupportedError
from verosim.schema.document_parser import TEXT_FIELDS, ParserOptions, get_field_text, get_searched_values
from verosim.schema.fields import Field, Schema, TextField, get_declared_analyzer, validate_schema
from verosim.schema.json_values import convert_to_id

MAX_TEXT_FIELDS = 256
MAX_SHARDS = 512


@dataclass(frozen=True)
class Settings:
    analyzer: Analyzer
    text_fields: tuple[str, ...] | None = None
    lean: bool = False
    shards: int = 1
    fields: Schema = frozendict()
    """The declared fields by dotted path. The declared text fields are appended to `text_fields`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "fields", validate_schema(self.fields))
        listed = self.text_fields or ()
        if declared := [path for path, field in self.fields.items() if isinstance(field, TextField)]:
            object.__setattr__(self, "text_fields", (*listed, *(path for path in declared if path not in listed)))
        fields = self.text_fields
        if fields is not None and not (
            all(isinstance(name, str) and name for name in fields)
            and 0 < len(set(fields)) == len(fields) <= MAX_TEXT_FIELDS
        ):
            raise ParameterError(f"text_fields must be 1 to {MAX_TEXT_FIELDS} distinct names, got {list(fields)}")
        if not isinstance(self.shards, int) or not 1 <= self.shards <= MAX_SHARDS:
            raise ParameterError(f"shards must be an integer from 1 to {MAX_SHARDS}, got {self.shards!r}")
        if not any(self.default_weights.values()):
            raise ParameterError("at least one text field must have a weight above 0")
        if self.lean and self.uses_field_models:
            raise ParameterError(
                "a lean index does not keep its fields apart, so its text fields must have weight 1 and one analyzer; "
                "create it without lean"
            )

    @property
    def searched_fields(self) -> tuple[str, ...]:
        return self.text_fields or TEXT_FIELDS

    def get_analyzer(self, field: str) -> Analyzer:
        return get_declared_analyzer(self.fields.get(field)) or self.analyzer

    @cached_property
    def field_analyzers(self) -> frozendict[str, Analyzer]:
        return frozendict({name: self.get_analyzer(name) for name in self.searched_fields})

    @cached_property
    def query_analyzer(self) -> Analyzer:
        """The analyzer that all searched fields share, or the index's default one if they have several."""
        return self.analyzer if self.has_several_analyzers else self.get_analyzer(self.searched_fields[0])

    @cached_property
    def has_several_analyzers(self) -> bool:
        return len(set(self.field_analyzers.values())) > 1

    @cached_property
    def default_weights(self) -> frozendict[str, float]:
        declared = {path: field.weight for path, field in self.fields.items() if isinstance(field, TextField)}
        return frozendict({name: declared.get(name, 1.0) for name in self.searched_fields})

    @cached_property
    def uses_field_models(self) -> bool:
        """Whether every search scores a mixture of the fields' language models, as with `field_weights`."""
        return self.has_several_analyzers or set(self.default_weights.values()) != {1.0}

    def resolve_searched_field(self, name: object) -> str:
        for field in self.searched_fields:
            if isinstance(name, str) and field.lower() == name.lower():
                return field
        raise ParameterError(f"field must be one of {', '.join(self.searched_fields)}, got {name!r:.80}")

    def resolve_analyzer(self, field: object) -> Analyzer:
        return self.query_analyzer if field is None else self.get_analyzer(self.resolve_searched_field(field))

    def load_stemmers(self) -> None:
        """Raise if a stemmer is not installed."""
        for analyzer in (self.analyzer, *self.field_analyzers.values()):
            analyzer.load_stemmer()

    def with_installed_versions(self) -> Self:
        """Return a copy whose analyzers record the installed stemmer release and the latest Unicode version."""
        schema = frozendict({path: field.with_installed_versions() for path, field in self.fields.items()})
        return replace(self, analyzer=self.analyzer.with_installed_versions(), fields=schema)

    @property
    def needs_reindexing(self) -> bool:
        """Whether the terms may be outdated, and can be rebuilt from the stored documents."""
        return not self.lean and any(analyzer.has_stemmer_changed for analyzer in self.field_analyzers.values())

    def require_same_values(self, **expected: Any) -> None:
        """Raise unless `expected` are the arguments of `Index.create` that give these settings."""
        if (schema := expected.pop("fields", None)) is not None:
            paths = dict.fromkeys([*schema, *self.fields])
            if path := next((path for path in paths if schema.get(path) != self.fields.get(path)), None):
                stored, given = (fields.get(path) or "no declaration" for fields in (self.fields, schema))
                raise ParameterError(
                    f"the index has {stored} for field {path!r}, but fields (--schema) has {given}; "
                    "open it without fields, and change its schema with update_schema (verosim update-schema)"
                )
        if "text_fields" in expected and TextField in map(type, self.fields.values()):
            declared = {path for path, field in self.fields.items() if isinstance(field, TextField)}
            if declared.union(expected["text_fields"] or ()) == set(self.searched_fields):
                del expected["text_fields"]
        for name, value in expected.items():
            if value != getattr(self, name):
                raise ParameterError(
                    f"the index was created with {name} {getattr(self, name)!r}, which cannot change to {value!r}; "
                    "keep the setting, or load into a new directory"
                )

    def require_full_index(self, operation: str) -> None:
        if self.lean:
            raise UnsupportedError(
                f"a lean index keeps only ids, frequencies and lengths, so it cannot {operation}; build it without lean"
            )

    def create_options[Options: ParserOptions](self, options_type: type[Options], **options: Any) -> Options:
        options |= {"text_fields": self.text_fields, "pretokenized": self.analyzer.pretokenized}
        return options_type(store=not self.lean, schema=self.fields, **options)

    @cached_property
    def parser_options(self) -> ParserOptions:
        return self.create_options(ParserOptions)

    def extract_searched_texts(self, document: dict[str, Any]) -> dict[str, str]:
        values = get_searched_values(document, self.text_fields)
        analyzers = self.field_analyzers
        return {field: get_field_text(value, analyzers[field].pretokenized) for field, value in values.items()}

    def to_json(self) -> dict[str, Any]:
        fields = None if self.text_fields is None else list(self.text_fields)
        analyzer = self.analyzer.to_settings()
        stored = {"analyzer": analyzer, "text_fields": fields, "lean": self.lean, "shards": self.shards}
        return stored | {"fields": {path: field.to_json() for path, field in self.fields.items()}}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        fields = None if stored["text_fields"] is None else tuple(stored["text_fields"])
        schema = frozendict({path: Field.from_json(field) for path, field in stored.get("fields", {}).items()})
        return cls(Analyzer.from_settings(stored["analyzer"]), fields, stored["lean"], stored["shards"], schema)


def validate_id(value: object) -> str:
    """Return the stored form of an id argument. Accept every value that `add` accepts as an id."""
    try:
        return convert_to_id(value)
    except ValueError:
        raise ParameterError(f"an id must be a string or an integer, got {value!r:.80}") from None
