"""A Haystack document store and retriever."""

from verosim.extras import require_extra

with require_extra("haystack", "the Haystack adapter"):
    from verosim.adapters.haystack.retriever import VerosimRetriever
    from verosim.adapters.haystack.store import VerosimDocumentStore

__all__ = ["VerosimDocumentStore", "VerosimRetriever"]
