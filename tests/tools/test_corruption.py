import os
import time
from functools import partial

import pytest

import verosim
from tests.corpora import build_index, generate_zipf_texts, get_ids_and_scores
from tests.files import flip_bit, locate_record
from tests.subprocesses import run_in_child
from tests.tools.corruption_harness import CORRUPTION_LAYOUTS, CorruptionHarness, run_corruption_trials
from verosim.reader.index_reader import SIZE_CHECK_INTERVAL_SECONDS
from verosim_storage.container import ContainerReader


@pytest.fixture
def mapped_index(tmp_path):
    """An index whose only segment is memory-mapped and mostly unverified, and the path of that segment."""
    build_index(tmp_path / "index", generate_zipf_texts(9000)).search("w1")
    return verosim.Index.open(tmp_path / "index"), next((tmp_path / "index").glob("*.segment"))


@pytest.mark.parametrize("layout", CORRUPTION_LAYOUTS)
def test_operations_on_corrupt_index_return_correct_result_or_name_the_file(tmp_path, layout):
    counts = run_corruption_trials(tmp_path, layout, 12, seed=2)
    # The harness asserts each outcome. These counts show that the trials reached every code path.
    assert min(counts["bit flips"], counts["truncations"], counts["detected by open"]) >= 1
    if layout != "small":  # Opening verifies all of a small file.
        assert counts["detected by check"] >= 3
        assert min(counts["corruption errors"], counts["correct results"]) >= 3


def test_corruption_harness_fails_on_wrong_result_or_undetected_corruption(tmp_path):
    harness = CorruptionHarness(tmp_path, "small")
    intact_path = next(harness.index.path.glob("*.segment"))
    with pytest.raises(AssertionError, match="check missed"):
        harness.verify_detection(intact_path)
    harness.index.delete(harness.ids[1])
    with pytest.raises(AssertionError, match="wrong result"):
        harness.verify_detection(intact_path)


@pytest.mark.parametrize("has_searched", [False, True])
def test_operations_raise_after_truncation_of_open_segment(mapped_index, tmp_path, has_searched):
    index, segment = mapped_index
    if has_searched:
        index.search("w0 w1").documents  # noqa: B018

    snapshot, results = index.snapshot(), index.search("w2")

    def run_operations():
        os.truncate(segment, 4096)
        time.sleep(2 * SIZE_CHECK_INTERVAL_SECONDS)
        for call in (
            partial(index.search, "w0 w1"),
            partial(index.get, "d1"),
            partial(snapshot.search, "w0"),
            results.snippets,
            index.compact,
            index.writer,
            index.check,
        ):
            with pytest.raises(verosim.DamagedIndexError, match=segment.name):
                call()
        return True

    assert run_in_child(run_operations)


def test_search_propagates_interrupt_from_checksum_callback(mapped_index, monkeypatch):
    index, _ = mapped_index
    expected = get_ids_and_scores(verosim.Index.open(index.path).search("w0 w1 w2", 100))
    for error in (KeyboardInterrupt, SystemExit):
        with monkeypatch.context() as patch:
            patch.setattr(ContainerReader, "check_size", lambda _, error=error: (_ for _ in ()).throw(error))
            patch.setattr("verosim.reader.index_reader.monotonic", lambda: 0)
            with pytest.raises(error):
                index.search("w0 w1 w2", 100)
    assert get_ids_and_scores(index.search("w0 w1 w2", 100)) == expected


def test_backup_detects_corruption_after_first_verification(mapped_index, tmp_path):
    index, segment = mapped_index
    index.backup(tmp_path / "first")
    index.export(tmp_path / "documents.jsonl")
    flip_bit(segment, locate_record(segment, "documents/000000") + 100)
    with pytest.raises(verosim.DamagedIndexError, match=str(segment)):
        index.backup(tmp_path / "second")
    with pytest.raises(verosim.IndexNotFoundError):
        verosim.Index.open(tmp_path / "second")


@pytest.mark.parametrize("stream", ["id_text", "terms", "postings", "norms", "documents"])
@pytest.mark.parametrize("operation", ["compact", "export", "export_ciff", "backup"])
def test_copying_detects_corruption_in_a_record_that_was_verified_earlier(mapped_index, tmp_path, operation, stream):
    index, segment = mapped_index
    index.delete(index.search("w1").ids)
    index.export_ciff(tmp_path / "first.ciff")
    index.export(tmp_path / "first.jsonl")
    offset = locate_record(segment, f"{stream}/000000") + 1
    with segment.open("r+b") as file:
        original = os.pread(file.fileno(), 1, offset)
        os.pwrite(file.fileno(), bytes([original[0] ^ 1]), offset)
    with pytest.raises(verosim.DamagedIndexError, match=segment.name):
        getattr(index, operation)(*([] if operation == "compact" else [tmp_path / "copy"]))
    assert not (tmp_path / "copy").is_file()
