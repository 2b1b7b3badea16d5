"""The scripts in docs/examples."""

import json
import subprocess
import sys
from pathlib import Path

EXTRACT_DOCSTRINGS = Path(__file__).parent.parent / "docs/examples/extract_docstrings.py"
MODULE = '''# coding: latin-1
"""Café module."""
raise SystemExit("imported")
class Pool:
    """A pool."""
    async def submit(self):
        """Submit a task."""
        def local():
            """Local."""
    def _private(self):
        """Private."""
    def undocumented(self): ...
if True:
    def run():
        """First."""
else:
    def run():
        """Second."""
'''


def test_extract_docstrings_prints_each_public_docstring_without_importing(tmp_path):
    for name in ("package/__init__.py", "site-packages/other.py", "test/test_pool.py"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(MODULE, encoding="latin-1")
    (tmp_path / "invalid.py").write_text("def (")
    process = subprocess.run([sys.executable, EXTRACT_DOCSTRINGS, tmp_path], capture_output=True, text=True, check=True)
    assert list(map(json.loads, process.stdout.splitlines())) == [
        {"id": "package", "text": "Café module.", "kind": "module", "package": "package"},
        {"id": "package.Pool", "text": "A pool.", "kind": "class", "package": "package"},
        {"id": "package.Pool.submit", "text": "Submit a task.", "kind": "method", "package": "package"},
        {"id": "package.run", "text": "First.", "kind": "function", "package": "package"},
    ]
    assert "invalid.py" in process.stderr
