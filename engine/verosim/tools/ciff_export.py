"""Exports a commit as CIFF. Doc ids follow external id order, so equal collections give equal files."""

import heapq
from collections.abc import Iterator
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import Path

import numpy as np

from verosim.arrays import I32
from verosim.codec.segment import LENGTH
from verosim.formats.ciff import CiffHeader, write_ciff
from verosim.jit.bitsets import list_doc_ids
from verosim.reader.reader_manager import IndexCommit
from verosim.reader.segment_reader import SegmentReader
from verosim.tools.vocabulary import scan_live_postings

type TermPostings = tuple[str, I32, I32]
"""A term, its CIFF doc ids and its frequencies."""


def export_ciff(commit: IndexCommit, path: Path) -> int:
    reader, doc_ids = commit.reader, list_doc_ids(commit.reader.live_docs)
    reader.verify_checksums()
    external_ids, lengths = reader.read_external_ids(doc_ids), reader.read_norms(doc_ids)[LENGTH]
    doc_count, doc_map = len(doc_ids), np.empty(reader.max_doc, np.int32)
    order = sorted(range(doc_count), key=external_ids.__getitem__)
    doc_map[doc_ids[order]] = np.arange(doc_count)

    def group_by_term() -> Iterator[tuple[str, Iterator[TermPostings]]]:
        iterators = (_iter_postings(segment, doc_map[doc_base:]) for segment, doc_base in reader.iter_segments())
        return groupby(heapq.merge(*iterators, key=itemgetter(0)), itemgetter(0))

    def iter_records() -> Iterator[tuple[int, str, int]]:
        reader.verify_checksums()  # The postings precede the records, so everything has been read by now.
        yield from ((doc_id, external_ids[i], int(lengths[i])) for doc_id, i in enumerate(order))

    term_count, token_count = sum(1 for _ in group_by_term()), int(lengths.sum())
    description = f"Exported by Verosim; analyzer {commit.settings.query_analyzer.name}"
    mean_length = token_count / max(doc_count, 1)
    header = CiffHeader(term_count, doc_count, term_count, doc_count, token_count, mean_length, description)
    write_ciff(path, header, (_merge_postings(term, lists) for term, lists in group_by_term()), iter_records())
    return doc_count


def _iter_postings(segment: SegmentReader, doc_map: I32) -> Iterator[TermPostings]:
    for terms, term_indexes, doc_ids, frequencies in scan_live_postings(segment):
        new_doc_ids, offsets = doc_map[doc_ids], term_indexes.searchsorted(np.arange(len(terms) + 1)).tolist()
        for term, (start, end) in zip(terms, pairwise(offsets), strict=True):
            if end > start:
                yield term, new_doc_ids[start:end], frequencies[start:end]


def _merge_postings(term: str, lists: Iterator[TermPostings]) -> TermPostings:
    doc_ids, frequencies = map(np.concatenate, zip(*(postings[1:] for postings in lists), strict=True))
    order = doc_ids.argsort()
    return term, doc_ids[order], frequencies[order]
