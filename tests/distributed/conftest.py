"""One scheduler and two worker processes on loopback, for all of these tests."""

import logging

import dask.config
import pytest
from distributed import Client, LocalCluster

import verosim
from tests.distributed.corpus import generate_documents, write_json_lines


@pytest.fixture(scope="session")
def running_client():
    settings = {"distributed.scheduler.work-stealing": False, "distributed.nanny.pre-spawn-environ": {}}
    with dask.config.set(settings):
        cluster = LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        )
    client = Client(cluster, set_as_default=False)
    yield client
    client.close()
    cluster.close()


@pytest.fixture
def client(running_client):
    running_client.wait_for_workers(2, timeout=60)
    return running_client


@pytest.fixture(scope="session")
def corpus_path(tmp_path_factory):
    """A file with many duplicate ids."""
    return write_json_lines(tmp_path_factory.mktemp("corpus") / "corpus.jsonl", generate_documents(3000))


@pytest.fixture(scope="session")
def single_index(corpus_path, tmp_path_factory):
    index = verosim.Index.create(tmp_path_factory.mktemp("single"), "standard")
    index.load(corpus_path)
    return index


@pytest.fixture(scope="session")
def sharded_index(running_client, corpus_path, tmp_path_factory):
    with verosim.Index.create(
        tmp_path_factory.mktemp("sharded"), "standard", shards=3, cluster=running_client
    ) as index:
        index.load(corpus_path, memory="1MB")
        yield index
