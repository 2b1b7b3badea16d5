"""Rejects a use of a field whose result would be misleading.

No value or field name of a document that is deleted, or that the filter excludes, causes an error or appears in one.
"""

from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from typing import Any

from verosim.errors import QueryError
from verosim.query.filters import Filter, RangeFilter
from verosim.query.nodes import Query, StoredPrior, walk_nodes
from verosim.reader.shards import Shards
from verosim.schema.settings import Settings
from verosim.schema.values import AMBIGUOUS_KINDS, FORMATTED_KINDS, Domain, ValueKind, classify_value
from verosim.search.doc_values import field_inspection
from verosim.search.doc_values.field_inspection import FieldUse, InspectionRequest, ScopeSummary
from verosim.search.doc_values.retired_fields import is_retired

DOMAIN_NAMES: dict[Domain, str] = {"number": "numbers", "date": "dates (written as YYYY-MM-DD)", "text": "text"}
WORD_KINDS = frozenset((ValueKind.TEXT, ValueKind.UNQUOTED_BOOLEAN))
TEXT_KINDS = frozenset((ValueKind.TEXT, ValueKind.TEXT_WITH_NUMERAL))
FORMAT_HINT = "store numbers as 1234.5 and dates as YYYY-MM-DD to compare or sort them"


class FieldValidator:
    """Validates against one commit. A use that no live value can invalidate is inspected only once."""

    def __init__(self, settings: Settings, shards: Shards, doc_count: int, retired_fields: Collection[str]) -> None:
        self._settings, self._shards, self._doc_count = settings, shards, doc_count
        self._retired_fields = retired_fields
        self._valid_uses: set[FieldUse] = set()
        """Valid under every filter."""
        self._summaries: dict[FieldUse, ScopeSummary] = {}
        """For the other uses of known fields, the summary of all live documents."""

    def check_filter(self, where: Filter) -> None:
        self._check_uses(field_inspection.iter_field_uses(where), where, is_in_filter=True)

    def check_sort_field(self, field: str, where: Filter | None) -> None:
        """Inspect the documents that match `where`, which must itself be valid. So do the following methods."""
        self._check_uses([FieldUse(field, "sort")], where)

    def check_facet_fields(self, fields: Iterable[str], where: Filter | None) -> None:
        self._check_uses(map(FieldUse, fields), where)

    def check_numeric_fields(self, fields: Iterable[str], where: Filter | None) -> None:
        self._check_uses((FieldUse(field, "range", ("number",)) for field in fields), where)

    def check_stored_priors(self, queries: Iterable[Query], where: Filter | None) -> None:
        nodes = (node for query in queries if query.keeps_unseen for node in walk_nodes(query.belief))
        if fields := [node.field for node in nodes if isinstance(node, StoredPrior)]:
            self.check_numeric_fields(fields, where)

    def list_field_names(self) -> set[str]:
        self._settings.require_full_index("list stored fields")
        return set().union(*self._shards.map(field_inspection.read_field_names))

    def _check_uses(self, all_uses: Iterable[FieldUse], where: Filter | None, *, is_in_filter: bool = False) -> None:
        if not (uses := [use for use in all_uses if use not in self._valid_uses]):
            return
        for use in uses:
            if use.field != "id":
                self._settings.require_full_index(f"read the field {str(use.field)!r}")
        if not self._doc_count:
            return
        self._summarize_fields([use for use in dict.fromkeys(uses) if use not in self._summaries])
        pending = {use: use in self._summaries for use in uses if use not in self._valid_uses}
        request, map_shards = InspectionRequest(where, pending, is_in_filter), self._shards.map
        for use, is_known in pending.items():
            if not is_known:
                names = set[str]().union(*map_shards(field_inspection.read_scope_field_names, request, use))
                raise _create_unknown_field_error(str(use.field), names)
        is_unrestricted = isinstance(where, RangeFilter) if is_in_filter else where is None
        if not pending or (is_unrestricted and all(_is_valid(use, self._summaries[use]) for use in pending)):
            return
        for index, by_shard in enumerate(zip(*map_shards(field_inspection.summarize_scopes, request), strict=True)):
            use, summary = by_shard[0][0], _merge_summaries([summary for _, summary in by_shard])
            if not _is_valid(use, summary):
                kinds = use.incomparable_kinds if summary.has_incomparable else _find_invalid_kinds(use, summary)
                examples = map_shards(field_inspection.find_example, request, index, kinds, summary.has_incomparable)
                raise _create_value_error(use, summary, *min(filter(None, examples)))

    def _summarize_fields(self, uses: list[FieldUse]) -> None:
        self._valid_uses.update(use for use in uses if use.field == "id" and use.comparison != "range")
        if not (uses := [use for use in uses if use not in self._valid_uses]):
            return
        # The kinds in the columns' headers include those of deleted documents, but cost nothing and usually suffice.
        for is_exact in (False, True):
            results = self._shards.map(field_inspection.summarize_fields, uses, is_exact) if uses else []
            remaining_uses = []
            for use, *by_shard in zip(uses, *results, strict=True):
                if any(is_known for is_known, _ in by_shard) or self._is_declared_or_retired(str(use.field)):
                    summary = _merge_summaries([summary for _, summary in by_shard])
                    if _is_valid_for_all_subsets(use, summary, is_exact):
                        self._valid_uses.add(use)
                    elif is_exact:
                        self._summaries[use] = summary
                    else:
                        remaining_uses.append(use)
            uses = remaining_uses

    def _is_declared_or_retired(self, field: str) -> bool:
        return field in self._settings.fields or is_retired(field, self._retired_fields)


