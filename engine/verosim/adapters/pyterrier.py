"""A PyTerrier indexer, retriever and re-ranker. None of them starts Java."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from verosim.adapters.index_source import IndexSource, open_index, open_or_create_index
from verosim.adapters.retrieval import convert_to_positive
from verosim.analysis.analyzer import Analyzer
from verosim.arrays import F64
from verosim.errors import ParameterError
from verosim.extras import require_extra
from verosim.index import Index, Searchable
from verosim.jit.strings import unpack_strings
from verosim.search.collectors import create_not_found_error
from verosim.search.options import REWRITER_TYPES, SearchOptions, create_request
from verosim.search.stages.context_rescorer import Context
from verosim.similarity.models import Model
from verosim.specs import Spec, validate_integer

with require_extra("pyterrier", "the PyTerrier adapter"):
    import pandas
    import pyterrier as pt

QUERY_COLUMNS = ("query_toks", "query")
SPEC_TYPES = {"model": Model, "rescoring": Context, **REWRITER_TYPES}


class VerosimIndexer(pt.Indexer):
    """Adds documents, identified by `docno`, to the index at `path`, which is created if it does not exist."""

    def __init__(
        self,
        path: IndexSource,
        *,
        analyzer: str | Analyzer | None = None,
        text_fields: Sequence[str] | None = None,
        lean: bool | None = None,
        threads: int | None = None,
    ) -> None:
        self.path, self.analyzer, self.text_fields, self.lean, self.threads = path, analyzer, text_fields, lean, threads

    def index_inputs(self) -> list[list[str]]:
        return [["docno", *(self.text_fields or ["text"])]]

    def index(self, iter: Iterable[Mapping[str, Any]], **writer_options: Any) -> Index:
        """Add dictionaries or a DataFrame's rows in one commit, and return the index."""
        index = open_or_create_index(self.path, self.analyzer, self.text_fields, self.lean, content_field=None)
        with index.writer(**{"threads": self.threads, **writer_options}) as writer:
            writer.add_many(iter, id_field="docno")
        return index

    def __repr__(self) -> str:
        return f"VerosimIndexer({str(self.path)!r})"


class _Ranker(pt.Transformer):
    """The base of the retriever and the re-ranker: an index, options that a grid search can set, and stored fields."""

    def __init__(
        self, index: IndexSource, *, metadata: Sequence[str] = (), exact_scores: bool = False, **options: Any
    ) -> None:
        create_request(1, options)  # Reject an invalid option before the first query.
        self.index, self.exact_scores, self.options = open_index(index), exact_scores, options
        self.metadata = _list_field_names(metadata)

    # PyTerrier hashes a transformer by its repr, which changes while a grid search uses it as a key.
    __hash__ = object.__hash__

    def _find_parameter(self, name: str) -> tuple[str, Spec, str] | None:
        """For a `name` such as `mu` or `feedback.terms`, return the option, its value, and the parameter's name."""
        prefix, _, key = name.rpartition(".")
        option, request = prefix or "model", create_request(1, self.options)
        stages = (request.model, *request.rewriters, *request.rescorers)
        spec = next((stage for stage in stages if isinstance(stage, SPEC_TYPES.get(option, ()))), None)
        if isinstance(spec, Model):  # The default model has parameters only after it is resolved for a collection.
            spec = spec if dataclasses.fields(spec) else self.index.search("", 1, model=spec).model
        if isinstance(spec, Spec) and key in {field.name for field in dataclasses.fields(spec)}:
            return option, spec, key
        return None

    def get_parameter(self, name: str) -> Any:
        if name in SearchOptions.__optional_keys__:
            return self.options.get(name)
        if name in vars(self):
            return getattr(self, name)
        if parameter := self._find_parameter(name):
            return getattr(parameter[1], parameter[2])
        raise ParameterError(f"{self} has no parameter {name!r}")

    def set_parameter(self, name: str, value: Any) -> None:
        self.get_parameter(name)
        if name in vars(self):
            return setattr(self, name, value)
        if name not in SearchOptions.__optional_keys__ and (parameter := self._find_parameter(name)):
            name, value = parameter[0], dataclasses.replace(parameter[1], **{parameter[2]: value})
        options = self.options | {name: value}
        create_request(1, options)
        self.options = options
        return None

    def text_loader(self, fields: Sequence[str] | str = "*", **_: Any) -> pt.Transformer:
        """Return a transformer that adds stored fields to results. `pt.text.get_text` calls this."""
        names = _list_field_names(self.index.fields() if fields == "*" else fields)
        return pt.apply.generic(partial(_add_field_columns, self.index, names), required_columns=["docno"])

    def _get_queries(self, frame: pandas.DataFrame, *, is_result_frame: bool) -> list[Any]:
        with pt.validate.any(frame, context=self) as accept:
            for column in reversed(QUERY_COLUMNS):
                (accept.result_frame if is_result_frame else accept.query_frame)([column])
        return list(frame[next(column for column in QUERY_COLUMNS if column in frame)])

    def _convert_scores(self, scores: F64) -> F64:
        return scores if self.exact_scores else convert_to_positive(scores, self.options)

    def __repr__(self) -> str:
        options = (f"{name}={value}" for name, value in self.options.items() if value is not None)
        return f"{type(self).__name__}({', '.join([self.index.path.name, *options])})"


