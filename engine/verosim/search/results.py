"""Search results. Everything except ids and scores is computed on demand, from the commit that was searched."""

import math
from collections.abc import Iterable, Iterator, Sequence
from copy import replace
from functools import cached_property
from html import escape
from typing import Any, overload

import numpy as np

from verosim.arrays import F64
from verosim.errors import ParameterError
from verosim.extras import require_extra
from verosim.highlight.snippets import Snippet, create_snippets, extract_highlight_terms
from verosim.jit.strings import unpack_strings
from verosim.query.nodes import Query
from verosim.search.collectors import (
    Collector,
    CountCollector,
    ExplanationCollector,
    FacetCollector,
    HitSet,
    HitSetCollector,
    ScoreCollector,
)
from verosim.search.explanation import Explanation, TermExplanation
from verosim.search.index_searcher import Ranking
from verosim.similarity.models import Model
from verosim.specs import validate_integer
from verosim.terminal import align_columns

MAX_DISPLAYED_HITS = 20

type FacetValues = list[tuple[Any, int]]


class Hit:
    """One document of a `Results`."""

    __slots__ = ("_index", "_results", "id", "score")

    def __init__(self, results: Results, index: int, id: str, score: float) -> None:
        self._results, self._index, self.id, self.score = results, index, id, score

    @property
    def rank(self) -> int:
        """One-based, including the hits that `offset` skipped."""
        return self._results.offset + self._index + 1

    @property
    def document(self) -> dict[str, Any]:
        return self._results._get_document(self._index)

    @property
    def posterior(self) -> float:
        """P(d|q)."""
        return float(self._results.posteriors[self._index])

    def snippet(self, size: int = 200, *, field: str | None = None) -> Snippet:
        return self._results._create_snippets([self.document], size, field)[0]

    def explain(self) -> Explanation:
        return self._results._explain_document(self.id)

    def __repr__(self) -> str:
        return f"Hit(id={self.id!r}, score={self.score!r})"


