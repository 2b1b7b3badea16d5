"""The benchmarks' timer, and the fairness of the peers' setup."""

import subprocess
import sys

from benchmarks.peers import STOP_WORDS
from benchmarks.report import REPOSITORY_ROOT
from benchmarks.tasks import Task
from benchmarks.timing import InterleavedTimer
from verosim.analysis.analyzer import LUCENE_STOP_WORDS


def test_time_single_passes_interleaves_tasks_and_registers_each_with_pytest_benchmark(benchmark):
    calls, timer = [], InterleavedTimer(benchmark, 0)
    tasks = {name: Task(lambda n=name: calls.append(n), lambda n=name: calls.append(f"setup {n}")) for name in "ab"}
    durations = timer.time_single_passes(tasks, 2)
    assert calls == ["setup a", "a", "setup b", "b"] * 2
    assert {name: len(seconds) for name, seconds in durations.items()} == {"a": 2, "b": 2}
    assert {entry.name: entry.stats.data for entry in timer.entries.values()} == durations


def test_peer_stop_words_equal_those_of_lucene_english():
    assert sorted(STOP_WORDS) == sorted(LUCENE_STOP_WORDS.split())


def test_peer_modules_do_not_import_verosim():
    program = "import sys, benchmarks.peers, benchmarks.tasks; print('verosim' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=REPOSITORY_ROOT, text=True) == "False\n"
