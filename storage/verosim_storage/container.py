"""Containers: immutable single-file LMDB databases of named records, with a checksummed trailer.

    LMDB pages | trailer (JSON) | footer

A key is `name NUL label checksum`, so the tree's pages carry the checksum of every record. LMDB follows those pages
unchecked, so the trailer lists them with a checksum of their own, which a reader verifies before LMDB opens the file.
"""

import ctypes
import errno
import mmap
import os
import struct
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from time import monotonic
from typing import Any

import lmdb
import msgspec
import numpy as np
import xxhash
from numpy.typing import DTypeLike, NDArray

from verosim_storage.errors import (
    DamagedIndexError,
    IndexVersionError,
    MissingFileError,
    OutdatedFormatError,
    StorageError,
    translate_os_errors,
)

FORMAT_VERSION = 2
MAGIC = b"VEROSIM\0"
FOOTER = struct.Struct("<QQQ8s")
"""Size of the LMDB pages, format version, checksum of the trailer up to here, magic. The same in every version."""
UNCHECKED_SIZE = 16
CHECKSUM_SIZE = 8
MAX_UNMAPPED_SIZE = 1 << 18
"""The records of a file up to this size are copied into memory, so that it holds no file descriptor."""
COMMIT_SIZE = 16 << 20
"""LMDB holds a copy of all written records until it commits."""
PADDING = 128
"""Vector loads may read this far past the end of a record."""
SCAN_SIZE = 1 << 22
TREE_CHECK_INTERVAL_SECONDS = 0.01
"""The tree can be corrupted while a file is open. Verifying it for every record would make a scan quadratic."""
MARKER_NAME = "marker"
"""A record of random bytes, from whose position in the file the writer derives those of the other records."""

type Record = NDArray[np.uint8]


class FileRef(msgspec.Struct, frozen=True, array_like=True):
    """Identifies a container by name and content."""

    name: str
    size: int
    checksum: int


class Trailer(msgspec.Struct):
    data_checksum: int = msgspec.field(name="data_checksum")
    tree_checksum: int = msgspec.field(name="tree_checksum")
    tree_ranges: list[tuple[int, int]] = msgspec.field(name="tree_ranges")
    """The byte ranges of all pages that do not belong to a single large record."""


