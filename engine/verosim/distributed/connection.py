"""A connection to a Dask cluster, which assigns shards to workers and runs calls. Dask schedules and retries them."""

import logging
import os
import pickle
import re
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any
from uuid import uuid4

from verosim.distributed.calls import RemoteCall
from verosim.errors import ClusterError, ParameterError, VerosimError
from verosim.extras import require_extra
from verosim.specs import validate_integer

with require_extra("dask", "a cluster"):
    import dask.config
    import distributed

ADDRESS_PATTERN = re.compile(r"(\w+://)?[^\s/]+:[0-9]{1,5}")
LOOPBACK = "127.0.0.1"
MAX_LOCAL_WORKERS = 512
CONNECT_TIMEOUT, WORKER_TIMEOUT, POLL_INTERVAL = 10, 60, 0.5
"""In seconds."""
EVENT_TOPIC = "verosim"
LOCAL_CLUSTER_CONFIG = {
    # A shard stays on its worker, and a load's next task goes to the first idle worker.
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.worker-saturation": 1.0,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    # Dask's default makes malloc return each batch's memory to the system, and leaks into this process's environment.
    "distributed.nanny.pre-spawn-environ": {},
}


class Cluster:
    """Closes the client and the workers that it started, but not a client that the caller passed."""

    def __init__(self, cluster: object, workers: int | None) -> None:
        self._process_id, self._is_closed, self._lock = os.getpid(), False, threading.Lock()
        self._assignment_inputs: object = None
        self._assignments: dict[int, str] = {}
        with ExitStack() as resources:
            self._client: Any = _create_client(cluster, workers, resources)
            with self._translate_errors():
                self.address: str = self._client.scheduler.address
            self._resources = resources.pop_all()

    @property
    def is_open(self) -> bool:
        """False in a forked child, which has none of the client's threads."""
        return not self._is_closed and self._process_id == os.getpid()

    def close(self) -> None:
        if self.is_open:
            self._is_closed = True
            self._resources.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            if self._client.status != "running":
                raise ClusterError("the Dask client is closed, or has lost its scheduler")
            yield
        except VerosimError:
            raise
        except distributed.KilledWorker as error:
            raise ClusterError(
                f"every worker that ran {error.task} died, the last at {error.last_worker.address}. They may be "
                "out of memory; start them with --memory-limit 0, since Dask counts mapped files against its limit"
            ) from error
        except (Exception, CancelledError) as error:
            raise ClusterError(f"the cluster failed: {type(error).__name__}: {error}") from error

    def get_thread_counts(self) -> dict[str, int]:
        """Return each worker's thread count, after waiting up to `WORKER_TIMEOUT` for the first worker."""
        deadline = time.monotonic() + WORKER_TIMEOUT
        while True:
            with self._translate_errors():
                if thread_counts := self._client.nthreads():
                    return dict(thread_counts)
            if time.monotonic() > deadline:
                raise ClusterError(f"the scheduler at {self.address} has had no worker for {WORKER_TIMEOUT} s")
            time.sleep(POLL_INTERVAL / 5)

    def get_shard_assignments(self, shard_count: int) -> dict[int, str]:
        inputs = shard_count, self.get_thread_counts()
        with self._lock:
            if inputs != self._assignment_inputs:
                self._assignment_inputs, self._assignments = inputs, assign_shards(*inputs, self._assignments)
            return self._assignments

    def submit_call(self, call: RemoteCall[Any], *, worker: str | None = None, priority: int = 0) -> Any:
        """Return a future. If `worker` dies, Dask runs the call on another."""
        restrictions = {"workers": [worker], "allow_other_workers": True} if worker else {}
        key = f"verosim-{call.name.strip('_')}-{uuid4().hex}"
        with self._translate_errors():
            return self._client.submit(RemoteCall.run_on_worker, call, key=key, priority=priority, **restrictions)

    def wait_for_futures(self, futures: Sequence[Any], on_poll: Callable[[], None] | None = None) -> None:
        for future in futures:
            while not future.done():
                with self._translate_errors(), suppress(TimeoutError):
                    future.exception(POLL_INTERVAL)
                    break
                self.get_thread_counts()  # Dask would wait for a worker without a timeout.
                if on_poll:
                    on_poll()

    def gather_outcomes(self, futures: Sequence[Any], on_poll: Callable[[], None] | None = None) -> list[Any]:
        """Return each call's result or `VerosimError`, for `unwrap_outcome`."""
        self.wait_for_futures(futures, on_poll)
        with self._translate_errors():
            return list(map(pickle.loads, self._client.gather(list(futures))))

    def read_events(self) -> list[Any]:
        """Return the most recent messages of `publish_event`."""
        with self._translate_errors():
            return [message for _, message in self._client.get_events(EVENT_TOPIC)]


