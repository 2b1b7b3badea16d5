"""A LlamaIndex retriever."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Any, Self

from verosim.adapters.field_mapping import INTERNAL_PREFIX, FieldMapping, FrameworkDocument
from verosim.adapters.index_source import IndexSource, open_index, open_or_create_index
from verosim.adapters.retrieval import find_matches, retrieve_documents
from verosim.analysis.analyzer import Analyzer
from verosim.errors import InputError, QueryError
from verosim.extras import require_extra
from verosim.index import Searchable
from verosim.query.filters import (
    RANGE_SYMBOLS,
    SYMBOL_OPERATORS,
    AllOf,
    AnyOf,
    ExactPath,
    Exists,
    Filter,
    HasId,
    HasSubstring,
    Interval,
    Lenient,
    NoneOf,
    RangeFilter,
    create_half_interval,
    create_point_intervals,
    parse_filter,
)
from verosim.query.nodes import MAX_DEPTH
from verosim.schema.settings import validate_id
from verosim.schema.values import Domain, parse_number
from verosim.search.options import create_request

with require_extra("llamaindex", "the LlamaIndex retriever"):
    from llama_index.core.base.base_retriever import BaseRetriever
    from llama_index.core.callbacks import CallbackManager
    from llama_index.core.constants import DATA_KEY, DEFAULT_SIMILARITY_TOP_K, TYPE_KEY
    from llama_index.core.schema import BaseNode, IndexNode, MetadataMode, Node, NodeWithScore, QueryBundle, TextNode
    from llama_index.core.storage.docstore.utils import json_to_doc
    from llama_index.core.vector_stores.types import MetadataFilter, MetadataFilters

COMPOUND_FILTERS = {"and": AllOf, "or": AnyOf, "not": NoneOf}
EXCLUDED_ATTRIBUTES: dict[str, Any] = {"id_": True, "metadata": True, "text": True, "text_resource": {"text"}}


class VerosimRetriever(BaseRetriever):
    """Retrieves from an index or its path. `options` are those of `Index.search`, such as `model` or `preset`."""

    def __init__(
        self,
        index: IndexSource,
        similarity_top_k: int = DEFAULT_SIMILARITY_TOP_K,
        *,
        filters: MetadataFilters | None = None,
        callback_manager: CallbackManager | None = None,
        objects: list[IndexNode] | None = None,
        object_map: dict[str, Any] | None = None,
        verbose: bool = False,
        **options: Any,
    ) -> None:
        create_request(similarity_top_k, options)  # Reject an invalid option before the first query.
        self.index = open_index(index)
        self.similarity_top_k, self.filters, self.options = similarity_top_k, filters, options
        self._mapping = FieldMapping(self.index.settings)
        super().__init__(callback_manager=callback_manager, object_map=object_map, objects=objects, verbose=verbose)

    @classmethod
    def from_nodes(
        cls,
        nodes: Iterable[BaseNode],
        *,
        path: IndexSource | None = None,
        analyzer: str | Analyzer | None = None,
        text_fields: Sequence[str] | None = None,
        **arguments: Any,
    ) -> Self:
        """Add nodes or documents to the index at `path`, which is created if missing, or else to a temporary index."""
        retriever = cls(open_or_create_index(path, analyzer, text_fields), **arguments)
        retriever.insert_nodes(nodes)
        return retriever

    @classmethod
    def from_docstore(cls, docstore: Any, **arguments: Any) -> Self:
        """Call `from_nodes` with all nodes of a document store, such as a `VectorStoreIndex`'s."""
        return cls.from_nodes(docstore.docs.values(), **arguments)

    def insert_nodes(self, nodes: Iterable[BaseNode]) -> None:
        """Add or replace nodes in one commit."""
        with self.index.writer() as writer:
            documents = (_convert_from_node(self._detach_object(node)) for node in nodes)
            writer.add_many(map(self._mapping.encode_document, documents))

    def _detach_object(self, node: BaseNode) -> BaseNode:
        """Move a retriever or query engine that `node` references, which cannot be stored, to `object_map`."""
        if not isinstance(node, IndexNode) or node.obj is None or isinstance(node.obj, BaseNode):
            return node
        self.object_map[node.index_id] = node.obj
        return node.model_copy(update={"obj": None})

    def delete_nodes(self, node_ids: Iterable[str]) -> int:
        """Delete nodes, and return the number deleted."""
        return self.index.delete(node_ids)

    def delete_ref_doc(self, ref_doc_id: str) -> int:
        """Delete the nodes that were split from a document, or the document itself if it was not split."""
        source_id = validate_id(ref_doc_id)
        has_source = RangeFilter(f"{INTERNAL_PREFIX}ref_doc_id", (Interval("text", source_id, source_id),))
        return self.index.delete(where=AnyOf((Lenient(has_source), HasId((source_id,)))))

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        snapshot = self.index.snapshot()
        where = None if self.filters is None else Lenient(self._translate_filter(self.filters, snapshot))
        hits = retrieve_documents(snapshot, [query_bundle.query_str], self.similarity_top_k, where, self.options)[0]
        return [NodeWithScore(node=_convert_to_node(document), score=score) for document, score in hits]

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await asyncio.to_thread(self._retrieve, query_bundle)

    def _translate_filter(
        self, condition: MetadataFilters | MetadataFilter, index: Searchable, depth: int = 0
    ) -> Filter:
        if depth > MAX_DEPTH:
            raise QueryError(f"the filter is nested more than {MAX_DEPTH} levels deep")
        if isinstance(condition, MetadataFilters):
            children = tuple(self._translate_filter(child, index, depth + 1) for child in condition.filters)
            return COMPOUND_FILTERS[condition.condition.value if condition.condition and children else "and"](children)
        if not isinstance(condition, MetadataFilter):
            raise QueryError(f"filters must be MetadataFilters, got {condition!r:.80}; pass a dict as where=")
        return _translate_comparison(index, self._mapping.get_field_name(condition.key), condition)


