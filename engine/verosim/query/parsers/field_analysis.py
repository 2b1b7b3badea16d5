"""Analyzes query text that names no field, for an index whose fields have different analyzers.

Each field analyzes the text on its own. Tokens that overlap in the text form a group, and the i-th terms of the fields
in a group form one word, which is scored by a mixture of those fields' models. No term is matched in another field.
"""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from verosim.analysis.analyzer import Analyzer
from verosim.analysis.tokenizer import tokenize_strings
from verosim.query.nodes import FieldMixture, Query, Term, create_field_mixture, create_sum
from verosim.query.parsers.plain import analyze_query_texts, list_weighted_texts, searches_stop_words

type FieldAnalyzers = Mapping[str, Analyzer]


class FieldToken(NamedTuple):
    position: int
    term: Term


class AlignedText(NamedTuple):
    words: list[dict[str, FieldToken]]
    """For each word, its token in each field whose analyzer keeps it."""


def find_analyzers_without_terms(analyzers: FieldAnalyzers, texts: list[str]) -> set[Analyzer]:
    """Return the analyzers for which `texts` have only stop words, and which therefore search for those."""
    return {analyzer for analyzer in {*analyzers.values()} if not any(chain(*analyze_query_texts(analyzer, texts)))}


def align_text(text: str, analyzers: FieldAnalyzers, keeping_stop_words: Container[Analyzer] = ()) -> AlignedText:
    distinct, tokens = list(dict.fromkeys(analyzers.values())), list[tuple[int, int, int, int, str]]()
    for index, analyzer in enumerate(distinct):
        words, state = tokenize_strings(analyzer, [text])
        terms = analyzer.filter_words(words, analyzer in keeping_stop_words and searches_stop_words(analyzer))[1]
        offsets = zip(state.starts[: len(terms)].tolist(), state.ends[: len(terms)].tolist(), terms, strict=True)
        tokens += [(start, index, position, end, term) for position, (start, end, term) in enumerate(offsets) if term]
    aligned: list[dict[int, FieldToken]] = []
    group_start, group_end, term_counts = 0, 0, Counter[int]()
    for start, index, position, end, term in sorted(tokens):
        if start >= group_end:
            group_start, term_counts = len(aligned), Counter()
        if (word_index := group_start + term_counts[index]) == len(aligned):
            aligned.append({})
        aligned[word_index][index] = FieldToken(position, Term(term))
        term_counts[index] += 1
        group_end = max(group_end, end)
    indexes = [(field, distinct.index(analyzer)) for field, analyzer in analyzers.items()]
    return AlignedText([{field: word[index] for field, index in indexes if index in word} for word in aligned])


def list_word_clauses(text: AlignedText) -> Sequence[FieldMixture]:
    return [create_field_mixture({field: token.term for field, token in word.items()}) for word in text.words]


def parse_plain_by_field(query: object, analyzers: FieldAnalyzers) -> Query:
    texts, weights = list_weighted_texts(query)
    keeping_stop_words = find_analyzers_without_terms(analyzers, texts)
    clauses = (list_word_clauses(align_text(text, analyzers, keeping_stop_words)) for text in texts)
    return Query(create_sum([(word, weight) for words, weight in zip(clauses, weights, strict=True) for word in words]))
