"""The configuration of a write: its target, memory budget, threads and duplicate policy."""

import os
import re
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Literal, NamedTuple, Self

from verosim.errors import InputError, ParameterError
from verosim.schema.settings import Settings
from verosim.specs import validate_integer
from verosim_storage.directory import Directory

SIZE_PATTERN = re.compile(r"\s*([0-9]{1,15}(?:\.[0-9]+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
MIN_MEMORY = 1_000_000
MEMORY_PER_THREAD = 64_000_000
MAX_SEGMENT_MEMORY = 2_000_000_000
"""Keeps every offset in a segment within 32 bits."""

type DuplicatePolicy = Literal["replace", "skip", "fail"]


class MemoryBudget(NamedTuple):
    memory_bytes: int
    thread_count: int

    @classmethod
    def parse(cls, memory: int | str, threads: int | None) -> Self:
        size = memory
        if isinstance(memory, str) and (match := SIZE_PATTERN.fullmatch(memory)):
            size = int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index((match[2] or " ").lower()))
        if not isinstance(size, int) or size < MIN_MEMORY:
            raise ParameterError(f"memory must be a size of at least 1MB, such as '256MB' or '2GB', got {memory!r}")
        thread_count = (os.process_cpu_count() or 1) if threads is None else validate_integer("threads", threads, 1)
        return cls(size, max(1, min(thread_count, size // MEMORY_PER_THREAD)))

    @property
    def batch_bytes(self) -> int:
        return min(2 << 20, self.memory_bytes // 64)

    @property
    def segment_bytes(self) -> int:
        """The memory for buffering and flushing a segment. The rest is for batches in flight."""
        return min(self.memory_bytes * 4 // 5, MAX_SEGMENT_MEMORY)


class WriterConfig(NamedTuple):
    directory: Directory
    settings: Settings
    budget: MemoryBudget


def validate_duplicate_policy(policy: DuplicatePolicy) -> DuplicatePolicy:
    if policy not in ("replace", "skip", "fail"):
        raise ParameterError(f"on_duplicate must be 'replace', 'skip' or 'fail', got {policy!r}")
    return policy


def create_duplicate_error(external_id: str) -> InputError:
    return InputError(f"the id {external_id!r:.200} is already in use, and on_duplicate is 'fail'")


class _DirectExecutor(Executor):
    def submit[**P, Result](
        self, function: Callable[P, Result], /, *args: P.args, **kwargs: P.kwargs
    ) -> Future[Result]:
        future = Future[Result]()
        future.set_result(function(*args, **kwargs))
        return future


def create_executor(thread_count: int) -> Executor:
    """With one thread, run in the caller's, which saves a small commit the cost of starting a thread."""
    return ThreadPoolExecutor(thread_count, "verosim-load") if thread_count > 1 else _DirectExecutor()
