import json
import math
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import verosim
from tests.corpora import get_ids_and_scores

MODEL = "jelinek-mercer:weight=0.5"


def test_search_reproduces_results_recorded_from_indri(data_directory, tmp_path):
    cases = [json.loads(line) for line in (data_directory / "indri/expected.jsonl").read_text().splitlines()]
    indexes = {}
    for fields in {tuple(case["text_fields"]) for case in cases}:
        indexes[fields] = verosim.Index.create(tmp_path / str(len(fields)), "standard", text_fields=fields)
        indexes[fields].load(data_directory / "indri/documents.jsonl.gz")
    assert len(cases) == 200
    for case in cases:
        index, options = indexes[tuple(case["text_fields"])], {"model": case["model"], "syntax": "indri"}
        results = index.search(case["query"], **options)
        ids, scores = [id for id, _ in case["top"]], [score for _, score in case["top"]]
        assert results.total == case["matches"], case["query"]
        assert results.scores.tolist() == pytest.approx(scores, abs=1e-9, rel=0), case["query"]
        assert index.score(case["query"], ids, **options).tolist() == pytest.approx(scores, abs=1e-9, rel=0)


@pytest.mark.parametrize(
    ("query", "text", "count"),
    [
        ("#1(a a)", "a a a", 1),
        ("#1(a a)", "a a a a", 2),
        ("#uw2(a b)", "a b a", 1),
        ("#uw2(a b)", "a b a b", 2),
        ("#uw2(a a)", "a b a", 0),
        ("#uw3(a a)", "a b a", 1),
        ("#2(a b c)", "a b b x c", 0),
        ("#od3(a b)", "a x x b", 1),
        ("#od(a b)", "b a x x x b", 1),
        ("#band(a b)", "b x x x a", 1),
        ("#syn(a b a)", "a b x a", 3),
        ("#wsyn(3 a 1 b)", "a b b", 1.25),
        ("#1(#syn(a #1(b c)) d)", "a d b c d b d", 2),
        ("#1(a the b)", "a the b a b a x b", 2),
        ("#1(a b)", "a b " * 5000, 5000),
    ],
    ids=lambda value: str(value)[:20],
)
def test_positional_operators_count_as_indri_does(create_index, query, text, count):
    index = create_index({"d": text, "other": "b"}, analyzer=verosim.Analyzer("standard", stop_words=["the"]))
    assert index.explain(query, "d", syntax="indri").terms[0].tf == count
    assert ("d" in index.search(query, syntax="indri").ids) == bool(count)


DOCUMENTS = [{"id": "d", "title": "a", "text": "a b c", "rank": -2.0}, {"id": "e", "title": "b b", "text": "c c"}]
A, B, C = (0.5 * 2 / 4 + 0.5 * 2 / 8, 0.5 * 1 / 4 + 0.5 * 3 / 8, 0.5 * 1 / 4 + 0.5 * 3 / 8)


@pytest.mark.parametrize(
    ("query", "probability"),
    [
        ("a b", (A * B) ** 0.5),
        ("#combine(a #combine(b c))", (A * (B * C) ** 0.5) ** 0.5),
        ("#wand(3 a -1 b)", A**0.75 * B**-0.25),
        ("#wsum(3 a 1 b)", 0.75 * A + 0.25 * B),
        ("#OR(a b)", 1 - (1 - A) * (1 - B)),
        ("#combine(a #not(b))", (A * (1 - B)) ** 0.5),
        ("#max(b a)", A),
        ("#scoreif(c a)", A),
        ("#combine(b #scoreifnot(c a))", B),
        ("#combine(a #prior(rank))", (A * math.exp(-2)) ** 0.5),
        ("#combine(a unseen)", (A * 0.5 / 16) ** 0.5),
        ("a.title", 0.5 * 1 / 4 + 0.5 * 1 / 8),
        ("a.(title)", 0.5 * 1 / 1 + 0.5 * 1 / 3),
        ("#1(a b).text", 0.5 * 1 / 4 + 0.5 * 1 / 8),
    ],
)
def test_belief_operators_follow_their_formulas(create_index, query, probability):
    results = create_index(DOCUMENTS, commits=2).search(query, syntax="indri", model=MODEL)
    hit = results[results.ids.index("d")]
    assert hit.score == pytest.approx(math.log(probability), abs=1e-12)
    assert sum(term.contribution for term in hit.explain().terms) == pytest.approx(hit.score)


