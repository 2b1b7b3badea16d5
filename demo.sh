#!/usr/bin/env bash
# Installs Verosim into .venv, indexes the standard library's docstrings into demo-index, and searches them.
set -euo pipefail
cd -P "$(dirname "$0")"
. scripts/environment.sh
activate_environment
install_project .

# Prints the comment $1 and the search command, then runs it.
show_search() {
    local argument command="verosim search demo-index"
    printf '\n# %s\n' "$1"
    shift
    for argument; do
        [[ $argument =~ ^[[:alnum:]=:._-]+$ ]] && command+=" $argument" || command+=" '$argument'"
    done
    printf '$ %s\n' "$command"
    verosim search demo-index "$@"
}

printf '\n# Index every docstring of the standard library.\n'
echo '$ python docs/examples/extract_docstrings.py | verosim index demo-index -'
rm -rf demo-index
python docs/examples/extract_docstrings.py | verosim index demo-index -

show_search "Search with plain text. A score is the log-probability of the query under the document's language model." \
    "count hashable items" -k 3
show_search "Bayes' rule turns the scores into probabilities over all documents." \
    "find close matches for a misspelled word" -k 3 --posterior
show_search "Require a phrase, exclude a word, and count the hits by package." \
    '+"context manager" -async' --syntax simple -k 3 --count --facet package
show_search "Filter on a stored field." \
    "read and write zip archives" --where '{"kind": "class"}' -k 3
show_search "Explain a score term by term." \
    "least recently used cache" -k 1 --explain

printf '\nThe index is ready for your own queries:\n  %q search %q "parse a URL"\n' "$PWD/.venv/bin/verosim" "$PWD/demo-index"
