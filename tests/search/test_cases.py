"""The contract of the search API, including bugs that users have reported in other engines."""

import math
import pickle
import unicodedata

import pytest

import verosim
from tests.corpora import MODELS, get_ids_and_scores
from tests.reference import ReferenceScorer, assert_ranking_equals

TEXTBOOK = {
    "d1": "Xyzzy reports a profit but revenue is down",
    "d2": "Quorus narrows quarter loss but revenue decreases further",
}


def test_search_and_explain_reproduce_the_textbook_example(create_index):
    """Manning, Raghavan and Schütze, example 12.3."""
    index, model = create_index(TEXTBOOK), verosim.JelinekMercer(0.5)
    results = index.search("revenue down", model=model)
    assert results.ids == ["d1", "d2"]
    assert [math.exp(score) for score in results.scores] == pytest.approx([3 / 256, 1 / 256])
    assert results.posteriors.tolist() == pytest.approx([0.75, 0.25])
    explanation = index.explain("revenue down unheard", "d2", model=model)
    assert [(term.term, term.tf, term.p, term.matched) for term in explanation.terms] == [
        ("revenue", 1, 2 / 16, True),
        ("down", 0, 1 / 16, False),
    ]
    assert [term.probability for term in explanation.terms] == pytest.approx([1 / 8, 1 / 32])
    assert (explanation.dropped, explanation.multinomial_coefficient, explanation.prior) == (("unheard",), 2, 0.5)
    assert (explanation.likelihood, explanation.probability) == pytest.approx((1 / 256, 2 / 256))
    assert "jelinek-mercer:weight=0.5" in str(explanation)


def test_explain_score_is_log_likelihood_plus_log_prior(create_index):
    explanation = create_index({"a": "x y y", "b": "x"}).explain("x y y", "a", prior="length")
    assert (explanation.prior, explanation.multinomial_coefficient) == (pytest.approx(0.75), 3)
    assert explanation.log_likelihood + explanation.log_prior == pytest.approx(explanation.score)


@pytest.mark.parametrize("model", [None, *MODELS], ids=str)
def test_search_has_no_hits_in_an_empty_index_or_in_empty_texts(create_index, model):
    index = create_index({"a": "", "b": " "})
    assert (len(index), index.get("a")) == (2, {"id": "a", "text": ""})
    assert index.search("word", model=model).ids == []
    assert get_ids_and_scores(index.search("word", model=model, rank_all=True)) == (["a", "b"], [0, 0])
    for syntax in ("plain", "simple", "indri"):
        results = create_index({}).search('"a b" c', model=model, syntax=syntax, rank_all=True, where={"any": 1})
        assert (results.ids, results.total) == ([], 0)


def test_search_accepts_a_k_far_above_the_document_count(create_index):
    assert create_index({"a": "word"}).search("word", k=10**30).ids == ["a"]


@pytest.mark.parametrize("query", ["nonsense", "", "   ", "of and", "?!", "\ud800", "\0"])
def test_search_has_no_hits_for_a_query_without_indexed_terms(create_index, query):
    index = create_index({"a": "the quick fox"}, analyzer="english")
    for options in ({}, {"syntax": "simple"}, {"preset": "accurate"}, {"model": "maximum-likelihood"}):
        assert index.search(query, **options).ids == []


def test_bm25_score_is_positive_for_a_term_in_half_the_documents(create_index):
    results = create_index({"a": "x", "b": "x y", "c": "y", "d": "z"}).search("x", model="bm25")
    assert len(results) == 2
    assert results.scores.min() > 0


def test_dirichlet_does_not_clamp_the_score_of_a_long_document(create_index):
    texts = {f"s{i}": "word" for i in range(9)} | {"long": "word a b c d e f g h i j"}
    results = create_index(texts).search("word", model="dirichlet")
    assert results.ids[-1] == "long"
    assert_ranking_equals(results, ReferenceScorer(texts).scores("word", verosim.Dirichlet()), 10)


