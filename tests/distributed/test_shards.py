import os
import pickle
import shutil

import pytest

import verosim
from tests.corpora import MODELS, build_index, get_ids_and_scores
from tests.distributed.corpus import QUERIES, get_rankings
from tests.distributed.worker_functions import (
    count_open_versions,
    get_open_readers,
    get_process_id,
    kill_worker_after_task,
)
from verosim.distributed.connection import Cluster, assign_shards

SIMPLE_QUERIES = ["w12* w3", "w1234~1", "w77~2 -w1", '+"w0 w1" w5', "title:w3 w9", '"w1 w0"~3']
INDRI_QUERIES = [
    "#combine(#od2(w0 w1) #uw8(w2 w5) w9)",
    "#weight(0.3 #wsyn(0.7 w3 0.1 w40) 0.7 #syn(w8 w900))",
    "#combine(#1(w2900 w2901) w4.title nonsense)",
    "#or(w5 #not(w1))",
    "#max(w30 w31)",
    "#filreq(w2 #combine(w6 w7))",
]


@pytest.fixture
def index_copy(sharded_index, client, tmp_path):
    """A sharded index that no worker has opened."""
    with verosim.Index.open(shutil.copytree(sharded_index.path, tmp_path / "copy"), cluster=client) as index:
        yield index


@pytest.mark.parametrize("model", [None, *MODELS], ids=str)
def test_search_matches_single_index_for_every_model(single_index, sharded_index, model):
    for rank_all in (False, True):
        assert get_rankings(sharded_index, model=model, rank_all=rank_all) == get_rankings(
            single_index, model=model, rank_all=rank_all
        )


