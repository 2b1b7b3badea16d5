"""Reads files and tables into batches of validated documents.

`split_planner` lists the splits, `split_stream` decodes one to UTF-8, the reader of its format yields `RawBatch`es,
and `batch_reader` passes those to the document parser.
"""

from verosim.ingest.batch_reader import read_batches, read_object_batches
from verosim.ingest.options import ReadOptions
from verosim.ingest.split_planner import plan_splits
from verosim.ingest.splits import SkippedFile, Split

__all__ = ["ReadOptions", "SkippedFile", "Split", "plan_splits", "read_batches", "read_object_batches"]
