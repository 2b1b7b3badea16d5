"""The shards of one commit on a cluster."""

import pickle
from collections.abc import Callable, Iterable
from copy import replace
from pathlib import Path
from typing import Concatenate

import msgspec

from verosim.cancellation import SearchCancelledError, check_cancellation
from verosim.distributed.calls import RemoteCall, unwrap_outcome
from verosim.distributed.connection import Cluster
from verosim.distributed.shard_cache import ShardVersion, run_shard_task
from verosim.reader.index_reader import IndexReader
from verosim.reader.reader_manager import IndexCommit
from verosim.tools.check_index import check_index
from verosim_storage.directory import Directory, Manifest
from verosim_storage.errors import MissingFileError


def group_by_shard[Item](pairs: Iterable[tuple[int, Item]]) -> dict[int, list[Item]]:
    """Group (shard, item) pairs in shard order, keeping the order of each shard's items."""
    groups: dict[int, list[Item]] = {}
    for shard, item in pairs:
        groups.setdefault(shard, []).append(item)
    return dict(sorted(groups.items()))


class ClusterShards:
    is_distributed = True

    def __init__(self, cluster: Cluster, commit: IndexCommit) -> None:
        self._cluster, self._commit = cluster, commit
        self._local_readers: dict[int, IndexReader] = {}
        self._versions = [
            ShardVersion(commit.directory.path, shard, msgspec.json.encode(entries))
            for shard, entries in group_by_shard((entry.shard, entry) for entry in commit.manifest.segments).items()
        ]

    def map[**P, Result](
        self, task: Callable[Concatenate[IndexReader, P], Result], /, *args: P.args, **kwargs: P.kwargs
    ) -> list[Result]:
        cluster, versions = self._cluster, self._versions
        if not (versions and cluster.is_open):  # Results stay readable after their index is closed.
            return [task(self._commit.reader, *args, **kwargs)]
        check_cancellation()
        workers = cluster.get_shard_assignments(self._commit.settings.shards)
        data = pickle.dumps((task, args, kwargs), pickle.HIGHEST_PROTOCOL)
        futures = [cluster.submit_call(RemoteCall(run_shard_task, v, data), worker=workers[v.shard]) for v in versions]
        try:
            outcomes = cluster.gather_outcomes(futures, check_cancellation)
        except SearchCancelledError:
            for future in futures:
                future.release()
            raise
        for i, outcome in enumerate(outcomes):
            if isinstance(outcome, MissingFileError):
                outcomes[i] = task(self._get_fallback_reader(versions[i].shard, outcome), *args, **kwargs)
        return list(map(unwrap_outcome, outcomes))

    def _get_fallback_reader(self, shard: int, error: MissingFileError) -> IndexReader:
        """Return this process's reader of a shard whose files a later commit deleted before its worker opened them."""
        commit = self._commit
        if shard not in self._local_readers:
            if commit.manifest.files <= commit.directory.read_manifest().files:
                raise MissingFileError(f"{error} on a worker; every worker must have the whole index at that path")
            self._local_readers[shard] = IndexReader([s for s in commit.reader.segments if s.entry.shard == shard])
        return self._local_readers[shard]


class _ShardDirectory(Directory):
    """A directory whose manifest lists only the segments of one shard."""

    def __init__(self, path: Path, shard: int) -> None:
        super().__init__(path)
        self._shard = shard

    def read_manifest(self) -> Manifest:
        manifest = super().read_manifest()
        return replace(manifest, segments=tuple(entry for entry in manifest.segments if entry.shard == self._shard))


def check_shards(cluster: Cluster, path: Path, shard_count: int) -> None:
    futures = [
        cluster.submit_call(RemoteCall(check_index, _ShardDirectory(path, shard)), worker=worker)
        for shard, worker in cluster.get_shard_assignments(shard_count).items()
    ]
    for outcome in cluster.gather_outcomes(futures):
        unwrap_outcome(outcome)
