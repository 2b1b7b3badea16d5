"""Ranked hits, and the merge of the hits of several shards. Ties are broken by score and then by external id."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec
import numpy as np

from verosim.arrays import F64, I32, I64, U8, Bitset, Bytes
from verosim.jit.compiler import kernel
from verosim.jit.intrinsics import select
from verosim.jit.strings import PADDING_BYTES, append_terminated, compare_strings, read_string, unpack_strings


class SortField(NamedTuple):
    field: str
    descending: bool


class ScoreDoc(NamedTuple):
    id: str
    score: float
    sort_key: Any = None
    """None if the document has no value, which sorts last."""


class TopDocs(msgspec.Struct, gc=False):
    packed_ids: bytes
    """NUL-terminated external ids."""
    scores: F64
    doc_ids: I32 | None = None
    """Present on request, and valid only in the reader that was searched."""
    sort_keys: list[Any] | None = None
    decoded_ids: list[str] | None = None
    hits: Bitset | None = None
    """The hits on all pages, if a sort has matched them and was asked to keep them."""

    def get_ids(self) -> list[str]:
        if self.decoded_ids is None:
            self.decoded_ids = unpack_strings(self.packed_ids)
        return self.decoded_ids

    def list_score_docs(self) -> list[ScoreDoc]:
        sort_keys = self.sort_keys or [None] * len(self.scores)
        return list(map(ScoreDoc, self.get_ids(), self.scores.tolist(), sort_keys, strict=True))

    def skip_hits(self, count: int) -> TopDocs:
        return TopDocs(self.packed_ids.split(b"\0", min(count, len(self.scores)))[-1], self.scores[count:])


def sort_score_docs(score_docs: Iterable[ScoreDoc], k: int, sort: SortField | None) -> TopDocs:
    hits = sorted(score_docs, key=lambda hit: (-hit.score, hit.id))
    if sort:
        with_keys = sorted(
            (hit for hit in hits if hit.sort_key is not None), key=lambda hit: hit.sort_key, reverse=sort.descending
        )
        hits = with_keys + [hit for hit in hits if hit.sort_key is None]
    ids, scores, sort_keys = zip(*hits[:k], strict=True) if hits else ((), (), ())
    return TopDocs("\0".join([*ids, ""]).encode(), np.array(scores, np.float64), None, list(sort_keys), list(ids))


@kernel
def _merge_by_score(
    ids: Bytes, scores: F64, heads: I64, stops: I64, id_offsets: I64, out_ids: U8, out_scores: F64
) -> int:
    """A k-way merge of concatenated rankings, which advances `heads` and `id_offsets`. Returns the size of the ids."""
    size = 0
    for hit in range(len(out_scores)):
        best = -1
        for shard in range(len(heads)):
            if heads[shard] == stops[shard]:
                continue
            if best >= 0 and scores[heads[shard]] == scores[heads[best]]:
                is_better = compare_strings(read_string(ids, id_offsets[shard]), read_string(ids, id_offsets[best])) < 0
            else:
                is_better = best < 0 or scores[heads[shard]] > scores[heads[best]]
            best = select(is_better, shard, best)
        external_id, out_scores[hit] = read_string(ids, id_offsets[best]), scores[heads[best]]
        size = append_terminated(out_ids, size, external_id)
        heads[best] += 1
        id_offsets[best] += len(external_id) + 1
    return size


def merge_top_docs(partials: Sequence[TopDocs], k: int, sort: SortField | None = None) -> TopDocs:
    """Each of `partials` has at most `k` hits, in order."""
    if len(partials) == 1:
        return partials[0]
    if sort:
        return sort_score_docs((hit for partial in partials for hit in partial.list_score_docs()), k, sort)
    ids = b"".join([*(partial.packed_ids for partial in partials), PADDING_BYTES])
    scores = np.concatenate([partial.scores for partial in partials])
    offsets = np.array([0, *accumulate(len(partial.scores) for partial in partials)])
    id_offsets = np.array([0, *accumulate(len(partial.packed_ids) for partial in partials)])
    out_ids, out_scores = np.empty(len(ids), np.uint8), np.empty(min(k, len(scores)))
    size = _merge_by_score(ids, scores, offsets[:-1].copy(), offsets[1:], id_offsets, out_ids, out_scores)
    return TopDocs(out_ids[:size].tobytes(), out_scores)