class VerosimRetriever(_Ranker):
    """Transforms queries to results. `options` are those of `Index.search`, such as `model`, `feedback` or `syntax`."""

    def __init__(
        self,
        index: IndexSource,
        *,
        num_results: int = 1000,
        metadata: Sequence[str] = (),
        exact_scores: bool = False,
        threads: int = 1,
        **options: Any,
    ) -> None:
        super().__init__(index, metadata=metadata, exact_scores=exact_scores, **options)
        self.num_results, self.threads = validate_integer("num_results", num_results, 1), threads

    def transform(self, inp: pandas.DataFrame) -> pandas.DataFrame:
        queries, snapshot = self._get_queries(inp, is_result_frame=False), self.index.snapshot()
        batch = snapshot.search_many(queries, self.num_results, threads=self.threads, **self.options)
        hit_counts = np.array(list(map(len, batch)), np.int64)
        rows = np.arange(len(hit_counts)).repeat(hit_counts)
        frame = inp.take(rows).reset_index(drop=True)
        frame["docno"] = pandas.Series(unpack_strings(b"".join(results.packed_ids for results in batch)), dtype=str)
        frame["score"] = self._convert_scores(np.concatenate([[], *(results.scores for results in batch)]))
        frame["rank"] = np.arange(len(rows)) - (hit_counts.cumsum() - hit_counts)[rows]
        return _add_field_columns(snapshot, self.metadata, frame)

    def fuse_rank_cutoff(self, k: int) -> Self | None:
        """Let `(retriever % k).compile()` retrieve only `k` hits."""
        if not 0 < k < self.num_results:
            return None
        arguments = {name: getattr(self, name) for name in ("metadata", "exact_scores", "threads")}
        return type(self)(self.index, num_results=k, **arguments, **self.options)


class VerosimReranker(_Ranker):
    """Scores the documents of any result frame by their `docno`, whether or not they contain a query term."""

    def transform(self, inp: pandas.DataFrame) -> pandas.DataFrame:
        queries, snapshot = self._get_queries(inp, is_result_frame=True), self.index.snapshot()
        ids, scores = inp["docno"].astype(str).tolist(), np.empty(len(inp))
        order: list[int] = []
        ranks: list[int] = []
        for rows in inp.reset_index(drop=True).groupby("qid", sort=False, dropna=False).groups.values():
            by_id = np.array(sorted(rows, key=ids.__getitem__), np.int64)
            scores[by_id] = snapshot.score(queries[by_id[0]], [ids[row] for row in by_id.tolist()], **self.options)
            order += by_id[np.argsort(-scores[by_id], kind="stable")].tolist()
            ranks += range(len(by_id))
        frame = inp.take(order).reset_index(drop=True)
        frame["score"], frame["rank"] = self._convert_scores(scores[order]), np.array(ranks, np.int64)
        return _add_field_columns(snapshot, self.metadata, frame)


def _list_field_names(fields: Sequence[str] | str) -> list[str]:
    return [name for name in ([fields] if isinstance(fields, str) else fields) if name != "docno"]


def _add_field_columns(index: Searchable, fields: list[str], frame: pandas.DataFrame) -> pandas.DataFrame:
    if not fields:
        return frame
    ids, documents = frame["docno"].tolist(), {}
    for docno in dict.fromkeys(ids):
        if (document := index.get(docno)) is None:
            raise create_not_found_error(docno)
        documents[docno] = document
    result_fields = set[str]().union(*documents.values())  # The error must not list fields from outside the frame.
    if len(index) and not result_fields.issuperset(fields) and (unknown := set(fields).difference(index.fields())):
        hint = f"; the results' fields are {', '.join(sorted(result_fields))}" if result_fields else ""
        raise ParameterError(f"no document has a field {min(unknown)!r}{hint}")
    return frame.assign(**{field: [documents[docno].get(field) for docno in ids] for field in fields})
