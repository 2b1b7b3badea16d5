import pickle
import random

import pytest

from tests.corpora import build_index, create_documents
from verosim.index import Snapshot
from verosim.reader.index_reader import IndexReader
from verosim.search.index_searcher import IndexSearcher


class PicklingShards:
    """Runs a task on each shard in this process, and pickles its arguments and results as a cluster does."""

    is_distributed = True

    def __init__(self, commit):
        self.round_trip_count = 0
        self.readers = [
            IndexReader([segment for segment in commit.reader.segments if segment.entry.shard == shard])
            for shard in range(commit.settings.shards)
        ]

    def map(self, task, *args):
        self.round_trip_count += 1
        task, args = pickle.loads(pickle.dumps((task, args)))
        return [pickle.loads(pickle.dumps(task(reader, *args))) for reader in self.readers]


@pytest.fixture(scope="session")
def texts():
    """Texts on eight topics, by id, including empty and duplicate ones."""
    rng, texts = random.Random(0), {}
    for suffix in rng.sample(range(1000), 300):
        topic_words = [f"w{suffix % 8 * 12 + rng.randrange(20)}" for _ in range(5)]
        words = [
            rng.choice(topic_words) if rng.random() < 0.4 else f"w{int(400 ** rng.random())}"
            for _ in range(rng.choice([0, 3, 8, 20, 20, 60]))
        ]
        texts[f"d{suffix}"] = rng.choice([*texts.values()]) if texts and rng.random() < 0.1 else " ".join(words)
    return texts | {"long": "w5 " * 40 + "w14"}


@pytest.fixture(scope="session")
def documents(texts):
    return [document | {"year": i % 4} for i, document in enumerate(create_documents(texts))]


@pytest.fixture(scope="session")
def index(tmp_path_factory, documents):
    return build_index(tmp_path_factory.mktemp("single_segment"), documents)


@pytest.fixture(scope="session")
def sharded_snapshot(tmp_path_factory, documents):
    """The live documents of `index` among deleted ones, in several segments of four shards."""
    deleted = [{"id": f"deleted{i}", "text": f"w1 w5 w5 w14 unique{i}"} for i in range(20)]
    index = build_index(tmp_path_factory.mktemp("sharded"), deleted + documents[::-1], commits=3, shards=4)
    index.delete([document["id"] for document in deleted])
    commit = index._get_searcher().commit
    return Snapshot(IndexSearcher(commit, PicklingShards(commit)))
