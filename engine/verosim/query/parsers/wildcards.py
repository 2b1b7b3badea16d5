"""Prefix and fuzzy words of the simple syntax, including those that the analyzer splits into several terms.

`has_words` is false for a lean index, where they match terms instead of unstemmed words.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import NamedTuple

from verosim.analysis.analyzer import STOP_WORD_PREFIX, Analyzer
from verosim.analysis.characters import GRAM, load_character_classes
from verosim.analysis.tokenizer import tokenize_strings
from verosim.errors import QueryError
from verosim.query.nodes import MAX_QUERY_WORDS, Feature, Fuzzy, Prefix, Term
from verosim.query.parsers.plain import searches_stop_words

MAX_EDITS = 2
ANY_CHARACTER = "\U0002a6d6"
"""A rare ideograph that represents a substituted or inserted character. A term that contains it matches any token."""

type TermSequence = tuple[Feature | None, ...]
"""Features at consecutive positions. None matches any token."""


class WildcardWord(NamedTuple):
    scored_features: list[Feature]
    alternatives: list[TermSequence]
    """A document matches the word if it contains any of these."""


def parse_prefix_word(analyzer: Analyzer, text: str, has_words: bool) -> WildcardWord:
    """Treat the last token of `text` as the prefix, and match the terms of the others."""
    tokens, terms = _analyze_word(analyzer, text, has_words)
    last = Prefix(tokens[-1], "" if has_words else terms[-1]) if tokens[-1] else Term("")
    scored_features: list[Feature] = [Term(term) for term in terms[:-1] if _is_ordinary(term)]
    return WildcardWord([*scored_features, last], [(*[Term(term) if term else None for term in terms[:-1]], last)])


def parse_fuzzy_word(analyzer: Analyzer, text: str, has_words: bool, edits: int | None) -> WildcardWord:
    """Distribute `edits` over the tokens of `text`. Its default depends on the length of `text`."""
    tokens, terms = _analyze_word(analyzer, text, has_words)
    if edits is None:
        letter_count = len(tokens[0]) if len(tokens) == 1 else sum(map(str.isalnum, text))
        has_ngrams = any(_is_ngram(analyzer, token) for token in tokens)
        edits = 0 if letter_count < 3 else 1 if letter_count < 6 or has_ngrams else 2
    edits = min(edits, MAX_EDITS)
    if len(terms) == 1:
        pattern = tokens[0] if has_words else terms[0] or tokens[0]
        feature = Fuzzy(pattern, edits) if pattern and (edits or has_words) else Term(pattern)
        return WildcardWord([feature], [(feature,)])
    alternatives: dict[TermSequence, None] = {}
    term_count = 0
    for sequence in _generate_sequences(analyzer, text, has_words, edits):
        term_count += len(sequence)
        if term_count > MAX_QUERY_WORDS:
            raise QueryError(f"the fuzzy word {text!r:.40} expands to more than the limit of {MAX_QUERY_WORDS:,} words")
        if any(sequence):
            alternatives[sequence] = None
    pairs = list(zip(tokens if has_words else terms, terms, strict=True))
    patterns = [pattern for pattern, term in pairs if _is_ordinary(term)] or [
        pattern for pattern, term in pairs if term
    ]
    scored_features = [_create_fuzzy_term(analyzer, pattern, has_words, edits) for pattern in patterns]
    return WildcardWord(scored_features, list(alternatives))


def _analyze_word(analyzer: Analyzer, text: str, has_words: bool) -> tuple[list[str], list[str]]:
    """Return the normalized tokens of `text`, and their terms."""
    tokens = tokenize_strings(analyzer, [text])[0]
    words, terms = analyzer.filter_words(tokens, has_words and searches_stop_words(analyzer))
    return (words if has_words else analyzer.normalize_text(tokens)).split("\0")[:-1], terms


def _is_ordinary(term: str) -> bool:
    return bool(term) and not term.startswith(STOP_WORD_PREFIX)


def _is_ngram(analyzer: Analyzer, term: str) -> bool:
    """Return whether `term` belongs to a script without spaces, which is indexed as overlapping n-grams."""
    if not term or analyzer.pretokenized:
        return False
    return bool(load_character_classes(analyzer.unicode_version)[ord(term[0])] == GRAM)


def _create_fuzzy_term(analyzer: Analyzer, pattern: str, has_words: bool, edits: int) -> Feature:
    """Limit `edits` so that they cannot replace all of `pattern`, unless it is a single character."""
    if not (edits or has_words) or (_is_ngram(analyzer, pattern) and pattern not in analyzer.stop_words):
        return Term(pattern)
    return Fuzzy(pattern, min(edits, max(len(pattern) - 1, 1)))


def _generate_sequences(analyzer: Analyzer, text: str, has_words: bool, edits: int) -> Iterator[TermSequence]:
    """Yield a sequence for each distribution of `edits` over the tokens of `text`.

    An edit in a script without spaces changes several n-grams, so it is applied to the text before analysis.
    """
    for applied_edits in range(edits + 1):
        for variant in _generate_variants(analyzer, text, applied_edits):
            tokens, terms = _analyze_word(analyzer, variant, has_words)
            pairs = zip(tokens if has_words else terms, terms, strict=True)
            patterns = [pattern if term and ANY_CHARACTER not in term else "" for pattern, term in pairs]
            editable = [index for index, pattern in enumerate(patterns) if pattern and not _is_ngram(analyzer, pattern)]
            for edited in combinations_with_replacement(editable, edits - applied_edits if editable else 0):
                yield tuple(
                    _create_fuzzy_term(analyzer, pattern, has_words, edited.count(index)) if pattern else None
                    for index, pattern in enumerate(patterns)
                )


def _generate_variants(analyzer: Analyzer, text: str, edits: int) -> Iterator[str]:
    """Yield the distinct results of `edits` edits to the characters of `text` that are indexed as n-grams."""
    if not edits:
        yield text
        return
    seen: set[str] = set()
    for source in _generate_variants(analyzer, text, edits - 1):
        for index, character in enumerate(source):
            if not _is_ngram(analyzer, character):
                continue
            head, tail = source[:index], source[index + 1 :]
            variants = [head + tail, head + ANY_CHARACTER + tail]
            if _is_ngram(analyzer, tail):
                variants += head + character + ANY_CHARACTER + tail, head + tail[0] + character + tail[1:]
            for variant in variants:
                if variant not in seen:
                    seen.add(variant)
                    yield variant
