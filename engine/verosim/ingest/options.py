"""The options for reading files."""

from dataclasses import dataclass

from verosim.errors import ParameterError
from verosim.schema.document_parser import ParserOptions

FORMATS = ("jsonl", "json", "csv", "tsv", "parquet", "trec", "trecweb", "text", "markdown", "html")


@dataclass(frozen=True)
class ReadOptions(ParserOptions):
    """An option that is None is detected from the input."""

    format: str | None = None
    encoding: str = "utf-8"
    file_id_prefix: str = ""
    """Prepended to the id of each file that is one document."""
    delimiter: str | None = None
    columns: tuple[str, ...] | None = None
    """The column names of a CSV or TSV file that has no header."""
    quoting: bool | None = None
    """Whether double quotes in a CSV or TSV file enclose a value, or are literal characters."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._validate_field_names("columns")
        if not isinstance(self.file_id_prefix, str):
            raise ParameterError(f"file_id_prefix must be a string, got {self.file_id_prefix!r}")
        if self.format is not None and self.format not in FORMATS:
            raise ParameterError(f"format must be one of {', '.join(FORMATS)}, got {self.format!r}")
        if self.delimiter is not None and not (
            isinstance(self.delimiter, str) and len(self.delimiter) == 1 and self.delimiter not in '"\r\n'
        ):
            raise ParameterError(f"delimiter must be one character except a quote or newline, got {self.delimiter!r}")
        try:
            "a".encode(self.encoding)
        except LookupError, TypeError, ValueError:
            raise ParameterError(f"encoding must be a text encoding such as cp1252, got {self.encoding!r}") from None

    @property
    def decode_error_message(self) -> str:
        return f"the text is not valid {self.encoding}; set the encoding option (--encoding)"
