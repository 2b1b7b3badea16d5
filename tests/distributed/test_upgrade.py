import pytest

import verosim
from tests.migration.upgrade_harness import UpgradeHarness, summarize_contents
from verosim.migration.upgrade import is_outdated
from verosim_storage.directory import Directory


@pytest.mark.parametrize("is_writable", [True, False])
def test_open_on_a_cluster_reads_a_format_1_index(client, tmp_path, monkeypatch, is_writable):
    harness = UpgradeHarness(tmp_path, "french-sharded")
    monkeypatch.setattr("verosim.index.is_writable", lambda _: is_writable)
    with verosim.Index.open(harness.restore_fixture(), cluster=client) as index:
        assert summarize_contents(index) == harness.expected
        assert index._get_searcher().shards.is_distributed == is_writable
        index.check()
    assert is_outdated(Directory(harness.path)) != is_writable
