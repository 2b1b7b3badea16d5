"""Flips bits in index files and truncates them. benchmarks/fault_injection.py runs a thousand trials."""

import io
import os
import random
import shutil
from collections import Counter
from functools import partial

import verosim
from tests.corpora import build_index, generate_zipf_queries, generate_zipf_texts, get_ids_and_scores
from tests.files import flip_bit
from tests.subprocesses import run_in_child
from verosim_storage.container import MAX_UNMAPPED_SIZE, ContainerReader
from verosim_storage.directory import MANIFEST_FILE_NAME

RECORD_HEADER_SIZE = 16
CORRUPTION_LAYOUTS = {"small": (300, False), "mapped": (20_000, False), "lean": (30_000, True)}
"""The document count, and whether the index is lean."""


class CorruptionHarness:
    """An index with several segments and deletions, and the results of operations that read all of its structures."""

    def __init__(self, directory, layout):
        (doc_count, self.lean), self.directory = CORRUPTION_LAYOUTS[layout], directory
        texts, self.record_extents = generate_zipf_texts(doc_count), {}
        documents = [{"id": id, "text": text, "year": len(text) % 50} for id, text in texts.items()]
        self.ids, self.index = list(texts), build_index(directory / "intact", documents[30:], lean=self.lean)
        with self.index.writer() as writer:
            writer.add_many(documents[:40])
            writer.delete(self.ids[::9])
        self.expected_results = [operation(self.index) for operation in self.iter_operations()]
        assert layout == "small" or max(path.stat().st_size for path in self.index.path.iterdir()) > MAX_UNMAPPED_SIZE
        self.index.check()
        # Load the merge kernels before forking.
        self.compact_and_search(verosim.Index.open(shutil.copytree(self.index.path, directory / "warm-up")))

    def iter_operations(self):
        def create_search(query, **options):
            return lambda index: get_ids_and_scores(index.search(query, **options))

        yield len
        yield from (create_search(query, k=k) for query in generate_zipf_queries(6) for k in (5, 300))
        yield create_search("w5 w2900", k=50, rank_all=True, model="absolute-discount")
        yield lambda index: index.score("w0 w3", self.ids[1::90]).tolist()
        if not self.lean:
            yield create_search('"w0 w1" +w2', k=100, syntax="simple")
            yield create_search("w1 w9", where={"year": {"lt": 9}})
            yield lambda index: [index.get(id) for id in self.ids[:: len(self.ids) // 20]]
            yield lambda index: (index.export(stream := io.BytesIO()), hash(stream.getvalue()))

    def compact_and_search(self, index):
        index.compact()
        return get_ids_and_scores(index.search(generate_zipf_queries(6)[0], k=5))

    def create_corrupt_copy(self, rng, truncate):
        """Copy the index and corrupt one file. Return its path and the type of corruption."""
        copy = self.directory / "corrupt"
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(self.index.path, copy, copy_function=os.link)
        segments = sorted(self.index.path.glob("*.segment"), key=lambda path: path.stat().st_size)
        source = rng.choice(
            [*segments, *segments[-1:] * 6, *self.index.path.glob("*.deletions"), self.index.path / MANIFEST_FILE_NAME]
        )
        target, size = copy / source.name, source.stat().st_size
        target.unlink()
        shutil.copy(source, target)
        offset = rng.choice([rng.randrange(size), rng.randrange(size), size - rng.randrange(1, 1200)])
        if source.suffix == ".segment" and rng.random() < 0.7:  # `Index.open` verifies only the small records.
            start, length = rng.choice(self.list_record_extents(source))
            offset = start + (rng.randrange(-RECORD_HEADER_SIZE, 0) if rng.random() < 0.1 else rng.randrange(length))
        if truncate:
            os.truncate(target, rng.choice([offset, offset & -4096, 0]))
            return target, "truncations"
        flip_bit(target, offset, rng.randrange(8))
        return target, "bit flips"

    def list_record_extents(self, path):
        if path not in self.record_extents:
            container = ContainerReader(path)
            records = (container.read_array(name).tobytes() for name in container.iter_names())
            self.record_extents[path] = [(container.data.rindex(record), len(record)) for record in records if record]
        return self.record_extents[path]

    def verify_detection(self, corrupt_path):
        """Assert that each operation returns the expected result or raises an error that names `corrupt_path`."""

        def try_operation(operation, expected, argument):
            try:
                actual = operation(argument)
            except verosim.DamagedIndexError as error:
                assert str(corrupt_path) in str(error)
                return False
            assert actual == expected, "wrong result"
            return True

        if not try_operation(lambda directory: bool(verosim.Index.open(directory)), True, corrupt_path.parent):
            return Counter(["detected by open"])
        index, counts = verosim.Index.open(corrupt_path.parent), Counter(["detected by check"])
        for operation, expected in zip(self.iter_operations(), self.expected_results, strict=True):
            has_succeeded = try_operation(operation, expected, index)
            counts["correct results" if has_succeeded else "corruption errors"] += 1
            # An aborted search leaves no state in the thread's buffers or in the reader.
            assert has_succeeded or (
                operation(self.index) == expected and not try_operation(operation, expected, index)
            )
        assert not try_operation(verosim.Index.check, None, index), "check missed the corruption"
        try_operation(self.compact_and_search, self.expected_results[1], index)
        return counts


def run_corruption_trials(directory, layout, trial_count, seed):
    harness, rng, counts = CorruptionHarness(directory, layout), random.Random(seed), Counter()
    for trial_index in range(trial_count):
        path, corruption_type = harness.create_corrupt_copy(rng, truncate=trial_index % 5 == 4)
        counts += run_in_child(partial(harness.verify_detection, path))
        counts.update([corruption_type, f"in {path.suffix} files"])
    return counts
