"""A serialized function call. The scheduler imports this module, so it must not import numpy or numba.

Calls and outcomes are bytes, which Dask neither traverses nor hashes. A `VerosimError` is returned as the outcome, so
that Dask does not log an invalid query as a worker failure.
"""

import pickle
from collections.abc import Callable
from typing import Any

from verosim.errors import ClusterError, VerosimError
from verosim.version import __version__


class RemoteCall[Result]:
    def __init__[**P](self, function: Callable[P, Result], /, *args: P.args, **kwargs: P.kwargs) -> None:
        self.name, self._version = function.__name__, __version__
        self._data = pickle.dumps((function, args, kwargs), pickle.HIGHEST_PROTOCOL)

    def run_on_worker(self) -> bytes:
        try:
            if self._version != __version__:
                raise ClusterError(f"every worker must have Verosim {self._version}, got {__version__}")
            function, args, kwargs = pickle.loads(self._data)
            outcome = function(*args, **kwargs)
        except VerosimError as error:
            outcome = error
        return pickle.dumps(outcome, pickle.HIGHEST_PROTOCOL)


def unwrap_outcome(outcome: Any) -> Any:
    """Return the result of a call, or raise its error."""
    if isinstance(outcome, VerosimError):
        raise outcome
    return outcome
