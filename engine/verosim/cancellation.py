"""Cooperative cancellation. Kernels cannot be interrupted, so loops that call them check between the calls."""

from collections.abc import Callable
from contextvars import ContextVar

from verosim.errors import VerosimError

cancellation_predicate: ContextVar[Callable[[], bool] | None] = ContextVar("cancellation_predicate", default=None)
"""Returns True once the search in this context is cancelled: it timed out, or its client disconnected."""


class SearchCancelledError(VerosimError):
    """Unwinds a cancelled search, whose caller no longer waits for the result."""


def check_cancellation() -> None:
    is_cancelled = cancellation_predicate.get()
    if is_cancelled is not None and is_cancelled():
        raise SearchCancelledError("the search was cancelled")