@pytest.mark.parametrize(
    ("queries", "options"),
    [
        (QUERIES, {"prior": "length"}),
        (QUERIES, {"prior": "weight"}),
        (QUERIES, {"where": {"year": {"gte": 2000}, "lang": "es"}}),
        (QUERIES, {"sort": "-year"}),
        (QUERIES, {"sort": "lang", "offset": 7}),
        (QUERIES, {"offset": 20}),
        (QUERIES, {"dependence": "sdm"}),
        (QUERIES, {"field_weights": {"title": 3}}),
        (QUERIES, {"feedback": "rm3"}),
        (QUERIES, {"feedback": "rm3", "model": "bm25"}),
        (QUERIES, {"preset": "accurate"}),
        ([{"w1": 0.3, "w50": 2}, ["w4", "w4"]], {}),
        (SIMPLE_QUERIES, {"syntax": "simple"}),
        (INDRI_QUERIES, {"syntax": "indri"}),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_search_matches_single_index_for_every_option(single_index, sharded_index, queries, options):
    expected = get_rankings(single_index, queries, **options)
    assert sum(bool(ids) for ids, _ in expected) >= len(queries) - 3
    assert get_rankings(sharded_index, queries, **options) == expected


@pytest.mark.parametrize(
    ("query", "options"),
    [
        ("w3 w25 nonsense", {}),
        ("w12* w40~1", {"syntax": "simple", "prior": "weight"}),
        (INDRI_QUERIES[1], {"syntax": "indri"}),
    ],
)
def test_results_methods_match_single_index(single_index, sharded_index, query, options):
    def collect_outputs(index):
        results = index.search(query, where={"year": {"lt": 2010}}, **options)
        return (
            (results.total, results.facets("lang"), results.facets("year", 5), results.posteriors.tolist()),
            (results.documents, results.snippets(60), results[0].explain(), results[9].explain()),
            index.score(query, iter(results.ids[::-1]), **options).tolist(),
        )

    assert collect_outputs(sharded_index) == collect_outputs(single_index)


def test_id_lookups_match_single_index(single_index, sharded_index):
    for id in single_index.search("w1", 4).ids:
        assert id in sharded_index
        assert sharded_index.get(id) == single_index.get(id)
        assert get_ids_and_scores(sharded_index.more_like_this(id)) == get_ids_and_scores(
            single_index.more_like_this(id)
        )
    assert (sharded_index.get("none"), "none" in sharded_index, sharded_index.fields()) == (
        None,
        False,
        single_index.fields(),
    )


def test_vocabulary_and_estimates_match_single_index(single_index, sharded_index):
    def collect_outputs(index):
        return (
            (index.term_statistics("w5"), index.terms("w1"), index.terms(order="df", limit=50)),
            (index.postings("w40", positions=True), index.estimate_mu(), index.estimate_two_stage("w1 w70", 50)),
        )

    assert collect_outputs(sharded_index) == collect_outputs(single_index)


def test_search_handles_empty_shards_and_empty_index(client, tmp_path, create_index):
    with verosim.Index.create(tmp_path / "index", "standard", shards=8, cluster=client) as index:
        assert (index.search("a").ids, index.search("a").total, index.search_many([])) == ([], 0, [])
        with index.writer() as writer:
            writer.add({"id": "1", "text": "a b"})
        assert get_ids_and_scores(index.search("a")) == get_ids_and_scores(create_index({"1": "a b"}).search("a"))


@pytest.mark.parametrize("options", [{}, {"preset": "accurate"}])
def test_search_many_round_trip_count_is_independent_of_batch_size(sharded_index, monkeypatch, options):
    round_trips, gather_outcomes = [], Cluster.gather_outcomes
    monkeypatch.setattr(Cluster, "gather_outcomes", lambda *args: round_trips.append(1) or gather_outcomes(*args))
    sharded_index.search("w90", **options)
    single_query_count = len(round_trips)
    sharded_index.search_many([f"w{i}" for i in range(900, 1040)], 1000, threads=4, **options)
    assert len(round_trips) == 2 * single_query_count
    assert options or single_query_count == 2


def test_shard_stays_open_on_one_worker_across_clients(index_copy, client):
    index_copy.search("w1")
    open_readers = client.run(get_open_readers, index_copy.path)
    assert sorted(map(len, open_readers.values())) == [1, 2]
    with pickle.loads(pickle.dumps(index_copy)) as other:
        assert get_rankings(other) == get_rankings(index_copy)
    assert client.run(get_open_readers, index_copy.path) == open_readers


def test_workers_evict_old_shard_versions(index_copy, client):
    for _ in range(8):
        index_copy.delete(index_copy.search("w1", 9).ids)
    assert sum(client.run(count_open_versions, index_copy.path).values()) == 2 * 3


def test_assign_shards_moves_only_shards_of_lost_worker():
    before = assign_shards(9, dict.fromkeys("abc", 1), {})
    after = assign_shards(9, dict.fromkeys("ac", 1), before)
    assert {shard for shard in before if before[shard] != after[shard]} == {3, 4, 5}
    assert sorted(assign_shards(9, dict.fromkeys("acd", 1), after).values()) == list("aaacccddd")
    assert sorted(assign_shards(4, {"a": 3, "b": 1}, {}).values()) == list("aaab")


def test_search_many_survives_worker_death(single_index, sharded_index, client, tmp_path):
    with kill_worker_after_task(client, "run_shard_task", tmp_path / "died"):
        assert get_rankings(sharded_index) == get_rankings(single_index)
    assert get_rankings(sharded_index) == get_rankings(single_index)


def test_search_propagates_worker_error_unchanged(client, tmp_path):
    local_index = build_index(tmp_path / "index", [{"id": "a", "text": "x", "rank": -1}], shards=2)
    with pytest.raises(verosim.QueryError) as expected:
        local_index.search("x", prior="rank")
    with pytest.raises(verosim.QueryError) as raised:
        verosim.Index.open(local_index.path, cluster=client).search("x", prior="rank")
    assert str(raised.value) == str(expected.value)


def test_missing_segment_file_raises_corruption_error(index_copy, client):
    missing_path = min(index_copy.path.glob("*.segment"))
    missing_path.unlink()
    for operation in (
        lambda: index_copy.search("w1"),
        index_copy.check,
        lambda: verosim.Index.open(index_copy.path, cluster=client),
    ):
        with pytest.raises(verosim.DamagedIndexError, match=missing_path.name):
            operation()


def test_check_detects_corruption_on_workers(index_copy):
    index_copy.check()
    corrupt_path = max(index_copy.path.glob("*.segment"))
    data = bytearray(corrupt_path.read_bytes())
    data[len(data) // 2] ^= 1
    corrupt_path.write_bytes(data)
    with pytest.raises(verosim.DamagedIndexError, match=corrupt_path.name):
        index_copy.check()


@pytest.mark.parametrize("commit_count", [1, 99])
def test_search_many_returns_results_of_its_commit_despite_concurrent_commits(
    single_index, index_copy, monkeypatch, commit_count
):
    local_index = verosim.Index.open(index_copy.path)
    get_assignments = Cluster.get_shard_assignments
    deleted_counts = []

    def commit_and_get_assignments(*args):
        if len(deleted_counts) < commit_count:
            deleted_counts.append(local_index.delete(local_index.search("w1", 9).ids))
            local_index.compact()
        return get_assignments(*args)

    with monkeypatch.context() as patch:
        patch.setattr(Cluster, "get_shard_assignments", commit_and_get_assignments)
        assert get_rankings(index_copy, iter(QUERIES)) == get_rankings(single_index)
    assert deleted_counts[0] == 9
    assert get_rankings(index_copy) == get_rankings(local_index) != get_rankings(single_index)


def test_snapshot_returns_full_results_after_its_files_are_deleted(single_index, index_copy):
    opened_snapshot = index_copy.snapshot()
    opened_snapshot.search("w1")
    index_copy.delete(single_index.search("w1", 9).ids)
    index_copy.compact()
    unopened_snapshot, expected = index_copy.snapshot(), get_rankings(verosim.Index.open(index_copy.path))
    index_copy.delete(where={"lang": "es"})
    index_copy.compact()
    assert get_rankings(opened_snapshot) == get_rankings(single_index)
    assert get_rankings(unopened_snapshot) == expected


def test_map_falls_back_to_caller_only_for_shard_with_deleted_files(single_index, index_copy):
    index_copy.compact()
    snapshot = index_copy.snapshot()
    index_copy.delete(single_index.search("w1", 1).ids)
    index_copy.compact()
    process_ids = snapshot._get_searcher().shards.map(get_process_id)
    assert (len(process_ids), process_ids.count(os.getpid())) == (3, 1)
    for options in ({}, {"preset": "accurate"}, {"sort": "-year"}):
        assert get_rankings(snapshot, **options) == get_rankings(single_index, **options)
