"""Searches one commit: parse and rewrite the queries, sum the shards' statistics, collect, merge and rescore."""

import math
from collections.abc import Mapping, Sequence
from copy import replace
from functools import cached_property
from itertools import batched, pairwise
from typing import Any, NamedTuple, Protocol

import msgspec
import numpy as np

from verosim.analysis.analyzer import STOP_WORD_PREFIX
from verosim.analysis.tokenizer import analyze_texts
from verosim.arrays import EMPTY_F64, F64, I64
from verosim.bounded_cache import BoundedCache
from verosim.errors import UnsupportedError
from verosim.jit.strings import pack_strings
from verosim.query.filters import Filter
from verosim.query.nodes import MAX_QUERY_CHARACTERS, MAX_QUERY_WORDS, Query, list_features, needs_positions
from verosim.query.parsers.field_analysis import AlignedText
from verosim.query.parsers.plain import QueryInput, analyze_with_stop_words, check_query_size
from verosim.reader.reader_manager import IndexCommit
from verosim.reader.shards import Shards
from verosim.search import shard_searcher
from verosim.search.collectors import Collector, LogEvidenceCollector, TopDocsCollector
from verosim.search.doc_values.priors import PriorResolver
from verosim.search.doc_values.sorting import read_sort_keys
from verosim.search.doc_values.validator import FieldValidator
from verosim.search.matching.matcher import FeatureStatistics, read_term_statistics
from verosim.search.maxscore.query_terms import ClauseFields
from verosim.search.maxscore.runner import TermBatch
from verosim.search.scorers.mixture import MixtureBatchBuilder
from verosim.search.scorers.scorer import ScoringContext, Weight
from verosim.search.top_docs import ScoreDoc, SortField, TopDocs, sort_score_docs
from verosim.similarity.models import UNSMOOTHED, Model

MAX_BATCH_HITS, MAX_BATCH_QUERIES = 1 << 16, 128
MAX_CACHED_CONTEXTS = 64

type _BuilderKey = tuple[ScoringContext, FieldWeighting]
MAX_FIELD_TEXT_LENGTH = 256
"""Up to this length, words in one field are searched without a query tree. A character gives at most two terms."""


class ParsedQuery(NamedTuple):
    query: Query
    terms: list[str] | AlignedText | None = None
    """If the input is words without operators or weights: its terms in order, with an empty one for a stop word."""


class QueryParser(Protocol):
    def split_field_words(self, searcher: IndexSearcher, value: QueryInput, /) -> tuple[str, str] | None:
        """If the input is only plain words in one searched field, return the field and the words."""

    def parse(self, searcher: IndexSearcher, inputs: Sequence[QueryInput], /) -> list[ParsedQuery]: ...


class QueryRewriter(Protocol):
    def rewrite(
        self, searcher: IndexSearcher, queries: list[ParsedQuery], request: SearchRequest, /
    ) -> list[ParsedQuery]:
        """`request` has only the rewriters that follow this one."""


class FieldWeighting(Protocol):
    def resolve_weights(self, searcher: IndexSearcher, /) -> Mapping[str, float]: ...


class ScoreAdjustment(NamedTuple):
    original_score: float
    score: float
    components: Mapping[str, float]
    """The labelled differences, for explanations."""


class Rescorer(Protocol):
    """Raises the scores of a fixed window of top hits, so that every k gives a prefix of one ranking."""

    @property
    def window_size(self) -> int: ...

    def rescore(
        self, searcher: IndexSearcher, queries: list[Query], windows: list[dict[str, float]], /
    ) -> list[dict[str, Mapping[str, float]]]:
        """For each query's window of scores by id, return the non-negative components to add to each score."""


class SearchRequest(NamedTuple):
    depth: int
    """The number of hits to find: `k` plus `offset`."""
    offset: int
    model: Model
    prior: str | None
    parser: QueryParser
    is_plain_text: bool
    """Whether a string needs no parser, so that it can be searched without building a query tree."""
    rewriters: tuple[QueryRewriter, ...]
    rescorers: tuple[Rescorer, ...]
    rank_all: bool
    sort: SortField | None
    where: Filter | None = None
    field_weights: FieldWeighting | None = None
    """Also the last of `rewriters`. Plain text applies it without a query tree."""


class Ranking(msgspec.Struct):
    """One query's hits, with everything that is needed to compute more about them."""

    searcher: IndexSearcher
    request: SearchRequest
    scoring: ScoringContext
    query: Query | str
    top_docs: TopDocs
    adjustments: Mapping[str, ScoreAdjustment] = frozendict()


