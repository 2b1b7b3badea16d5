import json
import random
from collections import Counter
from itertools import chain

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import verosim
from tests.corpora import build_index, get_ids_and_scores
from tests.reference import ReferenceScorer, assert_ranking_equals
from verosim.search.index_searcher import MAX_FIELD_TEXT_LENGTH

WORDS = ["ab", "abc", "acb", "abcd", "bé", "be", "cab", "dog"]
MODEL = verosim.Dirichlet(30)


def generate_fields(seed):
    rng = random.Random(seed)
    size = rng.choice([0, 3, 5, 8, 12]) if seed % 500 else rng.choice([300, 70_000 * (seed == 500)])
    return {"title": rng.choices([*WORDS, "the"], k=rng.randrange(3)), "text": rng.choices([*WORDS, "the"], k=size)}


FIELDS = {f"d{i}": generate_fields(i) for i in range(6000) if i % 11}
REFERENCE = ReferenceScorer(
    {id: " ".join(word for word in chain(*fields.values()) if word != "the") for id, fields in FIELDS.items()}
)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    documents = [
        {"id": f"d{n}", **{field: " ".join(words) for field, words in generate_fields(n).items()}} for n in range(6000)
    ]
    analyzer = verosim.Analyzer("standard", stop_words=["the"])
    index = build_index(tmp_path_factory.mktemp("simple"), documents, commits=2, analyzer=analyzer)
    index.delete([f"d{i}" for i in range(0, 6000, 11)])
    return index


def has_phrase(words, phrase, slop):
    if slop:
        windows = (words[start : start + len(phrase) + slop] for start in range(len(words)))
        return any(not Counter(phrase) - Counter(window) for window in windows)
    return any(words[start : start + len(phrase)] == phrase for start in range(len(words)))


def create_phrase_clause(words, slop):
    text = f'"{" ".join(words)}"{f"~{slop}" * bool(slop)}'
    return text, lambda fields: any(has_phrase(tokens, words, slop) for tokens in fields.values()), words


def create_word_clause(word):
    return word, lambda fields: any(word in tokens for tokens in fields.values()), [word]


def join_clauses(children, operator):
    text = f"({f' {operator} '.join(text for text, _, _ in children)})"
    quantifier = all if operator == "AND" else any
    return (
        text,
        lambda fields: quantifier(predicate(fields) for _, predicate, _ in children),
        [word for *_, words in children for word in words],
    )


single_words = st.sampled_from([*WORDS, "unseen"])
phrases = st.tuples(single_words, st.lists(st.sampled_from([*WORDS, "the"]), min_size=1, max_size=2)).map(
    lambda pair: [pair[0], *pair[1]]
)
clauses = st.recursive(
    st.one_of(
        single_words.map(create_word_clause), st.builds(create_phrase_clause, phrases, st.sampled_from([0, 0, 2]))
    ),
    lambda inner: st.builds(join_clauses, st.lists(inner, min_size=2, max_size=2), st.sampled_from(["AND", "OR"])),
    max_leaves=3,
)


@given(
    st.lists(st.tuples(st.sampled_from(["", "+", "+", "-"]), clauses), min_size=1, max_size=3),
    st.sampled_from([1, 10, 400]),
)
def test_search_matches_by_operators_and_scores_by_terms(index, signed_clauses, k):
    predicates = {
        sign: [predicate for prefix, (_, predicate, _) in signed_clauses if prefix == sign] for sign in ("", "+", "-")
    }

    def is_match(fields):
        must, should, must_not = ([predicate(fields) for predicate in predicates[sign]] for sign in ("+", "", "-"))
        return (all(must) if must else any(should)) and not any(must_not)

    words = " ".join(word for sign, (*_, terms) in signed_clauses if sign != "-" for word in terms)
    scores = {id: score for id, score in REFERENCE.scores(words, MODEL).items() if is_match(FIELDS[id])}
    results = index.search(
        " ".join(sign + clause[0] for sign, clause in signed_clauses), k, syntax="simple", model=MODEL
    )
    assert_ranking_equals(results, scores, k)
    assert results.total == len(scores)


