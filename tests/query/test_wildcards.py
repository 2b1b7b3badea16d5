"""Prefix and fuzzy queries, including on words that the analyzer splits into several terms."""

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.corpora import build_index
from tests.reference import compute_edit_distance

DOCUMENTS = [
    {"id": "numpy", "title": "python3-numpy", "text": "package"},
    {"id": "scipy", "title": "python3-scipy", "text": "package that needs python3-numpy"},
    {"id": "reversed", "title": "numpy for python3", "text": "package"},
    {"id": "node", "title": "node.js", "text": "package"},
    {"id": "university", "title": "東京大学の図書館", "text": "package"},
    {"id": "database", "title": "データベース", "text": "package"},
    {"id": "art", "title": "state-of-the-art", "text": "package"},
]


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    return build_index(tmp_path_factory.mktemp("split"), DOCUMENTS, analyzer="english")


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("python3-num*", {"numpy", "scipy"}),
        ("python3-nunpy~", {"numpy", "scipy"}),
        ("pyhton3-nunpy~", {"numpy", "scipy"}),
        ("pyhton3-nunpy~1", set()),
        ("title:python3-num*", {"numpy"}),
        ("title:python3-nunpy~^2", {"numpy"}),
        ("title:(python3-num*)", {"numpy"}),
        ("node.j*", {"node"}),
        ("node.jz~", {"node"}),
        ("state-of-the-ar*", {"art"}),
        ("state-of-the-atr~", {"art"}),
        ("東京大*", {"university"}),
        ("東京太学~", {"university"}),
        ("データース~", {"database"}),
        ("デーベタース~", {"database"}),
        ("デーータベース~", {"database"}),
    ],
)
def test_search_applies_the_wildcard_of_a_split_word(index, word, expected):
    for query in (word, f"+{word}", f"package AND {word}"):
        assert set(index.search(query, syntax="simple").ids) == expected
    remaining = {document["id"] for document in DOCUMENTS} - expected
    assert set(index.search(f"package -{word}", syntax="simple").ids) == remaining


@pytest.mark.parametrize("query", ["+python3-num*", "+python3-nunpy~"])
def test_snippet_highlights_every_token_of_a_split_word(index, query):
    hit = index.search(query, syntax="simple", where={"id": "numpy"})[0]
    assert hit.snippet().html == "<mark>python3</mark>-<mark>numpy</mark>"


@pytest.mark.parametrize("query", ["+python3-num*", "+python3-nunpy~"])
def test_search_on_a_lean_index_requires_every_token_of_a_split_word(create_index, query):
    index = create_index({"numpy": "python3-numpy", "scipy": "python3-scipy", "other": "numpy"}, lean=True)
    assert index.search(query, syntax="simple").ids == ["numpy"]


TOKENS = ["abc", "acb", "abcd", "bbc", "cab", "cabba"]
HYPHENATED = list(product(TOKENS, repeat=3))
UNSPACED = ["".join(characters) for size in range(1, 6) for characters in product("東京大", repeat=size)]


@pytest.fixture(scope="module")
def generated_index(tmp_path_factory):
    words = [*map("-".join, HYPHENATED), *UNSPACED]
    return build_index(tmp_path_factory.mktemp("generated"), {word: word for word in words}, commits=2)


@given(st.lists(st.sampled_from([*TOKENS, "abd", "cba"]), min_size=2, max_size=3), st.sampled_from([0, 1, 2]))
def test_fuzzy_search_distributes_edits_over_tokens(generated_index, tokens, edits):
    expected = {
        "-".join(word)
        for word in HYPHENATED
        for start in range(len(word) - len(tokens) + 1)
        if sum(map(compute_edit_distance, tokens, word[start:], strict=False)) <= edits
    }
    assert set(generated_index.search(f"{'-'.join(tokens)}~{edits}", 999, syntax="simple").ids) == expected


@given(st.sampled_from(TOKENS), st.sampled_from(["a", "ab", "abc", "cabb", "x"]))
def test_prefix_search_matches_consecutive_tokens(generated_index, first, prefix):
    expected = {"-".join(word) for word in HYPHENATED if f"-{first}-{prefix}" in "-" + "-".join(word)}
    assert set(generated_index.search(f"{first}-{prefix}*", 999, syntax="simple").ids) == expected


@given(st.text("東京大学", min_size=3, max_size=5))
def test_fuzzy_search_matches_cjk_substrings_within_one_edit(generated_index, word):
    expected = {
        text
        for text in UNSPACED
        for start, stop in product(range(len(text) + 1), repeat=2)
        if compute_edit_distance(word, text[start:stop]) <= 1
    }
    assert set(generated_index.search(f"{word}~", 999, syntax="simple").ids) == expected


def test_fuzzy_search_finds_every_term_within_the_distance_in_a_large_dictionary(create_index):
    words = ["".join(letters) for size in range(1, 8) for letters in product("abé", repeat=size)]
    index = create_index({word: word for word in words})
    for word, edits in product(words[::163], (1, 2)):
        expected = {term for term in words if compute_edit_distance(word, term) <= edits}
        assert set(index.search(f"{word}~{edits}", 9999, syntax="simple").ids) == expected
    compute_edit_distance.cache_clear()