class ContainerWriter:
    """Writes records with distinct names to a new file, which is valid once `finish` returns. Thread-safe.

    The file is opened only when `COMMIT_SIZE` is reached, so that a load into many shards needs few descriptors.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._pending: dict[bytes, memoryview] = {}
        self._pending_size = 0
        self._map_size = 1 << 20
        self._environment: lmdb.Environment | None = None
        self._is_closed = False
        self._lock = threading.RLock()

    def put(self, name: str, value: bytes | NDArray[Any], label: bytes = b"") -> None:
        """`label` describes the record in its key, and lookups ignore it."""
        data = memoryview(value if isinstance(value, bytes) else value.ravel().view("u1").data)
        key = b"%b\0%b%b" % (name.encode(), label, xxhash.xxh3_64_digest(data))
        with self._lock:
            self._check_open()
            self._pending[key] = data
            self._pending_size += data.nbytes
            if self._pending_size >= COMMIT_SIZE:
                with translate_os_errors("write", self.path, lmdb.Error):
                    self._write_pending().sync(True)  # Overlaps disk I/O with the rest of a load.

    def create_file(self) -> None:
        """Create the file now. If it is deleted afterwards, `finish` fails and does not create it again."""
        with self._lock, translate_os_errors("write", self.path, lmdb.Error):
            self._write_pending()

    def _check_open(self) -> None:
        if self._is_closed:
            raise StorageError(f"cannot write {self.path}: it is closed")

    def _write_pending(self) -> lmdb.Environment:
        self._check_open()
        self._map_size += self._pending_size + (len(self._pending) + 8) * 3 * mmap.PAGESIZE
        self._map_size += -self._map_size % (1 << 16)
        if self._environment is None:
            # No manifest references this file yet, so it needs no locks and only a final sync.
            self._environment = lmdb.open(
                str(self.path), subdir=False, map_size=self._map_size, lock=False, sync=False, mode=0o666, lib_version=0
            )
        else:
            self._environment.set_mapsize(self._map_size)
        try:
            with self._environment.begin(write=True) as transaction:
                for key, data in self._pending.items():
                    transaction.put(key, data)
        except lmdb.Error as error:
            if os.strerror(errno.EIO) in str(error):  # LMDB also reports a short write as EIO.
                raise StorageError(f"cannot write {self.path}: the disk is full or failing") from error
            raise
        self._pending, self._pending_size = {}, 0
        return self._environment

    def finish(self, size_remainder: int = 0) -> FileRef:
        """Append the trailer and sync the file, whose size will equal `size_remainder` modulo 1,024."""
        with self._lock, translate_os_errors("write", self.path, lmdb.Error):
            is_small = self._environment is None and self._pending_size < MAX_UNMAPPED_SIZE
            marker = b"" if is_small else os.urandom(mmap.PAGESIZE)
            try:
                if marker:
                    self.put(MARKER_NAME, marker)
                environment = self._write_pending()
                page_size = environment.stat()["psize"]
                size = (environment.info()["last_pgno"] + 1) * page_size
                extents = _locate_large_records(environment, page_size) if marker else []
            finally:
                self.close()
            with self.path.open("r+b") as file:
                # LMDB omits pages that it freed at the end, and on Windows writes more than it uses.
                file.truncate(size)
                with mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) as data:
                    ranges = _list_tree_ranges(extents, data.rfind(marker), size, page_size)
                    checksums = _compute_checksum(data, [(0, size)]), _compute_checksum(data, ranges)
                trailer = msgspec.json.encode(Trailer(*checksums, ranges)).ljust(PADDING)
                trailer += b" " * ((size_remainder - size - len(trailer) - FOOTER.size) % 1024)
                checked_footer = FOOTER.pack(size, FORMAT_VERSION, 0, MAGIC)[:-UNCHECKED_SIZE]
                checksum = xxhash.xxh3_64_intdigest(trailer + checked_footer)
                file.seek(size)
                file.write(trailer + FOOTER.pack(size, FORMAT_VERSION, checksum, MAGIC))
                file.flush()
                os.fsync(file.fileno())
                return FileRef(self.path.name, file.tell(), checksum)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._environment is not None:
                self._environment.close()


def _locate_large_records(environment: lmdb.Environment, page_size: int) -> list[tuple[int, int]]:
    """Return the extents of the records of at least a page, relative to the marker."""
    extents, next_key = [], b""
    while True:
        with environment.begin(buffers=True) as transaction:
            cursor, visited_size = transaction.cursor(), 0
            cursor.set_range(MARKER_NAME.encode() + b"\0")
            origin = np.frombuffer(cursor.value(), np.uint8).ctypes.data
            has_record = cursor.set_range(next_key) if next_key else cursor.first()
            while has_record and visited_size < COMMIT_SIZE:
                if len(value := cursor.value()) >= page_size:
                    start = np.frombuffer(value, np.uint8).ctypes.data - origin
                    extents.append((start, start + len(value)))
                has_record, visited_size = cursor.next(), visited_size + len(value)
            if not has_record:
                return sorted(extents)
            next_key = bytes(cursor.key())
        # LMDB touches every page of a record that it returns. Mapping the file again releases them.
        environment.set_mapsize(environment.info()["map_size"])


def _list_tree_ranges(
    extents: list[tuple[int, int]], marker_offset: int, size: int, page_size: int
) -> list[tuple[int, int]]:
    """Return the whole pages between the extents."""
    bounds = [(0, 0), *((marker_offset + start, marker_offset + stop) for start, stop in extents), (size, size)]
    gaps = ((start + -start % page_size, stop - stop % page_size) for (_, start), (stop, _) in pairwise(bounds))
    return [(start, stop) for start, stop in gaps if start < stop]


def _compute_checksum(data: bytes | mmap.mmap, ranges: Iterable[tuple[int, int]]) -> int:
    state = xxhash.xxh3_64()
    with memoryview(data) as view:
        for start, stop in ranges:
            for offset in range(start, stop, SCAN_SIZE):
                state.update(view[offset : min(offset + SCAN_SIZE, stop)])
                # A scan must not stay in resident memory.
                if isinstance(data, mmap.mmap) and stop - start > SCAN_SIZE and hasattr(mmap, "MADV_DONTNEED"):
                    data.madvise(mmap.MADV_DONTNEED, offset - offset % mmap.PAGESIZE, SCAN_SIZE)
    return state.intdigest()


class _SharedEnvironment:
    """LMDB cannot open one file twice in a process, so readers share an environment until the last one ends."""

    lock = threading.RLock()
    _open: dict[tuple[int, int], tuple[lmdb.Environment, weakref.ref[_SharedEnvironment]]] = {}  # noqa: RUF012

    def __init__(self, environment: lmdb.Environment) -> None:
        self.environment = environment

    @classmethod
    def acquire(cls, path: Path, status: os.stat_result) -> _SharedEnvironment | None:
        """Return None if `path` is no longer the file of `status`, which the caller keeps open."""
        file_id = status.st_dev, status.st_ino
        with cls.lock:
            # Removed first, since a garbage collection in this thread would otherwise close the environment.
            environment, reference = cls._open.pop(file_id, (None, None))
            if (shared := reference() if reference else None) is None:
                if (environment := environment or _open_environment(path, status)) is None:
                    return None
                shared = cls(environment)
                weakref.finalize(shared, cls._release, file_id).atexit = False
            cls._open[file_id] = shared.environment, weakref.ref(shared)
            return shared

    @classmethod
    def _release(cls, file_id: tuple[int, int]) -> None:
        with cls.lock:
            if file_id in cls._open and cls._open[file_id][1]() is None:
                cls._open.pop(file_id)[0].close()


if hasattr(os, "register_at_fork"):
    _acquire, _release = _SharedEnvironment.lock.acquire, _SharedEnvironment.lock.release
    os.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_release)


def _open_environment(path: Path, status: os.stat_result) -> lmdb.Environment | None:
    """LMDB opens by name, so it may get a file that replaced the verified one."""
    try:
        environment = lmdb.open(
            str(path), subdir=False, readonly=True, lock=False, map_size=status.st_size, lib_version=0
        )
    except lmdb.Error:
        if _is_same_file(path, status):
            raise
        return None
    if _is_same_file(path, status):
        return environment
    environment.close()
    return None


def _is_same_file(path: Path, status: os.stat_result) -> bool:
    try:
        return os.path.samestat(path.stat(), status)
    except FileNotFoundError:
        return False


class _RecordOwner:
    """A view that LMDB returns does not keep its environment open. An array of this object does."""

    def __init__(self, view: memoryview, owner: _SharedEnvironment) -> None:
        self.__array_interface__, self._owner = np.frombuffer(view, np.uint8).__array_interface__, owner


class ContainerReader:
    """An open container. Records are verified when they are read, and stay valid as long as their arrays exist."""

    def __init__(self, path: Path, expected: FileRef | None = None) -> None:
        self.path = path
        self._records: dict[bytes, Record] = {}
        self._shared: _SharedEnvironment | None = None
        self._address_range: tuple[int, int] | None = None
        """The part of LMDB's mapping that has the records read so far."""
        with translate_os_errors("read", path, lmdb.Error):
            while not self._open_file(expected):
                pass

    def _open_file(self, expected: FileRef | None) -> bool:
        """Return False if the file was replaced or deleted meanwhile."""
        try:
            file = self.path.open("rb", buffering=0)
        except FileNotFoundError:
            raise MissingFileError(f"{self.path} is missing") from None
        with file:  # While it is open, no other file gets its inode.
            self._status = status = os.fstat(file.fileno())
            if expected is not None and status.st_size != expected.size:
                raise self.create_corruption_error(f"it has {status.st_size:,} bytes, expected {expected.size:,}")
            # A file without a manifest entry can be replaced at any time, so it is never kept open.
            is_copied = status.st_size <= MAX_UNMAPPED_SIZE or expected is None
            self.data = (
                file.readall() if is_copied else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False)
            )
            """The whole file, for checksums and backups."""
            self._read_trailer(expected)
            self._verify_tree()
            if is_copied:
                return self._copy_records()
            self._shared = _SharedEnvironment.acquire(self.path, status)
            return self._shared is not None

    def _verify_tree(self) -> None:
        if _compute_checksum(self.data, self._trailer.tree_ranges) != self._trailer.tree_checksum:
            raise self.create_corruption_error("checksum mismatch in its LMDB pages")
        self._next_tree_check = monotonic() + TREE_CHECK_INTERVAL_SECONDS

    def _read_trailer(self, expected: FileRef | None) -> None:
        if len(self.data) < FOOTER.size:
            raise self.create_corruption_error("it is truncated")
        self._data_size, version, checksum, magic = FOOTER.unpack(self.data[-FOOTER.size :])
        if magic != MAGIC:
            raise self.create_corruption_error("it is truncated, or is not a Verosim file")
        if _compute_checksum(self.data, [(self._data_size, len(self.data) - UNCHECKED_SIZE)]) != checksum:
            raise self.create_corruption_error("checksum mismatch in the trailer")
        if version < FORMAT_VERSION:
            raise OutdatedFormatError(f"{self.path} has format {version}; run `verosim upgrade {self.path.parent}`")
        if version > FORMAT_VERSION:
            raise IndexVersionError(f"{self.path} has format {version}, expected {FORMAT_VERSION}; upgrade Verosim")
        self.ref = FileRef(self.path.name, len(self.data), checksum)
        if expected is not None and self.ref != expected:
            raise self.create_corruption_error("it is not the file that the manifest references")
        self._trailer = msgspec.json.decode(self.data[self._data_size : -FOOTER.size], type=Trailer)

    def _copy_records(self) -> bool:
        if (shared := _SharedEnvironment.acquire(self.path, self._status)) is None:
            return False
        with self._begin_read(shared) as transaction:
            for key, value in transaction.cursor():
                key, record = bytes(key), np.frombuffer(bytes(value) + bytes(PADDING), np.uint8, len(value))
                self._verify_record(key, record.data)
                self._records[key.partition(b"\0")[0]] = record
        return True

    @contextmanager
    def _begin_read(self, shared: _SharedEnvironment) -> Iterator[lmdb.Transaction]:
        self.check_size()
        if self._shared and monotonic() > self._next_tree_check:
            self._verify_tree()
        try:
            with shared.environment.begin(buffers=True) as transaction:
                yield transaction
        except lmdb.Error as error:
            self.verify_checksums()  # LMDB also reads the header of a large record, which is not part of the tree.
            raise StorageError(f"cannot read {self.path}: {error}") from error

    def _verify_record(self, key: bytes, value: bytes | memoryview) -> None:
        if xxhash.xxh3_64_digest(value) != key[-CHECKSUM_SIZE:]:
            raise self.create_corruption_error(f"checksum mismatch in the record {key.partition(b'\0')[0].decode()!r}")

    def create_corruption_error(self, cause: str) -> DamagedIndexError:
        return DamagedIndexError(f"{self.path} is corrupt: {cause}")

    def check_size(self) -> None:
        """Detect truncation, since reading a mapping past the end of its file raises SIGBUS."""
        try:
            status = self.path.stat() if self._shared else self._status
        except FileNotFoundError:  # A later commit deleted it, so nothing can truncate it.
            return
        except OSError as error:  # `translate_os_errors` would cost more than the system call.
            raise StorageError(f"cannot read {self.path}: {error.strerror}") from error
        if status.st_size < len(self.data) and os.path.samestat(status, self._status):
            raise self.create_corruption_error(f"it was truncated from {len(self.data):,} bytes to {status.st_size:,}")

    def verify_checksums(self) -> None:
        """Verify every byte of the file, including the records that were verified earlier."""
        self.check_size()
        if _compute_checksum(self.data, [(0, self._data_size)]) != self._trailer.data_checksum:
            raise self.create_corruption_error("checksum mismatch")

    def check_integrity(self) -> None:
        """Verify the file, and then each record that LMDB lists."""
        self.verify_checksums()
        for name in self.iter_names():
            self.read_array(name)

    def iter_names(self) -> Iterator[str]:
        names = list(self._records)
        if self._shared is not None:
            with self._begin_read(self._shared) as transaction:
                names = [bytes(key).partition(b"\0")[0] for key in transaction.cursor().iternext(values=False)]
        return (name for name in map(bytes.decode, names) if name != MARKER_NAME)

    def read_array(self, name: str, dtype: DTypeLike = np.uint8) -> NDArray[Any]:
        """Return a verified, read-only, zero-copy view of a record. Each call verifies again, so keep the result."""
        prefix = name.encode()
        if self._shared is None and prefix in self._records:
            return self._records[prefix].view(dtype)
        if self._shared is not None:
            with self._begin_read(self._shared) as transaction:
                cursor = transaction.cursor()
                if cursor.set_range(prefix + b"\0") and (key := bytes(cursor.key())).startswith(prefix + b"\0"):
                    self._verify_record(key, view := memoryview(cursor.value()))
                    owner = _RecordOwner(view, self._shared)
                    if view.nbytes:
                        address = owner.__array_interface__["data"][0]
                        start, stop = self._address_range or (address, address)
                        self._address_range = min(start, address), max(stop, address + view.nbytes)
                    return np.asarray(owner).view(dtype)
        raise self.create_corruption_error(f"it has no record {name!r}")

    def release_pages(self) -> None:
        """Remove the file's pages from resident memory. Arrays stay valid, and the next access maps a page again."""
        if isinstance(self.data, mmap.mmap) and self._address_range and hasattr(mmap, "MADV_DONTNEED"):
            self.data.madvise(mmap.MADV_DONTNEED)
            start, stop = self._address_range
            start -= start % mmap.PAGESIZE
            ctypes.pythonapi.madvise(ctypes.c_void_p(start), ctypes.c_size_t(stop - start), mmap.MADV_DONTNEED)

    def read_json[Value](self, name: str, value_type: type[Value]) -> Value:
        try:
            return msgspec.json.decode(self.read_array(name).data, type=value_type)
        except msgspec.DecodeError as error:
            raise self.create_corruption_error(f"the record {name!r} is invalid") from error
