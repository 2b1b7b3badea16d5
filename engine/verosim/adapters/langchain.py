"""A LangChain retriever."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import msgspec
from xxhash import xxh3_128_hexdigest

from verosim.adapters.field_mapping import FieldMapping, FrameworkDocument
from verosim.adapters.index_source import IndexSource, open_index, open_or_create_index
from verosim.adapters.retrieval import retrieve_documents
from verosim.analysis.analyzer import Analyzer
from verosim.errors import InputError, ParameterError, VerosimError
from verosim.extras import require_extra
from verosim.index import Index
from verosim.query.filters import parse_filter
from verosim.query.nodes import MAX_DEPTH
from verosim.schema.json_values import convert_to_json_value

with require_extra("langchain", "the LangChain retriever"):
    from langchain_core.callbacks import AsyncCallbackManagerForRetrieverRun, CallbackManagerForRetrieverRun
    from langchain_core.documents import Document
    from langchain_core.retrievers import BaseRetriever
    from langchain_core.runnables import RunnableConfig
    from langchain_core.runnables.config import get_config_list
    from pydantic import ConfigDict, Field, field_validator

type Configs = RunnableConfig | list[RunnableConfig] | None
type BatchedHits = list[Document] | None
"""The hits of a query that `batch` has already searched."""


class VerosimRetriever(BaseRetriever):
    """Retrieves from an index or its path. A call can override `k`, `filter` and any of `search_kwargs`."""

    model_config = ConfigDict(extra="forbid")

    index: Index
    k: int = 4
    filter: dict[str, Any] | None = None
    """Conditions on metadata, written as for `where=`."""
    search_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Options of `Index.search_many`, such as `model`, `syntax` or `preset`."""
    score_key: str | None = "verosim_score"
    """The metadata key that receives a hit's score, if any."""

    @field_validator("index", mode="before")
    @classmethod
    def _open_index(cls, source: IndexSource) -> Index:
        return open_index(source)

    @classmethod
    def from_documents(
        cls,
        documents: Iterable[Document],
        *,
        path: IndexSource | None = None,
        analyzer: str | Analyzer | None = None,
        text_fields: Sequence[str] | None = None,
        ids: Iterable[str] | None = None,
        **fields: Any,
    ) -> Self:
        """Add documents to the index at `path`, which is created if missing, or else to a temporary index."""
        retriever = cls(index=open_or_create_index(path, analyzer, text_fields), **fields)
        retriever.add_documents(documents, ids=ids)
        return retriever

    @classmethod
    def from_texts(
        cls, texts: Iterable[str], metadatas: Iterable[dict[str, Any]] | None = None, **arguments: Any
    ) -> Self:
        """Call `from_documents` with a document for each of the `texts`."""
        if isinstance(texts, str):
            raise ParameterError(f"texts must be a list of strings, got {texts!r:.80}")
        pairs = _zip_optional(texts, metadatas, "metadatas")
        return cls.from_documents((Document(text, metadata=metadata or {}) for text, metadata in pairs), **arguments)

    def add_documents(self, documents: Iterable[Document], *, ids: Iterable[str] | None = None) -> list[str]:
        """Add or replace documents in one commit, and return their ids."""
        mapping, added_ids = FieldMapping(self.index.settings), []

        def encode_documents() -> Iterator[dict[str, Any]]:
            for document in _convert_documents(_zip_optional(documents, ids, "ids")):
                added_ids.append(document.id)
                yield mapping.encode_document(document)

        with self.index.writer() as writer:
            writer.add_many(encode_documents())
        return added_ids

    def delete(self, ids: Iterable[str]) -> int:
        """Delete documents, and return the number deleted."""
        return self.index.delete(ids)

    def _search_batch(self, queries: Sequence[str], overrides: Mapping[str, Any]) -> list[list[Document]]:
        options = {"k": self.k, "filter": self.filter, **self.search_kwargs, **overrides}
        options.pop("verbose", None)  # LangChain forwards this option of `invoke`.
        k, conditions = options.pop("k"), options.pop("filter")
        settings = self.index.settings
        where = parse_filter(_rename_keys(conditions, FieldMapping(settings)), settings.fields) if conditions else None
        batch = retrieve_documents(self.index, queries, k, where, options)
        return [[self._convert_hit(*hit) for hit in hits] for hits in batch]

    def _convert_hit(self, document: FrameworkDocument, score: float) -> Document:
        if self.score_key is not None:
            document.metadata[self.score_key] = score
        return Document(document.content or "", id=document.id, metadata=document.metadata)

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, _hits: BatchedHits = None, **kwargs: Any
    ) -> list[Document]:
        return self._search_batch([query], kwargs)[0] if _hits is None else _hits

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, _hits: BatchedHits = None, **kwargs: Any
    ) -> list[Document]:
        return (await asyncio.to_thread(self._search_batch, [query], kwargs))[0] if _hits is None else _hits

    def batch(
        self, inputs: list[str], config: Configs = None, *, return_exceptions: bool = False, **kwargs: Any
    ) -> list[list[Document]]:
        """Call `search_many` once, on one commit. Each query still passes through `invoke`, for its callbacks."""
        try:
            batch = self._search_batch(inputs, kwargs)
        except VerosimError:  # Retry the queries separately, so that each error is reported for its query.
            return list(super().batch(inputs, config, return_exceptions=return_exceptions, **kwargs))
        runs = zip(inputs, get_config_list(config, len(inputs)), batch, strict=True)
        return [self.invoke(query, run_config, _hits=hits, **kwargs) for query, run_config, hits in runs]

    async def abatch(
        self, inputs: list[str], config: Configs = None, *, return_exceptions: bool = False, **kwargs: Any
    ) -> list[list[Document]]:
        """Run the search of `batch` on a worker thread."""
        try:
            batch = await asyncio.to_thread(self._search_batch, inputs, kwargs)
        except VerosimError:
            return list(await super().abatch(inputs, config, return_exceptions=return_exceptions, **kwargs))
        runs = zip(inputs, get_config_list(config, len(inputs)), batch, strict=True)
        return [await self.ainvoke(query, run_config, _hits=hits, **kwargs) for query, run_config, hits in runs]


