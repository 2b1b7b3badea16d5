"""The retriever component."""

import asyncio
from typing import Any, Self

from haystack import component, default_from_dict, default_to_dict
from haystack.dataclasses import Document
from haystack.document_stores.types import FilterPolicy, apply_filter_policy

from verosim.adapters.haystack.documents import convert_to_haystack
from verosim.adapters.haystack.filters import translate_filter, translate_filter_errors
from verosim.adapters.haystack.store import VerosimDocumentStore
from verosim.adapters.retrieval import retrieve_documents
from verosim.errors import ParameterError
from verosim.schema.json_values import convert_to_json_value
from verosim.search.options import create_request
from verosim.specs import Spec


@component
class VerosimRetriever:
    """Retrieves from a `VerosimDocumentStore`. `search_options` are those of `Index.search`, such as `model`."""

    def __init__(
        self,
        document_store: VerosimDocumentStore,
        filters: dict[str, Any] | None = None,
        top_k: int = 10,
        filter_policy: FilterPolicy | str = FilterPolicy.REPLACE,
        search_options: dict[str, Any] | None = None,
    ) -> None:
        if not isinstance(document_store, VerosimDocumentStore):
            raise ParameterError(f"document_store must be a VerosimDocumentStore, got {document_store!r:.80}")
        try:
            self.filter_policy = FilterPolicy(filter_policy)
        except ValueError:
            raise ParameterError(f"filter_policy must be 'replace' or 'merge', got {filter_policy!r:.80}") from None
        self.document_store, self.filters, self.top_k = document_store, filters, top_k
        self.search_options = dict(search_options or {})
        create_request(top_k, self.search_options)  # Reject an invalid option before the first query.

    def to_dict(self) -> dict[str, Any]:
        options = {key: str(value) if isinstance(value, Spec) else value for key, value in self.search_options.items()}
        try:
            values = convert_to_json_value({"filters": self.filters, "top_k": self.top_k, "search_options": options})
        except ValueError as error:
            raise ParameterError(f"the retriever's filters or search_options cannot be serialized: {error}") from None
        store, policy = self.document_store.to_dict(), self.filter_policy.value
        return dict(default_to_dict(self, document_store=store, filter_policy=policy, **values))

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        parameters = dict(data.get("init_parameters", {}))
        if isinstance(parameters.get("document_store"), dict):
            parameters["document_store"] = VerosimDocumentStore.from_dict(parameters["document_store"])
        retriever: Self = default_from_dict(cls, {**data, "init_parameters": parameters})
        return retriever

    @component.output_types(documents=list[Document])
    def run(
        self, query: str, filters: dict[str, Any] | None = None, top_k: int | None = None
    ) -> dict[str, list[Document]]:
        """Return the top documents for `query`, with their scores."""
        return {"documents": self.retrieve_many([query], filters, top_k)[0]}

    @component.output_types(documents=list[Document])
    async def run_async(
        self, query: str, filters: dict[str, Any] | None = None, top_k: int | None = None
    ) -> dict[str, list[Document]]:
        """Call `retrieve_many` on a worker thread."""
        return {"documents": (await asyncio.to_thread(self.retrieve_many, [query], filters, top_k))[0]}

    def retrieve_many(
        self, queries: list[str], filters: dict[str, Any] | None = None, top_k: int | None = None
    ) -> list[list[Document]]:
        """Return the documents for each query, from one call of `search_many`."""
        if top_k == 0:
            return [[] for _ in queries]
        snapshot = self.document_store.index.snapshot()
        filters = apply_filter_policy(self.filter_policy, self.filters, filters)
        where = translate_filter(filters, snapshot) if filters else None
        k = self.top_k if top_k is None else top_k
        with translate_filter_errors(filters):
            batch = retrieve_documents(snapshot, queries, k, where, self.search_options)
        return [[convert_to_haystack(document, score) for document, score in hits] for hits in batch]
