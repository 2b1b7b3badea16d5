"""Positional matching in batches: equal to a reference implementation, in linear work and bounded memory."""

import random
import tracemalloc
from collections import Counter
from contextlib import contextmanager
from itertools import combinations, islice, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import verosim
from tests.corpora import build_index, get_ids_and_scores
from tests.reference import ReferenceScorer, assert_ranking_equals
from verosim.cancellation import SearchCancelledError, cancellation_predicate
from verosim.search.matching import expansions, matcher, multi_term, span_kernels, term_kernels
from verosim.search.scorers import scorer

WORDS = ["a", "b", "c", "d", "e"]
MODEL = verosim.Dirichlet(20)


def generate_fields(doc_count, words, text_lengths):
    rng = random.Random(1)
    return {
        f"d{i}": {"title": rng.choices(words, k=2), "text": rng.choices(words, k=rng.choice(text_lengths))}
        for i in range(doc_count)
    }


def build_fielded_index(directory, fields, **options):
    documents = [
        {"id": id, **{field: " ".join(words) for field, words in document.items()}} for id, document in fields.items()
    ]
    return build_index(directory, documents, **options)


@contextmanager
def limit_batches(span_limit, retained_bytes_per_span=0):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matcher, "get_span_limit", lambda reader: span_limit)
        patch.setattr(matcher, "RETAINED_BYTES_PER_SPAN", retained_bytes_per_span)
        patch.setattr(matcher, "BATCH_POSTINGS_PER_SPAN", 1)
        patch.setattr(scorer, "MIN_BATCH_SIZE", span_limit // 2)
        patch.setattr(multi_term, "MAX_RETAINED_EXPANSION_BYTES", span_limit)
        yield


ALL_FIELDS = generate_fields(60, WORDS, [0, 3, 8, 20, 90])
DELETED_IDS = list(ALL_FIELDS)[::7]
FIELDS = {id: document for id, document in ALL_FIELDS.items() if id not in DELETED_IDS}
REFERENCE = ReferenceScorer({id: " ".join(document["title"] + document["text"]) for id, document in FIELDS.items()})


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    index = build_fielded_index(tmp_path_factory.mktemp("matching"), ALL_FIELDS, commits=2)
    index.delete(DELETED_IDS)
    return index


def find_spans(node, document):
    """A node is a word, or a tuple of an operator, its parameter and its children."""
    if isinstance(node, str):
        return [
            (offset, offset + 1) for offset, word in enumerate(document["title"] + document["text"]) if word == node
        ]
    operator, parameter, children = node
    child_spans = [find_spans(child, document) for child in children]
    if operator == "field":
        boundary = len(document["title"])
        return [
            span for span in child_spans[0] if (span[1] <= boundary if parameter == "title" else span[0] >= boundary)
        ]
    if operator == "syn":
        return sorted(span for spans in child_spans for span in spans)
    if operator == "od":
        chains = child_spans[0]
        for spans in child_spans[1:]:
            steps = [(start, end, next((span for span in spans if span[0] >= end), None)) for start, end in chains]
            chains = [(start, span[1]) for start, end, span in steps if span and span[0] - end < parameter]
        return chains
    minimal_spans = []
    for start in sorted({span[0] for spans in child_spans for span in spans}):
        ends = [next((span[1] for span in spans if span[0] >= start), None) for spans in child_spans]
        if None not in ends and max(ends) - start <= parameter:
            minimal_spans.append((start, max(ends)))
    return minimal_spans


def count_matches(node, document):
    count = last_end = 0
    for start, end in find_spans(node, document):
        if start >= last_end:
            count, last_end = count + 1, end
    return count


def format_node(node):
    if isinstance(node, str):
        return node
    operator, parameter, children = node
    arguments = " ".join(map(format_node, children))
    return f"{arguments}.{parameter}" if operator == "field" else f"#{operator}{parameter}({arguments})"


def extend_nodes(inner):
    children = st.lists(inner, min_size=2, max_size=3, unique_by=format_node)
    return st.one_of(
        st.tuples(st.just("syn"), st.just(""), children),
        st.tuples(st.just("od"), st.sampled_from([1, 3]), children),
        st.tuples(st.just("uw"), st.sampled_from([4, 9]), children),
        st.tuples(st.just("field"), st.sampled_from(["title", "text"]), st.tuples(inner)),
    )


nodes = st.recursive(st.sampled_from(WORDS), extend_nodes, max_leaves=6)


@settings(max_examples=120)
@given(st.lists(nodes, min_size=1, max_size=3), st.sampled_from([0, 4]), st.sampled_from([3, 100]))
def test_search_scores_nested_windows_as_the_reference_in_any_batch_size(index, features, retained_bytes, k):
    scores, matched_ids = Counter(), set()
    for feature in features:
        counts = {id: count_matches(feature, document) for id, document in FIELDS.items()}
        matched_ids.update(id for id, count in counts.items() if count)
        for id, count in counts.items():
            scores[id] += REFERENCE.score_term(MODEL, id, count, 1, sum(counts.values()) or 0.5) / len(features)
    query = " ".join(map(format_node, features))
    results = index.search(query, k, syntax="indri", model=MODEL)
    assert_ranking_equals(results, {id: scores[id] for id in matched_ids}, k)
    with limit_batches(40, retained_bytes):
        batched = index.search(query, k, syntax="indri", model=MODEL)
        assert (get_ids_and_scores(batched), batched.total) == (get_ids_and_scores(results), len(matched_ids))


@pytest.mark.parametrize(
    ("query", "options"),
    [
        ("#or(#1(a b) #not(#uw4(c d)) #syn(a e))", {"syntax": "indri"}),
        ("#combine(#wsyn(1 a 3 #1(b c)) #filrej(#1(a a) d.(title)))", {"syntax": "indri"}),
        ("#1(a b) #syn(c d)", {"syntax": "indri", "model": "maximum-likelihood"}),
        ("#1(a b) #syn(c d)", {"syntax": "indri", "model": "maximum-likelihood", "rank_all": True}),
        ("#1(a b) #syn(c d)", {"syntax": "indri", "model": "bm25", "rank_all": True}),
        ('title:a* x~1 OR NOT "b c"', {"syntax": "simple", "where": {"id": list(FIELDS)[::2]}}),
        ('+"a b" +c title:d', {"syntax": "simple", "prior": "length"}),
        ("a* b", {"syntax": "simple", "field_weights": {"title": 3}}),
        ("a b c d", {"dependence": "sdm", "sort": "id"}),
        ("a b c d", {"preset": "accurate"}),
    ],
    ids=str,
)
def test_search_gives_identical_results_in_any_batch_size(index, query, options):
    def describe_results():
        results = index.search(query, 25, **options)
        posteriors = [] if options.get("model") == "bm25" else results.posteriors.tolist()
        return get_ids_and_scores(results), results.total, posteriors, results[0].explain(), results.snippets()

    expected = describe_results()
    with limit_batches(40):
        assert describe_results() == expected


@pytest.mark.parametrize(
    ("query", "options", "max_scans"),
    [("text:s*", {}, 0), ("s*", {"field_weights": {"title": 2}}, 0), ("+first-s*", {}, 2)],
)
def test_wildcard_scans_positions_at_most_once_for_all_its_terms(create_index, monkeypatch, query, options, max_scans):
    doc_count, candidate_counts, locate_positions = 500, [], span_kernels.locate_positions
    index = create_index([{"id": str(n), "title": "title", "text": f"first s{n}"} for n in range(doc_count)])

    def record_call(postings, selection, arrays, keys, doc_ids, *buffers):
        candidate_counts.append(len(doc_ids))
        return locate_positions(postings, selection, arrays, keys, doc_ids, *buffers)

    monkeypatch.setattr(span_kernels, "locate_positions", record_call)
    assert len(index.search(query, doc_count, syntax="simple", **options)) == doc_count
    assert sum(candidate_counts) == max_scans * doc_count


VOCABULARY = [f"w{i}" for i in range(70)]
PAIRS = [" ".join(pair) for pair in combinations(VOCABULARY, 2)]


@pytest.fixture(scope="module")
def dense_index(tmp_path_factory):
    return build_fielded_index(tmp_path_factory.mktemp("dense"), generate_fields(1500, VOCABULARY, [100]))


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def nest_operators(template, depth):
    query = "w0"
    for pair in PAIRS[:depth]:
        query = template.format(pair, query)
    return query


LARGE_QUERIES = {
    "windows": (" ".join(f"#1(#syn({PAIRS[n]}) #syn({PAIRS[-n]}))" for n in range(200)), {"syntax": "indri"}),
    "phrases": (" ".join(f'"{pair}"' for pair in PAIRS[:400]), {"syntax": "simple"}),
    "synonyms": (" ".join(f"#syn({pair})" for pair in PAIRS[:500]), {"syntax": "indri"}),
    "weighted synonyms": (" ".join(f"#wsyn(1 w0 2 #syn({pair}))" for pair in PAIRS[:200]), {"syntax": "indri"}),
    "wide window": (f"#band({' '.join(f'#syn({pair} w68 w69)' for pair in PAIRS[:40])})", {"syntax": "indri"}),
    "nested windows": (nest_operators("#band(#syn({}) #syn(w69 {}))", 25), {"syntax": "indri"}),
    "fuzzy words": (" ".join(f"text:w{a}{b}~2" for a, b in islice(product("123", "abcdef"), 8)), {"syntax": "simple"}),
    "sdm": (" ".join(PAIRS[:150]), {"dependence": "sdm"}),
}


@pytest.mark.parametrize("label", LARGE_QUERIES)
def test_search_memory_is_bounded_by_the_batch_limits(dense_index, label):
    query, options = LARGE_QUERIES[label]
    # The first search also loads the kernels and sizes the thread's buffers.
    expected = get_ids_and_scores(dense_index.search(query, **options))
    results = []
    with limit_batches(30_000, retained_bytes_per_span=8):
        peak_bytes = measure_peak_bytes(
            lambda: results.append(get_ids_and_scores(dense_index.search(query, **options)))
        )
    assert results == [expected]
    assert peak_bytes < 3_000_000


def test_search_rejects_a_window_that_exceeds_the_span_limit_in_one_document(create_index):
    index = create_index({"long": "a " * 100_000})
    query = f"#band({' '.join(f'#syn(a w{i})' for i in range(100))})"
    with pytest.raises(verosim.QueryError, match="limit of 4,000,000"):
        index.search(query, syntax="indri")


@pytest.mark.parametrize("label", LARGE_QUERIES)
def test_search_stops_reading_postings_once_cancelled(dense_index, monkeypatch, label):
    query, options = LARGE_QUERIES[label]
    calls = []

    def record_calls(kernel):
        return lambda *arguments: calls.append(kernel) or kernel(*arguments)

    kernels = [(span_kernels, "locate_positions"), (term_kernels, "union_terms"), (term_kernels, "intersect_terms")]
    for module, kernel_name in [*kernels, (expansions, "count_expansion")]:
        monkeypatch.setattr(module, kernel_name, record_calls(getattr(module, kernel_name)))
    with cancellation_predicate.set(lambda: len(calls) >= 5), pytest.raises(SearchCancelledError):
        dense_index.search(query, **options)
    assert len(calls) <= 6


def test_plain_search_never_checks_for_cancellation(index):
    with cancellation_predicate.set(lambda: pytest.fail("the plain path checked for cancellation")):
        assert len(index.search("a b")) == 10