def _zip_optional(items: Iterable[Any], values: Iterable[Any] | None, parameter: str) -> Iterable[tuple[Any, Any]]:
    if values is None:
        return ((item, None) for item in items)
    items, values = list(items), list(values)
    if len(items) != len(values):
        raise ParameterError(f"{parameter} must have one item for each of {len(items)} documents, got {len(values)}")
    return zip(items, values, strict=True)


def _convert_documents(documents: Iterable[tuple[Any, str | None]]) -> Iterator[FrameworkDocument]:
    """Derive a missing id from the content and metadata, so that loading the same documents again is idempotent."""
    copy_counts: Counter[str] = Counter()
    for document, explicit_id in documents:
        if not isinstance(document, Document):
            raise InputError(f"a document must be a LangChain Document, got {document!r:.80}")
        external_id = document.id if explicit_id is None else explicit_id
        if external_id is None or external_id == "":
            digest = _compute_digest(document)
            copy_counts[digest] += 1
            external_id = digest if copy_counts[digest] == 1 else f"{digest}-{copy_counts[digest]}"
        yield FrameworkDocument(external_id, document.page_content, document.metadata)


def _compute_digest(document: Document) -> str:
    try:
        data = msgspec.json.encode([document.page_content, convert_to_json_value(document.metadata)], order="sorted")
    except ValueError as error:
        raise InputError(f"the document that begins {document.page_content[:40]!r} cannot be stored: {error}") from None
    return xxh3_128_hexdigest(data)


def _rename_keys(conditions: Any, mapping: FieldMapping, depth: int = 0) -> Any:
    """Replace the metadata keys of a filter by stored fields. Malformed input is left for the parser to reject."""
    if not isinstance(conditions, Mapping) or depth > MAX_DEPTH:
        return conditions
    renamed = {}
    for key, value in conditions.items():
        if key in ("and", "or") and isinstance(value, list | tuple):
            renamed[key] = [_rename_keys(child, mapping, depth + 1) for child in value]
        elif key in ("and", "or", "not") or not isinstance(key, str):
            renamed[key] = _rename_keys(value, mapping, depth + 1)
        else:
            renamed[mapping.get_field_name(key)] = value
    return renamed
