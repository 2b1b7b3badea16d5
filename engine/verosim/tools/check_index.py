"""Verifies every checksum and invariant of an index."""

import operator

import msgspec
import numpy as np

from verosim.codec.index_sort import INDEX_SORT, get_secondary_keys
from verosim.codec.postings_scan import scan_postings
from verosim.codec.segment import DISTINCT_COUNT, LENGTH, SegmentCore
from verosim.indexer.documents_writer import compute_shards
from verosim.jit.strings import PADDING_BYTES
from verosim.reader.index_reader import IndexReader
from verosim.reader.reader_manager import ReaderManager
from verosim.reader.segment_reader import SegmentReader
from verosim.search.matching.matcher import read_term_statistics
from verosim.tools.backup import collect_containers
from verosim.tools.file_origins import read_origins
from verosim_storage.directory import Directory
from verosim_storage.errors import IndexVersionError

ID_BATCH_SIZE = 1 << 16


def check_index(directory: Directory) -> None:
    """Reopen the files, so that no earlier verification is trusted."""
    commit = ReaderManager(directory).get_latest_commit()
    segments, shard_count = commit.reader.segments, commit.settings.shards
    for container in collect_containers(commit):
        container.check_integrity()
    read_origins(directory.path)
    for segment in segments:
        if (sort := segment.core.info.index_sort) != INDEX_SORT:
            raise IndexVersionError(f"{segment.core.container.path}: index_sort must be {INDEX_SORT!r}, got {sort!r}")
        _require_invariant(segment.core, 0 <= segment.entry.shard < shard_count, "its shard index is out of range")
        _check_norms(segment)
        _check_postings(segment.core)
        if not commit.settings.lean:
            _check_stored_fields(segment)
            _check_columns(segment.core)
    for shard in range(shard_count):
        _check_ids(IndexReader([segment for segment in segments if segment.entry.shard == shard]), shard, shard_count)


def _require_invariant(core: SegmentCore, condition: object, message: str) -> None:
    if not condition:
        raise core.container.create_corruption_error(message)


def _check_norms(segment: SegmentReader) -> None:
    core, entry, live_ids = segment.core, segment.entry, segment.list_live_doc_ids()
    lengths, (starts, sizes, *length_bounds) = core.norms[:, LENGTH], core.blocks.ranges
    is_valid = live_ids.max(initial=0) < len(lengths) == entry.doc_count and len(live_ids) == entry.live_count
    is_valid = is_valid and core.compute_totals(live_ids) == entry.totals
    _require_invariant(core, is_valid, "its totals differ from the manifest's")
    keys = (lengths.astype(np.int64) << 32) | get_secondary_keys(*core.norms.T.astype(np.int64))
    _require_invariant(core, (keys[1:] >= keys[:-1]).all(), "its documents are not sorted by length")
    is_valid = np.array_equal(sizes.cumsum(), [*starts[1:], len(lengths)])
    is_valid = is_valid and np.array_equal(length_bounds, [lengths[starts], lengths[starts + sizes - 1]])
    _require_invariant(core, is_valid, "its block ranges do not match its documents")
    ratios = np.maximum(core.norms[:, DISTINCT_COUNT], 1) / np.maximum(lengths, 1)
    ratio_bounds = [np.minimum.reduceat(ratios, starts), np.maximum.reduceat(ratios, starts)]
    _require_invariant(core, np.array_equal(core.blocks.type_token_ratios, ratio_bounds), "a type-token ratio is wrong")
    is_valid = len(core.info.fields) <= 1 or (core.field_norms[:, :, LENGTH].sum(axis=1) == lengths).all()
    _require_invariant(core, is_valid, "its field lengths do not sum to its document lengths")


