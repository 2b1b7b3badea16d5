"""The merge scheduler: runs the merges that commits make due on a background thread, without the write lock.

A commit creates the output files of its merges. Their results become part of this process's next commit, or get their
own once the index has been idle. In between no file appears or disappears, so a program can copy or delete the
directory after a commit.
"""

import atexit
import logging
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from weakref import WeakSet, WeakValueDictionary

from verosim.indexer.background_merge import BackgroundMerge
from verosim.indexer.config import MemoryBudget
from verosim.indexer.merge_policy import MergeCandidates, MergeGroup, measure_segment, sum_file_sizes
from verosim.indexer.transaction import Transaction
from verosim.reader.reader_manager import ReaderManager
from verosim_storage.errors import DamagedIndexError, LockTimeoutError

MAX_INLINE_MERGE_SIZE = 1_000_000
"""A merge up to this size takes about as long as a commit, which therefore runs it."""
MAX_PENDING_MERGES = 8
"""A commit that makes more merges due waits for them, after it has released the write lock."""
MIN_IDLE_SECONDS = 1.0
COPY_BYTES_PER_SECOND = 50_000_000
"""The idle time before a merge commits on its own grows with the time that a copy of the index would take."""
LOCK_TIMEOUT_SECONDS = 2.0
"""How long `finish_merges` waits for another process's writer, whose commit would schedule the same merges."""
LOCK_POLL_SECONDS = 0.01
RETRY_SECONDS = 60.0

_logger = logging.getLogger("verosim")


class MergeScheduler:
    """This process's merges of one directory. It has a thread only while some are pending."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.reset_state()

    def reset_state(self) -> None:
        """Drop all merges without deleting their files, which in a forked child belong to the parent."""
        self._condition = threading.Condition()
        self._run_lock = threading.Lock()
        """Runs one merge at a time, which keeps them within the memory budget."""
        self._thread: threading.Thread | None = None
        self._merges: tuple[BackgroundMerge, ...] = ()
        self._candidates = MergeCandidates()
        self._retry_times: dict[str, float] = {}
        """By segment name, the time until which a failed merge excludes it."""
        self._has_backlog = False
        self._idle_time = 0.0
        self._commit_arguments: tuple[ReaderManager, MemoryBudget] | None = None
        self.open_transactions: WeakSet[Transaction] = WeakSet()

    def apply_results(self, transaction: Transaction) -> None:
        """Add the finished merges to `transaction`, and cancel those that it makes obsolete."""
        for merge in self._merges:
            with self._handle_failure(merge):
                if not merge.is_applicable(transaction):
                    self._cancel_merge(merge)
                elif merge.result is not None and self._remove_merge(merge):
                    merge.output.release()  # The transaction now either commits the file or deletes it.
                    merge.apply_result(transaction)

    def find_merges(self, transaction: Transaction) -> list[MergeGroup]:
        """Return the merges that are due among the segments that no pending or recently failed merge has."""
        with self._condition:
            now = time.monotonic()
            self._retry_times = {name: retry_time for name, retry_time in self._retry_times.items() if retry_time > now}
            excluded = {name for merge in self._merges for name in merge.source_names} | self._retry_times.keys()
            sizes = map(measure_segment, transaction.segments)
            self._candidates.update_sizes(size for size in sizes if size.name not in excluded)
            return self._candidates.find_merges()

    def enqueue_merges(self, transaction: Transaction, groups: list[MergeGroup]) -> None:
        """`transaction` has committed, and still holds the write lock."""
        capacity = MAX_PENDING_MERGES - len(self._merges)
        self._has_backlog = len(groups) > capacity
        for group in groups[:capacity]:
            names = [size.name for size in group]
            try:
                merge = BackgroundMerge(transaction.config, transaction.get_segments(names))
            except Exception as error:
                self._record_failure(names, error)
                continue
            with self._condition:
                if not self._merges:
                    atexit.register(self._finish_at_exit)
                self._merges += (merge,)
                self._commit_arguments = transaction.manager, transaction.config.budget

    def resume_merges(self, transaction: Transaction) -> None:
        """Continue after a writer has released the write lock."""
        if not self._merges:
            return
        index_size = sum(segment.entry.file.size for segment in transaction.segments)
        if self._has_backlog:
            self._drain_merges(LOCK_TIMEOUT_SECONDS, lambda: self._has_backlog)
        self._idle_time = time.monotonic() + MIN_IDLE_SECONDS + index_size / COPY_BYTES_PER_SECOND
        # After the main thread has ended, the exit handlers may have run already.
        if not (threading.main_thread().is_alive() and self._start_thread()):
            self.finish_merges()

    def finish_merges(self) -> None:
        """Run and commit the pending merges, unless this process has an open writer, which then takes them over."""
        if not self.open_transactions:
            self._drain_merges(LOCK_TIMEOUT_SECONDS)
        if not self.open_transactions:
            self.cancel_merges()

    def prepare_fork(self) -> None:
        """A child would inherit a running merge's locks, such as the compiler's, and its open LMDB environment."""
        self._drain_merges(0)

    def cancel_merges(self) -> None:
        """Delete the pending merges' files. A running merge stops at its next write."""
        for merge in self._merges:
            self._cancel_merge(merge)

    def _finish_at_exit(self) -> None:
        if not isinstance(getattr(sys, "last_exc", None), KeyboardInterrupt):
            self.finish_merges()
        self.cancel_merges()

    def _start_thread(self) -> bool:
        with self._condition:
            self._condition.notify_all()
            if self._thread is None and self._merges:
                thread = threading.Thread(target=self._run_thread, name="verosim-merge", daemon=True)
                try:
                    thread.start()
                except RuntimeError:  # The process is at its thread limit.
                    return False
                self._thread = thread
        return True

    def _run_thread(self) -> None:
        while True:
            with self._condition:
                if self._thread is not threading.current_thread():
                    return
                if not self._merges:
                    self._thread = None
                    return
                is_finished = all(merge.result is not None for merge in self._merges)
                if is_finished and (delay := self._idle_time - time.monotonic()) > 0:
                    self._condition.wait(delay)
                    continue
            if not is_finished:
                self._run_next_merge()
            elif not self._commit_results(0):
                self._idle_time = time.monotonic() + MIN_IDLE_SECONDS

    def _drain_merges(self, lock_timeout: float, should_continue: Callable[[], bool] = lambda: True) -> None:
        """Stop the thread, and then run and commit merges in the caller's until the write lock is unavailable."""
        try:
            with self._condition:
                thread, self._thread = self._thread, None
                self._condition.notify_all()
            if thread is not None:
                thread.join()
            while self._merges and should_continue():
                while self._run_next_merge():
                    pass
                if not self._commit_results(lock_timeout):
                    return
        except BaseException:
            self.cancel_merges()
            raise

    def _run_next_merge(self) -> bool:
        with self._run_lock:
            merge = next((merge for merge in self._merges if merge.result is None), None)
            if merge is not None:
                with self._handle_failure(merge):
                    merge.write_segment()
        return merge is not None

    def _commit_results(self, lock_timeout: float) -> bool:
        """Return False if a writer has the write lock."""
        deadline = time.monotonic() + lock_timeout
        for merge in self._merges:
            if not merge.output.is_reserved:  # The directory was deleted, and taking its lock would create files.
                self._cancel_merge(merge)
        while (merges := self._merges) and (arguments := self._commit_arguments):
            if self.open_transactions:
                return False
            try:
                with closing(ScheduledTransaction(self, *arguments, timeout=0, is_merge=True)) as transaction:
                    transaction.commit()
            except LockTimeoutError:
                if time.monotonic() >= deadline:
                    return False
                time.sleep(LOCK_POLL_SECONDS)
                continue
            except Exception as error:
                self._record_failure([name for merge in merges for name in merge.source_names], error)
                self.cancel_merges()
            break
        return True

    @contextmanager
    def _handle_failure(self, merge: BackgroundMerge) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if merge.result is not None or (merge in self._merges and merge.output.is_reserved):  # Not cancelled.
                self._record_failure(merge.source_names, error)
            self._cancel_merge(merge)

    def _record_failure(self, source_names: list[str], error: Exception) -> None:
        """A corrupt segment is never tried again, so that the others can merge without it."""
        corrupt_names = [name for name in source_names if isinstance(error, DamagedIndexError) and name in str(error)]
        retry_time = math.inf if corrupt_names else time.monotonic() + RETRY_SECONDS
        with self._condition:
            self._retry_times |= dict.fromkeys(corrupt_names or source_names, retry_time)
        _logger.error(f"a background merge in {self._path} failed, and its segments stay unmerged: {error!r}")

    def _cancel_merge(self, merge: BackgroundMerge) -> None:
        if self._remove_merge(merge):
            merge.output.discard()

    def _remove_merge(self, merge: BackgroundMerge) -> bool:
        """Return True to exactly one caller, which then owns the merge's output."""
        with self._condition:
            if merge not in self._merges:
                return False
            self._merges = tuple(other for other in self._merges if other is not merge)
            if not self._merges:
                self._commit_arguments = None
                atexit.unregister(self._finish_at_exit)
                self._condition.notify_all()
            return True


