"""The benchmarks' options and fixtures."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from benchmarks.measurements import MEASUREMENTS_FILE_NAME, Environment, Measurement, Recorder, detect_environment
from benchmarks.peers.lucene import JvmPool
from benchmarks.tables import format_floor_report
from benchmarks.timing import InterleavedTimer
from benchmarks.workspace import Workspace

SESSION_MEASUREMENTS = pytest.StashKey[list[Measurement]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add_option = parser.getgroup("verosim", "Verosim's benchmarks").addoption
    add_option("--corpus", type=Path, help="the directory of passages.jsonl")
    add_option("--work", type=Path, help="the directory for derived corpora, indexes and measurements")
    add_option("--seed", type=int, default=0, help="the random seed of queries and filter values (default: 0)")
    add_option("--rebuild", action="store_true", help="rebuild Verosim's indexes, and keep the peers'")
    add_option("--time-slice", "--turn", type=float, default=0.35, help="seconds per task and round (default: 0.35)")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "x10: needs ten times the passages")
    config.stash[SESSION_MEASUREMENTS] = []


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
    if measurements := config.stash[SESSION_MEASUREMENTS]:
        terminalreporter.write_line(f"\n{format_floor_report(measurements)}")


@pytest.fixture(scope="session")
def workspace(pytestconfig: pytest.Config) -> Workspace:
    corpus_directory, work_directory = pytestconfig.getoption("corpus", None), pytestconfig.getoption("work", None)
    if corpus_directory is None or work_directory is None:
        pytest.skip("the benchmarks require --corpus and --work")
    return Workspace(corpus_directory, work_directory, pytestconfig.option.seed, pytestconfig.option.rebuild)


@pytest.fixture(scope="session")
def environment(workspace: Workspace, pytestconfig: pytest.Config) -> Environment:
    with workspace.get_corpus("passages").open("rb") as lines:
        return detect_environment(sum(1 for _ in lines), workspace.seed, pytestconfig.option.time_slice)


@pytest.fixture(scope="module")
def temp_directory(workspace: Workspace) -> Iterator[Path]:
    """A directory on the work directory's disk, because the system's temporary directory may be in memory."""
    with tempfile.TemporaryDirectory(prefix="temp-", dir=workspace.directory) as directory:
        yield Path(directory)
    os.sync()


@pytest.fixture(scope="module")
def jvm_pool(workspace: Workspace, pytestconfig: pytest.Config) -> Iterator[JvmPool]:
    pool = JvmPool(workspace.directory / "java.log", pytestconfig.option.time_slice)
    yield pool
    pool.close()


@pytest.fixture
def recorder(workspace: Workspace, environment: Environment, request: pytest.FixtureRequest) -> Recorder:
    path, section = workspace.directory / MEASUREMENTS_FILE_NAME, request.path.stem.removeprefix("test_")
    return Recorder(path, section, environment, request.config.stash[SESSION_MEASUREMENTS])


@pytest.fixture
def timer(workspace: Workspace, benchmark: BenchmarkFixture, pytestconfig: pytest.Config) -> InterleavedTimer:
    return InterleavedTimer(benchmark, pytestconfig.option.time_slice)