class IndexSearcher:
    def __init__(self, commit: IndexCommit, shards: Shards) -> None:
        self.commit, self.settings, self.shards = commit, commit.settings, shards
        self.collection = commit.statistics.get_field()
        self.validator = FieldValidator(
            self.settings, shards, self.collection.doc_count, commit.manifest.retired_fields
        )
        self._priors = PriorResolver(self.validator, shards, self.collection)
        self._contexts: BoundedCache[tuple[Model, str | None], ScoringContext] = BoundedCache(MAX_CACHED_CONTEXTS)
        self._batch_builders: BoundedCache[_BuilderKey, MixtureBatchBuilder] = BoundedCache(MAX_CACHED_CONTEXTS)
        self._clause_fields: BoundedCache[str, ClauseFields] = BoundedCache(MAX_CACHED_CONTEXTS)
        self._last_context: tuple[SearchRequest, ScoringContext] | None = None

    @cached_property
    def text_fields(self) -> dict[str, str]:
        """The fields that a query can name, by lower-case name."""
        settings, get_field = self.settings, self.commit.statistics.get_field
        used_fields = [name for name in settings.searched_fields if settings.lean or get_field(name).token_count]
        return {name.lower(): name for name in settings.text_fields or used_fields}

    def get_scoring_context(self, request: SearchRequest) -> ScoringContext:
        """Validate the request's fields against this commit, and resolve its model and prior."""
        if (last := self._last_context) and last[0] is request:
            return last[1]
        if request.where is not None:
            self.validator.check_filter(request.where)
        if request.sort:
            self.validator.check_sort_field(request.sort.field, request.where)
        if (scoring := self._contexts.get((request.model, request.prior))) is None:
            model = request.model.resolve(self.collection)
            scoring = ScoringContext(model, model.create_formula(self.collection), self.commit.statistics)
            self._contexts[request.model, request.prior] = scoring
        if request.prior is not None and (
            total := self._priors.resolve_total(request.prior, scoring.model, request.where)
        ):
            scoring = scoring._replace(prior=request.prior, prior_total=total)
        self._last_context = request, scoring
        return scoring

    def search(self, inputs: Sequence[QueryInput], request: SearchRequest) -> list[Ranking]:
        scoring = self.get_scoring_context(request)
        queries: Sequence[Any] = inputs
        is_text = request.is_plain_text and scoring.formula.kind != UNSMOOTHED and set(map(type, inputs)) == {str}
        is_text = is_text and not self.settings.has_several_analyzers
        if request.sort and is_text and request.rank_all and len(inputs) == 1 and not (inputs[0] or scoring.prior):
            collector = TopDocsCollector(request.depth, request.sort, not self.shards.is_distributed)
            top_docs = [collector.merge(self.shards.map(shard_searcher.browse_shard, request.where, collector))]
        elif (is_text := is_text and not request.sort) and not request.field_weights:
            batches = (queries,) if len(queries) == 1 else batched(queries, get_batch_size(request), strict=False)
            top_docs = self._search_shards([*map(self._analyze_batch, batches)], scoring, request)
        elif is_text and (mixtures := self._create_mixture_batches(queries, scoring, request.field_weights)):
            top_docs = self._search_shards(mixtures, scoring, request)
        elif len(inputs) == 1 and (batch := self._analyze_field_words(inputs[0], scoring, request)):
            top_docs = self._search_shards([batch], scoring, request)
        else:
            queries = self.rewrite_queries(request.parser.parse(self, inputs), request)
            if request.rescorers:
                return self._search_and_rescore(list(queries), scoring, request)
            top_docs = self.search_queries(queries, request, scoring)
        if len(queries) == 1:
            return [Ranking(self, request, scoring, queries[0], top_docs[0])]
        return [Ranking(self, request, scoring, *pair) for pair in zip(queries, top_docs, strict=True)]

    def prepare_scoring(self, query_input: QueryInput, request: SearchRequest) -> Ranking:
        """Return a ranking for scoring given documents, which needs a search only to find the rescorers' window."""
        if request.rescorers:
            return self.search([query_input], request)[0]
        scoring = self.get_scoring_context(request)
        (query,) = self.rewrite_queries(request.parser.parse(self, [query_input]), request)
        self.validator.check_stored_priors([query], request.where)
        return Ranking(self, request, scoring, query, TopDocs(b"", np.empty(0)))

    def rewrite_queries(self, queries: list[ParsedQuery], request: SearchRequest) -> list[Query]:
        for i, rewriter in enumerate(request.rewriters):
            queries = rewriter.rewrite(self, queries, request._replace(rewriters=request.rewriters[i + 1 :]))
        if self.settings.lean and any(needs_positions(query) for query, _ in queries):
            self.settings.require_full_index("match phrases, windows or fields")
        return [query for query, _ in queries]

    def search_queries(
        self, queries: Sequence[Query], request: SearchRequest, scoring: ScoringContext | None = None
    ) -> list[TopDocs]:
        """Search queries as they are, without rewriters or rescorers."""
        self.validator.check_stored_priors(queries, request.where)
        return self._search_shards(list(map(Weight, queries)), scoring or self.get_scoring_context(request), request)

    def _analyze_field_words(
        self, value: QueryInput, scoring: ScoringContext, request: SearchRequest
    ) -> TermBatch | None:
        """Return the kernels' input for plain words in one field, or None if `value` needs a query tree."""
        if request.rewriters or request.rescorers or request.sort or scoring.formula.kind == UNSMOOTHED:
            return None
        if (
            self.shards.is_distributed
            or self.settings.lean
            or not (pair := request.parser.split_field_words(self, value))
        ):
            return None
        field, weights = pair[0], dict[str, float]()
        for term in filter(None, analyze_texts(self.settings.get_analyzer(field), pair[1:])[0]):
            weights[term] = weights.get(term, 0.0) + 1
        if not (count := len(weights)):
            return None
        if (fields := self._clause_fields.get(field)) is None:
            field_ids = np.full(2 * MAX_FIELD_TEXT_LENGTH, self.commit.reader.get_field_id(field))
            fields = self._clause_fields[field] = ClauseFields(field_ids=field_ids)
        ends, values = np.array([count]), np.array([*weights.values()])
        return TermBatch(pack_strings([*weights]), ends, count, values, EMPTY_F64, (), fields)

    def _create_mixture_batches(
        self, texts: Sequence[str], scoring: ScoringContext, field_weights: FieldWeighting | None
    ) -> list[TermBatch]:
        """Return a batch for each text, or none if they need query trees, as stop words without field lists do."""
        if not (field_weights and self.collection.token_count) or self.shards.is_distributed:
            return []
        builder = self._get_batch_builder(scoring, field_weights)
        term_lists = [self._analyze_texts((text,))[0] for text in texts]
        has_stop_words = any(terms and max(terms) >= STOP_WORD_PREFIX for terms in term_lists)
        return [] if has_stop_words else [*map(builder.create_batch, term_lists)]

    def _get_batch_builder(self, scoring: ScoringContext, field_weights: FieldWeighting) -> MixtureBatchBuilder:
        if (builder := self._batch_builders.get((scoring, field_weights))) is None:
            reader, weights = self.commit.reader, field_weights.resolve_weights(self)
            bounds = shard_searcher.get_block_bounds(reader, scoring)
            builder = MixtureBatchBuilder(reader, scoring, bounds, weights)
            self._batch_builders[scoring, field_weights] = builder
        return builder

    def _analyze_batch(self, texts: Sequence[str]) -> TermBatch:
        terms, ends, max_word_count = self._analyze_texts(texts)
        return TermBatch(pack_strings(terms), ends, max_word_count)

    def _analyze_texts(self, texts: Sequence[str]) -> tuple[list[str], I64, int]:
        if (character_count := max(map(len, texts))) > MAX_QUERY_CHARACTERS:
            check_query_size(character_count)
        terms, ends = analyze_texts(self.settings.query_analyzer, texts)
        if (word_count := len(terms) if len(texts) == 1 else int(np.diff(ends, prepend=0).max())) > MAX_QUERY_WORDS:
            check_query_size(0, word_count)
        if "" in terms and (len(texts) > 1 or not any(terms)):
            for text, (start, stop) in zip(texts, pairwise([0, *ends.tolist()]), strict=True):
                if start < stop and not (terms[stop - 1] or any(terms[start:stop])):  # It has only stop words.
                    terms[start:stop] = analyze_with_stop_words(self.settings.query_analyzer, text)
        return terms, ends, word_count

    def _add_statistics(self, weights: list[Any]) -> list[Any]:
        """Give each `Weight` or `TermBatch` the sums of all shards' statistics."""
        results: list[Weight | TermBatch] = []
        for weight, *partials in zip(weights, *self.shards.map(shard_searcher.read_statistics, weights), strict=True):
            totals: Any = np.sum(partials, axis=0)
            if isinstance(weight, Weight):
                totals = dict(
                    zip(list_features(weight.query.belief), map(FeatureStatistics._make, totals), strict=True)
                )
            results.append(weight._replace(statistics=totals))
        return results

    def _search_shards(self, weights: list[Any], scoring: ScoringContext, request: SearchRequest) -> list[TopDocs]:
        is_distributed = self.shards.is_distributed
        collector = TopDocsCollector(request.depth, request.sort, len(weights) == 1 and not is_distributed)
        if is_distributed:
            weights = self._add_statistics(weights)
        decode_ids = not (is_distributed or request.offset)
        by_shard = self.shards.map(
            shard_searcher.search_shard, weights, scoring, request.where, request.rank_all, collector, decode_ids
        )
        return by_shard[0] if len(by_shard) == 1 else list(map(collector.merge, zip(*by_shard, strict=True)))

    def _search_and_rescore(
        self, queries: list[Query], scoring: ScoringContext, request: SearchRequest
    ) -> list[Ranking]:
        """No adjustment is negative, so the top k are among the windows and the unadjusted top k."""
        depth, sort = max(request.depth, *(rescorer.window_size for rescorer in request.rescorers)), request.sort
        by_score = self.search_queries(queries, request._replace(depth=depth, rank_all=False, sort=None), scoring)
        unadjusted = self.search_queries(queries, request, scoring) if request.rank_all or sort else by_score
        adjustments: list[dict[str, ScoreAdjustment]] = [{} for _ in queries]
        for rescorer in request.rescorers:
            rankings = (
                _apply_adjustments(*pair, rescorer.window_size) for pair in zip(by_score, adjustments, strict=True)
            )
            windows = [
                {hit.id: hit.score for hit in top.list_score_docs() if math.isfinite(hit.score)} for top in rankings
            ]
            for adjusted, window, bonuses in zip(
                adjustments, windows, rescorer.rescore(self, queries, windows), strict=True
            ):
                for id, components in bonuses.items():
                    original_score, score, previous = adjusted.get(id) or (window[id], window[id], {})
                    for bonus in components.values():
                        score += bonus
                    adjusted[id] = ScoreAdjustment(original_score, score, {**previous, **components})
        sort_keys: dict[str, Any] = {}
        for shard_keys in self.shards.map(read_sort_keys, list(set[str]().union(*adjustments)), sort) if sort else ():
            sort_keys |= shard_keys
        return [
            Ranking(
                self,
                request,
                scoring,
                query,
                _apply_adjustments(top_docs, adjusted, request.depth, sort, sort_keys),
                adjusted,
            )
            for query, top_docs, adjusted in zip(queries, unadjusted, adjustments, strict=True)
        ]

    def collect(
        self,
        query: Query,
        scoring: ScoringContext,
        collectors: Sequence[Collector[Any, Any]],
        where: Filter | None = None,
        rank_all: bool = False,
    ) -> list[Any]:
        """Run the collectors in one pass over a rewritten query, and return the result of each."""
        (weight,) = self._add_statistics([Weight(query)]) if self.shards.is_distributed else [Weight(query)]
        by_shard = self.shards.map(shard_searcher.run_collectors, weight, scoring, where, rank_all, collectors)
        return [collector.merge(partials) for collector, *partials in zip(collectors, *by_shard, strict=True)]

    def compute_log_evidence(self, query: Query, scoring: ScoringContext, is_filtered: bool) -> float:
        """Return ln Σ exp(score) over all live documents, which normalizes scores to posteriors."""
        if not scoring.formula.is_likelihood:
            raise UnsupportedError(f"a posterior needs a likelihood, which {scoring.model.name} does not give")
        query = replace(query, constraint=None)
        max_score = float(
            self.collect(query, scoring, [TopDocsCollector(1)], rank_all=True)[0].scores.max(initial=-math.inf)
        )
        if max_score == -math.inf and is_filtered:
            return 0.0  # The hits' posteriors are zero, as they would be if an excluded document had a finite score.
        if not math.isfinite(max_score):
            raise UnsupportedError("no document can generate this query, so it has no posterior")
        return float(self.collect(query, scoring, [LogEvidenceCollector(max_score)])[0])

    def get_term_statistics(self, terms: list[str]) -> F64:
        """Return a row for each term: its document frequency and its collection frequency."""
        totals: F64 = np.sum(self.shards.map(read_term_statistics, pack_strings(terms), len(terms)), axis=0)
        return totals.reshape(-1, 2)

    def fetch_documents(self, external_ids: list[str]) -> list[dict[str, Any] | None]:
        self.settings.require_full_index("return documents")
        documents, *other_shards = self.shards.map(shard_searcher.fetch_documents, external_ids)
        for other in other_shards:
            documents = [first or second for first, second in zip(documents, other, strict=True)]
        return [None if data is None else msgspec.json.decode(data) for data in documents]


def get_batch_size(request: SearchRequest) -> int:
    return max(1, min(MAX_BATCH_QUERIES, MAX_BATCH_HITS // request.depth))


def _apply_adjustments(
    top_docs: TopDocs,
    adjustments: Mapping[str, ScoreAdjustment],
    k: int,
    sort: SortField | None = None,
    sort_keys: Mapping[str, Any] = frozendict(),
) -> TopDocs:
    hits = {hit.id: hit for hit in top_docs.list_score_docs()[: None if adjustments else k]}
    hits |= {id: ScoreDoc(id, adjustment.score, sort_keys.get(id)) for id, adjustment in adjustments.items()}
    return sort_score_docs(hits.values(), k, sort)
