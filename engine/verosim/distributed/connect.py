"""Converts the `cluster=` option to a connection. Dask is imported only if one is requested."""

from contextlib import ExitStack

lazy from distributed import Client

from verosim.errors import ParameterError
lazy from verosim.distributed.connection import Cluster

type ClusterOption = Client | str | None
"""A Dask client, a scheduler's address, or "local" for workers on this machine."""


def connect_cluster(cluster: ClusterOption, workers: int | None, cleanup: ExitStack | None = None) -> Cluster | None:
    """Register the connection's `close` with `cleanup`, unless that is None."""
    if workers is not None and cluster != "local":
        raise ParameterError("workers (--workers) is the size of a local cluster, so it needs cluster='local'")
    connection = None if cluster is None else Cluster(cluster, workers)
    if connection and cleanup:
        cleanup.callback(connection.close)
    return connection
