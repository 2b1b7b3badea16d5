import csv
import gzip
import io
import json
import sys
from dataclasses import replace
from itertools import count

import pandas
import pytest

import verosim
from tests.distributed.corpus import (
    dump_index,
    generate_documents,
    get_rankings,
    list_unreferenced_files,
    write_json_lines,
)
from tests.distributed.worker_functions import kill_worker_after_task
from verosim.distributed import load_tasks
from verosim.distributed.calls import RemoteCall, unwrap_outcome
from verosim.distributed.connection import Cluster
from verosim.errors import ClusterError

FEW_SHARDS, MANY_SHARDS = 2, 5
"""Shard counts below and above `MAX_SHARDS_WITHOUT_SPILLS`."""


@pytest.fixture
def create_empty_index(tmp_path):
    indexes = count()
    return lambda **settings: verosim.Index.create(tmp_path / f"index-{next(indexes)}", "standard", **settings)


def normalize_summary(summary):
    return replace(summary, seconds=0, reject_file=summary.reject_file and summary.reject_file.read_text())


@pytest.fixture
def compare_loads(client, create_empty_index):
    def load_and_compare(*sources, shards=FEW_SHARDS, settings=(), **options):
        local_index = create_empty_index(**dict(settings))
        sharded_index = create_empty_index(shards=shards, **dict(settings))
        summary = sharded_index.load(*sources, cluster=client, memory="1MB", **options)
        assert normalize_summary(summary) == normalize_summary(local_index.load(*sources, **options))
        assert dump_index(sharded_index) == dump_index(local_index)
        assert (sharded_index.stats().generation, list_unreferenced_files(sharded_index)) == (1, set())
        sharded_index.check()
        return summary

    return load_and_compare


@pytest.mark.parametrize("shards", [1, FEW_SHARDS, MANY_SHARDS])
@pytest.mark.parametrize("policy", ["replace", "skip"])
def test_load_resolves_duplicate_ids_in_input_order(compare_loads, corpus_path, shards, policy):
    summary = compare_loads(corpus_path, shards=shards, on_duplicate=policy)
    assert summary.replaced + summary.skipped > 500


@pytest.mark.parametrize("shards", [FEW_SHARDS, MANY_SHARDS])
def test_load_builds_lean_index(compare_loads, corpus_path, shards):
    assert compare_loads(corpus_path, shards=shards, settings={"lean": True}).read == 3000


def test_load_reads_compressed_tabular_and_text_files_in_order(compare_loads, corpus_path, tmp_path):
    directory = tmp_path / "input"
    directory.mkdir()
    (directory / "a.jsonl.gz").write_bytes(gzip.compress(corpus_path.read_bytes()))
    pandas.DataFrame(generate_documents(900, 1)).to_parquet(directory / "b.parquet", row_group_size=100)
    with (directory / "c.tsv").open("w") as file:
        csv.writer(file, delimiter="\t").writerows(
            [("id", "text"), *((d["id"], d["text"]) for d in generate_documents(900, 2))]
        )
    (directory / "d.txt").write_text("w1 w2")
    (directory / ".hidden").touch()
    assert compare_loads(directory).passed_over


@pytest.mark.parametrize("generate_ids", [False, True])
def test_load_keeps_line_numbers_of_rejects_and_generated_ids(compare_loads, tmp_path, generate_ids):
    records = generate_documents(2500)
    for line in range(5, 2500, 97):
        records[line], records[line + 1] = '{"id": "truncated', {"text": "w1 nameless"}
    files = [write_json_lines(tmp_path / name, records) for name in ("a.jsonl", "b.jsonl")]
    assert compare_loads(files, on_error="skip", generate_ids=generate_ids).rejected == (52 if generate_ids else 104)


def test_load_reads_stdin_in_source_order(client, create_empty_index, corpus_path, tmp_path, monkeypatch):
    piped = write_json_lines(tmp_path / "piped.jsonl", generate_documents(2000, 1))
    last = write_json_lines(tmp_path / "last.jsonl", generate_documents(500, 2))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(piped.read_bytes()))))
    local_index, sharded_index = create_empty_index(), create_empty_index(shards=FEW_SHARDS, cluster=client)
    assert normalize_summary(sharded_index.load(corpus_path, "-", last, memory="1MB")) == normalize_summary(
        local_index.load(corpus_path, piped, last)
    )
    assert dump_index(sharded_index) == dump_index(local_index)


def test_load_progress_is_monotonic_and_ends_at_total(client, create_empty_index, corpus_path):
    reports = []
    create_empty_index(shards=FEW_SHARDS).load(
        corpus_path, cluster=client, memory="1MB", progress=lambda *totals: reports.append(totals)
    )
    assert len(reports) > 1
    assert reports == sorted(reports)
    assert reports[-1] == (3000, corpus_path.stat().st_size, corpus_path.stat().st_size)


