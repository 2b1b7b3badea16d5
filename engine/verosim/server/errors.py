"""Maps exceptions to HTTP error responses."""

import logging

import msgspec
from fastapi import Response

from verosim.errors import DocumentNotFoundError, ParameterError, QueryError, UnsupportedError, VerosimError
from verosim_storage.errors import DamagedIndexError, StorageError

MAX_MESSAGE_LENGTH = 600
CLIENT_ERROR_STATUSES = {ParameterError: 400, QueryError: 400, DocumentNotFoundError: 404, UnsupportedError: 422}
SERVER_ERROR_MESSAGES = {
    DamagedIndexError: "the index is corrupt",
    StorageError: "the index cannot be read",
    Exception: "internal server error",
}


class RequestError(VerosimError):
    """A request is rejected at the HTTP level, regardless of its parameters."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class ErrorBody(msgspec.Struct):
    """The error's type and message."""

    error: str
    message: str


def translate_error(error: Exception) -> tuple[int, ErrorBody]:
    """Return the HTTP status and body. A server error can contain file paths, so its details are only logged."""
    name = type(error).__name__
    statuses = (status for error_type, status in CLIENT_ERROR_STATUSES.items() if isinstance(error, error_type))
    if status := error.status if isinstance(error, RequestError) else next(statuses, None):
        return status, ErrorBody(name, str(error)[:MAX_MESSAGE_LENGTH])
    is_expected = isinstance(error, VerosimError)
    logging.getLogger("verosim").error("a request failed: %s: %s", name, error, exc_info=None if is_expected else error)
    message = next(message for error_type, message in SERVER_ERROR_MESSAGES.items() if isinstance(error, error_type))
    return 500, ErrorBody(name if is_expected else "ServerError", f"{message}; see the server log for details")


def create_error_response(error: Exception) -> Response:
    status, body = translate_error(error)
    return Response(msgspec.json.encode(body), status, media_type="application/json")
