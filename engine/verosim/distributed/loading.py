"""The client side of a load, which handles only file names, unless the input is a stream.

1. Each task reads a partition of the splits. With few shards it writes their segments, and otherwise spills.
2. If there are spills, each task indexes one shard's documents from a partition of them.
3. One task per shard deduplicates and merges. Segments stay in input order, regardless of completion order.
"""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import replace
from itertools import accumulate, groupby
from typing import Any

from verosim.distributed import load_tasks
from verosim.distributed.calls import RemoteCall, unwrap_outcome
from verosim.distributed.connection import Cluster
from verosim.distributed.load_tasks import LoadContext, NewSegments, ReadResult
from verosim.distributed.shards import group_by_shard
from verosim.distributed.spills import Spill, read_rejects
from verosim.errors import ClusterError, ParameterError
from verosim.indexer.bulk_loader import Loader, LoadProgress, LoadRequest, LoadSummary, run_load
from verosim.indexer.config import MIN_MEMORY, MemoryBudget
from verosim.indexer.transaction import Transaction
from verosim.ingest import Split
from verosim.ingest.batch_reader import translate_read_errors
from verosim.reader.segment_reader import open_segments
from verosim.schema.document_parser import check_text_fields

MAX_SHARDS_WITHOUT_SPILLS = 4
"""A task that indexes every shard divides its memory among them, so more shards would give small segments."""
MEMORY_PER_INPUT_BYTE = 3.2
"""An estimate, with which a task gets as much input as fits in one flush."""
SPLITS_PER_TASK = 32


def get_task_budget(cluster: Cluster, memory: int | str, threads: int | None) -> MemoryBudget:
    """`memory` is per worker, and a worker runs one task per thread."""
    task_memory = MemoryBudget.parse(memory, 1).memory_bytes // max(cluster.get_thread_counts().values())
    return MemoryBudget.parse(max(task_memory, MIN_MEMORY), 1 if threads is None else threads)