@pytest.mark.parametrize("query", ["what's this?", "note:", "ABC-358", '"unclosed', "a AND (b", "#1(x"])
def test_plain_query_is_analyzed_like_a_document(create_index, query):
    assert create_index({"a": query, "other": "zzz"}).search(query).ids == ["a"]


def test_oversized_token_is_dropped_from_both_documents_and_queries(create_index):
    long_token = "x" * 70_000
    index = create_index({"a": f"before {long_token} after"})
    assert index.search(long_token).ids == []
    assert (
        index.search(f"{long_token} after").ids
        == index.search(f'"before {long_token} after"', syntax="simple").ids
        == ["a"]
    )


@pytest.mark.parametrize("analyzer", ["standard", "english", "lucene-english"])
def test_search_matches_chinese_text_and_an_embedded_latin_word(create_index, analyzer):
    index = create_index({"a": "我们使用Python编写搜索引擎", "b": "警察已经向法院索取搜查令"}, analyzer=analyzer)
    assert index.search("python").ids == index.search('"搜索"', syntax="simple").ids == ["a"]
    assert index.search("搜索").ids[0] == "a"


@pytest.mark.parametrize("text", ["órgãos", "हिन्दी", "한국어", "がぎ", "Việt"])
def test_search_treats_nfc_and_nfd_text_as_equal(create_index, text):
    forms = {form: unicodedata.normalize(form, text) for form in ("NFC", "NFD")}
    index = create_index(forms)
    for query in forms.values():
        results = index.search(query)
        assert results.ids == ["NFC", "NFD"]
        assert results.scores[0] == results.scores[1]


def test_offset_pages_of_tied_documents_neither_overlap_nor_skip(create_index):
    ids = [f"n{i}" for i in range(50)]
    for order in (ids, ids[::-1]):
        index = create_index(dict.fromkeys(order, "same"), commits=3)
        pages = [index.search("same", 7, offset=offset) for offset in range(0, 63, 7)]
        assert [hit.id for page in pages for hit in page] == sorted(ids)
        assert [hit.rank for page in pages for hit in page] == list(range(1, 51))


def test_where_applies_before_top_k_selection_and_preserves_scores(create_index):
    documents = [{"id": f"{i:03}", "text": "hit " * (5 if i < 50 else 1) + "pad", "ok": i >= 50} for i in range(100)]
    index = create_index(documents)
    results = index.search("hit", where={"ok": True})
    assert results.ids == [f"{i:03}" for i in range(50, 60)]
    assert results.scores.tolist() == index.score("hit", results.ids).tolist()


def test_default_model_equals_the_one_that_stats_and_explain_report(create_index):
    index = create_index(TEXTBOOK)
    expected = get_ids_and_scores(index.search("revenue down", model=index.stats().default_model))
    assert get_ids_and_scores(index.search("revenue down")) == expected
    assert str(index.explain("revenue", "d1").model) == index.stats().default_model


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k must be an integer"),
        ({"k": 2.5}, "k must be an integer"),
        ({"offset": -1}, "offset must be"),
        ({"model": "dirichlet:mu=0"}, "mu must be a number above 0"),
        ({"model": "dirichlet:mu=nan"}, "mu must be"),
        ({"model": "dirichlet:mew=5"}, "bad parameter 'mew=5'"),
        ({"model": "jelinek-mercer:weight=1"}, "below 1"),
        ({"model": "dirichlet:background=df"}, "collection or documents"),
        ({"model": "bm26"}, "unknown model"),
        ({"model": ["bm25"]}, "model takes one value"),
        ({"model": "bm25", "prior": "length"}, "a prior needs a likelihood model"),
        ({"prior": "clicks"}, "no document has a field 'clicks'"),
        ({"syntax": "sql"}, "unknown syntax"),
        ({"preset": "best"}, "unknown preset"),
        ({"feedback": "rm3:terms=0"}, "terms must be"),
        ({"field_weights": {"titel": 2}}, "searched fields are text"),
        ({"modle": "bm25"}, "unknown option 'modle'"),
    ],
)
def test_search_error_names_the_invalid_option(create_index, options, message):
    with pytest.raises(verosim.VerosimError, match=message):
        create_index(TEXTBOOK).search("revenue", **options)