class Results(Sequence[Hit]):
    """Hits in rank order. Later changes to the index do not affect them."""

    def __init__(self, ranking: Ranking) -> None:
        top_docs = ranking.top_docs.skip_hits(ranking.request.offset) if ranking.request.offset else ranking.top_docs
        self._ranking, self._ids = ranking, top_docs.decoded_ids
        self.packed_ids, self.scores = top_docs.packed_ids, top_docs.scores

    @property
    def ids(self) -> list[str]:
        if self._ids is None:
            self._ids = unpack_strings(self.packed_ids)
        return self._ids

    @property
    def offset(self) -> int:
        return self._ranking.request.offset

    @property
    def model(self) -> Model:
        """The model that scored the hits, with every parameter resolved."""
        return self._ranking.scoring.model

    @cached_property
    def query(self) -> Query:
        """The query that was executed, after analysis and rewriting."""
        query, searcher, request = self._ranking.query, self._ranking.searcher, self._ranking.request
        if isinstance(query, Query):
            return query
        return searcher.rewrite_queries(request.parser.parse(searcher, [query]), request)[0]

    @cached_property
    def total(self) -> int:
        """The exact number of hits on all pages."""
        return self.collect_counts(True, ())[0]

    def facets(self, field: str, limit: int | None = 10) -> FacetValues:
        """Return the most frequent values of a field among the hits on all pages, each with its hit count."""
        return self.collect_counts(False, [str(field)], limit)[1][str(field)]

    def collect_counts(
        self, with_total: bool, fields: Iterable[str], limit: int | None = 10
    ) -> tuple[int, dict[str, FacetValues]]:
        """Compute `total`, or zero unless `with_total`, and the `facets` of several fields in one pass."""
        searcher, request, fields = self._ranking.searcher, self._ranking.request, list(fields)
        searcher.validator.check_facet_fields(fields, request.where)
        limit = None if limit is None else validate_integer("limit", limit, 1)
        is_distributed, schema = searcher.shards.is_distributed, searcher.settings.fields
        collectors = [FacetCollector(field, limit, schema.get(field), is_distributed) for field in fields]
        if not is_distributed:
            facets = {c.field: c.merge([c.collect(self._hit_set)]) for c in collectors}
            return CountCollector().collect(self._hit_set) if with_total else 0, facets
        self.total, *values = self._run_collectors([CountCollector(), *collectors])
        return self.total if with_total else 0, dict(zip(fields, values, strict=True))

    @cached_property
    def _hit_set(self) -> HitSet:
        """`total` and all `facets` of a local index share it, so that they match the query once."""
        hits = self._ranking.top_docs.hits
        hits = self._run_collectors([HitSetCollector()])[0] if hits is None else hits
        return HitSet(self._ranking.searcher.commit.reader, hits)

    def _run_collectors(self, collectors: Sequence[Collector[Any, Any]]) -> list[Any]:
        ranking, request = self._ranking, self._ranking.request
        return ranking.searcher.collect(self.query, ranking.scoring, collectors, request.where, request.rank_all)

    @cached_property
    def posteriors(self) -> F64:
        """P(d|q) for each hit, normalized over all live documents, whether or not they pass the filter."""
        if not len(self):
            return np.empty(0)
        ranking, adjustments = self._ranking, self._ranking.adjustments.values()
        log_evidence = ranking.searcher.compute_log_evidence(
            self.query, ranking.scoring, ranking.request.where is not None
        )
        if adjustments:
            shift = max(log_evidence, *(adjustment.score for adjustment in adjustments))
            gains = (math.exp(score - shift) - math.exp(original - shift) for original, score, _ in adjustments)
            log_evidence = shift + math.log(math.fsum([math.exp(log_evidence - shift), *gains]))
        return np.exp(self.scores - log_evidence)

    def _score_documents(self, ids: list[str]) -> F64:
        ranking = self._ranking
        scores: F64 = ranking.searcher.collect(self.query, ranking.scoring, [ScoreCollector(ids)])[0]
        for i, id in enumerate(ids if ranking.adjustments else ()):
            scores[i] = ranking.adjustments[id].score if id in ranking.adjustments else scores[i]
        return scores

    def _explain_document(self, id: str) -> Explanation:
        ranking = self._ranking
        explanation: Explanation = ranking.searcher.collect(self.query, ranking.scoring, [ExplanationCollector(id)])[0]
        if (adjustment := ranking.adjustments.get(id)) is None:
            return explanation
        components = adjustment.components.items()
        terms = (TermExplanation(label, 1.0, None, None, None, bonus > 0, bonus) for label, bonus in components)
        return replace(explanation, score=adjustment.score, terms=(*explanation.terms, *terms))

    @cached_property
    def documents(self) -> list[dict[str, Any]]:
        return [document or {} for document in self._ranking.searcher.fetch_documents(self.ids)]

    def _get_document(self, index: int) -> dict[str, Any]:
        if len(self) <= MAX_DISPLAYED_HITS or "documents" in vars(self) or self._ranking.searcher.shards.is_distributed:
            return self.documents[index]
        return self._ranking.searcher.fetch_documents([self.ids[index]])[0] or {}

    def snippets(self, size: int = 200, *, field: str | None = None) -> list[Snippet]:
        """Return about `size` characters of each hit, with the query's words highlighted."""
        return self._create_snippets(self.documents, size, field)

    def _create_snippets(self, documents: list[dict[str, Any]], size: int, field: str | None) -> list[Snippet]:
        searcher = self._ranking.searcher
        if field is not None and field not in searcher.settings.searched_fields:
            raise ParameterError(
                f"{field!r} is not a searched field; choose from {', '.join(searcher.text_fields.values())}"
            )
        return create_snippets(searcher, self._highlight_terms, documents, validate_integer("size", size, 1), field)

    @cached_property
    def _highlight_terms(self) -> dict[str, set[str | None]]:
        return extract_highlight_terms(self._ranking.searcher, self.query)

    def to_dataframe(self, *, documents: bool = True) -> Any:
        """Return a pandas frame of rank, id and score, and the documents' fields unless the index is lean."""
        with require_extra("pandas", "to_dataframe"):
            import pandas
        frame = pandas.DataFrame({"rank": np.arange(len(self)) + self.offset + 1, "id": self.ids, "score": self.scores})
        if documents and not self._ranking.searcher.settings.lean:
            fields = pandas.DataFrame(self.documents, index=frame.index).drop(columns="id", errors="ignore")
            frame = frame.join(fields.rename(columns={"rank": "rank_field", "score": "score_field"}))
        return frame

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[Hit]:
        return (Hit(self, i, *hit) for i, hit in enumerate(zip(self.ids, self.scores.tolist(), strict=True)))

    @overload
    def __getitem__(self, index: int) -> Hit: ...
    @overload
    def __getitem__(self, index: slice) -> list[Hit]: ...
    def __getitem__(self, index: int | slice) -> Hit | list[Hit]:
        if isinstance(selected := range(len(self))[index], range):
            return [self[i] for i in selected]
        return Hit(self, selected, self.ids[selected], float(self.scores[selected]))

    def _preview_hits(self, size: int) -> list[tuple[Hit, Snippet]]:
        is_lean = self._ranking.searcher.settings.lean
        return [(hit, Snippet("", "", 0, 0, ()) if is_lean else hit.snippet(size)) for hit in self[:MAX_DISPLAYED_HITS]]

    def __repr__(self) -> str:
        rows = [(str(hit.rank), hit.id, f"{hit.score:.4f}", snippet.text) for hit, snippet in self._preview_hits(70)]
        footer = [f"… and {len(self) - MAX_DISPLAYED_HITS:,} more"] * (len(self) > MAX_DISPLAYED_HITS)
        return "\n".join(align_columns([("rank", "id", "score", ""), *rows]) + footer) if rows else "no hits"

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><td>{hit.rank}</td><td>{escape(hit.id)}</td><td>{hit.score:.4f}</td>"
            f'<td style="text-align:left">{snippet.html}</td></tr>'
            for hit, snippet in self._preview_hits(200)
        )
        note = f", the first {MAX_DISPLAYED_HITS} shown" * (len(self) > MAX_DISPLAYED_HITS)
        # The classes stop a notebook from rendering dollar signs in documents as mathematics.
        return (
            f'<table class="tex2jax_ignore mathjax_ignore"><caption>{len(self):,} hit{"s" * (len(self) != 1)}{note}'
            f"</caption><tr><th>rank</th><th>id</th><th>score</th><th></th></tr>{rows}</table>"
        )
