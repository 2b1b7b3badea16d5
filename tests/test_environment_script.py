"""scripts/environment.sh, the set-up of demo.sh and test.sh."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parent.parent / "scripts/environment.sh"
VERSION = "{}.{}".format(*sys.version_info)


def activate_environment(directory, python=sys.executable):
    command = 'set -euo pipefail; cd -P .; . "$0"; activate_environment; python -c "import sys; print(sys.prefix)"'
    environment = os.environ | {"PYTHON": python}
    return subprocess.run(
        ["bash", "-c", command, SCRIPT], cwd=directory, env=environment, capture_output=True, text=True
    )


@pytest.fixture
def project(tmp_path):
    """A project whose .venv has another version of Python."""
    (tmp_path / ".python-version").write_text(f"{VERSION}\n")
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/activate").write_text(f"VIRTUAL_ENV={tmp_path}/.venv\n")
    (tmp_path / ".venv/bin/python").write_text("#!/bin/sh\necho 3.9\n")
    (tmp_path / ".venv/bin/python").chmod(0o755)
    return tmp_path


def test_activate_environment_replaces_another_version_and_then_reuses_it(project):
    for expected_creation in (True, False):
        process = activate_environment(project)
        assert process.stdout == f"{project / '.venv'}\n", process.stderr
        assert ("Creating .venv" in process.stderr) == expected_creation


def test_activate_environment_names_the_missing_version_and_keeps_the_old_environment(project):
    process = activate_environment(project, python=str(project / ".venv/bin/python"))
    assert process.returncode == 1
    assert f"requires Python {VERSION}" in process.stderr
    assert (project / ".venv/bin/python").exists()
