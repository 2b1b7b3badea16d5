"""Converts between Haystack's `Document` and `FrameworkDocument`."""

from base64 import b64decode, b64encode

from haystack.dataclasses import ByteStream, Document, SparseEmbedding

from verosim.adapters.field_mapping import FrameworkDocument


def convert_from_haystack(document: Document) -> FrameworkDocument:
    blob, sparse = document.blob, document.sparse_embedding
    attributes = {
        "score": document.score,
        "embedding": document.embedding,
        "sparse_embedding": None if sparse is None else sparse.to_dict(),
        "blob": None if blob is None else [b64encode(blob.data).decode(), blob.meta, blob.mime_type],
    }
    return FrameworkDocument(document.id, document.content, document.meta, attributes)


def convert_to_haystack(document: FrameworkDocument, score: float | None = None) -> Document:
    blob, sparse = document.attributes.get("blob"), document.attributes.get("sparse_embedding")
    return Document(
        id=document.id,
        content=document.content,
        meta=document.metadata,
        score=document.attributes.get("score") if score is None else score,
        embedding=document.attributes.get("embedding"),
        sparse_embedding=None if sparse is None else SparseEmbedding.from_dict(sparse),
        blob=None if blob is None else ByteStream(b64decode(blob[0]), *blob[1:]),
    )
