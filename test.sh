#!/usr/bin/env bash
# Installs Verosim with its test tools into .venv, then lints, type-checks and tests it.
set -euo pipefail
cd -P "$(dirname "$0")"
. scripts/environment.sh
activate_environment
install_project ".[test]"
command -v chromium >/dev/null || echo "chromium is not on PATH, so the search page's browser tests will be skipped" >&2

ruff check .
ruff format --check .
mypy

pytest=(pytest --quiet --numprocesses 2 --dist loadfile)
# Kernels are compiled without bounds checks, so the search and merge tests also run once with them.
NUMBA_BOUNDSCHECK=1 "${pytest[@]}" tests/search tests/query tests/analysis tests/indexer/test_segment_merger.py
verosim warm
# These leave threads running, so they run in separate processes from the tests that fork.
"${pytest[@]}" tests/adapters tests/distributed tests/server
"${pytest[@]}" --ignore tests/adapters --ignore tests/distributed --ignore tests/server
