"""Functions and plugins that the tests run on workers."""

import os
import time
from contextlib import contextmanager, suppress

from distributed import WorkerPlugin

from verosim.cancellation import SearchCancelledError, check_cancellation
from verosim.distributed import shard_cache


class KillWorkerOnce(WorkerPlugin):
    """Kills the first worker that finishes `task`, before it reports the result. The task's files remain."""

    def __init__(self, task, marker):
        self.task, self.marker = task, marker

    def transition(self, key, start, finish, **_):
        if finish == "memory" and self.task in key:
            with suppress(FileExistsError):
                self.marker.touch(exist_ok=False)
                os._exit(1)


@contextmanager
def kill_worker_after_task(client, task, marker):
    client.register_plugin(KillWorkerOnce(task, marker), name="kill-once")
    try:
        yield
    finally:
        client.wait_for_workers(2, timeout=60)
        client.unregister_worker_plugin("kill-once")
    assert marker.exists()


def get_open_readers(path):
    return {version.shard: id(entry[0]) for version, entry in shard_cache._readers.items() if version.path == path}


def count_open_versions(path):
    return sum(version.path == path for version in shard_cache._readers)


def run_until_cancelled(reader, started_marker, stopped_marker):
    started_marker.touch()
    try:
        for _ in range(3000):
            check_cancellation()
            time.sleep(0.01)
    except SearchCancelledError:
        stopped_marker.touch()
        raise


def get_process_id(reader):
    return os.getpid()
