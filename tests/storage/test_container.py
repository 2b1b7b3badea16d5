import gc
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import lmdb
import numpy as np
import pytest

from tests.files import flip_bit, locate_record
from tests.subprocesses import run_in_child
from verosim_storage import container
from verosim_storage.container import MAX_UNMAPPED_SIZE, ContainerReader, ContainerWriter
from verosim_storage.errors import DamagedIndexError, StorageError

RNG = np.random.default_rng(0)
LARGE_VALUES = {"a": RNG.bytes(MAX_UNMAPPED_SIZE), "b": RNG.bytes(100_000), "c": b"small"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "container"


def write_container(path, values):
    writer = ContainerWriter(path)
    for name, value in values.items():
        writer.put(name, value)
    return writer.finish()


def test_values_of_every_size_round_trip_and_are_readable_by_lmdb(path, monkeypatch):
    monkeypatch.setattr(container, "COMMIT_SIZE", 50_000)
    rng = np.random.default_rng(0)
    sizes = [0, 1, 2000, 2030, 4080, 4081, 4096, 1 << 16, 3_000_000, *rng.integers(0, 3000, 600)]
    values = {f"value/{i}": rng.bytes(size) for i, size in enumerate(sizes)}
    reader = ContainerReader(path, write_container(path, values))
    assert {name: reader.read_array(name).tobytes() for name in reader.iter_names()} == values
    reader.check_integrity()
    del reader
    with lmdb.open(str(path), subdir=False, readonly=True, lock=False) as database, database.begin() as transaction:
        records = {key.partition(b"\0")[0].decode(): value for key, value in transaction.cursor()}
    assert values.items() <= records.items()


def test_verify_checksums_detects_a_flipped_bit_at_any_offset(path):
    size = write_container(path, {"name": b"value"}).size
    for offset in [*range(0, size, 97), *range(size - 1100, size)]:
        flip_bit(path, offset, offset % 8)
        with pytest.raises(DamagedIndexError, match=str(path)):
            ContainerReader(path).verify_checksums()
        flip_bit(path, offset, offset % 8)


def test_read_array_verifies_only_the_record_that_it_reads(path):
    file = write_container(path, LARGE_VALUES)
    flip_bit(path, locate_record(path, "b") + 50_000)
    reader = ContainerReader(path, file)
    assert reader.read_array("a").tobytes() == LARGE_VALUES["a"]
    for _ in range(2):
        with pytest.raises(DamagedIndexError, match="checksum mismatch in the record 'b'"):
            reader.read_array("b")


@pytest.mark.parametrize("is_open", [False, True])
def test_read_array_is_correct_or_raises_after_a_flip_in_any_page_header(path, monkeypatch, is_open):
    def flip_and_read():
        for page in sorted({*range(0, 4 * 4096, 4096), *(start & -4096 for start in starts), last_page}):
            for offset in (*range(page, page + 160, 3), *range(page + 4000, page + 4096, 3)):
                reader = ContainerReader(path, file) if is_open else None
                flip_bit(path, offset, offset % 8)
                with suppress(DamagedIndexError):
                    reader = reader or ContainerReader(path, file)
                    assert {name: reader.read_array(name).tobytes() for name in LARGE_VALUES} == LARGE_VALUES
                flip_bit(path, offset, offset % 8)

    monkeypatch.setattr(container, "TREE_CHECK_INTERVAL_SECONDS", -1)
    file = write_container(path, LARGE_VALUES)
    starts, last_page = [locate_record(path, name) for name in LARGE_VALUES], (file.size & -4096) - 4096
    run_in_child(flip_and_read)


def test_reader_detects_a_footer_with_any_data_size(path):
    file = write_container(path, {"value": bytes(2 * container.SCAN_SIZE)})
    with path.open("r+b") as stream:
        stream.seek(-container.FOOTER.size, os.SEEK_END)
        stream.write((123).to_bytes(8, "little"))
    with pytest.raises(DamagedIndexError, match="trailer"):
        ContainerReader(path, file)


def test_reader_opens_again_if_the_file_is_replaced_after_verification(tmp_path, monkeypatch):
    def replace_then_open(*args, **kwargs):
        monkeypatch.undo()
        (tmp_path / "new").replace(tmp_path / "manifest")
        return lmdb.open(*args, **kwargs)

    write_container(tmp_path / "manifest", {"value": b"old"})
    new_file = write_container(tmp_path / "new", {"value": b"new"})
    monkeypatch.setattr(lmdb, "open", replace_then_open)
    reader = ContainerReader(tmp_path / "manifest")
    assert (reader.read_array("value").tobytes(), reader.ref.checksum) == (b"new", new_file.checksum)


def test_readers_share_one_descriptor_until_their_last_array_is_released(path):
    def count_descriptors():
        return sum(os.path.realpath(link) == str(path.resolve()) for link in Path("/dev/fd").iterdir())

    file = write_container(path, LARGE_VALUES)
    arrays = [ContainerReader(path, expected).read_array("a") for expected in (file, file, None)]
    assert count_descriptors() == 1
    arrays.clear()
    assert count_descriptors() == 0


def test_readers_open_and_close_concurrently_and_after_a_fork(path):
    def read_records(_):
        return all(ContainerReader(path, file).read_array("c").tobytes() == b"small" for _ in range(50))

    file = write_container(path, LARGE_VALUES)
    with ThreadPoolExecutor(4) as executor:
        assert all(executor.map(read_records, range(4)))
    readers = [ContainerReader(path, file)]
    assert run_in_child(lambda: (readers.pop().read_array("a").tobytes(), read_records(0))) == (LARGE_VALUES["a"], True)
    assert readers[0].read_array("b").tobytes() == LARGE_VALUES["b"]


def test_read_array_raises_if_the_mapped_file_was_truncated(path):
    reader = ContainerReader(path, write_container(path, {"value": bytes(MAX_UNMAPPED_SIZE)}))
    os.truncate(path, 4096)

    def read_value():
        with pytest.raises(DamagedIndexError, match="was truncated"):
            reader.read_array("value")

    run_in_child(read_value)


def test_reader_rejects_a_valid_file_that_replaced_the_expected_one(tmp_path):
    expected = write_container(tmp_path / "first", {"value": b"1"})
    write_container(tmp_path / "second", {"value": b"2"})
    with pytest.raises(DamagedIndexError, match="not the file that the manifest references"):
        ContainerReader((tmp_path / "second").replace(tmp_path / "first"), expected)


def test_read_array_result_outlives_its_reader_and_its_file(path):
    array = ContainerReader(path, write_container(path, {"value": np.arange(100_000)})).read_array("value", np.int64)
    path.unlink()
    gc.collect()
    assert np.array_equal(array, np.arange(100_000))


def test_put_after_close_raises_and_creates_no_file(path):
    writer = ContainerWriter(path)
    writer.close()
    with pytest.raises(StorageError, match="closed"):
        writer.put("value", bytes(container.COMMIT_SIZE))
    assert not path.exists()
