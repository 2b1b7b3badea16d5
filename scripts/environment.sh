# Shared set-up for demo.sh and test.sh, which source this file from the repository's root.

is_required_python() {
    [ "$("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)" = "$(cat .python-version)" ]
}

# Prints the command of an interpreter with the version in .python-version. $PYTHON replaces the search.
find_python() {
    local version candidate candidates
    version=$(cat .python-version)
    if [ -n "${PYTHON:-}" ]; then
        candidates=("$PYTHON")
    else
        candidates=("python$version" python3 python "$(uv python find --system "$version" 2>/dev/null || true)")
    fi
    for candidate in "${candidates[@]}"; do
        if is_required_python "$candidate"; then
            # The base interpreter, because the candidate may belong to the .venv that is about to be replaced.
            "$candidate" -c 'import sys; print(sys._base_executable)'
            return
        fi
    done
    echo "Verosim requires Python $version, but ${PYTHON:+PYTHON=}${PYTHON:-each interpreter on PATH} is another version or does not run." >&2
    echo "Install it from https://www.python.org/downloads/ or with 'uv python install $version', or set PYTHON to its path." >&2
    return 1
}

# Creates .venv, unless it has the required Python and was created at this path, and activates it.
activate_environment() {
    local python
    if ! is_required_python .venv/bin/python || ! grep -qsF "$PWD/.venv" .venv/bin/activate; then
        python=$(find_python) || return
        echo "Creating .venv with $python" >&2
        "$python" -m venv --clear .venv || return
    fi
    . .venv/bin/activate
    unset PYTHONDONTWRITEBYTECODE
}

# Installs the requirement $1, such as ".[test]", into the active environment in editable mode.
install_project() {
    if [ ! -x .venv/bin/uv ]; then
        python -m pip --version >/dev/null 2>&1 || python -m ensurepip >/dev/null
        python -m pip install --quiet --disable-pip-version-check uv
    fi
    echo "Installing $1 into .venv" >&2
    uv pip install --quiet --python .venv/bin/python --editable "$1"
}
