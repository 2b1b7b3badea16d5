import asyncio
import signal
import socket

import psutil
import pytest
from distributed import Client, LocalCluster, Security, rpc

import verosim
from tests.corpora import get_ids_and_scores
from tests.distributed.corpus import QUERIES
from verosim.cli.main import main
from verosim.distributed import connection
from verosim.errors import ClusterError


def get_listening_addresses(processes):
    return {entry.laddr for process in processes for entry in process.net_connections() if entry.status == "LISTEN"}


def test_local_cluster_listens_on_loopback_and_stops_on_close(single_index, sharded_index, client):
    current_process = psutil.Process()
    children, ports = set(current_process.children()), get_listening_addresses([current_process])
    with verosim.Index.open(sharded_index.path, cluster="local", workers=1) as index:
        results, worker_processes = index.search("w1 w5"), set(current_process.children()) - children
        assert len(worker_processes) == 1
        assert {address.ip for address in get_listening_addresses([current_process, *worker_processes]) - ports} == {
            "127.0.0.1"
        }
        assert list(index._cluster._client.run(signal.getsignal, signal.SIGINT).values()) == [signal.SIG_IGN]
    assert not psutil.wait_procs(worker_processes, timeout=10)[1]
    assert get_listening_addresses([current_process]) == ports
    expected = single_index.search("w1 w5")
    assert (get_ids_and_scores(results), results.documents, results.total) == (
        get_ids_and_scores(expected),
        expected.documents,
        expected.total,
    )


def test_local_cluster_accepts_only_clients_with_its_certificate(sharded_index):
    async def get_identity(address, security):
        async with rpc(address, connection_args=security.get_connection_args("client"), timeout=0.5) as server:
            return await server.identity()

    with verosim.Index.open(sharded_index.path, cluster="local", workers=1) as index:
        client = index._cluster._client
        trusted, untrusted = client.security, Security.temporary()
        untrusted.tls_ca_file = trusted.tls_ca_file  # The client trusts the server, so it is the server that rejects.
        (worker,) = client.scheduler_info()["workers"].items()
        for address in (client.scheduler.address, worker[0], worker[1]["nanny"]):
            assert "id" in asyncio.run(get_identity(address, trusted))
            for scheme, security in (("tcp", Security()), ("tls", untrusted)):
                with pytest.raises(OSError):
                    asyncio.run(get_identity(address.replace("tls", scheme), security))
        assert index.search("w1").ids


def test_close_leaves_caller_client_open(sharded_index, client):
    verosim.Index.open(sharded_index.path, cluster=client).close()
    assert client.submit(abs, -1).result() == 1


@pytest.mark.parametrize(
    "options",
    [{"cluster": "locl"}, {"cluster": ""}, {"cluster": 8786}, {"workers": 2}, {"cluster": "local", "workers": 0}],
)
def test_create_rejects_invalid_cluster_before_creating_directory(tmp_path, options):
    with pytest.raises(verosim.ParameterError):
        verosim.Index.create(tmp_path / "index", **options)
    assert not (tmp_path / "index").exists()


def test_open_reports_unreachable_scheduler_address(sharded_index, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_TIMEOUT", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ClusterError, match=f"cannot reach a Dask scheduler at {address}"):
            verosim.Index.open(sharded_index.path, cluster=address)


def test_search_raises_without_workers_or_with_closed_client(sharded_index, monkeypatch):
    monkeypatch.setattr(connection, "WORKER_TIMEOUT", 0)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=0, **options) as empty_cluster, Client(empty_cluster, set_as_default=False) as client:
        index = verosim.Index.open(sharded_index.path, cluster=client)
        with pytest.raises(ClusterError, match="no worker"):
            index.search("w1")
    with pytest.raises(ClusterError, match="closed"):
        index.search("w1")


def test_commands_print_same_output_as_for_single_index(single_index, corpus_path, client, tmp_path, capfd):
    def run_command(*arguments):
        assert main(list(map(str, arguments))) == 0
        return capfd.readouterr().out

    index, cluster, topics = tmp_path / "index", ("--cluster", client.scheduler.address), tmp_path / "topics.tsv"
    topics.write_text("".join(f"{i}\t{text}\n" for i, text in enumerate(QUERIES) if text))
    assert f"{len(single_index):,} added" in run_command(
        "index", index, corpus_path, "--analyzer", "standard", "--shards", 2, *cluster
    )
    for command, *arguments in [
        ("run", topics, "--feedback", "rm3"),
        ("search", "w1 w9", "--json", "--count", "--facet", "lang", "--posterior", "--explain"),
    ]:
        assert run_command(command, index, *arguments, *cluster) == run_command(command, single_index.path, *arguments)
    assert sorted(run_command("export", index, *cluster).split("\n")) == sorted(
        run_command("export", single_index.path).split("\n")
    )
    assert "is valid" in run_command("check", index, *cluster)
    run_command("backup", index, tmp_path / "backup", *cluster)
    assert run_command("stats", tmp_path / "backup") == run_command("stats", index, *cluster)


def test_index_command_leaves_no_index_after_failed_first_load(client, tmp_path, capfd):
    (source := tmp_path / "a.jsonl").write_text('{"id": "1", "text": "a"}\n{truncated\n')
    assert main(["index", str(tmp_path / "index"), str(source), "--cluster", client.scheduler.address]) == 1
    assert "a.jsonl:2" in capfd.readouterr().err
    assert not (tmp_path / "index").exists()
