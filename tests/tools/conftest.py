import pickle
import random

import pytest

from tests.corpora import build_index, create_documents
from verosim.index import Snapshot
from verosim.reader.index_reader import IndexReader
from verosim.search.index_searcher import IndexSearcher


class PickledShards:
    """Runs a task on each shard in turn, and pickles it and its result as a cluster does."""

    is_distributed = True

    def __init__(self, commit):
        segments, shards = commit.reader.segments, range(commit.settings.shards)
        self.readers = [IndexReader([segment for segment in segments if segment.entry.shard == i]) for i in shards]

    def map(self, task, *args):
        task, args = pickle.loads(pickle.dumps((task, args)))
        return [pickle.loads(pickle.dumps(task(reader, *args))) for reader in self.readers]


@pytest.fixture(scope="session")
def texts():
    """Documents on eight topics, including empty and identical ones."""
    rng, texts_by_id = random.Random(0), {}
    for doc_number in rng.sample(range(1000), 300):
        topic_words = [f"w{doc_number % 8 * 12 + rng.randrange(20)}" for _ in range(5)]
        words = [
            rng.choice(topic_words) if rng.random() < 0.4 else f"w{int(400 ** rng.random())}"
            for _ in range(rng.choice([0, 3, 8, 20, 20, 60]))
        ]
        texts_by_id[f"d{doc_number}"] = (
            rng.choice([*texts_by_id.values()]) if texts_by_id and rng.random() < 0.1 else " ".join(words)
        )
    return texts_by_id | {"long": "w5 " * 40 + "w14"}


@pytest.fixture(scope="session")
def documents(texts):
    return [document | {"year": i % 4} for i, document in enumerate(create_documents(texts))]


@pytest.fixture(scope="session")
def index(tmp_path_factory, documents):
    return build_index(tmp_path_factory.mktemp("single") / "index", documents)


@pytest.fixture(scope="session")
def sharded_index(tmp_path_factory, documents):
    """The same live documents among deleted ones, in several segments of four shards."""
    deleted_documents = [{"id": f"deleted{i}", "text": f"w1 w5 w5 w14 only{i}"} for i in range(20)]
    index = build_index(
        tmp_path_factory.mktemp("sharded") / "index", deleted_documents + documents[::-1], commits=3, shards=4
    )
    index.delete([document["id"] for document in deleted_documents])
    commit = index._get_searcher().commit
    return Snapshot(IndexSearcher(commit, PickledShards(commit)))
