"""Collections from the ir_datasets catalog."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from verosim.errors import InputError
from verosim.extras import require_extra
from verosim.schema.records import RecordError


def load_dataset(dataset_id: str) -> Any:
    with require_extra("datasets", "Reading from ir_datasets"):
        import ir_datasets
    try:
        return ir_datasets.load(dataset_id)
    except KeyError:
        return None


def is_dataset(dataset_id: str) -> bool:
    """Return whether ir_datasets is installed and has `dataset_id`."""
    return find_spec("ir_datasets") is not None and load_dataset(dataset_id) is not None


def require_dataset(dataset_id: str) -> Any:
    dataset = load_dataset(dataset_id)
    if dataset is None or not dataset.has_docs():
        raise InputError(f"{dataset_id}: ir_datasets has no collection of documents with this id")
    return dataset


def read_dataset_documents(dataset_id: str) -> Iterator[Any]:
    """Yield the documents as named tuples. ir_datasets downloads them if necessary."""
    dataset = require_dataset(dataset_id)
    try:
        yield from dataset.docs_iter()
    except Exception as error:
        raise RecordError(f"ir_datasets failed to read the documents: {error}") from error
