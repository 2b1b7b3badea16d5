"""Reads the lines of a topic, qrels or run file, and creates errors that name the file and line."""

import io
import os
from collections.abc import Iterator

from verosim.errors import InputError, ParameterError
from verosim.formats.compression import READ_ERRORS, create_read_error, open_input

type PathArgument = str | os.PathLike[str]
type NumberedLine = tuple[int, str]

MAX_LINE_LENGTH = 1 << 22


def create_line_error(path: PathArgument, line_number: int, reason: str) -> InputError:
    return InputError(f"{get_source_name(path)}, line {line_number}: {reason}")


def get_source_name(path: PathArgument) -> str:
    return "standard input" if path == "-" else os.fspath(path)


def format_excerpt(text: str) -> str:
    """Truncate and quote `text` for an error message."""
    return repr(text if len(text) <= 60 else text[:60] + "…")


def read_lines(path: PathArgument, encoding: str, max_length: int) -> Iterator[NumberedLine]:
    """Yield the numbered lines of a file of at most `max_length` characters. `-` is standard input."""
    encoding_reason = f"invalid {encoding} text; save the file as UTF-8 or specify its encoding"
    with open_input(path) as stream:
        try:
            # Invalid bytes pass through the decoder's read-ahead, so that the error names the line that has them.
            text = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
        except LookupError:
            raise ParameterError(f"unknown encoding {encoding!r}") from None
        line_number, total_length = 1, 0
        try:
            while line := text.readline(MAX_LINE_LENGTH + 1):
                total_length += len(line)
                if len(line) > MAX_LINE_LENGTH:
                    raise create_line_error(path, line_number, f"the line exceeds {MAX_LINE_LENGTH:,} characters")
                if total_length > max_length:
                    raise create_line_error(path, line_number, f"the file exceeds {max_length:,} characters")
                if b"\0" in line.encode():
                    raise create_line_error(path, line_number, encoding_reason)
                yield line_number, line.removeprefix("\ufeff")
                line_number += 1
        except UnicodeError:
            raise create_line_error(path, line_number, encoding_reason) from None
        except READ_ERRORS as error:
            raise create_read_error(path, error) from None
        finally:
            text.detach()
