import random
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import verosim
from tests.corpora import build_index, create_documents, generate_zipf_texts, get_ids_and_scores
from tests.files import get_directory_size, read_directory_tree
from tests.indexer.index_state import assert_index_matches, export_documents
from tests.subprocesses import run_in_child
from verosim.codec import segment as segment_codec
from verosim.codec import streams, term_dictionary
from verosim.codec.index_sort import get_secondary_keys
from verosim.indexer import config, segment_merger, transaction
from verosim.jit.compiler import kernel
from verosim.schema.limits import MAX_ID_BYTES
from verosim_storage import container
from verosim_storage.directory import Directory

EDGE_CASE_DOCUMENTS = [
    *({"id": f"{i:02}".ljust(MAX_ID_BYTES, "x"), "text": "heat"} for i in range(40)),
    {"id": "empty", "text": ""},
    {"id": "stopped", "text": "the of and"},
    {"id": "null", "title": None, "text": "heat of the flow"},
    {"id": "list", "text": ["heat", "flow"], "body": 42},
    {"id": "cased", "Title": "Heat", "TEXT": "flows"},
    {"id": "both", "Text": "heat", "text": "flow"},
    {"id": "word", "text": f"heat {'x' * 70_000} flow"},
    {"id": "long", "title": "flow", "abstract": "heat flow " * 35_000},
    {"docno": 7, "contents": "órgãos 热流 heat\0flow", "large": 2**63},
]


@pytest.mark.parametrize("lean", [False, True])
def test_merge_preserves_edge_case_documents(create_index, lean):
    unmerged = create_index(EDGE_CASE_DOCUMENTS, analyzer="english", lean=lean)
    documents = [*EDGE_CASE_DOCUMENTS, {"id": "deleted", "text": "heat"}]
    index = create_index(documents, analyzer="english", lean=lean, commits=17)
    index.delete("deleted")
    index.compact(memory="1MB")
    searches = [{}, {"model": "absolute-discount"}, {"dependence": "sdm"}, {"field_weights": {"title": 3, "text": 1}}]
    for options in searches[: 2 if lean else None]:
        actual = index.search("heat flow 42 热流", 99, rank_all=True, **options)
        expected = unmerged.search("heat flow 42 热流", 99, rank_all=True, **options)
        assert get_ids_and_scores(actual) == get_ids_and_scores(expected)
        assert lean or actual.documents == expected.documents


@pytest.mark.parametrize("lean", [False, True])
def test_merge_accepts_segments_without_terms(create_index, lean):
    index = create_index(dict.fromkeys("abcdefghi", ""), commits=9, lean=lean)
    index.compact()
    assert (index.stats().segments, index.search("a", rank_all=True).ids) == (1, list("abcdefghi"))


def test_merge_preserves_pretokenized_terms(create_index):
    documents = [{"id": "a", "text": ["New York", "C++"]}, {"id": "b", "text": ["new", "york"]}]
    index = create_index(documents, analyzer=verosim.Analyzer("pretokenized"), commits=2)
    index.compact()
    assert (index.search(["New York"]).ids, index.search(["york"]).ids) == (["a"], ["b"])


def read_segment_values(index):
    """Return the only segment's data, except what depends on stored field order or on dictionary blocks."""
    directory = Directory(index.path)
    (entry,) = directory.read_manifest().segments
    core = segment_codec.SegmentCore(directory.open_container(entry.file))
    values = {
        name: core.streams.read_range(stream).tobytes()
        for stream, name in enumerate(streams.STREAM_NAMES)
        if name.startswith(("postings", "positions", "forms", "norms", "field_norms", "id_"))
    }
    for name in core.container.iter_names():
        if name.startswith(("block_", "position_", "field_blocks")):
            values[name] = core.container.read_array(name).tobytes()
    terms = {address: entry for address, *entry in iter_dictionary(core, core.arrays.terms)}
    # A word's entry has its term's address in place of the document frequency, and its form index.
    words = [(word, terms[address][0], form) for _, word, address, form, _ in iter_dictionary(core, core.arrays.words)]
    return values | {"terms": list(terms.values()), "words": words, "fields": core.info.fields}