def _merge_summaries(summaries: Sequence[ScopeSummary]) -> ScopeSummary:
    kinds, decisive_kinds, flags, (is_restricted, *_) = zip(*summaries, strict=True)
    return ScopeSummary(frozenset().union(*kinds), frozenset().union(*decisive_kinds), any(flags), is_restricted)


def _is_valid(use: FieldUse, summary: ScopeSummary) -> bool:
    return not (summary.has_incomparable or _find_invalid_kinds(use, summary))


def _is_valid_for_all_subsets(use: FieldUse, summary: ScopeSummary, is_restricted: bool) -> bool:
    """Test all documents and those of each single kind: if any subset is invalid, so is one of these.

    A subset `is_restricted` if a filter selects it, and not if it is the live documents among those of `summary`.
    """
    subsets = [ScopeSummary(frozenset([kind]), frozenset([kind]), False, is_restricted) for kind in summary.kinds]
    return all(_is_valid(use, subset) for subset in (summary, *subsets))


def _find_invalid_kinds(use: FieldUse, summary: ScopeSummary) -> frozenset[ValueKind]:
    """Return the kinds of values that are an error because of the other kinds in the scope."""
    kinds, decisive_kinds = summary.kinds, summary.decisive_kinds
    is_numeric = use.comparison == "sort" or "number" in use.domains
    if is_numeric and ValueKind.THREE_DECIMALS in decisive_kinds and ValueKind.DECIMAL_COMMA in kinds:
        return frozenset((ValueKind.THREE_DECIMALS,))
    # With other conditions, words do not match: an error would depend on the documents that those exclude.
    is_sole_range = use.comparison == "range" and not summary.is_restricted
    if is_sole_range and decisive_kinds & WORD_KINDS and not _has_comparable_value(use, summary):
        return WORD_KINDS
    # Among titles, "100%" is text. Without other text, it is a number that would sort as text.
    if use.comparison == "sort" and kinds.isdisjoint(TEXT_KINDS):
        return kinds & FORMATTED_KINDS
    return frozenset()


def _has_comparable_value(use: FieldUse, summary: ScopeSummary) -> bool:
    return not use.comparable_kinds.isdisjoint(summary.kinds - {ValueKind.PLACEHOLDER})


def _create_value_error(use: FieldUse, summary: ScopeSummary, external_id: str, value: Any) -> QueryError:
    description = "a list or an object" if value is None else f"{value!r:.80}"
    prefix = f"field {str(use.field)!r} has {description} in document {external_id!r:.200}"
    if use.has_key_functions:
        return QueryError(f"{prefix}, which cannot be compared with the range's bound")
    kind = classify_value(value)[0]
    if kind in AMBIGUOUS_KINDS:
        return QueryError(f"{prefix}, which is ambiguous; {FORMAT_HINT}")
    if kind is ValueKind.THREE_DECIMALS and (use.comparison == "sort" or "number" in use.domains):
        return QueryError(f"{prefix}, which is ambiguous among numbers with a decimal comma; {FORMAT_HINT}")
    if use.comparison != "range":
        return QueryError(f"{prefix}, whose format is not supported; {FORMAT_HINT}")
    expected = " or ".join(DOMAIN_NAMES[domain] for domain in use.domains)
    if not _has_comparable_value(use, summary):
        return QueryError(f"{prefix}, and no {expected} to compare with")
    hint = f"exclude it with another condition, or {FORMAT_HINT}"
    return QueryError(f"{prefix}, whose order among {expected} is ambiguous; {hint}")


def _create_unknown_field_error(field: str, field_names: set[str]) -> QueryError:
    names = sorted(field_names)
    matches = get_close_matches(field, names, 1) or [name for name in names if name.lower() == field.lower()]
    hint = f"; did you mean {matches[0]!r}?" if matches else f"; the fields are {', '.join(names[:30])}" * bool(names)
    return QueryError(f"no document has a field {field!r}{hint}")