def _check_postings(core: SegmentCore) -> None:
    doc_count, reader = core.info.doc_count, IndexReader([SegmentReader.without_deletions(core)])
    lengths, distinct_counts = np.zeros(doc_count), np.zeros(doc_count, np.int64)
    last_term, term_count = b"", 0
    for batch in scan_postings(core.arrays):
        terms = [last_term, *batch.terms.split(b"\0")[:-1]]
        _require_invariant(core, all(map(operator.lt, terms, terms[1:], strict=False)), "its terms are not sorted")
        is_increasing = np.diff(batch.doc_ids) > 0
        is_increasing[batch.ends[:-1] - 1] = True
        is_valid = is_increasing.all() and batch.doc_ids.max() < doc_count and batch.frequencies.all()
        _require_invariant(core, is_valid and not batch.mismatch_count, f"invalid postings list up to {terms[-1]!r}")
        doc_freqs = read_term_statistics(reader, batch.terms + PADDING_BYTES, len(batch.ends))[::2]
        _require_invariant(core, np.array_equal(doc_freqs.cumsum(), batch.ends), "a term dictionary lookup fails")
        counted = batch.remove_stop_words()
        lengths += np.bincount(counted.doc_ids, counted.frequencies, doc_count)
        distinct_counts += np.bincount(counted.doc_ids, minlength=doc_count)
        last_term, term_count = terms[-1], term_count + len(batch.ends)
    # An imported segment may have only a subset of its documents' terms.
    is_valid = (operator.eq if core.info.fields else operator.le)(lengths, core.norms[:, LENGTH]).all()
    is_valid &= term_count == core.info.term_count and (distinct_counts == core.norms[:, DISTINCT_COUNT]).all()
    _require_invariant(core, is_valid, "its postings do not match its norms or its term count")


def _check_stored_fields(segment: SegmentReader) -> None:
    core, decode = segment.core, msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
    is_valid = np.array_equal(np.sort(core.stored_fields.doc_rows), np.arange(core.info.doc_count))
    _require_invariant(core, is_valid, "its rows are not a permutation of its doc ids")
    position_counts = core.read_position_counts().astype(np.int64)
    widths = core.blocks.position_widths.repeat(core.blocks.ranges[1]).astype(np.int64)
    is_in_range = (core.norms[:, LENGTH] <= position_counts) & (position_counts <= 1 << (8 * widths))
    _require_invariant(core, is_in_range.all(), "a position count does not fit its length or its block's width")
    try:
        stored_count = sum(len(list(map(decode, documents))) for _, documents in segment.iter_live_documents())
    except msgspec.DecodeError as error:
        raise core.container.create_corruption_error(f"a stored document is not JSON: {error}") from error
    _require_invariant(core, stored_count == segment.entry.live_count, "a live document is not stored")


def _check_columns(core: SegmentCore) -> None:
    for path, column in core.doc_values.iter_columns():
        name = "the list of omitted fields" if path is None else f"the column {path!r:.80}"
        _require_invariant(core, column.is_consistent(), f"{name} is unsorted, or its arrays disagree")


def _check_ids(reader: IndexReader, shard: int, shard_count: int) -> None:
    """Check that each live external id maps back to its doc id, which implies that it is unique."""
    for segment, doc_base in reader.iter_segments():
        core, live_ids = segment.core, segment.list_live_doc_ids()
        for start in range(0, len(live_ids), ID_BATCH_SIZE):
            doc_ids = live_ids[start : start + ID_BATCH_SIZE + 1]
            ids, norms = reader.read_external_ids(doc_ids + doc_base), core.norms[doc_ids]
            is_valid = np.array_equal(reader.find_doc_ids(ids), doc_ids + doc_base)
            _require_invariant(core, is_valid, "an id is missing from the id index or is duplicated")
            is_valid = shard_count == 1 or bool((compute_shards(ids, shard_count) == shard).all())
            _require_invariant(core, is_valid, "an id is in the wrong shard")
            is_sorted = np.fromiter(map(operator.lt, ids, ids[1:], strict=False), np.bool_)
            _require_invariant(core, (is_sorted | (norms[1:] != norms[:-1]).any(1)).all(), "its ids are not sorted")
