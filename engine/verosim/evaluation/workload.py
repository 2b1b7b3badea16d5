"""Topics with their qrels, and their retrieval on an index."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from verosim.arrays import F64
from verosim.errors import InputError
from verosim.formats.qrels import Qrels
from verosim.formats.runs import RankedList
from verosim.index import Index


@dataclass(frozen=True)
class Workload:
    topics: Mapping[str, str]
    qrels: Qrels
    ignore_identical_ids: bool = False
    """Whether to drop a hit whose id equals the topic id, as BEIR does."""

    def __post_init__(self) -> None:
        if not self.queries:
            topic_ids, judged_ids = list(self.topics)[:3], list(self.qrels)[:3]
            raise InputError(f"no topic is judged: the topics start with {topic_ids}, the qrels with {judged_ids}")

    @cached_property
    def queries(self) -> dict[str, str]:
        """The queries of the judged topics. No other query affects a measure."""
        return {topic_id: self.topics[topic_id] for topic_id in self.qrels if topic_id in self.topics}

    def validate_options(self, index: Index, options: Mapping[str, Any]) -> None:
        """Run one query, so that invalid `options` fail before a long experiment starts."""
        index.search(next(iter(self.queries.values())), k=1, **options)

    def retrieve(
        self, index: Index, options: Mapping[str, Any], k: int, threads: int, topic_ids: Iterable[str] | None = None
    ) -> dict[str, RankedList]:
        """Return the top `k` hits for each judged topic, or for those in `topic_ids`."""
        requested_ids = self.queries if topic_ids is None else topic_ids
        queries = {topic_id: self.queries[topic_id] for topic_id in requested_ids if topic_id in self.queries}
        rankings = index.search_many([*queries.values()], k=k + self.ignore_identical_ids, threads=threads, **options)
        return {
            topic_id: _remove_hit(ranking, topic_id, k) if self.ignore_identical_ids else ranking
            for topic_id, ranking in zip(queries, rankings, strict=True)
        }


class _FilteredRanking(NamedTuple):
    ids: list[str]
    scores: F64

    @property
    def packed_ids(self) -> bytes:
        return "\0".join([*self.ids, ""]).encode()


def _remove_hit(ranking: RankedList, external_id: str, k: int) -> RankedList:
    ids, scores = list(ranking.ids), ranking.scores
    if external_id in ids:
        scores = np.delete(scores, ids.index(external_id))
        ids.remove(external_id)
    return _FilteredRanking(ids[:k], scores[:k])