@pytest.mark.parametrize(
    ("query", "expansion", "field"),
    [
        ("ab*", ["ab", "abc", "abcd"], None),
        ("abc~", ["ab", "abc", "acb", "abcd"], None),
        ("be~1", ["be", "bé"], None),
        ("cba~2", ["ab", "abc", "acb", "be", "bé", "cab"], None),
        ("title:dog", ["dog"], "title"),
        ("TEXT:a*", ["ab", "abc", "acb", "abcd"], "text"),
    ],
)
def test_search_scores_a_wildcard_or_field_as_one_term(index, query, expansion, field):
    counts = {
        id: sum(word in expansion for key, words in fields.items() if field in (None, key) for word in words)
        for id, fields in FIELDS.items()
    }
    df, cf = sum(map(bool, counts.values())), sum(counts.values())
    scores = {id: 2 * REFERENCE.score_term(MODEL, id, tf, df, cf) for id, tf in counts.items() if tf}
    assert_ranking_equals(index.search(f"{query}^2", 50, syntax="simple", model=MODEL), scores, 50)


@pytest.mark.parametrize(
    ("query", "equivalent"),
    [
        ("ab NOT dog", "ab -dog"),
        ("ab AND NOT dog", "+ab -dog"),
        ("ab AND (NOT dog)", "+ab -dog"),
        ("NOT NOT ab", "+ab"),
        ("be ab AND dog", "be (+ab +dog)"),
        ("(ab dog)^2", "ab^2 dog dog"),
        ("title:(ab dog)", "title:ab title:dog"),
        ("+ab-dog", '"ab dog"'),
        ("“ab dog”", '"ab dog"'),
        ("+the ab", "ab"),
        ("ab -dog*be", 'ab -"dog be"'),
        ("+ab~dog be", '+"ab dog" be'),
        ("ab -(be-dog)", 'ab -"be dog"'),
        ("(be-dog OR cab) AND ab", '("be dog" OR cab) AND ab'),
        ('ab -cab:"be dog"', 'ab -"be dog"'),
        ("(ab dog)^1000", "ab^1000 dog^1000"),
        ('"ab dog"~12345678901234567890', '"ab dog"~999999'),
    ],
)
def test_search_gives_equal_results_for_equivalent_queries(index, query, equivalent):
    results = index.search(query, 30, syntax="simple")
    assert len(results) == 30
    assert get_ids_and_scores(results) == get_ids_and_scores(index.search(equivalent, 30, syntax="simple"))


@pytest.mark.parametrize(
    "query",
    [
        '"ab dog',
        "ab (dog",
        "ab) dog",
        "ab AND",
        "OR ab",
        "be:dog",
        "be:",
        "be:(dog",
        "ab - dog",
        "ab^x dog",
        "a*b dog",
        "ab-dog",
    ],
)
def test_search_treats_invalid_syntax_as_plain_text(index, query):
    assert get_ids_and_scores(index.search(query, syntax="simple")) == get_ids_and_scores(index.search(query))


def test_phrase_search_does_not_match_across_fields(create_index):
    index = create_index([{"id": "a", "title": "new", "text": "york"}, {"id": "b", "title": "x", "text": "new york"}])
    assert index.search('"new york"', syntax="simple").ids == index.search('"york new"~5', syntax="simple").ids == ["b"]


@pytest.mark.parametrize(("lean", "expected"), [(False, {"a", "b"}), (True, {"a", "b", "c"})])
def test_prefix_search_matches_the_stem_of_the_prefix_only_in_a_lean_index(create_index, lean, expected):
    index = create_index({"a": "running", "b": "runningback", "c": "runs"}, analyzer="english", lean=lean)
    assert set(index.search("Running*", syntax="simple").ids) == expected


