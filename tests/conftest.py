import logging
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import verosim
from tests.corpora import build_index

os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "False"
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_directory():
    """The directory of external collections and format samples."""
    if "VEROSIM_TEST_DATA" not in os.environ:
        pytest.skip("VEROSIM_TEST_DATA is not set to the directory of external test data")
    return Path(os.environ["VEROSIM_TEST_DATA"])


@pytest.fixture
def create_index(tmp_path):
    """A factory of indexes. Each one is checked for integrity at teardown."""
    indexes = []

    def build_and_register(documents, **settings):
        indexes.append(build_index(tmp_path / f"index-{len(indexes)}", documents, **settings))
        return indexes[-1]

    yield build_and_register
    for index in indexes:
        verosim.Index.open(index.path).check()


@pytest.fixture
def caplog(caplog):
    """pytest also attaches its handler to Dask's logger, where a running cluster's `silence_logs` raises its level."""
    caplog.handler.setLevel(logging.NOTSET)
    return caplog