def assign_shards(shard_count: int, thread_counts: Mapping[str, int], previous: Mapping[int, str]) -> dict[int, str]:
    """Assign shards to workers in proportion to their threads, and move as few as possible.

    Without `previous` assignments the result depends only on the workers, so separate clients agree.
    """
    previous_counts, quotas, assignments = Counter(previous.values()), Counter[str](), {}
    for _ in range(shard_count):
        quotas[min(thread_counts, key=lambda w: ((quotas[w] + 1) / thread_counts[w], -previous_counts[w], w))] += 1
    for shard in range(shard_count):
        if shard in previous and quotas[previous[shard]]:
            assignments[shard] = previous[shard]
            quotas[previous[shard]] -= 1
    unassigned = [shard for shard in range(shard_count) if shard not in assignments]
    return assignments | dict(zip(unassigned, sorted(quotas.elements()), strict=True))


def publish_event(message: object) -> None:
    """Send `message` from a worker to the clients."""
    distributed.get_worker().log_event(EVENT_TOPIC, message)


def create_cancellation_predicate() -> Callable[[], bool]:
    """On a worker, return a test of whether the client released the current task, which Dask does not interrupt."""
    worker: Any = distributed.get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    return lambda: bool(task.state == "cancelled")


def dask_setup(worker: object) -> None:
    """Dask calls this in each local worker. Ctrl-C signals the whole process group, but the caller may handle it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _create_client(cluster: object, workers: int | None, resources: ExitStack) -> Any:
    connect: Any = distributed.Client
    if cluster == "local":
        workers = None if workers is None else validate_integer("workers", workers, 1, MAX_LOCAL_WORKERS)
        local_cluster = resources.enter_context(_start_local_cluster(workers or os.process_cpu_count() or 1))
        return resources.enter_context(closing(connect(local_cluster, set_as_default=False, direct_to_workers=True)))
    if isinstance(cluster, distributed.Client):
        if cluster.asynchronous or cluster.status != "running":
            raise ParameterError("cluster must be a Dask client that is open and synchronous")
        return cluster
    if not (isinstance(cluster, str) and ADDRESS_PATTERN.fullmatch(cluster)):
        raise ParameterError(f"cluster must be 'local', 'tcp://HOST:PORT' or a Dask client, got {cluster!r:.80}")
    try:
        return resources.enter_context(closing(connect(cluster, set_as_default=False, timeout=CONNECT_TIMEOUT)))
    except Exception as error:
        raise ClusterError(f"cannot reach a Dask scheduler at {cluster}: {error.__cause__ or error}") from error


def _start_local_cluster(worker_count: int) -> Any:
    with require_extra("dask", "a local cluster"):
        import cryptography  # noqa: F401 (Dask generates the certificate with it)
    start_cluster: Any = distributed.LocalCluster
    try:
        with dask.config.set(LOCAL_CLUSTER_CONFIG):
            return start_cluster(
                n_workers=worker_count,
                threads_per_worker=1,
                host=LOOPBACK,
                security=True,  # Mutual TLS with a new key, because every user of the machine can reach loopback.
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": f"{LOOPBACK}:0"},  # Otherwise it still binds port 8787.
                memory_limit=0,
                preload=[__name__],
                silence_logs=logging.CRITICAL,
            )
    except Exception as error:
        raise ClusterError(
            f"cannot start local workers ({error}). Each one imports the main script, "
            'so a script must keep its work under `if __name__ == "__main__":`'
        ) from error
