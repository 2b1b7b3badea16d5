"""Compiles every kernel by running each operation on a small index."""

import io
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from verosim.formats.runs import write_run
from verosim.index import Index
from verosim.migration.format_1_postings import decode_format_1_postings
from verosim.search.top_docs import TopDocs, merge_top_docs


def compile_kernels() -> None:
    # There are enough distinct words to resize the term hash.
    documents = [
        {"id": str(i), "title": "b", "text": f"a b a é word{i}", "number": i % 7, "tags": ["x", f"t{i}"]}
        for i in range(300)
    ]
    with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        full_index = Index.create(Path(directory, "full"), "standard")
        with full_index.writer() as writer:
            writer.add_many(documents)
        _run_searches(full_index)
        full_index.delete("0")
        full_index.compact()
        full_index.check()
        full_index.export_ciff(ciff_path := Path(directory, "export.ciff"))
        full_index.export(json_lines_path := Path(directory, "export.jsonl"))
        lean_index = Index.create(Path(directory, "lean"), "standard", lean=True)
        for _ in range(2):  # The second import deduplicates.
            lean_index.import_ciff(ciff_path)
        lean_index.load(json_lines_path)
    no_bytes = np.empty(0, np.uint8)
    decode_format_1_postings(no_bytes, no_bytes, np.zeros(1, np.int64), 0, 0)  # Only upgrades read format 1.


def _run_searches(index: Index) -> None:
    results = index.search('"a b" wor* ward1~ é', syntax="simple", where={"number": {"gt": 3}}, preset="accurate")
    results.snippets()
    results.facets("tags")
    results[0].explain()
    index.search("a b", dependence="sdm", sort="number")
    index.search("+a +word1", syntax="simple")
    index.search("a", field_weights={"title": 2})
    index.estimate_two_stage("a b", 10)
    write_run(io.BytesIO(), ["1"], [results], "warm")
    merge_top_docs([TopDocs(results.packed_ids, results.scores)] * 2, 1)  # Only cluster clients merge.
