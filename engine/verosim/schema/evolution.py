"""Changes to the schema of an existing index: the new settings, and the stored documents under them."""

from collections.abc import Container, Iterable, Iterator
from copy import replace

from verosim.errors import InputError
from verosim.schema.declared_values import find_type_errors, parse_untyped_values
from verosim.schema.document_batch import DocumentBatch
from verosim.schema.document_parser import parse_stored_documents
from verosim.schema.fields import BooleanField, DateField, Field, NumberField, Schema, TextField
from verosim.schema.records import decode_document, encode_json
from verosim.schema.settings import Settings


def apply_declarations(settings: Settings, declarations: Schema, indexed_fields: Container[str]) -> Settings:
    """Return `settings` with `declarations` added. A field stays searched unless a `TextField` gets another type.

    If a text field is declared, only those of the default names that are in `indexed_fields` stay searched.
    """
    schema = frozendict({**settings.fields, **declarations})
    declared = {path.lower(): path for path, field in schema.items() if isinstance(field, TextField)}
    retyped = {path for path, field in settings.fields.items() if isinstance(field, TextField)} - {*declared.values()}
    used_fields = [name for name in settings.searched_fields if name in indexed_fields]
    searched = settings.text_fields or (used_fields if declared else ())
    text_fields = tuple(declared.get(name.lower(), name) for name in searched if name not in retyped)
    updated = replace(settings, text_fields=text_fields or None, fields=schema)
    if requires_reindexing(settings, updated):
        updated = updated.with_installed_versions()
        updated.load_stemmers()
        return updated
    # Keep the stored analyzers, which record the versions that produced the terms.
    kept = {
        path: replace(field, analyzer=settings.get_analyzer(path))
        for path, field in schema.items()
        if isinstance(field, TextField) and field.analyzer is not None
    }
    return replace(updated, fields=frozendict({**schema, **kept}))


def requires_reindexing(old: Settings, new: Settings) -> bool:
    """Return whether the settings give different postings or doc values."""
    return old.field_analyzers != new.field_analyzers or _get_typed_fields(old) != _get_typed_fields(new)


def _get_typed_fields(settings: Settings) -> dict[str, Field]:
    return {path: field for path, field in settings.fields.items() if not isinstance(field, TextField)}


def migrate_documents(
    batches: Iterable[tuple[list[str], list[bytes]]], old: Settings, new: Settings
) -> Iterator[DocumentBatch]:
    """Parse the ids and JSON of documents that were stored under `old`, and check the fields that `new` changes.

    Cells of a CSV file were stored as text while their columns were undeclared, so they are converted as in a load.
    """
    changed = frozendict({path: field for path, field in new.fields.items() if field != old.fields.get(path)})
    typed = (NumberField, BooleanField, DateField)
    convertible = frozendict({path: field for path, field in changed.items() if isinstance(field, typed)})
    for ids, stored in batches:
        documents = list(map(decode_document, stored)) if changed else []
        if rows := find_type_errors(documents, changed):
            parse_untyped_values([documents[row] for row in rows], convertible)
            for row, reason in sorted(find_type_errors(documents, changed).items()):
                raise InputError(f"the schema was not changed: document {ids[row]!r:.80}: {reason}")
            stored = [encode_json(documents[row]) if row in rows else data for row, data in enumerate(stored)]
        yield parse_stored_documents(ids, stored, new.parser_options)
