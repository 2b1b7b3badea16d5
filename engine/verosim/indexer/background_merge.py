"""One merge that runs without the write lock, and its reconciliation with the commits that happened meanwhile."""

from verosim.indexer.config import WriterConfig, create_executor
from verosim.indexer.segment_merger import merge_segments
from verosim.indexer.transaction import PendingSegments
from verosim.jit.bitsets import list_doc_ids
from verosim.reader.index_reader import IndexReader
from verosim.reader.segment_reader import SegmentReader
from verosim_storage.directory import MergeOutput


class BackgroundMerge:
    """Created and applied under the write lock, and run without it."""

    def __init__(self, config: WriterConfig, sources: list[SegmentReader]) -> None:
        self._config, self._sources = config, sources
        self.source_names = [segment.entry.file.name for segment in sources]
        self.output = MergeOutput(config.directory)
        self.result: SegmentReader | None = None

    def write_segment(self) -> None:
        """Use one thread, which leaves the other cores to searches."""
        self.result = merge_segments(self._config, self._sources, create_executor(1), container=self.output.container)

    def is_applicable(self, pending: PendingSegments) -> bool:
        """Whether `pending` differs from the state that the merge read only by deletions and by other segments."""
        current = {segment.entry.file.name: segment for segment in pending.segments}
        return (
            pending.config.settings == self._config.settings
            and all(name in current for name in self.source_names)
            and self.output.is_reserved
        )

    def apply_result(self, pending: PendingSegments) -> None:
        """Replace the sources by the result, without the documents that were deleted or replaced since it began."""
        assert self.result is not None
        current, reader = pending.get_segments(self.source_names), IndexReader(self._sources)
        merged, live_docs = self.result, IndexReader(current).live_docs
        if (live_docs & ~reader.live_docs).any():  # An earlier commit was restored, so the result lacks documents.
            return
        if len(deleted_doc_ids := list_doc_ids(reader.live_docs & ~live_docs)):
            # The sources had one live document for each external id, so the id identifies it in the result.
            doc_ids = IndexReader([merged]).find_doc_ids(reader.read_external_ids(deleted_doc_ids))
            merged = merged.with_deletions(doc_ids)
        pending.replace_segments(current, merged)