@pytest.mark.parametrize("shards", [FEW_SHARDS, MANY_SHARDS])
def test_later_commits_update_shards_and_are_visible_atomically(
    client, create_empty_index, corpus_path, tmp_path, shards
):
    local_index, sharded_index = create_empty_index(), create_empty_index(shards=shards, cluster=client)
    reader, observed_counts = verosim.Index.open(sharded_index.path), set()
    update_path = write_json_lines(tmp_path / "more.jsonl", generate_documents(2500, 1))
    for index in (local_index, sharded_index):
        index.load(corpus_path, memory="1MB")
    initial_count = len(reader)
    summary = sharded_index.load(update_path, memory="1MB", progress=lambda *_: observed_counts.add(len(reader)))
    assert normalize_summary(summary) == normalize_summary(local_index.load(update_path))
    assert observed_counts == {initial_count}
    for index in (local_index, sharded_index):
        index.delete(where={"lang": "pt"})
        with index.writer() as writer:
            writer.add_many(generate_documents(50, 2))
            writer.delete([f"d{i}" for i in range(200)])
        index.load(corpus_path, on_duplicate="skip")
    assert dump_index(sharded_index) == dump_index(reader) == dump_index(local_index)
    assert get_rankings(sharded_index, feedback="rm3") == get_rankings(local_index, feedback="rm3")
    sharded_index.check()


@pytest.mark.parametrize(
    ("invalid_lines", "settings"),
    [({1500: "{truncated", 2900: "{truncated"}, {}), ({}, {"text_fields": ["text", "absent"]})],
    ids=["the first bad record", "a field that no split has"],
)
def test_load_raises_same_input_error_and_leaves_no_files(
    client, create_empty_index, tmp_path, invalid_lines, settings
):
    source = write_json_lines(
        tmp_path / "a.jsonl", [invalid_lines.get(i, record) for i, record in enumerate(generate_documents(3000))]
    )
    with pytest.raises(verosim.InputError) as expected:
        create_empty_index(**settings).load(source)
    index = create_empty_index(shards=FEW_SHARDS, cluster=client, **settings)
    with pytest.raises(verosim.InputError) as raised:
        index.load(source, memory="1MB")
    assert (str(raised.value), len(index), list_unreferenced_files(index)) == (str(expected.value), 0, set())


def test_load_accepts_text_field_present_in_one_split(compare_loads, tmp_path):
    source = write_json_lines(tmp_path / "a.jsonl", [*generate_documents(3000), {"id": "last", "note": "w1"}])
    assert compare_loads(source, settings={"text_fields": ["text", "note"]}).fields == ("text", "note")


def test_load_with_fail_policy_detects_duplicate_across_tasks(client, create_empty_index, tmp_path):
    records = [record | {"id": str(i % 2999)} for i, record in enumerate(generate_documents(3000))]
    index = create_empty_index(shards=FEW_SHARDS, cluster=client)
    with pytest.raises(verosim.InputError, match="the id '0' is already in use"):
        index.load(write_json_lines(tmp_path / "a.jsonl", records), on_duplicate="fail", memory="1MB")
    assert (len(index), list_unreferenced_files(index)) == (0, set())


def test_interrupted_load_stops_tasks_and_leaves_no_files(client, create_empty_index, corpus_path):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    index = create_empty_index(shards=FEW_SHARDS)
    with pytest.raises(KeyboardInterrupt):
        index.load(corpus_path, cluster=client, memory="1MB", progress=raise_interrupt)
    assert (len(index), list_unreferenced_files(index)) == (0, set())


def test_load_rejects_resume(client, create_empty_index, corpus_path):
    with pytest.raises(verosim.ParameterError, match="cannot be resumed"):
        create_empty_index().load(corpus_path, cluster=client, resume=True)


@pytest.mark.parametrize(("shards", "task"), [(FEW_SHARDS, "read_partition"), (MANY_SHARDS, "index_spills")])
def test_load_survives_worker_death(compare_loads, client, corpus_path, tmp_path, shards, task):
    with kill_worker_after_task(client, task, tmp_path / "died"):
        assert compare_loads(corpus_path, shards=shards).read == 3000


def test_repeated_or_late_task_adds_no_documents(client, create_empty_index, single_index, corpus_path, monkeypatch):
    calls, submit = [], Cluster.submit_call

    def submit_twice(cluster, call, **options):
        calls.append(call)
        unwrap_outcome(*cluster.gather_outcomes([submit(cluster, call, **options)]))
        return submit(cluster, call, **options)

    index = create_empty_index(shards=MANY_SHARDS)
    with monkeypatch.context() as patch:
        patch.setattr(Cluster, "submit_call", submit_twice)
        assert index.load(corpus_path, cluster=client, memory="1MB").read == 3000
    cluster = Cluster(client, None)
    for call in {call.name: call for call in calls}.values():
        with pytest.raises(ClusterError, match="does not see this load's files"):
            unwrap_outcome(*cluster.gather_outcomes([cluster.submit_call(call)]))
    assert (dump_index(index), list_unreferenced_files(index)) == (dump_index(single_index), set())


def test_load_rejects_file_modified_after_planning(client, create_empty_index, tmp_path, monkeypatch):
    source, submit = write_json_lines(tmp_path / "a.jsonl", generate_documents(50)), Cluster.submit_call

    def modify_and_submit(cluster, call, **options):
        source.write_text(json.dumps({"id": "new", "text": "w1"}))
        return submit(cluster, call, **options)

    monkeypatch.setattr(Cluster, "submit_call", modify_and_submit)
    with pytest.raises(verosim.InputError, match="has changed"):
        create_empty_index().load(source, cluster=client)


def test_remote_call_rejects_worker_with_other_version(client):
    cluster, call = Cluster(client, None), RemoteCall(load_tasks.count_split_lines, None, [])
    call._version = "0.1"
    with pytest.raises(ClusterError, match=r"must have Verosim 0\.1"):
        unwrap_outcome(*cluster.gather_outcomes([cluster.submit_call(call)]))
