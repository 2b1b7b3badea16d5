"""Imports of optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from verosim.errors import MissingExtraError


@contextmanager
def require_extra(extra: str, purpose: str) -> Iterator[None]:
    """Convert a failed import in the block to a `MissingExtraError` that gives the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{purpose} needs the '{extra}' extra ({error.name} is missing). "
            f'In a clone of Verosim, run: pip install ".[{extra}]"'
        ) from error