@kernel
def advance_terms(terms, segment, dictionary):
    return term_dictionary.next_term(terms, segment, dictionary)


def iter_dictionary(core, dictionary):
    terms = term_dictionary.create_terms_enum()
    while advance_terms(terms, core.arrays, dictionary):
        sizes = terms.postings_size, terms.field_lists_size, terms.positions_size, terms.forms_size
        yield terms.entry_address, bytes(terms.term_buffer[: terms.term_size]), terms.doc_freq, terms.form_code, sizes


def assert_merge_equals_flush(directory, documents, deleted_ids, commits, lean, memory="1GB"):
    index = build_index(directory / "merged", documents, commits=commits, analyzer="english", lean=lean)
    index.delete(deleted_ids)
    index.compact(memory=memory, threads=3)
    index.check()
    live_documents = [document for document in documents if document["id"] not in deleted_ids]
    flushed = build_index(directory / "flushed", live_documents, analyzer="english", lean=lean)
    assert read_segment_values(index) == read_segment_values(flushed)
    assert lean or [index.get(document["id"]) for document in live_documents] == live_documents


WORDS = st.sampled_from(
    ["the", "a", "b", "run", "runs", "Running", "heated", "heating", "longerthanakey", "longerthanakeys", "é", "热流"]
)
WORD_RUNS = st.builds("{} ".format, WORDS) | st.builds(lambda word: f"{word} " * 300, WORDS)
TEXTS = st.lists(WORD_RUNS, max_size=6).map("".join)
VALUES = TEXTS | st.lists(TEXTS, min_size=1, max_size=3)
STEMS = [(1, "lift"), (2, "heat"), (3, "flow"), (4, "turn")]


@settings(max_examples=50)
@given(
    st.lists(st.dictionaries(st.sampled_from(["title", "text", "body"]), VALUES, min_size=1), max_size=20),
    st.sets(st.integers(0, 20).map(str)),
    st.integers(2, 5),
    st.booleans(),
)
def test_merge_writes_the_same_bytes_as_a_flush(tmp_path_factory, records, deleted_ids, commits, lean):
    documents = [{"id": str(i), **fields} for i, fields in enumerate(records)]
    documents.append({"id": "every field", "title": "a", "text": "b", "body": "c"})
    assert_merge_equals_flush(tmp_path_factory.mktemp("merge"), documents, deleted_ids, commits, lean)


@pytest.mark.parametrize("lean", [False, True])
def test_threaded_merge_equals_a_flush_across_term_ranges_and_position_widths(tmp_path, monkeypatch, lean):
    monkeypatch.setattr(config, "MEMORY_PER_THREAD", 1)
    monkeypatch.setattr(transaction, "MIN_THREADED_MERGE_SIZE", 0)
    monkeypatch.setattr(segment_merger, "MIN_RANGE_SIZE", 0)
    texts = generate_zipf_texts(9000) | {f"prefix{i}": f"one_shared_key{i} w1" for i in range(3000)}
    texts |= {"gaps": "w1 " + "the " * 300 + "w2", "wide gaps": "w1 " + "the " * 70_000 + "w2"}
    texts |= {f"forms{i}": " ".join(f"{stem}{('', 's', 'ed', 'ing')[i % n]}" for n, stem in STEMS) for i in range(900)}
    deleted_ids = set(random.Random(1).sample(sorted(texts), 900))
    assert_merge_equals_flush(tmp_path, create_documents(texts), deleted_ids, 5, lean, "4MB")


