import json
import random

import pytest

import verosim
from tests.corpora import get_ids_and_scores
from tests.files import list_unreferenced_files, read_directory_tree
from tests.indexer.index_state import assert_index_matches, generate_text, write_json_lines
from verosim.indexer import config, merge_policy

RNG = random.Random(3)
RECORDS = [(f"d{RNG.randrange(4000)}", generate_text(RNG, 40)) for _ in range(6000)]
INITIAL_TEXTS = {"d1": "w1", RECORDS[0][0]: "w2 w2", "old": "w3"}


def test_load_reports_the_line_of_an_invalid_record_and_leaves_the_index_unchanged(create_index, tmp_path):
    index = create_index(INITIAL_TEXTS)
    source = write_json_lines(tmp_path / "a.jsonl", [*RECORDS, b'{"id": "x", "text": '])
    original_tree = read_directory_tree(index.path)
    with pytest.raises(verosim.InputError, match=r"a\.jsonl:6001"):
        index.load(source, memory="1MB")
    assert read_directory_tree(index.path) == original_tree


@pytest.mark.parametrize("layout", [{}, {"lean": True}, {"shards": 3}], ids=str)
@pytest.mark.parametrize("policy", ["replace", "skip"])
def test_load_resolves_duplicates_by_file_order_for_any_threads_and_memory(
    create_index, tmp_path, monkeypatch, layout, policy
):
    monkeypatch.setattr(config, "MEMORY_PER_THREAD", 1)
    sources = (
        write_json_lines(tmp_path / "z.jsonl", RECORDS[:2500]),
        write_json_lines(tmp_path / "a.jsonl", RECORDS[2500:]),
    )
    texts = INITIAL_TEXTS | dict(RECORDS) if policy == "replace" else dict(reversed(RECORDS)) | INITIAL_TEXTS
    rankings, added_count = [], len(texts) - len(INITIAL_TEXTS)
    for memory, threads in (("1GB", 1), ("1MB", 1), ("2MB", 3)):
        index = create_index(INITIAL_TEXTS, **layout)
        summary = index.load(*sources, on_duplicate=policy, memory=memory, threads=threads)
        assert (summary.read, summary.added, summary.rejected) == (6000, added_count, 0)
        expected = (6000 - added_count, 0) if policy == "replace" else (0, 6000 - added_count)
        assert (summary.replaced, summary.skipped) == expected
        rankings.append(get_ids_and_scores(index.search("w0 w3 w3 w7", 5000)))
    assert index.stats().segments > 1
    assert rankings[0] == rankings[1] == rankings[2]
    assert_index_matches(index, texts)


def test_load_merges_flushed_segments_and_deletes_their_files(create_index, tmp_path, monkeypatch):
    monkeypatch.setattr(merge_policy, "MAX_SEGMENT_DOCS", 5000)
    texts = {str(i): f"w{i % 12} w1 " * 30 for i in range(12_000)}
    index, source, listings = create_index({}), write_json_lines(tmp_path / "a.jsonl", texts.items()), []
    index.load(source, memory="1MB", progress=lambda *_: listings.append(set(index.path.glob("*.segment"))))
    assert index.stats().segments <= 4
    assert max(map(len, listings)) < len(set().union(*listings)) * 0.7
    assert_index_matches(index, texts)


@pytest.mark.parametrize("duplicate_id", ["old", "0", "3000", "5999"])
def test_load_with_on_duplicate_fail_detects_a_duplicate_in_any_segment(create_index, tmp_path, duplicate_id):
    index = create_index(INITIAL_TEXTS)
    source = write_json_lines(tmp_path / "a.jsonl", [*((str(i), "w1 w2") for i in range(6000)), (duplicate_id, "w1")])
    original_tree = read_directory_tree(index.path)
    with pytest.raises(verosim.InputError, match=f"'{duplicate_id}' is already in use"):
        index.load(source, on_duplicate="fail", memory="1MB")
    assert read_directory_tree(index.path) == original_tree


def test_load_writes_skipped_records_to_the_reject_file_and_counts_them(create_index, tmp_path):
    index = create_index(INITIAL_TEXTS)
    lines = [("old", "w5"), b"{broken", ("new", "w6"), b'{"text": "no id"}', ("new", "w7")]
    summary = index.load(write_json_lines(tmp_path / "a.jsonl", lines), on_error="skip")
    assert (summary.read, summary.added, summary.replaced, summary.rejected) == (5, 1, 2, 2)
    rejects = [json.loads(line) for line in summary.reject_file.read_text().splitlines()]
    assert [(reject["line"], reject["record"].strip()) for reject in rejects] == [
        (2, "{broken"),
        (4, '{"text": "no id"}'),
    ]
    for expected_text in (
        "1 added, 2 replaced, 2 rejected",
        "analyzer: standard",
        "fields: text",
        str(summary.reject_file),
    ):
        assert expected_text in str(summary)
    assert_index_matches(index, INITIAL_TEXTS | {"old": "w5", "new": "w7"})


def test_reject_file_never_overwrites_a_file_and_is_absent_after_a_failed_load(create_index, tmp_path):
    index, source = create_index(INITIAL_TEXTS), write_json_lines(tmp_path / "a.jsonl", [("old", "w1"), b"{broken"])
    original_tree = read_directory_tree(tmp_path)
    for rejects, policy in ((source, "skip"), (tmp_path / "missing/rejects", "skip"), (tmp_path / "rejects", "fail")):
        with pytest.raises(verosim.VerosimError, match=r"already|no directory"):
            index.load(source, on_error="skip", reject_file=rejects, on_duplicate=policy)
    assert read_directory_tree(tmp_path) == original_tree
    assert len({index.load(source, on_error="skip", on_duplicate="skip").reject_file for _ in range(3)}) == 3


def test_load_summary_counts_documents_without_tokens(create_index, tmp_path):
    (tmp_path / "docs.jsonl").write_text('{"id": 1, "text": "x"}\n{"id": 2, "description": "zebra"}\n')
    assert "no word to search: 1" in str(create_index({}).load(tmp_path / "docs.jsonl"))


def test_load_reports_progress_and_commits_only_at_the_end(create_index, tmp_path):
    index, source, reports = create_index(INITIAL_TEXTS), write_json_lines(tmp_path / "a.jsonl", RECORDS), []
    index.load(source, memory="1MB", progress=lambda *counts: reports.append((*counts, len(index))))
    assert len(reports) > 10
    assert reports == sorted(reports)
    assert reports[-1] == (6000, source.stat().st_size, source.stat().st_size, len(INITIAL_TEXTS))
    assert list_unreferenced_files(index.path) == []


@pytest.mark.parametrize(
    ("sample", "doc_count", "rejected_count"),
    [
        ("beir/corpus.jsonl", 2, 0),
        ("msmarco/collection.sample.tsv", 89, 0),
        ("pyserini-jsonl", 6, 0),
        ("trec-sgml", 21, 0),
        ("trecweb", 2, 1),
        ("vaswani-trec", 11_429, 0),
    ],
)
def test_load_makes_every_sample_collection_searchable(data_directory, create_index, sample, doc_count, rejected_count):
    index = create_index({})
    summary = index.load(data_directory / "formats" / sample, on_error="skip")
    assert (len(index), summary.added, summary.rejected) == (doc_count, doc_count, rejected_count)
    for hit in index.search("", 5, rank_all=True):
        text = " ".join(str(hit.document.get(field, "")) for field in summary.fields)
        assert not index.analyze(text) or hit.id in index.search(text, doc_count, model="maximum-likelihood").ids
