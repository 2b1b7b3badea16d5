from hypothesis import given
from hypothesis import strategies as st

from tests.corpora import build_index


def get_highlighted_texts(snippet, text):
    assert snippet.text == text[snippet.start : snippet.end]
    return [text[start:end] for start, end in snippet.highlights]


def test_snippet_offsets_refer_to_the_original_text_when_folding_changes_length(create_index):
    text = "İİİ ﬁne ß 😀 Running dogs"
    snippet = create_index({"a": text}, analyzer="english").search("run fine").snippets()[0]
    assert get_highlighted_texts(snippet, text) == ["ﬁne", "Running"]


def test_snippet_selects_the_passage_with_most_distinct_query_terms(create_index):
    text = "alpha alpha alpha " + "filler " * 100 + "alpha and beta together " + "filler " * 100
    snippet = create_index({"a": text}).search("alpha beta")[0].snippet(60)
    assert get_highlighted_texts(snippet, text) == ["alpha", "beta"]
    assert len(snippet.text) <= 60
    assert set(snippet.text.split()) == {"filler", "alpha", "and", "beta", "together"}


def test_snippet_highlights_respect_fields_wildcards_and_exclusions(create_index):
    document = {"id": "a", "title": "Cats", "text": "cats and catalogues, colour & <dogs>"}
    index = create_index([document])
    results = index.search("title:cats catal* color~ -birds dogs", syntax="simple")
    assert results.snippets()[0].html == (
        "cats and <mark>catalogues</mark>, <mark>colour</mark> &amp; &lt;<mark>dogs</mark>&gt;"
    )
    assert results.snippets(field="title")[0].html == "<mark>Cats</mark>"


def test_snippet_merges_overlapping_cjk_bigrams(create_index):
    text = "我们编写搜索引擎很好"
    assert get_highlighted_texts(create_index({"a": text}).search("搜索引擎").snippets()[0], text) == ["搜索引擎"]


FRAGMENTS = [
    "dying",
    "Die",
    "sensibility",
    "sensible",
    "happy",
    "HAPPINESS",
    "ｒｕｎ",
    "ru\u00adns",
    "é",
    "中文",
    " ",
    " ",
    "-",
]


@given(
    st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join),
    st.sampled_from(["english", "lucene-english", "french"]),
)
def test_snippet_highlights_exactly_the_tokens_of_query_terms(tmp_path_factory, text, analyzer):
    index = build_index(tmp_path_factory.mktemp("snippets"), {"a": text}, analyzer=analyzer)
    query = "die sensible happy run é"
    query_terms = {token.term for token in index.analyze(query)}
    snippet = index.search(query, rank_all=True).snippets(10_000)[0]
    assert list(snippet.highlights) == [
        (token.start, token.end) for token in index.analyze(text) if token.term in query_terms
    ]
