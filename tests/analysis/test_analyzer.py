import math
import random
import re
import unicodedata
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import verosim
from tests.corpora import build_index
from tools.generate_character_classes import classify_character
from verosim import Analyzer
from verosim.analysis import characters
from verosim.analysis.analyzer import LANGUAGES
from verosim.analysis.tokenizer import list_tokens
from verosim.formats.qrels import read_qrels
from verosim.formats.topics import read_topics


def list_terms(analyzer, text):
    return [token.term for token in list_tokens(Analyzer(analyzer) if isinstance(analyzer, str) else analyzer, text)]


@pytest.mark.parametrize(
    ("analyzer", "text", "expected"),
    [
        ("standard", "The Dog's 3.14, foo_bar os.path", "the dog s 3.14 foo bar os path"),
        ("standard", "STRAẞE ΟΔΟΣ İstanbul ＡＢＣ ﬁn co\u00adop ❤️ x™", "strasse οδοσ istanbul abc fin coop x"),
        ("standard", "हिन्दी भाषा", "हिन्दी भाषा"),
        ("standard", "ab中文字cd ｶﾞｷ", "ab 中 中文 文 文字 字 cd ガ ガキ キ"),
        ("standard", "น้ำดี", "น้ํา น้ําดี ดี"),
        ("english", "What’s the runner's RUNNING?", "runner run"),
        ("lucene-english", "The U.S. dog's foo_bar ___ us, 1,000;2 isn’t", "u. dog foo_bar us 1,000;2 isn't"),
        ("spanish", "Las canciones del niño", "cancion niñ"),
        ("french", "l'avion qu’il aime", "avion aim"),
        ("turkish", "IRMAK İstanbul", "ırmak istanbul"),
        ("pretokenized", "Keep  C++ as-is", "Keep C++ as-is"),
        (Analyzer("portuguese", fold_accents=True, stemmer="none"), "Órgãos NÃO Øst", "orgaos ost"),
        (Analyzer("english", stop_words=["DOGS"]), "the dogs run", "the run"),
        (Analyzer("english", stemmer="krovetz"), "policies of universities é", "policy university é"),
    ],
)
def test_list_tokens_returns_expected_terms(analyzer, text, expected):
    assert list_terms(analyzer, text) == expected.split()


def test_stop_word_has_position_but_adds_no_length(create_index):
    index = create_index({"a": "bank of the river"}, analyzer="english")
    assert [(token.term, token.position) for token in index.analyze("bank of the river")] == [("bank", 0), ("river", 3)]
    assert index.stats().tokens == 2


@pytest.mark.parametrize("language", LANGUAGES)
def test_analyzer_drops_stop_words_of_its_language(language):
    analyzer = Analyzer(language)
    assert list_terms(analyzer, " ".join(word for word in analyzer.stop_words if word.isalpha())) == []
    assert len(list_terms(analyzer, "Verosim")) == 1


def tokenize_reference(text):
    """Yield the token offsets of the `standard` analyzer, classifying one character at a time."""
    classes = ""
    for character in text:
        character_class = classify_character(character) % characters.UNASSIGNED
        after_gram = classes[-1:] in ("g", "m")
        mark = "m" if after_gram else classes[-1:] if classes[-1:] in ("l", "d") else " "
        symbols = {characters.LETTER: "l", characters.DIGIT: "d", characters.GRAM: "g", characters.MARK: mark}
        classes += symbols.get(character_class, "." if character in ".," else " ")
    for run in re.finditer(r"(?:[ld]|(?<=d)\.(?=d))+|(?:gm*)+", classes):
        units = [(run.start() + unit.start(), run.start() + unit.end()) for unit in re.finditer("gm*", run[0])]
        pairs = [(first[0], second[1]) for first, second in zip(units, units[1:], strict=False)]  # noqa: RUF007
        yield from sorted(units + pairs) or [run.span()]


ALPHABET = st.sampled_from([*"aZ09.,' \0é中あ𠀀𐐀٣’", "\u0301", "\u200d", "a" * 29, " " * 31]) | st.characters(
    codec="utf-8"
)


@settings(max_examples=500)
@given(st.lists(ALPHABET, max_size=60).map("".join))
def test_list_tokens_matches_reference_tokenizer(text):
    actual = [(token.start, token.end) for token in list_tokens(Analyzer("standard"), text)]
    assert actual == [(start, end) for start, end in tokenize_reference(text) if len(text[start:end].encode()) <= 512]


