"""The errors that the engine raises."""

from verosim_storage.errors import VerosimError as VerosimError


class ParameterError(VerosimError, ValueError):
    """An argument or option has an invalid value."""


class InputError(VerosimError, ValueError):
    """A file or a document cannot be read. The message gives the file and line, if any."""


class QueryError(VerosimError, ValueError):
    """A query or a filter is malformed."""


class DocumentNotFoundError(VerosimError, LookupError):
    """No live document has this id."""


class UnsupportedError(VerosimError):
    """The index or the model does not support the request."""


class ClosedError(VerosimError):
    """The index or writer was closed."""


class MissingExtraError(VerosimError, ImportError):
    """An optional dependency is not installed."""


class ClusterError(VerosimError):
    """The cluster cannot be reached, or cannot run a task."""


class StaleCommitError(ClusterError):
    """Never raised; kept for programs that catch it. A shard whose files were deleted is searched in the caller."""