@pytest.mark.parametrize("query", [None, 5, b"bytes", {"word": "much"}, {"word": math.inf}, "word " * 10_001])
def test_search_rejects_an_invalid_or_oversized_query(create_index, query):
    with pytest.raises(verosim.QueryError):
        create_index(TEXTBOOK).search(query)


def test_unknown_id_gives_none_from_get_and_raises_from_score_and_explain(create_index):
    index = create_index(TEXTBOOK)
    assert (index.get("nobody"), "nobody" in index, "d1" in index, index.get("d1\0")) == (None, False, True, None)
    for operation in (lambda: index.score("down", ["d1", "nobody"]), lambda: index.explain("down", "nobody")):
        with pytest.raises(verosim.DocumentNotFoundError, match="nobody"):
            operation()
    assert index.score("down", []).tolist() == []


@pytest.mark.parametrize(
    "operation",
    [
        lambda index: index.get("d1"),
        lambda index: index.search("down")[0].document,
        lambda index: index.search("down").snippets(),
        lambda index: index.search("down").facets("year"),
        lambda index: index.search("down", where={"year": 1}),
        lambda index: index.search("down", sort="year"),
        lambda index: index.search("down", feedback="rm3"),
        lambda index: index.search("revenue down", dependence="sdm"),
        lambda index: index.search("down", field_weights={"text": 2}),
        lambda index: index.search('"is down"', syntax="simple"),
        lambda index: index.search("text:down", syntax="simple"),
        lambda index: index.search("#uw4(is down)", syntax="indri"),
        lambda index: index.more_like_this("d1"),
    ],
)
def test_lean_index_raises_unsupported_error_for_stored_fields_and_positions(create_index, operation):
    with pytest.raises(verosim.UnsupportedError, match="lean index"):
        operation(create_index(TEXTBOOK, lean=True))


def test_lean_index_equals_a_full_index_for_supported_searches(create_index):
    full, lean = create_index(TEXTBOOK), create_index(TEXTBOOK, lean=True)
    for options in ({"syntax": "simple"}, {"where": {"id": ["d2"]}}, {"sort": "-id"}, {"prior": "length"}):
        results = lean.search("+revenue prof* quorum~ -nothing", **options)
        expected = full.search("+revenue prof* quorum~ -nothing", **options)
        assert get_ids_and_scores(results) == get_ids_and_scores(expected)
        assert results.ids[0] in repr(results)


def test_results_escape_markup_and_convert_to_a_dataframe_and_a_pickle(create_index):
    document = {"id": "<b>\x1b[2J", "text": "<script>word</script> \x1b[31m", "score": "stored"}
    results = create_index([document]).search("word")
    assert "\x1b" not in repr(results)
    assert "&lt;script&gt;<mark>word</mark>" in results._repr_html_()
    assert "<b>" not in results._repr_html_()
    row = results.to_dataframe().loc[0, ["rank", "id", "score", "score_field"]].tolist()
    assert row == [1, document["id"], results.scores[0], "stored"]
    assert pickle.loads(pickle.dumps(results))[-1].document == document


def test_results_can_be_pickled_after_field_searches(create_index):
    index = create_index([{"id": "a", "title": "word", "text": "other"}])
    index.search("word", field_weights={"title": 2})
    assert pickle.loads(pickle.dumps(index.search("title:(word)", syntax="simple"))).ids == ["a"]


def test_more_like_this_returns_similar_documents_except_the_source(create_index):
    texts = {"a": "comet orbit tail the", "b": "comet tail the", "c": "bread flour the", "d": "orbit the the"}
    assert create_index(texts).more_like_this("a").ids == ["b", "d"]