def test_list_tokens_is_invariant_under_canonical_decomposition():
    composed = [
        chr(code_point)
        for code_point in range(0x30000)
        if unicodedata.normalize("NFD", chr(code_point)) != chr(code_point)
    ]
    text = " ".join(f"a{character}b {character}" for character in composed)
    assert list_terms("standard", unicodedata.normalize("NFD", text)) == list_terms("standard", text)


@given(
    st.lists(st.lists(ALPHABET, max_size=30).map("".join), min_size=1, max_size=5),
    st.sampled_from(["english", "lucene-english", "turkish"]),
)
def test_documents_and_queries_produce_equal_terms(tmp_path_factory, texts, analyzer):
    index = build_index(
        tmp_path_factory.mktemp("index"), {str(n): text for n, text in enumerate(texts)}, analyzer=analyzer
    )
    for i, text in enumerate(texts):
        explanation, counts = index.explain(text, str(i)), Counter(list_terms(analyzer, text))
        assert explanation.length == counts.total()
        if not counts and analyzer != "lucene-english":  # A query of only stop words searches for them, unstemmed.
            counts = Counter(list_terms(Analyzer(analyzer, stop_words=[], stemmer="none"), text))
        assert {term.term: term.tf for term in explanation.terms} == counts


def test_search_distinguishes_words_with_long_common_prefix(create_index):
    words = [f"{'internationalisation'[: random.Random(n).randrange(20)]}{n}" for n in range(40_000)]
    index = create_index({str(n): f"{word} {word.upper()}" for n, word in enumerate(words)})
    assert [results.ids for results in index.search_many(words)] == [[str(n)] for n in range(len(words))]


@pytest.mark.parametrize("name", ["english", "lucene-english"])
def test_get_invariant_prefix_is_prefix_of_original_word(name):
    analyzer, rng = Analyzer(name, stop_words=[]), random.Random(0)
    suffixes = (
        "y ies ied ying ing ed s 's ly bility bilities ational ization iveness ently ically ous ogy ogist sses eed at"
    )
    stems = ["".join(rng.choices("aeioybdlstk", k=rng.randrange(1, 6))) for _ in range(3000)]
    words = [stem + suffix for stem in stems for suffix in suffixes.split()] + [
        "dying",
        "skies",
        "idly",
        "news",
        "ugly",
    ]
    for word, term in zip(words, analyzer.apply_token_filters("\0".join([*words, ""])), strict=True):
        assert word.startswith(analyzer.get_invariant_prefix(term)), (word, term)


def test_pretokenized_analyzer_keeps_tokens_verbatim(create_index):
    index = create_index(
        [{"id": "a", "text": ["New York", "C++"]}, {"id": "b", "text": "new York"}], analyzer="pretokenized"
    )
    assert index.search(["New York"]).ids == index.search("C++").ids == ["a"]
    assert index.search("New York").ids == ["b"]
    assert index.search(["C++"]).snippets()[0].html == "New York <mark>C++</mark>"


def test_open_uses_stored_stop_list(create_index, monkeypatch):
    path = create_index({"a": "the running dog"}, analyzer="english").path
    monkeypatch.setattr("verosim.analysis.analyzer._read_stop_list", lambda name: ["dog"])
    assert [token.term for token in verosim.Index.open(path).analyze("the dog")] == ["dog"]


@pytest.mark.parametrize("arguments", [{"name": "klingon"}, {"stemmer": "x"}, {"stop_words": "the"}, {"stop_words": 5}])
def test_analyzer_rejects_invalid_arguments(arguments):
    with pytest.raises(verosim.ParameterError):
        Analyzer(**arguments)


@pytest.mark.parametrize(
    ("language", "analyzer", "lucene_ndcg"),
    [("es", "spanish", 0.9572), ("zh", "standard", 0.9632), ("hi", "hindi", 0.9526)],
)
def test_search_matches_lucene_ndcg_on_xquad(data_directory, tmp_path, language, analyzer, lucene_ndcg):
    directory, index = data_directory / f"collections/xquad-{language}", verosim.Index.create(tmp_path, analyzer)
    index.load(directory)
    topics, qrels = read_topics(directory / "queries.jsonl"), read_qrels(directory / "qrels/test.tsv")
    rankings = zip(topics, index.search_many(topics.values(), model="bm25"), strict=True)
    total_gain = sum(
        1 / math.log2(hit.rank + 1) for topic, results in rankings for hit in results if hit.id in qrels[topic]
    )
    print(language, total_gain / len(topics))
    assert total_gain / len(topics) >= lucene_ndcg - 0.005
