"""Index inspection: terms, term statistics, postings and term vectors."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Literal, NamedTuple, get_args

import numpy as np

from verosim.analysis.analyzer import STOP_WORD_PREFIX, Analyzer
from verosim.arrays import I32, I64
from verosim.codec.postings_scan import PostingsBatch, scan_postings
from verosim.errors import ParameterError
from verosim.jit.bitsets import get_bits
from verosim.jit.strings import pack_strings, unpack_strings
from verosim.query.nodes import Feature, InField, Prefix, Synonyms, Term
from verosim.query.parsers.plain import analyze_query_texts
from verosim.reader.index_reader import IndexReader
from verosim.reader.segment_reader import SegmentReader
from verosim.schema.settings import Settings
from verosim.search.collectors import create_not_found_error
from verosim.search.index_searcher import IndexSearcher
from verosim.search.matching.matcher import FeatureStatistics, Matcher, read_term_statistics
from verosim.search.matching.multi_term import list_matches
from verosim.search.stages.term_vectors import read_term_vectors
from verosim.specs import validate_integer

Order = Literal["term", "df", "cf"]


class TermStatistics(NamedTuple):
    term: str
    df: int
    """The number of live documents that contain the term."""
    cf: int
    """The number of its occurrences in them."""


class Posting(NamedTuple):
    id: str
    tf: int
    positions: tuple[int, ...] | None
    """Zero-based, including stop words, and continuous across the searched fields. None unless requested."""


def _validate_text(name: str, text: object) -> str:
    if not isinstance(text, str) or "\0" in text:
        raise ParameterError(f"{name} must be a string without NUL, got {text!r:.80}")
    return text


def _resolve_term(analyzer: Analyzer, word: str, analyze: bool) -> str:
    """For a stop word, return the empty term, which matches no document."""
    word = _validate_text("word", word)
    terms = list(filter(None, analyze_query_texts(analyzer, [f"{word}\0"])[0])) if analyze else [word]
    if len(terms) > 1:
        raise ParameterError(f"word must be one term, got {word!r:.80}, which has several ({', '.join(terms):.80})")
    return "".join(term for term in terms if not term.startswith(STOP_WORD_PREFIX))


def _resolve_feature(settings: Settings, word: str, analyze: bool, field: str | None) -> tuple[str, Feature]:
    """Return the distinct terms of `word`, separated by spaces, and the feature that counts each in its fields."""
    if field is None and not (analyze and settings.has_several_analyzers):
        term = _resolve_term(settings.query_analyzer, word, analyze)
        return term, Term(term)
    settings.require_full_index("match phrases, windows or fields")
    fields = settings.searched_fields if field is None else [settings.resolve_searched_field(field)]
    terms = {name: _resolve_term(settings.get_analyzer(name), word, analyze) for name in fields}
    features = tuple(InField(Term(term), name) for name, term in terms.items())
    label = " ".join(dict.fromkeys(filter(None, terms.values())))
    return label, Synonyms(features) if len(features) > 1 else features[0]


def get_term_statistics(searcher: IndexSearcher, word: str, analyze: bool, field: str | None) -> TermStatistics:
    label, feature = _resolve_feature(searcher.settings, word, analyze, field)
    return TermStatistics(label, *map(int, np.sum(searcher.shards.map(_measure_feature, feature), axis=0)))


def _measure_feature(reader: IndexReader, feature: Feature) -> FeatureStatistics:
    return Matcher(reader).get_statistics([feature])[feature]


def list_terms(searcher: IndexSearcher, prefix: str, order: Order, limit: int | None) -> list[TermStatistics]:
    if order not in get_args(Order):
        raise ParameterError(f"order must be one of {', '.join(get_args(Order))}, got {order!r}")
    limit = None if limit is None else validate_integer("limit", limit, 1)
    by_shard = searcher.shards.map(_read_terms, _validate_text("prefix", prefix))
    terms, term_maps = merge_term_lists([shard_terms for shard_terms, _ in by_shard])
    totals = np.zeros((len(terms), 2), np.int64)
    for term_map, (_, statistics) in zip(term_maps, by_shard, strict=True):
        totals[term_map] += statistics
    indexes = np.flatnonzero(totals[: bisect_left(terms, STOP_WORD_PREFIX), 0])  # Stop words sort last.
    if order != "term":
        indexes = indexes[np.argsort(-totals[indexes, int(order == "cf")], kind="stable")]
    indexes = indexes[:limit]
    return [TermStatistics(terms[i], *row) for i, row in zip(indexes.tolist(), totals[indexes].tolist(), strict=True)]


def merge_term_lists(term_lists: Sequence[list[str]]) -> tuple[list[str], list[I64]]:
    """Return the sorted distinct terms, and each list as indexes into them."""
    indexes = {term: i for i, term in enumerate(dict.fromkeys(sorted(chain.from_iterable(term_lists))))}
    return list(indexes), [np.fromiter(map(indexes.__getitem__, terms), np.int64, len(terms)) for terms in term_lists]


def _read_terms(reader: IndexReader, prefix: str) -> tuple[list[str], I64]:
    terms = list_matches(reader, Prefix(prefix), lists_terms=True)
    return terms, read_term_statistics(reader, pack_strings(terms), len(terms)).astype(np.int64).reshape(-1, 2)


def list_postings(
    searcher: IndexSearcher, word: str, analyze: bool, with_positions: bool, field: str | None
) -> list[Posting]:
    _, feature = _resolve_feature(searcher.settings, word, analyze, field)
    if with_positions:
        searcher.settings.require_full_index("list positions")
    return sorted(chain.from_iterable(searcher.shards.map(_read_postings, feature, with_positions)))


def _read_postings(reader: IndexReader, feature: Feature, with_positions: bool) -> list[Posting]:
    matcher = Matcher(reader)
    doc_ids, counts = matcher.count_feature(feature)
    frequencies = counts.astype(np.int64)
    positions: list[tuple[int, ...] | None] = [None] * len(doc_ids)
    if with_positions:
        all_positions = (matcher.read_spans(feature, doc_ids).starts & 0xFFFFFFFF).tolist()
        positions = [tuple(all_positions[start:end]) for start, end in pairwise([0, *frequencies.cumsum().tolist()])]
    return list(map(Posting, reader.read_external_ids(doc_ids), frequencies.tolist(), positions, strict=True))


def get_term_vector(searcher: IndexSearcher, external_id: str) -> dict[str, int]:
    if not searcher.settings.lean:
        vectors = read_term_vectors(searcher, [external_id])
        return {vectors.terms[term]: tf for term, tf in sorted(Counter(vectors.tokens[external_id].tolist()).items())}
    for vector in searcher.shards.map(_reconstruct_term_vector, external_id):
        if vector is not None:
            return vector
    raise create_not_found_error(external_id)


def _reconstruct_term_vector(reader: IndexReader, external_id: str) -> dict[str, int] | None:
    """Scan all postings of the document's segment, since a lean index stores no text."""
    if (global_ids := reader.find_doc_ids([external_id]))[0] < 0:
        return None
    ((segment, _, local_ids),), vector = reader.split_by_segment(global_ids), dict[str, int]()
    for terms, term_indexes, doc_ids, frequencies in scan_live_postings(segment):
        mask = doc_ids == local_ids[0]
        vector |= {terms[i]: tf for i, tf in zip(term_indexes[mask].tolist(), frequencies[mask].tolist(), strict=True)}
    return vector


def scan_live_postings(segment: SegmentReader) -> Iterator[tuple[list[str], I64, I32, I32]]:
    """Yield batches of sorted terms, with the term index, doc id and frequency of each live posting."""
    for batch in map(PostingsBatch.remove_stop_words, scan_postings(segment.core.arrays)):
        is_live = get_bits(segment.live_docs, batch.doc_ids)
        term_indexes = np.arange(len(batch.ends)).repeat(np.diff(batch.ends, prepend=0))
        yield unpack_strings(batch.terms), term_indexes[is_live], batch.doc_ids[is_live], batch.frequencies[is_live]