def _translate_comparison(index: Searchable, field: str, condition: MetadataFilter) -> Filter:
    """Follow `build_metadata_filter_fn`. Where that raises `TypeError`, follow `where=`."""
    operator, operand = condition.operator.value, condition.value
    scalar, items = ExactPath((field,)), ExactPath((field,), selects_items=True)
    if operator == "is_empty":
        is_nonempty = RangeFilter(scalar, (Interval("text", "", low_open=True), Interval(_get_number_key)))
        return NoneOf((is_nonempty, Exists(items)))
    if operator in ("==", "!="):
        equality = _match_list(index, field, operand) if isinstance(operand, list) else _match_any(scalar, [operand])
        return equality if operator == "==" else NoneOf((equality,))
    if operator in ("in", "nin", "any", "all"):
        if not isinstance(operand, list):
            raise QueryError(f"{operator!r} on {field!r} must be a list, got {operand!r:.80}")
        if operator in ("in", "nin"):
            return (AnyOf if operator == "in" else NoneOf)((_match_any(scalar, operand),))
        if operator == "any":
            return _match_containing(field, operand)
        return AllOf((Exists(scalar), *(_match_containing(field, [item]) for item in operand)))
    if operand is None or isinstance(operand, list):
        raise QueryError(f"{operator!r} on {field!r} must be a string or a number, got {operand!r:.80}")
    if operator == "contains":
        return _match_containing(field, [operand])
    if operator in RANGE_SYMBOLS:
        domain: Domain = "text" if isinstance(operand, str) else _get_number_key
        has_other_type = AllOf((Exists(scalar), NoneOf((RangeFilter(scalar, (Interval(domain),)),))))
        fallback = AllOf((has_other_type, parse_filter({field: {SYMBOL_OPERATORS[operator]: operand}}, frozendict())))
        return AnyOf((RangeFilter(scalar, (create_half_interval(domain, operator, operand),)), fallback))
    if not operator.startswith("text_match"):
        raise QueryError(f"the filter operator {operator!r} is not supported")
    if not isinstance(operand, str):
        raise QueryError(f"text_match on {field!r} must be a string, got {operand!r:.80}")
    return AnyOf(tuple(HasSubstring(path, operand, operator.endswith("insensitive")) for path in (scalar, items)))


def _get_number_key(value: Any) -> Any:
    """Return `value` if it is a number or a Boolean, which Python compares as 0 or 1."""
    return value if isinstance(value, int | float) and value == value else None


def _match_any(path: ExactPath, operands: Sequence[Any]) -> Filter:
    texts = create_point_intervals("text", [item for item in operands if isinstance(item, str)])
    numbers = create_point_intervals(_get_number_key, [item for item in operands if _get_number_key(item) is not None])
    return RangeFilter(path, (*texts, *numbers))


def _match_containing(field: str, operands: Sequence[Any]) -> Filter:
    """Match Python's `operand in value` for any of the `operands`: an item of a list, a key, or a substring."""
    scalar = ExactPath((field,))
    texts = [item for item in operands if isinstance(item, str)]
    # Python raises unless both sides are text. A scalar then counts as a list of one item, as in `where=`.
    numbers = [
        Interval("unquoted_number" if isinstance(item, str) else "number", number, number)
        for item in operands
        if (number := parse_number(item)) is not None
    ]
    has_item = _match_any(ExactPath((field,), selects_items=True), operands)
    return AnyOf((has_item, *(HasSubstring(scalar, text) for text in texts), RangeFilter(scalar, tuple(numbers))))


def _match_list(index: Searchable, field: str, operand: list[Any]) -> Filter:
    """Read the nodes that have all items of `operand`, since columns do not store entire lists."""
    items = ExactPath((field,), selects_items=True)
    conditions = [_match_any(items, [item]) for item in operand] or [NoneOf((Exists(items),))]
    candidates = find_matches(index, Lenient(AllOf((Exists(ExactPath((field,))), *conditions))))
    return HasId(tuple(hit.id for hit in candidates if hit.document.get(field) == operand))


def _convert_from_node(node: object) -> FrameworkDocument:
    if not isinstance(node, BaseNode):
        raise InputError(f"a node must be a LlamaIndex BaseNode, got {node!r:.80}")
    try:
        data = node.model_dump(mode="json", exclude=EXCLUDED_ATTRIBUTES, exclude_defaults=True)
    except ValueError as error:
        raise InputError(f"node {node.node_id!r:.80} cannot be stored as JSON: {error}") from None
    attributes = {"node": {TYPE_KEY: node.get_type(), DATA_KEY: data}, "ref_doc_id": node.ref_doc_id}
    if isinstance(node, Node):
        content = node.text_resource.text if node.text_resource else None
    else:
        content = node.get_content(MetadataMode.NONE)
    return FrameworkDocument(node.node_id, content, node.metadata, attributes)


def _convert_to_node(document: FrameworkDocument) -> BaseNode:
    stored = document.attributes.get("node")
    if stored is None:
        return TextNode(id_=document.id, text=document.content or "", metadata=document.metadata)
    data = stored[DATA_KEY] | {"id_": document.id, "metadata": document.metadata}
    if document.content is not None:
        data.get("text_resource", data)["text"] = document.content
    return json_to_doc({TYPE_KEY: stored[TYPE_KEY], DATA_KEY: data})
