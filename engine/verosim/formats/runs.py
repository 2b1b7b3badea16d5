"""Reads and writes TREC runs: `topic Q0 document rank score tag`."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import BinaryIO, Protocol

import numpy as np

from verosim.arrays import F64
from verosim.errors import InputError, ParameterError
from verosim.formats.delimited import PairFormat, read_pairs
from verosim.formats.lines import PathArgument, format_excerpt
lazy from verosim.formats.run_kernels import MAX_RANK_AND_SCORE_BYTES, format_lines

type Run = dict[str, dict[str, float]]

_BATCH_LINE_COUNT = 1 << 14


class RankedList(Protocol):
    """Hits in rank order."""

    @property
    def ids(self) -> list[str]: ...

    @property
    def scores(self) -> F64: ...

    @property
    def packed_ids(self) -> bytes:
        """The ids as NUL-terminated UTF-8."""


def read_run(path: PathArgument, *, encoding: str = "utf-8") -> Run:
    """Return the scores by topic id and document id. As in trec_eval, the rank column is ignored."""
    description, indexes = "a run as 'topic Q0 document rank score tag'", {6: (0, 2, 4)}
    pair_format = PairFormat(description, ("score", "sim"), indexes, _parse_score, allows_identical_duplicates=False)
    return read_pairs(path, encoding, pair_format)


def _parse_score(cell: str) -> float:
    with suppress(ValueError):
        if not math.isnan(score := float(cell)):
            return score
    raise ValueError(f"the score must be a number such as -12.5, got {format_excerpt(cell)}")


def write_run(out: BinaryIO, topic_ids: Iterable[str], rankings: Iterable[RankedList], tag: str) -> None:
    """Write one ranking per topic, with scores from which trec_eval derives the same order.

    trec_eval ignores ranks, stores scores in single precision and breaks ties by descending id. Each score is
    therefore written with six decimals, and lowered until it is below the previous one in single precision.
    Scores are clamped to ±1e9, so -inf is written as -1e9.
    """
    if not _is_single_token(tag):
        raise ParameterError(f"tag must be non-empty and without whitespace, got {format_excerpt(tag)}")
    prefixes: list[bytes] = []
    batch: list[RankedList] = []
    line_count = 0
    for topic_id, ranking in zip(topic_ids, rankings, strict=True):
        if not _is_single_token(topic_id):
            raise _create_id_error("topic", topic_id)
        prefixes.append(f"{topic_id} Q0 ".encode())
        batch.append(ranking)
        line_count += len(ranking.scores)
        if line_count >= _BATCH_LINE_COUNT:
            _write_batch(out, prefixes, batch, tag)
            prefixes, batch, line_count = [], [], 0
    if line_count:
        _write_batch(out, prefixes, batch, tag)


def _write_batch(out: BinaryIO, prefixes: Sequence[bytes], rankings: Sequence[RankedList], tag: str) -> None:
    packed_ids = b"".join([ranking.packed_ids for ranking in rankings])
    scores = np.concatenate([ranking.scores for ranking in rankings])
    terminator_count = len(packed_ids) - np.count_nonzero(np.frombuffer(packed_ids, np.uint8))
    if not _is_single_token(packed_ids.decode()) or terminator_count != len(scores):
        ids = (external_id for ranking in rankings for external_id in ranking.ids)
        raise _create_id_error("document", next(value for value in ids if not _is_single_token(value) or "\0" in value))
    prefix_sizes = np.array([len(prefix) for prefix in prefixes], np.int64)
    hit_counts = np.array([len(ranking.scores) for ranking in rankings], np.int64)
    suffix = f" {tag}\n".encode()
    max_size = int(hit_counts @ (prefix_sizes + MAX_RANK_AND_SCORE_BYTES + len(suffix))) + len(packed_ids)
    buffer = np.empty(max_size, np.uint8)
    size = format_lines(b"".join(prefixes), prefix_sizes, hit_counts, packed_ids, scores, suffix, buffer)
    out.write(buffer[:size].data)


def _is_single_token(text: str) -> bool:
    return text.split(maxsplit=1) == [text]


def _create_id_error(kind: str, value: str) -> InputError:
    return InputError(f"a {kind} id in a TREC run must be one token without whitespace, got {format_excerpt(value)}")