def test_not_and_prior_match_no_document_and_outer_filters_restrict_hits(create_index):
    index = create_index(DOCUMENTS)
    for query, ids in {"#not(a)": [], "#prior(rank)": [], "#filrej(a c)": ["e"], "#filreq(c a)": ["d"]}.items():
        assert index.search(query, syntax="indri").ids == ids


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("a #combin(b)", "unknown operator #combin, at character 3"),
        ("#combine(a #1(b c)", "unclosed parenthesis, at character 1"),
        ("a b)", "unexpected '\\)', at character 4"),
        ("#weight(a b)", "must have a weight before each argument, at character 9"),
        ("#weight(1 a 2)", "weight must be followed by an argument"),
        ("#wsum(-1 a)", "weight -1 is out of range for #wsum"),
        ("#uw0(a b)", "at least 1"),
        ("#1(a #or(b c))", "not allowed in a window"),
        ("a.titel", "unknown field 'titel'"),
        ("#filreq(a)", "argument count of #filreq must be 2, got 1"),
        ("#combine()", "must have at least one argument"),
        ("a #prior(clicks)", "no document has a field 'clicks'"),
        ("#not(" * 3000 + "a" + ")" * 3000, "nesting limit of 64"),
        ("a" + ".text" * 3000, "field suffix is not allowed here"),
    ],
    ids=lambda value: value[:20],
)
def test_search_raises_query_error_with_cause_and_offset(create_index, query, message):
    with pytest.raises(verosim.QueryError, match=message):
        create_index(DOCUMENTS).search(query, syntax="indri")


operators = ["combine", "weight", "wsum", "or", "not", "max", "filreq", "filrej", "syn", "wsyn", "1", "uw3", "band"]
nested = st.recursive(
    st.sampled_from(["a", "b", "c", "z", "0", "2", "-1", "1e49", "?", "a.title", "b.(text)", "#prior(rank)"]),
    lambda inner: st.builds(
        lambda name, children: f"#{name}({' '.join(f'2 {child}' if name[0] == 'w' else child for child in children)})",
        st.sampled_from(operators),
        st.lists(inner, min_size=1, max_size=3),
    ),
    max_leaves=6,
)
noise = st.lists(st.sampled_from([*'#(). "', "#1(", "#weight(", "a", "1", "title", "\ud800"]), max_size=12).map("".join)


def test_search_gives_the_same_error_or_results_regardless_of_segments_and_deletions(create_index):
    fragmented, compact = create_index([*DOCUMENTS, {"id": "x", "text": "a b a c"}], commits=2), create_index(DOCUMENTS)
    fragmented.delete("x")
    counts, models = Counter(), st.sampled_from([MODEL, "bm25", "maximum-likelihood", "absolute-discount"])

    @settings(max_examples=500)
    @given(nested | noise, models, st.booleans())
    def compare_indexes(query, model, rank_all):
        options = {"syntax": "indri", "model": model, "rank_all": rank_all}
        try:
            expected = compact.search(query, **options)
        except (verosim.QueryError, verosim.UnsupportedError) as error:
            with pytest.raises(type(error)):
                fragmented.search(query, **options)
            counts["rejected"] += 1
            return
        actual = fragmented.search(query, **options)
        assert get_ids_and_scores(actual) == get_ids_and_scores(expected)
        assert actual.total == len(actual)
        assert [hit.explain().score for hit in actual] == actual.scores.tolist()
        counts["accepted"] += 1
        counts["operator with hits"] += query.startswith("#") and len(actual) > 0

    compare_indexes()
    assert counts["accepted"] >= 100
    assert counts["operator with hits"] >= 50
    assert counts["rejected"] >= 50


def test_nested_synonyms_need_no_positions(create_index):
    full, lean = (create_index({"x": "a a a b b c", "y": "a d"}, lean=lean) for lean in (False, True))
    assert get_ids_and_scores(lean.search("#syn(#syn(a b) c)", syntax="indri")) == get_ids_and_scores(
        full.search("#syn(a b c)", syntax="indri")
    )


def test_unordered_window_ignores_argument_order(create_index):
    index = create_index({"x": "a b", "y": "b c a"})
    assert get_ids_and_scores(index.search("#uw2(a #syn(a b))", syntax="indri")) == get_ids_and_scores(
        index.search("#uw2(#syn(a b) a)", syntax="indri")
    )


def test_search_excludes_weights_from_the_word_limit(create_index):
    assert create_index({"x": "a"}).search(f"#weight({'0.5 a ' * 9000})", syntax="indri").ids == ["x"]
