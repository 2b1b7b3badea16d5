"""Kills upgrades, and corrupts format-1 indexes. benchmarks/fault_injection.py runs hundreds of trials."""

import io
import os
import random
import shutil
import time
from collections import Counter
from functools import partial
from pathlib import Path

import pytest

import verosim
from tests.corpora import get_ids_and_scores
from tests.files import flip_bit, list_unreferenced_files, read_directory_tree
from tests.subprocesses import start_child
from verosim.migration.upgrade import is_outdated
from verosim_storage.directory import Directory

FIXTURE_DIRECTORY = Path(__file__).parent.parent / "format_1"
UPGRADE_LAYOUTS = ["english-full", "english-lean", "french-sharded", "porter-lean-sharded"]


def copy_fixture(name, path):
    shutil.rmtree(path, ignore_errors=True)
    return shutil.copytree(FIXTURE_DIRECTORY / name, path)


def read_index_files(path):
    return {name: data for name, data in read_directory_tree(path).items() if name.suffix != ".lock"}


def summarize_contents(index):
    """Return the terms, every document's score, and the stored documents in order."""
    terms, stream = index.terms(), io.BytesIO()
    if not index.settings.lean:
        index.export(stream)
    results = index.search([term.term for term in terms[::10]], len(index), rank_all=True)
    return terms, get_ids_and_scores(results), stream.getvalue()


class UpgradeHarness:
    """Compares with an uninterrupted upgrade, which tests/test_format_1.py compares with release 1.0."""

    def __init__(self, directory, name):
        self.name, self.path = name, directory / name
        self.original_files = read_index_files(self.restore_fixture())
        self.expected = summarize_contents(verosim.Index.open(self.path))

    def restore_fixture(self):
        return copy_fixture(self.name, self.path)

    def verify_recovery(self):
        """Assert that the index is the old one or the new one, and that a retry leaves no other file."""
        was_outdated = is_outdated(Directory(self.path))
        if was_outdated:
            assert self.original_files.items() <= read_index_files(self.path).items()
        assert verosim.upgrade_index(self.path, timeout=0) == was_outdated
        assert summarize_contents(verosim.Index.open(self.path)) == self.expected
        assert list_unreferenced_files(self.path) == []
        return was_outdated


def kill_upgrades(directory, name, kill_count, seed):
    def run_upgrade(memory, send):
        send(None)
        verosim.upgrade_index(harness.path, memory=memory)

    harness, rng, counts, durations = UpgradeHarness(directory, name), random.Random(seed), Counter(), {}
    for memory in ("1MB", "1GB"):  # The small budget flushes and merges several segments.
        verosim.upgrade_index(harness.restore_fixture(), memory=memory)  # Loads the kernels before forking.
        harness.restore_fixture()
        with start_child(partial(run_upgrade, memory)) as child:
            child.receive()
            start_time = time.perf_counter()
            child.receive()
            durations[memory] = time.perf_counter() - start_time
    for _ in range(kill_count):
        harness.restore_fixture()
        memory = rng.choice([*durations])
        with start_child(partial(run_upgrade, memory)) as child:
            child.receive()
            time.sleep(rng.uniform(0, 1.1 * durations[memory]))
            child.kill()
        has_new_files = read_index_files(harness.path).keys() != harness.original_files.keys()
        if harness.verify_recovery():
            counts["upgrade kills before the commit" + ", with leftover files" * has_new_files] += 1
        else:
            counts["upgrade kills after the commit"] += 1
        counts["upgrade kills"] += 1
    return counts


def corrupt_outdated_indexes(directory, name, trial_count, seed):
    """Every byte of format 1 has a checksum, so every trial must be detected, and must change no file."""
    rng, counts = random.Random(seed), Counter()
    for trial_index in range(trial_count):
        paths = sorted(copy_fixture(name, directory / name).iterdir())
        (path,) = rng.choices(paths, [path.stat().st_size ** 0.5 for path in paths])
        size = path.stat().st_size
        offset = rng.choice([rng.randrange(size), size - rng.randrange(1, 1200), size - rng.randrange(1, 33)])
        if trial_index % 5 == 4:
            os.truncate(path, rng.choice([offset, offset & -4096, 0]))
        else:
            flip_bit(path, offset, rng.randrange(8))
        corrupt_files = read_index_files(path.parent)
        with pytest.raises(verosim.DamagedIndexError, match=path.name):
            verosim.Index.open(path.parent)
        assert read_index_files(path.parent) == corrupt_files
        counts[f"format-1 {'truncations' if trial_index % 5 == 4 else 'bit flips'}, detected by open"] += 1
    return counts
