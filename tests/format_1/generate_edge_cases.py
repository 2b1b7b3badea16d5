"""Write the format-1 fixtures `imported-ciff` and `interrupted-load`.

The committed fixtures were written by release 1.0, and must never be regenerated with a later release:

    python tests/format_1/generate_edge_cases.py OUTPUT_DIRECTORY
"""

import json
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

import verosim
from verosim.formats.ciff import CiffHeader, write_ciff

CIFF_LENGTHS = {"a": 9, "b": 6000, "empty": 0, "no-terms": 40, "deleted": 7}
CIFF_POSTINGS = {"Upper Case": {0: 2, 4: 1}, "the": {0: 1, 1: 5000, 4: 2}, "unique": {4: 1}, "\U0010ffffx": {1: 15}}
UNUSUAL_RECORDS = [
    b'{ "text" : "spaced \\u0041\\/" ,  "id":"z", "n": 1.50, "big": 123456789012345678901234567890}',
    b'{"id": 7, "TEXT": ["one", 2, null, true], "n": "text", "n": {"a.b": [[1], {}]}, "": 1e300}',
    b'{"id": "no-text", "n": [1, "a", null], "date": "2020-02-30", "nul\\u0000": "\\u0000"}',
    b'{"id": "%b", "title": 3.5, "%b": "%b"}' % (b"i" * 4000, b"k" * 600, b"v" * 600),
    b'{"id": "a", "text": "nested", "deep": %b1%b}' % (b"[" * 98, b"]" * 98),
]


def write_load_input(path):
    records = ({"id": f"d{i}", "text": "w1 w2 " * 100 + f"only{i}"} for i in range(1000))
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path


def write_imported_index(path, input_directory):
    header = CiffHeader(len(CIFF_POSTINGS), len(CIFF_LENGTHS), len(CIFF_POSTINGS), len(CIFF_LENGTHS), 6056, 1211.2)
    lists = [(term, np.array([*tfs]), np.array([*tfs.values()])) for term, tfs in CIFF_POSTINGS.items()]
    write_ciff(input_directory / "input.ciff", header, lists, [(i, *row) for i, row in enumerate(CIFF_LENGTHS.items())])
    index = verosim.Index.create(path, "pretokenized", lean=True)
    index.import_ciff(input_directory / "input.ciff")
    index.delete("deleted")


def write_interrupted_load(path, input_directory):
    def interrupt_after_checkpoint(*_):
        if (path / "unfinished-load.lmdb").exists():
            raise KeyboardInterrupt

    (input_directory / "unusual.jsonl").write_bytes(b"\n".join(UNUSUAL_RECORDS))
    index = verosim.Index.create(path, "standard")
    index.load(input_directory / "unusual.jsonl")
    with suppress(KeyboardInterrupt):
        index.load(write_load_input(input_directory / "input.jsonl"), memory="1MB", progress=interrupt_after_checkpoint)


if __name__ == "__main__":
    for name, write_index in {
        "imported-ciff": write_imported_index,
        "interrupted-load": write_interrupted_load,
    }.items():
        with tempfile.TemporaryDirectory() as directory:
            write_index(Path(sys.argv[1], name), Path(directory))
        for lock_file in Path(sys.argv[1], name).glob("*.lock"):
            lock_file.unlink()
