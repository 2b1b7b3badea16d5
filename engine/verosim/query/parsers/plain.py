"""Queries without syntax: text, pretokenized input, or weighted words."""

import re
from collections.abc import Mapping, Sequence
from itertools import islice, pairwise
from typing import Any

from verosim.analysis.analyzer import Analyzer
from verosim.analysis.tokenizer import analyze_texts, tokenize_strings
from verosim.errors import QueryError
from verosim.query.nodes import (
    MAX_QUERY_CHARACTERS,
    MAX_QUERY_WORDS,
    Boolean,
    Node,
    Query,
    Term,
    create_sum,
    flatten_sum,
    validate_weight,
)

type QueryInput = str | Sequence[str] | Mapping[str, float] | Query

TOKENS_PER_WORD = 4
"""In a query with syntax, a word may have a weight, an operator and a parenthesis."""


def check_query_size(character_count: int, word_count: int = 0) -> None:
    if character_count > MAX_QUERY_CHARACTERS or word_count > MAX_QUERY_WORDS:
        raise QueryError(f"query exceeds the limit of {MAX_QUERY_WORDS:,} words or {MAX_QUERY_CHARACTERS:,} characters")


def tokenize_query(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    """Return the matches of `pattern` in `text`. Stop scanning as soon as they exceed the query size limit."""
    check_query_size(len(text))
    tokens = list(islice(pattern.finditer(text), TOKENS_PER_WORD * (MAX_QUERY_WORDS + 1)))
    check_query_size(0, len(tokens) // TOKENS_PER_WORD)
    return tokens


def validate_query(query: Query) -> Query:
    """Validate the user input that `Query.of_terms` accepts. Other trees come from an earlier search."""
    if not isinstance(query.belief, Node) or not isinstance(query.constraint, Boolean | None):
        raise QueryError(f"a Query must come from Query.of_terms or Results.query, got {query!r:.80}")
    weights = flatten_sum(query.belief)
    check_query_size(0, len(weights))
    for node, weight in weights.items():
        validate_weight(weight, node)
        if isinstance(node, Term) and (not isinstance(node.text, str) or "\0" in node.text):
            raise QueryError(f"a term must be a string without NUL characters, got {node.text!r:.80}")
    return query


def analyze_query_texts(analyzer: Analyzer, texts: list[str], limit_factor: int = 1) -> list[list[str]]:
    """Return each text's terms, with an empty one for a stop word. The size limit is multiplied by `limit_factor`."""
    check_query_size(sum(map(len, texts)) // limit_factor)
    terms, ends = analyze_texts(analyzer, texts)
    check_query_size(0, len(terms) // limit_factor)
    return [terms[start:end] for start, end in pairwise([0, *ends.tolist()])]


def searches_stop_words(analyzer: Analyzer) -> bool:
    """`lucene-english` reproduces Lucene, which does not index them."""
    return analyzer.name != "lucene-english"


def analyze_with_stop_words(analyzer: Analyzer, text: str) -> list[str]:
    """Return each token's term. That of a stop word is empty only if the analyzer never searches for one."""
    return analyzer.filter_words(tokenize_strings(analyzer, [text])[0], searches_stop_words(analyzer))[1]


def list_weighted_texts(query: object) -> tuple[list[str], list[float]]:
    tokens = query if isinstance(query, (list, tuple)) else [query]
    items: list[tuple[Any, Any]] = [*query.items()] if isinstance(query, Mapping) else [(text, 1.0) for text in tokens]
    if not all(isinstance(text, str) for text, _ in items):
        raise QueryError(f"query must be text, a list of tokens or a mapping of words to weights, got {query!r:.80}")
    terminator = "" if isinstance(query, str) else "\0"  # A pretokenized token may contain a space.
    weights = [validate_weight(weight, repr(text)) for text, weight in items]
    return [text + terminator for text, _ in items], weights


def parse_plain(query: object, analyzer: Analyzer) -> Query:
    texts, weights = list_weighted_texts(query)
    analyzed = analyze_query_texts(analyzer, texts)
    if not any(map(any, analyzed)):
        analyzed = [analyze_with_stop_words(analyzer, text) for text in texts]
    pairs = zip(analyzed, weights, strict=True)
    return Query(create_sum([(Term(term), weight) for terms, weight in pairs for term in terms if term]))
