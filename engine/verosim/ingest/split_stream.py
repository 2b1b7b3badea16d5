"""Opens a split as a byte stream: extracted from its archive, decompressed and transcoded to UTF-8."""

import codecs
import io
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from verosim.formats.compression import find_decompressor
from verosim.ingest.options import ReadOptions
from verosim.ingest.splits import STDIN, Split
from verosim.schema.limits import MAX_DOCUMENT_BYTES
from verosim.schema.records import RecordError

HEAD_BYTES = 1 << 16
PARQUET_MAGIC = b"PAR1"


class _PeekableStream:
    """Buffers the first bytes of a stream, which may not be seekable, for inspection."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self.head = self.buffer = read(HEAD_BYTES)
        self._read = read

    def read(self, size: int) -> bytes:
        if not self.buffer:
            return self._read(size)
        data, self.buffer = self.buffer[:size], self.buffer[size:]
        return data + self._read(size - len(data)) if len(data) < size else data


class SplitStream:
    """A split as UTF-8. Undecodable bytes stay invalid, so that the record that contains them is rejected."""

    def __init__(self, file: Any, split: Split, options: ReadOptions) -> None:
        self.file = file
        self.split = split
        self.block_bytes = options.batch_bytes
        self._stream = _PeekableStream(file.read)
        decompressor = find_decompressor(self._stream.head, split.name)
        self.is_compressed = decompressor is not None
        self.is_splittable = not self.is_compressed
        """Whether file offsets equal text offsets."""
        if decompressor:
            self._stream = _PeekableStream(decompressor(self._stream).read)
        self.signature = self._stream.head[:512]
        """The first bytes, before any decoding."""
        if not self.signature.startswith(PARQUET_MAGIC):
            self._normalize_text(options)
        self.head = self._stream.head.removeprefix(codecs.BOM_UTF8)
        """The start of the file, regardless of `split.start`."""
        self._stream.buffer = self.head
        if split.start or split.stop is not None:
            self._stream.buffer = b""
            file.seek(split.start or len(self._stream.head) - len(self.head))

    def _normalize_text(self, options: ReadOptions) -> None:
        """Transcode the stream to UTF-8, and translate line endings that are bare carriage returns."""
        if codecs.lookup(options.encoding).name not in ("utf-8", "utf-8-sig"):
            decoder = codecs.getincrementaldecoder(options.encoding)("surrogateescape")
            self._transcode(decoder, "surrogatepass")
        if b"\n" not in self._stream.head and b"\r" in self._stream.head[:-1]:
            decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
            self._transcode(io.IncrementalNewlineDecoder(decoder, translate=True), "surrogateescape")

    def _transcode(self, decoder: Any, errors: str) -> None:
        source = self._stream

        def read(size: int) -> bytes:
            while True:
                data = source.read(size)
                text: str = decoder.decode(data, not data)
                if text or not data:
                    return text.encode(errors=errors)

        self._stream, self.is_splittable = _PeekableStream(read), False

    @property
    def consumed_bytes(self) -> int:
        """The number of bytes read from the split, or 0 if unknown."""
        if self.split.size is None or self.split.member is not None:
            return 0
        return int(min(self.file.tell() - self.split.start, self.split.size))

    def read(self, size: int) -> bytes:
        """Return about `size` bytes, or no bytes at the end of the split."""
        if self.split.stop is not None:
            size = min(size, self.split.stop - self.file.tell())
        return self._stream.read(size)

    def iter_blocks(self) -> Iterator[bytes]:
        """Yield blocks of newline-terminated lines. An oversized line is truncated, but still exceeds the limit."""
        pending: list[bytes] = []
        pending_bytes = 0
        while data := self.read(self.block_bytes):
            if end := data.rfind(b"\n") + 1:
                yield b"".join([*pending, memoryview(data)[:end]])
                pending, pending_bytes = [], 0
            pending.append(data[end:])
            pending_bytes += len(data) - end
            if pending_bytes > MAX_DOCUMENT_BYTES:
                yield b"".join([*pending, b"\n"])
                while (data := self.read(self.block_bytes)) and b"\n" not in data:
                    pass
                self._stream.buffer = data.partition(b"\n")[2] + self._stream.buffer
                pending, pending_bytes = [], 0
        if pending_bytes:
            yield b"".join([*pending, b"\n"])


class SplitOpener(ExitStack):
    """Opens splits. It keeps the last archive open, since reading a zip file's directory is slow."""

    _archive: zipfile.ZipFile | None = None

    def open_archive(self, path: str) -> zipfile.ZipFile:
        if self._archive is None or self._archive.filename != path:
            self.close()
            self._archive = self.enter_context(zipfile.ZipFile(path))
        return self._archive

    @contextmanager
    def open(self, split: Split) -> Iterator[Any]:
        """Open the file of `split` in binary mode."""
        if split.path == STDIN:
            yield sys.stdin.buffer
            return
        if split.member is None:
            file: IO[bytes] = Path(split.path).open("rb")  # noqa: SIM115
        else:
            try:
                file = self.open_archive(split.path).open(split.member)
            except (RuntimeError, KeyError) as error:
                raise RecordError(f"cannot be read from its archive: {error}") from error
        with file:
            yield file


def count_lines(path: str, start: int, stop: int) -> int:
    """Count the newlines in a byte range of a file."""
    with Path(path).open("rb") as file:
        file.seek(start)
        chunk_size = 1 << 22
        return sum(file.read(min(chunk_size, stop - offset)).count(b"\n") for offset in range(start, stop, chunk_size))