def test_merge_preserves_stored_field_order_and_columns_in_copied_and_recompressed_chunks(create_index):
    documents = [{"id": str(i), "text": f"all w{i % 50} " * 20, "number": i} for i in range(4000)]
    index = create_index({})
    for start, stop in ((0, 1990), (1990, 2000), (2000, 4000)):
        with index.writer(memory="4MB") as writer:
            writer.add_many(documents[start:stop])
    index.delete(where={"number": {"gte": 500, "lt": 1200}})
    index.compact(memory="4MB")
    assert (index.stats().segments, export_documents(index)) == (1, documents[:500] + documents[1200:])
    results = index.search("all", 4000, where={"number": {"gte": 400}}, sort="number")
    assert results.ids == [str(i) for i in (*range(400, 500), *range(1200, 4000))]


def sort_with_descending_ids(lengths, distinct_counts, id_order):
    keys = -np.arange(len(id_order)), get_secondary_keys(lengths, distinct_counts)[id_order], lengths[id_order]
    return np.lexsort(keys)


@pytest.mark.parametrize("lean", [False, True])
@pytest.mark.parametrize(
    ("attribute", "replacement"),
    [("INDEX_SORT", "length,id"), ("sort_documents", sort_with_descending_ids)],
    ids=["other recorded index_sort", "doc ids out of order"],
)
def test_merge_rejects_a_segment_in_another_order_and_leaves_the_index_unchanged(
    tmp_path, monkeypatch, attribute, replacement, lean
):
    index = build_index(tmp_path, {"a": "w1", "b": "w1 w2"}, lean=lean)
    valid_paths = set(tmp_path.glob("*.segment"))
    with monkeypatch.context() as patch, index.writer() as writer:
        patch.setattr(segment_codec, attribute, replacement)
        writer.add_many(create_documents({"c": "w2", "d": "w3", "e": "w3 w3"}))
    (invalid_path,) = set(tmp_path.glob("*.segment")) - valid_paths
    original_tree = read_directory_tree(tmp_path)
    with pytest.raises(verosim.IndexVersionError, match=f"{invalid_path} is not in the index sort"):
        index.compact()
    assert read_directory_tree(tmp_path) == original_tree
    assert_index_matches(index, {"a": "w1", "b": "w1 w2", "c": "w2", "d": "w3", "e": "w3 w3"})


def read_resident_bytes(key):
    return 1024 * int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_merge_memory_including_mapped_pages_does_not_grow_with_the_size_of_the_sources(create_index, monkeypatch):
    def measure_compaction():
        with verosim.Index.open(index.path) as reopened:
            Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM.
            initial_bytes = read_resident_bytes("VmRSS")
            reopened.compact(memory="4MB")
            return read_resident_bytes("VmHWM") - initial_bytes

    rng, index = random.Random(3), create_index({})
    texts = [" ".join(f"w{rng.randrange(3000)}" for _ in range(4000)) for _ in range(20)]
    for commit in range(4):
        with index.writer(memory="256MB") as writer:
            writer.add_many(
                {"id": f"{commit} {i}", "text": texts[i % 20], "noise": rng.randbytes(8000).hex()} for i in range(700)
            )
    index.delete("0 0")
    source_bytes = get_directory_size(index.path)
    create_index(dict.fromkeys("abc", "w1"), commits=2).compact()  # Loads the kernels.
    monkeypatch.setattr(container, "COMMIT_SIZE", 1 << 20)
    assert source_bytes > 70_000_000
    assert run_in_child(measure_compaction) < source_bytes / 2
    assert (index.stats().segments, index.stats().deleted, len(index)) == (1, 0, 2799)


@pytest.mark.parametrize("lean", [False, True])
def test_compact_reclaims_disk_space_with_the_smallest_budget(create_index, lean):
    texts = {str(i): f"all w{i % 300} x{i % 7001} " * (1 + i % 5) for i in range(40_000)}
    index = create_index(texts, lean=lean)
    initial_size = get_directory_size(index.path)
    index.delete(list(texts)[::2])
    expected = get_ids_and_scores(index.search("all w7 x9", 500))
    index.compact(memory="1MB")
    assert (index.stats().segments, get_ids_and_scores(index.search("all w7 x9", 500))) == (1, expected)
    assert get_directory_size(index.path) < 0.8 * initial_size
