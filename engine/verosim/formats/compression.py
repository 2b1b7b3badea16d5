"""Opens compressed files: input by its magic bytes, output by its suffix."""

import bz2
import gzip
import io
import lzma
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Buffer, Callable, Iterator
from compression import zstd
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, BinaryIO

from verosim.errors import InputError
from verosim.formats.atomic_output import open_atomic_output

READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)

_READ_BYTES = 1 << 16
_MAX_MAGIC_BYTES = 10
# `zstd --long` writes windows of up to 2 GiB, and the library's default limit is 128 MiB.
_ZSTD_READ_OPTIONS: dict[int, int] = {
    zstd.DecompressionParameter.window_log_max: zstd.DecompressionParameter.window_log_max.bounds()[1]
}

type _Decompressor = bz2.BZ2Decompressor | lzma.LZMADecompressor | zstd.ZstdDecompressor


class _MultiStreamReader(io.RawIOBase):
    """Decompresses concatenated streams, each of which may be followed by NUL padding.

    `bz2.open` and `lzma.open` silently end at the first later stream that they cannot decode; this raises an error.
    """

    def __init__(self, create_decompressor: Callable[[], _Decompressor], source: IO[bytes]) -> None:
        self._create_decompressor, self._source = create_decompressor, source
        self._decompressor = create_decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        output, decompressed = memoryview(buffer), b""
        while output and not decompressed:
            compressed = b""
            if self._decompressor.eof:
                if not (compressed := self._skip_padding()):
                    return 0
                self._decompressor = self._create_decompressor()
            elif self._decompressor.needs_input and not (compressed := self._source.read(_READ_BYTES)):
                raise EOFError("the compressed data ends before its end-of-stream marker")
            decompressed = self._decompressor.decompress(compressed, len(output))
        output[: len(decompressed)] = decompressed
        return len(decompressed)

    def _skip_padding(self) -> bytes:
        """Return the first bytes of the next stream, or no bytes at the end of the file."""
        compressed = self._decompressor.unused_data.lstrip(b"\0")
        while not compressed and (block := self._source.read(_READ_BYTES)):
            compressed = block.lstrip(b"\0")
        return compressed


def _open_streams(create_decompressor: Callable[[], _Decompressor], source: IO[bytes]) -> IO[bytes]:
    return io.BufferedReader(_MultiStreamReader(create_decompressor, source))


_READERS_BY_MAGIC: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": partial(_open_streams, bz2.BZ2Decompressor),
    rb"\xfd7zXZ\x00": partial(_open_streams, partial(lzma.LZMADecompressor, lzma.FORMAT_XZ)),
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": partial(
        _open_streams, partial(zstd.ZstdDecompressor, options=_ZSTD_READ_OPTIONS)
    ),
}


def _open_gzip_writer(file: BinaryIO) -> gzip.GzipFile:
    return gzip.GzipFile(filename="", mode="wb", compresslevel=4, fileobj=file, mtime=0)


def _open_zstd_writer(file: BinaryIO) -> zstd.ZstdFile:
    writer = zstd.ZstdFile(file, "wb", options={zstd.CompressionParameter.checksum_flag: 1})
    writer.write(b"")  # Starts a frame, so that empty output is still a zstd file.
    return writer


_WRITERS_BY_SUFFIX: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": _open_gzip_writer,
    ".gzip": _open_gzip_writer,
    ".bz2": partial(bz2.BZ2File, mode="wb"),
    ".xz": partial(lzma.LZMAFile, mode="wb"),
    ".zst": _open_zstd_writer,
    ".zstd": _open_zstd_writer,
}
COMPRESSED_SUFFIXES = tuple(_WRITERS_BY_SUFFIX)


def find_decompressor(head: bytes, file_name: str) -> Callable[[Any], IO[bytes]] | None:
    """Return the function that decompresses a stream starting with `head`, or None if it is not compressed."""
    opener = next((opener for magic, opener in _READERS_BY_MAGIC.items() if re.match(magic, head)), None)
    if opener is None and len(head) < _MAX_MAGIC_BYTES and file_name.lower().endswith(COMPRESSED_SUFFIXES):
        raise EOFError("it is shorter than any compressed stream")
    return opener


@contextmanager
def open_input(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Open a file, or standard input for `-`, with transparent decompression. Reads may raise READ_ERRORS."""
    with ExitStack() as stack:
        try:
            source: Any = sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
            # `source.peek` returns only the bytes available in a pipe; a second buffer is filled by a blocking read.
            file = io.BufferedReader(source)
            stack.callback(file.detach)
            opener = find_decompressor(file.peek(_MAX_MAGIC_BYTES), os.fspath(path))
        except READ_ERRORS as error:
            raise create_read_error(path, error) from None
        yield stack.enter_context(opener(file)) if opener else file


def create_read_error(path: str | os.PathLike[str], error: Exception) -> InputError:
    """Convert one of READ_ERRORS to an `InputError` that names `path`."""
    reason = getattr(error, "strerror", None) or f"the file is corrupt or truncated: {error}"
    return InputError(f"cannot read {path}: {reason}")


@contextmanager
def create_output(path: Path) -> Iterator[BinaryIO]:
    """Write a new file through `open_atomic_output`, compressed if the suffix of `path` names a compression."""
    with open_atomic_output(path) as file, ExitStack() as stack:
        open_writer = _WRITERS_BY_SUFFIX.get(path.suffix.lower())
        yield stack.enter_context(open_writer(file)) if open_writer else file
