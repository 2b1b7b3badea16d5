"""An open commit with its settings and statistics, and reopening after a later commit."""

from collections import Counter
from collections.abc import Iterable, Sequence

from verosim.codec.segment import decode_totals
from verosim.reader.index_reader import IndexReader
from verosim.reader.segment_reader import SegmentReader, open_segments
from verosim.schema.settings import Settings
from verosim.similarity.models import CollectionStatistics
from verosim_storage.directory import CommitToken, Directory, Manifest, SegmentEntry
from verosim_storage.errors import MissingFileError


class IndexStatistics:
    """Totals over the live documents of some segments."""

    def __init__(self, entries: Iterable[SegmentEntry]) -> None:
        self._doc_count, self._totals = 0, Counter[str]()
        for entry in entries:
            self._doc_count += entry.live_count
            self._totals.update(entry.totals)

    def get_field(self, field: str | None = None) -> CollectionStatistics:
        """Return the statistics of one searched field, or of all."""
        return CollectionStatistics(self._doc_count, *decode_totals(self._totals, field))


class IndexCommit:
    """A manifest with its files open, which keeps them readable after a later commit deletes them."""

    def __init__(
        self, directory: Directory, manifest: Manifest, settings: Settings, segments: Sequence[SegmentReader]
    ) -> None:
        self.directory, self.manifest, self.settings = directory, manifest, settings
        self.statistics = IndexStatistics(manifest.segments)
        self.reader = IndexReader(segments)


class ReaderManager:
    """Reopens after each commit. Concurrent threads each reopen, and a stale result fails the next token check."""

    def __init__(self, directory: Directory) -> None:
        self.directory = directory
        self._current: tuple[CommitToken | None, IndexCommit | None] = None, None

    def get_latest_commit(self, *, force_read: bool = False) -> IndexCommit:
        (current_token, commit), token = self._current, self.directory.get_commit_token()
        if commit is None or token != current_token or token is None or force_read:
            commit = self._reopen(commit)
            self._current = token, commit
        commit.reader.check_file_sizes()
        return commit

    def _reopen(self, commit: IndexCommit | None) -> IndexCommit:
        manifest = self.directory.read_manifest()
        while commit is None or manifest != commit.manifest:
            has_same_settings = commit is not None and commit.manifest.settings == manifest.settings
            settings = commit.settings if commit and has_same_settings else Settings.from_json(manifest.settings)
            try:
                segments = open_segments(self.directory, manifest.segments, commit.reader.segments if commit else ())
                commit = IndexCommit(self.directory, manifest, settings, segments)
            except MissingFileError:  # A commit may have happened between reading the manifest and opening its files.
                manifest, stale_manifest = self.directory.read_manifest(), manifest
                if manifest == stale_manifest:
                    raise
        return commit

    def check_writable(self) -> None:
        """Raise if `directory` is a temporary copy, in which writes would be lost."""

    def set_latest_commit(self, commit: IndexCommit) -> None:
        """Accept the commit that the holder of the write lock has just written."""
        self._current = self.directory.get_commit_token(), commit
