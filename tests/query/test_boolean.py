"""The Boolean operators of the simple syntax, against an evaluator that works on sets of ids."""

import pickle
from itertools import combinations
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import verosim
from tests.corpora import build_index
from tests.reference import ReferenceScorer, assert_ranking_equals

WORDS = ["alpha", "beta", "gamma", "delta"]
TEXTS = {
    f"{'_'.join(words)}_{padding}": " ".join([*words, *["pad"] * padding])
    for size in range(5)
    for words in combinations(WORDS, size)
    for padding in (0, 1, 3)
}
REFERENCE = ReferenceScorer(TEXTS)
ALL_IDS = frozenset(TEXTS)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    index = build_index(tmp_path_factory.mktemp("boolean"), TEXTS | {"deleted": "pad", "deleted2": "alpha"}, commits=2)
    index.delete(["deleted", "deleted2"])
    return index


class Expression(NamedTuple):
    text: str
    ids: frozenset
    scored: tuple = ()
    negated: tuple = ()


def create_leaf(text, content):
    ids = frozenset(id for id, document in TEXTS.items() if f" {content} " in f" {document} ")
    return Expression(text, ids, tuple(content.split()))


def negate_expression(child, operator="NOT "):
    return Expression(operator + child.text, ALL_IDS - child.ids, child.negated, child.scored)


def merge_expressions(text, ids, children):
    scored, negated = (sum((getattr(child, name) for child in children), ()) for name in ("scored", "negated"))
    return Expression(f"({text})", ids, scored, negated)


def join_expressions(children, operator):
    combine = frozenset.intersection if operator == "AND" else frozenset.union
    text = f" {operator} ".join(child.text for child in children)
    return merge_expressions(text, combine(*(child.ids for child in children)), children)


def create_group(prefixed_children):
    """Join the clauses with spaces, as docs/queries.md defines them."""
    required, optional, clauses, ids = [], [], [], ALL_IDS
    for prefix, child in prefixed_children:
        child = child._replace(text=f"({child.text})") if child.text.startswith("NOT") else child
        is_exclusion = prefix in ("-", "NOT ")
        clauses.append(negate_expression(child, prefix) if is_exclusion else child._replace(text=prefix + child.text))
        if is_exclusion or not child.scored:
            ids &= clauses[-1].ids
        else:
            (required if prefix == "+" else optional).append(child.ids)
    if required or optional:
        ids &= frozenset.intersection(*required) if required else frozenset.union(*optional)
    return merge_expressions(" ".join(clause.text for clause in clauses), ids, clauses)


leaves = st.sampled_from(
    [
        *(create_leaf(word, word) for word in [*WORDS, "unseen"]),
        create_leaf('"alpha beta"', "alpha beta"),
        create_leaf('"beta delta"', "beta delta"),
        create_leaf("gam*", "gamma"),
        create_leaf("detla~", "delta"),
        create_leaf("text:beta", "beta"),
    ]
)
expressions = st.recursive(
    leaves,
    lambda inner: st.one_of(
        inner.map(negate_expression),
        st.builds(
            join_expressions,
            st.lists(inner | inner.map(negate_expression), min_size=2, max_size=3),
            st.sampled_from(["AND", "OR"]),
        ),
        st.lists(st.tuples(st.sampled_from(["", "", "+", "-", "NOT "]), inner), min_size=1, max_size=3).map(
            create_group
        ),
    ),
    max_leaves=8,
)


@settings(max_examples=600)
@given(expressions, st.sampled_from([verosim.Dirichlet(3), verosim.BM25()]), st.sampled_from([3, 100]), st.booleans())
def test_search_matches_and_scores_nested_operators_as_the_reference(index, expression, model, k, strip_parentheses):
    text = expression.text[1:-1] if strip_parentheses and expression.text[0] == "(" else expression.text
    scores = REFERENCE.scores(" ".join(expression.scored), model, rank_all=True)
    expected = {id: scores[id] for id in expression.ids if expression.scored}
    results = index.search(text, k, syntax="simple", model=model)
    assert_ranking_equals(results, expected, k)
    assert results.total == len(expected)
    if not expression.scored:
        assert set(index.search(text, 100, syntax="simple", rank_all=True).ids) == expression.ids


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("alpha AND (gamma OR NOT beta)", {"ag", "a"}),
        ("gamma OR NOT beta", {"ag", "a", "d"}),
        ("NOT beta OR gamma", {"ag", "a", "d"}),
        ("delta OR NOT beta AND NOT gamma", {"a", "d"}),
        ("alpha AND NOT (beta OR NOT gamma)", {"ag"}),
        ("gamma OR NOT NOT beta", {"ab", "ag"}),
        ("alpha NOT NOT beta", {"ab"}),
        ("alpha NOT beta", {"ag", "a"}),
        ("NOT beta alpha", {"ag", "a"}),
        ("alpha NOT beta OR delta", {"ag", "a", "d"}),
        ("gamma OR -beta", {"ag"}),
        ("gamma (-beta)", {"ag"}),
        ("NOT beta", set()),
    ],
)
@pytest.mark.parametrize(
    "options",
    [{}, {"field_weights": {"text": 2}}, {"sort": "id"}, {"preset": "accurate"}, {"prior": "length"}],
    ids=str,
)
def test_search_applies_not_under_every_option(example_index, query, expected, options):
    results = example_index.search(query, syntax="simple", **options)
    assert (set(results.ids), results.total) == (expected, len(expected))


@pytest.fixture(scope="module")
def example_index(tmp_path_factory):
    texts = {"ab": "alpha beta", "ag": "alpha gamma", "a": "alpha", "d": "delta"}
    return build_index(tmp_path_factory.mktemp("example"), texts)


def test_search_applies_where_to_documents_that_match_by_negation(example_index):
    assert example_index.search("gamma OR NOT beta", syntax="simple", where={"id": ["ab", "d"]}).ids == ["d"]


@pytest.mark.parametrize("wildcard_count", [33, 1000])
def test_search_applies_the_last_of_many_wildcards(example_index, wildcard_count):
    query = " ".join(["alpha", *(f"w{i}*" for i in range(wildcard_count - 1)), "-gam*"])
    assert set(example_index.search(query, syntax="simple").ids) == {"ab", "a"}


@pytest.mark.parametrize("depth", [16, 63])
def test_search_applies_an_exclusion_inside_many_parentheses(example_index, depth):
    assert example_index.search(f"{'(' * depth}alpha -(beta gamma){')' * depth}", syntax="simple").ids == ["a"]


def test_search_evaluates_alternating_operators_at_the_depth_limit(index):
    expression, alpha, beta = (create_leaf(word, word) for word in ("gamma", "alpha", "beta"))
    for _ in range(64):
        negation = negate_expression(expression)
        text = f"alpha OR beta AND {negation.text}"
        expression = merge_expressions(text, alpha.ids | beta.ids & negation.ids, [alpha, beta, negation])
    results = index.search(expression.text, 100, syntax="simple")
    assert set(results.ids) == expression.ids
    assert str(pickle.loads(pickle.dumps(results.query))) == str(results.query)
