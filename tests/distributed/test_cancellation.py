import pytest

from tests.distributed.worker_functions import run_until_cancelled
from verosim.cancellation import SearchCancelledError, cancellation_predicate


def test_cancellation_stops_running_shard_tasks(sharded_index, client, tmp_path):
    started, stopped = tmp_path / "started", tmp_path / "stopped"
    with cancellation_predicate.set(started.exists), pytest.raises(SearchCancelledError):
        sharded_index._get_searcher().shards.map(run_until_cancelled, started, stopped)
    # Each worker has one thread, so these tasks start only after the cancelled ones have ended.
    client.gather([client.submit(int, workers=[worker], pure=False) for worker in client.nthreads()])
    assert stopped.exists()