def load_on_cluster(
    cluster: Cluster, wrap_loader: Callable[[Loader], Loader], transaction: Transaction, request: LoadRequest
) -> LoadSummary:
    if request.resume:
        raise ParameterError("a load on a cluster survives worker loss but cannot be resumed; omit resume (--resume)")
    loader = _ClusterLoader(cluster, int(transaction.config.budget.segment_bytes / MEMORY_PER_INPUT_BYTE))
    return run_load(transaction, request, wrap_loader(loader), loader.task_bytes // SPLITS_PER_TASK)


def _partition_evenly[Item](items: Sequence[Item], sizes: Sequence[int], count: int) -> list[list[Item]]:
    """Return at most `count` partitions of consecutive items, of about equal total size."""
    total = sum(sizes) + 1
    indexes = ((end - size // 2) * count // total for end, size in zip(accumulate(sizes), sizes, strict=True))
    return [[item for _, item in group] for _, group in groupby(zip(indexes, items, strict=True), lambda pair: pair[0])]


class _ClusterLoader:
    """A `Loader` for a single load."""

    def __init__(self, cluster: Cluster, task_bytes: int) -> None:
        self._cluster, self.task_bytes, self._futures = cluster, task_bytes, deque[Any]()
        self._thread_count = sum(cluster.get_thread_counts().values())
        self._reported_totals: dict[int, tuple[int, int]] = {}

    def __call__(
        self, transaction: Transaction, request: LoadRequest, splits: list[Split], progress: LoadProgress
    ) -> None:
        transaction.delete_checkpoint()
        transaction.delete_unreferenced_files()
        marker_path = transaction.directory.path / transaction.directory.create_container("tmp").finish().name
        self._context = LoadContext(transaction.config, request.options, request.policy, marker_path)
        self._progress, self._on_poll = progress, self._poll_progress if request.progress else None
        try:
            results = self._read_input(splits)
            self._check_text_fields(splits, results)
            segments = [segment for result in results for segment in result.segments]
            segments += self._index_spills([spill for result in results for spill in result.spills])
            self._merge_shards(transaction, segments)
        except BaseException:
            with suppress(OSError, ClusterError):  # The tasks must stop writing before their files are deleted.
                marker_path.unlink()
                self._cluster.wait_for_futures(self._futures)
            raise
        finally:
            self._futures.clear()

    def _submit_tasks(self, function: Callable[..., object], argument_lists: Sequence[tuple[Any, ...]]) -> None:
        for i, arguments in enumerate(argument_lists):  # A negative priority lets searches run first.
            call = RemoteCall(function, self._context, *arguments)
            self._futures.append(self._cluster.submit_call(call, priority=-1 - i))

    def _pop_result(self, on_poll: Callable[[], None] | None = None) -> Any:
        """Return results in submission order, so that the first error in the input is the one raised."""
        (outcome,) = self._cluster.gather_outcomes([self._futures[0]], on_poll)
        self._futures.popleft()
        return unwrap_outcome(outcome)

    def _run_tasks[Item](self, function: Callable[..., list[Item]], arguments: Sequence[tuple[Any, ...]]) -> list[Item]:
        """Run one task for each tuple of `arguments`, and concatenate their results."""
        self._submit_tasks(function, arguments)
        return [item for _ in arguments for item in self._pop_result()]

    def _get_task_count(self, size: int) -> int:
        """Return a multiple of the cluster's thread count, unless `size` is too small to distribute."""
        tasks_per_thread = -(-size // (self.task_bytes * self._thread_count))
        return min(tasks_per_thread * self._thread_count, size * SPLITS_PER_TASK // self.task_bytes) or 1

    def _read_input(self, splits: list[Split]) -> list[ReadResult]:
        sizes, has_stream = [split.size or 0 for split in splits], any(split.size is None for split in splits)
        is_skewed = max(sizes) > max(sum(sizes) / self._thread_count, 2 * self.task_bytes / SPLITS_PER_TASK)
        use_spills = self._context.config.settings.shards > MAX_SHARDS_WITHOUT_SPILLS or is_skewed or has_stream
        partitions = [
            list(group)
            for partition in _partition_evenly(splits, sizes, self._get_task_count(sum(sizes)))
            for _, group in groupby(partition, lambda split: split.size is None)
        ]
        if self._context.options.on_error == "skip" and any(split.lines_before is None for split in splits):
            self._set_line_offsets(partitions)
        tasks = [(i, partition, use_spills) for i, partition in enumerate(partitions) if partition[0].size is not None]
        self._submit_tasks(load_tasks.read_partition, tasks)
        return [self._collect_partition(i, partition) for i, partition in enumerate(partitions)]

    def _set_line_offsets(self, partitions: list[list[Split]]) -> None:
        """A rejected record needs its line number, and no task should count lines from the start of the file."""
        line_counts = iter(self._run_tasks(load_tasks.count_split_lines, [(splits,) for splits in partitions]))
        line_offset = 0
        for splits in partitions:
            for i, split in enumerate(splits):
                if split.lines_before is None:
                    splits[i] = replace(split, lines_before=line_offset)
                line_offset = (line_offset if split.start else 0) + next(line_counts)

    def _collect_partition(self, partition_index: int, splits: list[Split]) -> ReadResult:
        def report_progress(result: ReadResult) -> None:
            self._update_progress(partition_index, result.valid_count, result.byte_count)

        if splits[0].size is None:  # Only this process can read its streams.
            result = load_tasks.read_splits(self._context, splits, True, report_progress)
        else:
            result = self._pop_result(self._on_poll)
        self._progress.searched_fields |= result.searched_fields
        report_progress(result)
        for records in read_rejects(self._context.config.directory, result.reject_file) if result.reject_file else ():
            self._progress.add_records(0, 0, records)
        return result

    def _poll_progress(self) -> None:
        for marker_name, *totals in self._cluster.read_events():
            if marker_name == self._context.marker_path.name:
                self._update_progress(*totals)

    def _update_progress(self, partition_index: int, valid_count: int, byte_count: int) -> None:
        """Record a task's running totals. A retried task repeats the same totals, which add nothing."""
        previous = self._reported_totals.get(partition_index, (0, 0))
        if (valid_count, byte_count) > previous:
            self._reported_totals[partition_index] = valid_count, byte_count
            self._progress.add_records(valid_count - previous[0], byte_count - previous[1])

    def _check_text_fields(self, splits: list[Split], results: list[ReadResult]) -> None:
        options, fields = self._context.options, set().union(*(result.fields for result in results))
        if fields and options.text_fields:
            has_other_sources = any(split.source != splits[0].source for split in splits)
            with translate_read_errors(splits[0].source + " and the other files" * has_other_sources, options):
                check_text_fields(fields, options)

    def _index_spills(self, spills: list[Spill]) -> NewSegments:
        shards = sorted({shard for spill in spills for shard in spill.shard_sizes})
        task_count, tasks = self._get_task_count(sum(sum(spill.shard_sizes.values()) for spill in spills)), []
        for shard in shards:
            sizes = {spill.file: spill.shard_sizes[shard] for spill in spills if shard in spill.shard_sizes}
            partitions = _partition_evenly(list(sizes), list(sizes.values()), -(-task_count // len(shards)))
            tasks += [(shard, files) for files in partitions]
        return self._run_tasks(load_tasks.index_spills, tasks)

    def _merge_shards(self, transaction: Transaction, new_segments: NewSegments) -> None:
        old = group_by_shard((segment.entry.shard, segment.entry) for segment in transaction.segments)
        new = group_by_shard(new_segments)
        entries = [segment.entry for segment in transaction.segments if segment.entry.shard not in new]
        entries += self._run_tasks(load_tasks.merge_shard, [(shard, old.get(shard, []), new[shard]) for shard in new])
        transaction.segments = open_segments(transaction.directory, entries, transaction.segments)