class ScheduledTransaction(Transaction):
    """Commits the scheduler's finished merges with its own changes, and leaves its large merges to the scheduler."""

    def __init__(
        self,
        scheduler: MergeScheduler,
        manager: ReaderManager,
        budget: MemoryBudget,
        timeout: float,
        *,
        is_merge: bool = False,
    ) -> None:
        super().__init__(manager, budget, timeout, is_merge=is_merge)
        self._scheduler, self._is_merge = scheduler, is_merge
        self._due_groups: list[MergeGroup] = []
        if not is_merge:
            scheduler.open_transactions.add(self)

    def run_due_merges(self) -> None:
        while groups := self._scheduler.find_merges(self):
            if sum_file_sizes(groups[0]) > MAX_INLINE_MERGE_SIZE:
                break
            for group in groups:
                if sum_file_sizes(group) <= MAX_INLINE_MERGE_SIZE:
                    self.merge_group(group)
        self._due_groups = groups

    def force_merge(self) -> None:
        self._scheduler.cancel_merges()
        super().force_merge()

    def commit(self, before_manifest: Callable[[], None] | None = None) -> None:
        self._scheduler.apply_results(self)
        super().commit(before_manifest)
        if self._is_merge and not self.has_changes:  # The segments of cancelled merges may still be due.
            self._due_groups = self._scheduler.find_merges(self)
        self._scheduler.enqueue_merges(self, self._due_groups)

    def close(self) -> None:
        is_open = self in self._scheduler.open_transactions
        self._scheduler.open_transactions.discard(self)
        super().close()
        if is_open:
            self._scheduler.resume_merges(self)


_schedulers: WeakValueDictionary[Path, MergeScheduler] = WeakValueDictionary()


def get_merge_scheduler(path: Path) -> MergeScheduler:
    """Return the scheduler that all of this process's `Index` objects for `path` share."""
    return _schedulers.get(path) or _schedulers.setdefault(path, MergeScheduler(path))


def _prepare_fork() -> None:
    for scheduler in list(_schedulers.values()):
        scheduler.prepare_fork()


def _reset_in_child() -> None:
    for scheduler in list(_schedulers.values()):
        scheduler.reset_state()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_prepare_fork, after_in_child=_reset_in_child)
