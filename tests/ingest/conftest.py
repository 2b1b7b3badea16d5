from itertools import pairwise

import msgspec
import pytest

from verosim.ingest import ReadOptions, plan_splits, read_batches
from verosim.schema.document_batch import join_batches


@pytest.fixture
def write_file(tmp_path):
    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def read_sources():
    """Read sources into one batch, and assert that every byte was consumed."""

    def read_sources(*sources, split_bytes=None, **options):
        options = ReadOptions(**options)
        splits = plan_splits(sources, options, split_bytes=split_bytes)
        batch = join_batches(list(read_batches(splits, options)))
        assert batch.consumed_bytes == sum(split.size or 0 for split in splits)
        return batch

    return read_sources


@pytest.fixture
def decode_stored():
    def decode_stored(batch):
        return [msgspec.json.decode(batch.stored[start:end]) for start, end in pairwise([0, *batch.stored_ends])]

    return decode_stored
