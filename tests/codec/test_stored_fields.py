"""Stored documents that are compressed with a trained dictionary."""

import random
import re

import verosim
from tests.corpora import build_index


def create_documents(prefix, count, text):
    rng = random.Random(prefix)
    return [{"id": f"{prefix}{i}", "text": "a", "notes": f"{text} {rng.randbytes(300).hex()}"} for i in range(count)]


def read_dictionaries(index):
    (segment,) = index._get_searcher().commit.reader.segments
    container = segment.core.container
    return [container.read_array(name).tobytes() for name in container.iter_names() if name.startswith("dictionary/")]


def test_merge_copies_chunks_with_their_dictionaries(tmp_path):
    documents = create_documents("a", 2000, "first") + create_documents("b", 2000, "second")
    index = build_index(tmp_path / "index", documents + create_documents("c", 2, "third"), commits=2)
    index.compact()
    assert len(read_dictionaries(index)) == 2
    assert [index.get(document["id"]) for document in documents] == documents
    index.check()


def test_compact_leaves_no_deleted_text_in_a_dictionary(tmp_path):
    deleted, kept = create_documents("a", 700, "secret"), create_documents("b", 9000, "public")
    index, deleted_text = verosim.Index.create(tmp_path / "index"), str(deleted).encode()
    with index.writer(memory="100MB", threads=1) as writer:
        writer.add_many(deleted + kept)

    def has_deleted_text():
        (dictionary,) = read_dictionaries(index)
        return any(fragment in deleted_text for fragment in re.findall(rb"[0-9a-f]{40}", dictionary))

    assert has_deleted_text()
    index.delete([document["id"] for document in deleted])
    index.compact()
    assert not has_deleted_text()
    assert [index.get(document["id"]) for document in kept[::50]] == kept[::50]
