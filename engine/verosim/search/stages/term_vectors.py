"""Term vectors, computed from stored documents, for the stages that read a query's top hits."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import batched, chain, count, groupby, pairwise
from typing import NamedTuple

import msgspec
import numpy as np

from verosim.analysis.tokenizer import tokenize_strings
from verosim.arrays import F64, I32
from verosim.cancellation import check_cancellation
from verosim.query.nodes import Node, Term, create_field_mixture
from verosim.reader.index_reader import IndexReader
from verosim.schema.settings import Settings
from verosim.search.collectors import create_not_found_error
from verosim.search.index_searcher import IndexSearcher
from verosim.search.shard_searcher import fetch_documents

FETCH_BATCH_SIZE = 128


class TermVectors(NamedTuple):
    """Term ids follow code point order, so no sum over one query's documents depends on the rest of a batch."""

    terms: list[str]
    statistics: F64
    """A row for each term: its document frequency and its collection frequency."""
    tokens: dict[str, I32]
    """By external id, the document's term ids in position order, without stop words."""
    field_tokens: dict[str, dict[str, I32]]
    """With several analyzers, `tokens` for each run of fields that share one, by the first field of the run."""

    def create_clause(self, term_id: int, external_ids: list[str], settings: Settings) -> Node:
        """Return a clause that matches a term only in the fields whose analyzer produced it for these documents."""
        term = Term(self.terms[term_id])
        if not self.field_tokens:
            return term
        runs = [name for name, tokens in self.field_tokens.items() if any(term_id in tokens[id] for id in external_ids)]
        analyzers = set(map(settings.get_analyzer, runs))
        fields = [name for name, analyzer in settings.field_analyzers.items() if analyzer in analyzers]
        return create_field_mixture(dict.fromkeys(fields, term))


class _ShardTokens(NamedTuple):
    """The concatenated tokens of one shard's documents, as indexes into `terms`, where a stop word is empty."""

    terms: list[str]
    tokens: I32
    external_ids: list[str]
    offsets: list[int]


def read_term_vectors(searcher: IndexSearcher, external_ids: Iterable[str]) -> TermVectors:
    """Read any number of term vectors in two round trips."""
    distinct_ids = list(dict.fromkeys(external_ids))
    shards = searcher.shards.map(_tokenize_runs, searcher.settings, distinct_ids)
    terms = sorted({""}.union(*(part.terms for shard in shards for part in shard.values())))
    term_ids = dict(zip(terms, count(-1)))
    by_run: dict[str, dict[str, I32]] = {field: {} for field in shards[0]}
    for field, part in chain.from_iterable(shard.items() for shard in shards):
        tokens = np.fromiter(map(term_ids.__getitem__, part.terms), np.int32, len(part.terms))[part.tokens]
        indexes = np.flatnonzero(tokens >= 0)
        tokens, offsets = tokens[indexes], indexes.searchsorted(part.offsets).tolist()
        by_run[field] |= zip(part.external_ids, [tokens[start:end] for start, end in pairwise(offsets)], strict=True)
    vectors, *other_runs = by_run.values()
    if len(vectors) < len(distinct_ids):
        raise create_not_found_error(next(id for id in distinct_ids if id not in vectors))
    if other_runs:
        vectors = {id: np.concatenate([run[id] for run in by_run.values()]) for id in vectors}
    return TermVectors(terms[1:], searcher.get_term_statistics(terms[1:]), vectors, by_run if other_runs else {})


def _tokenize_runs(reader: IndexReader, settings: Settings, external_ids: list[str]) -> dict[str, _ShardTokens]:
    """Tokenize each run of consecutive fields that share an analyzer."""
    runs = [list(fields) for _, fields in groupby(settings.searched_fields, settings.get_analyzer)]
    return {fields[0]: _tokenize_documents(reader, settings, fields, external_ids) for fields in runs}


def _tokenize_documents(
    reader: IndexReader, settings: Settings, fields: list[str], external_ids: list[str]
) -> _ShardTokens:
    """Analyze `fields` of the documents that this shard contains, stemming each distinct word once."""
    analyzer, word_ids = settings.get_analyzer(fields[0]), defaultdict[str, int](count().__next__)
    separator = "\0" if analyzer.pretokenized else "\n"
    tokens, offsets, shard_ids = [np.empty(0, np.int32)], [0], list[str]()
    for batch in map(list, batched(external_ids, FETCH_BATCH_SIZE, strict=False)):
        check_cancellation()
        documents = {id: data for id, data in zip(batch, fetch_documents(reader, batch), strict=True) if data}
        by_field = (settings.extract_searched_texts(msgspec.json.decode(data)) for data in documents.values())
        joined = [separator.join([*(texts[name] for name in fields if name in texts), ""]) for texts in by_field]
        words, state = tokenize_strings(analyzer, joined)
        tokens.append(np.fromiter(map(word_ids.__getitem__, words.split("\0")[:-1]), np.int32))
        offsets += (state.text_ends[: len(documents)] + offsets[-1]).tolist()
        shard_ids += documents
    terms = analyzer.apply_token_filters("\0".join([*word_ids, ""]))
    return _ShardTokens(terms, np.concatenate(tokens), shard_ids, offsets)