@pytest.mark.parametrize("query", ["abcd -dog", "(abcd -dog)", "-dog"])
def test_rank_all_keeps_exclusions(index, query):
    results = index.search(query, 10_000, syntax="simple", rank_all=True)
    assert set(results.ids) == {id for id, bag in REFERENCE.bags.items() if not bag["dog"]}


fragments = [*'()"+-^~*: ', " AND ", " OR ", "NOT ", "title:", "ab", "the", "2", "999", ".", "中文", "\0", "\ud800", "́"]


@settings(max_examples=600)
@given(st.lists(st.sampled_from(fragments), max_size=14).map("".join))
def test_search_accepts_any_short_input(index, query):
    results = index.search(query, 3, syntax="simple")
    assert len(results.snippets()) == min(results.total, 3)


@pytest.mark.parametrize(
    "query",
    [
        "(" * 5000 + "ab" + ")" * 64,
        "(" * 16 + "ab" + ")^999" * 16,
        "NOT " * 5000 + "ab",
        "ab~ " * 3000,
        '"' * 9000 + " ab",
        "a." * 4000 + " ab",
    ],
    ids=lambda query: query[:6],
)
def test_search_accepts_long_and_deeply_nested_queries(index, query):
    assert len(index.search(query, syntax="simple")) == 10


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("(" * 65 + "ab" + ")" * 65, "limit of 64 levels"),
        ("(" * 5000 + "ab" + ")" * 5000, "limit of 64 levels"),
        ("(" * 17 + "ab" + ")^999" * 17, r"to 1e\+50"),
        (" ".join(f"w{i}*" for i in range(1001)), "1,001 distinct prefix and fuzzy words.* 1,000"),
        ("-".join(["abc"] * 3000) + "~2", "limit of 10,000 words"),
        ("東京大学" * 1000 + "~2", "limit of 10,000 words"),
        ("(" * 1_000_000, "limit of 10,000 words"),
    ],
    ids=lambda value: value[:6],
)
def test_search_raises_query_error_that_states_the_exceeded_limit(index, query, message):
    with pytest.raises(verosim.QueryError, match=message):
        index.search(query, syntax="simple")


def test_search_parses_benchmark_queries_to_their_tagged_type(create_index, data_directory):
    index = create_index({"a": "word"})
    for line in (data_directory / "queries/search-benchmark-game.jsonl").read_text().splitlines():
        case = json.loads(line)
        constraint = index.search(case["query"], syntax="simple").query.constraint
        if case["tags"][0] in ("union", "intersection", "phrase"):
            shape = "union" if constraint is None else "intersection" if constraint.must else "phrase"
            assert shape == case["tags"][0]


def test_rank_all_keeps_conjunctions(index):
    assert (
        index.search("ab AND dog", syntax="simple", rank_all=True).total
        == index.search("+ab +dog", syntax="simple").total
    )


def test_search_accepts_thousands_of_duplicate_terms_in_a_window(create_index):
    index = create_index({"long": "a " * 3000, "short": "a " * 2000})
    assert index.search(f'"{"a " * 2500}"~1', syntax="simple").ids == ["long"]
    assert len(index.search(f"#1(#syn({'a ' * 5000}) a)", syntax="indri")) == 2


def test_search_counts_unknown_field_names_towards_the_word_limit(index):
    with pytest.raises(verosim.QueryError, match="10,000 words"):
        index.search(" ".join(f'w{i}:""' for i in range(11_000)), syntax="simple")


@pytest.mark.parametrize("character_count", [MAX_FIELD_TEXT_LENGTH - 2, MAX_FIELD_TEXT_LENGTH + 2])
def test_search_restricts_every_term_of_a_long_word_to_its_field(create_index, character_count):
    word = "".join(chr(0x4E00 + i) for i in range(character_count))  # Each character adds a unigram and a bigram.
    index = create_index([{"id": "a", "t": word}, {"id": "b", "text": word}], text_fields=["t", "text"])
    results = index.search(f"t:{word}", syntax="simple")
    assert results.ids == ["a"]
    assert results.scores == pytest.approx(index.score(f"t:{word}", ["a"], syntax="simple"))
