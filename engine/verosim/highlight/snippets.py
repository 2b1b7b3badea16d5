"""Selects the passage of a document that contains the most query terms, and highlights them."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from html import escape
from itertools import chain
from operator import itemgetter
from typing import Any

import msgspec

from verosim.analysis.analyzer import Analyzer
from verosim.analysis.tokenizer import convert_to_character_offsets
from verosim.cancellation import check_cancellation
from verosim.highlight.term_offsets import WORD_PREFIX, TermOffsets, find_term_offsets
from verosim.query import nodes
from verosim.query.nodes import Feature, Fuzzy, InField, Prefix, Query, Term
from verosim.search.index_searcher import IndexSearcher
from verosim.search.matching.multi_term import list_matches

MARKUP = re.compile("[&<>\"']")
type HighlightTerms = dict[str, set[str | None]]
"""The fields in which to highlight each term, or each word after `WORD_PREFIX`. None means all fields."""


class Snippet(msgspec.Struct, frozen=True, gc=False):
    """Offsets count characters in the field's text: `text == document[field][start:end]`."""

    field: str
    text: str
    start: int
    end: int
    highlights: tuple[tuple[int, int], ...]

    def split_text(self) -> list[str]:
        """Split `text` into fragments, of which those at odd indexes are highlighted."""
        fragments: list[str] = []
        text, base, offset = self.text, self.start, 0
        for start, end in self.highlights:
            fragments += text[offset : start - base], text[start - base : end - base]
            offset = end - base
        fragments.append(text[offset:])
        return fragments

    @property
    def html(self) -> str:
        """The escaped text, with `<mark>` around each highlight."""
        fragments = self.split_text()
        if MARKUP.search(self.text):
            fragments = [escape(fragment) if MARKUP.search(fragment) else fragment for fragment in fragments]
        return ("%s<mark>%s</mark>" * len(self.highlights) + "%s") % tuple(fragments)

    def __str__(self) -> str:
        return self.text


def extract_highlight_terms(searcher: IndexSearcher, query: Query) -> HighlightTerms:
    leaf_fields: dict[Term | Prefix | Fuzzy, set[str | None]] = {}

    def add_leaves(feature: Feature, field: str | None) -> None:
        if isinstance(feature, InField):
            add_leaves(feature.child, feature.field)
        elif isinstance(feature, Term | Prefix | Fuzzy):
            leaf_fields.setdefault(feature, set()).add(field)
        else:
            for child in feature.children:
                add_leaves(child, field)

    for feature in nodes.list_features(query.belief):
        add_leaves(feature, None)
    term_fields: HighlightTerms = {}
    for leaf, fields in leaf_fields.items():
        if isinstance(leaf, Term):
            terms = [leaf.text]
        else:
            terms = [WORD_PREFIX + word for word in chain(*searcher.shards.map(list_matches, leaf))]
        for term in filter(None, terms):
            if not fields <= term_fields.setdefault(term, fields):  # The terms of a wildcard share one set.
                term_fields[term] = term_fields[term] | fields
    return term_fields


def create_snippets(
    searcher: IndexSearcher, terms: HighlightTerms, documents: Sequence[dict[str, Any]], size: int, field: str | None
) -> list[Snippet]:
    """Return a snippet of each document, from `field` or else from the field whose passage has the most terms."""
    settings, searched_texts = searcher.settings, map(searcher.settings.extract_searched_texts, documents)
    field_texts = [{field: texts.get(field, "")} if field else texts or {"": ""} for texts in searched_texts]
    texts_by_analyzer: dict[Analyzer, list[str]] = {}
    for name, text in chain.from_iterable(texts.items() for texts in field_texts):
        texts_by_analyzer.setdefault(settings.get_analyzer(name), []).append(text)
    offsets = {key: iter(find_term_offsets(key, texts, terms)) for key, texts in texts_by_analyzer.items()}
    is_unrestricted, snippets = all(None in fields for fields in terms.values()), []
    for texts in field_texts:
        check_cancellation()
        passages = []
        for name, text in texts.items():
            analyzer = settings.get_analyzer(name)
            matches, text = next(offsets[analyzer]), text.replace("\0", " ") if analyzer.pretokenized else text
            if not is_unrestricted:
                matches = [match for match in matches if not terms[match[2]].isdisjoint((None, name))]
            passages.append(_select_passage(name, text, matches, size))
        snippets.append((max(passages, key=itemgetter(0)) if len(passages) > 1 else passages[0])[1])
    return snippets


def _select_passage(field: str, text: str, matches: list[TermOffsets], size: int) -> tuple[tuple[int, int], Snippet]:
    """Return the best passage after its sort key: its number of distinct terms, then the field's length."""
    if not matches:
        start, end = _expand_range(text, 0, 0, size)
        return (0, len(text)), Snippet(field, text[start:end], start, end, ())
    byte_starts, byte_ends, terms = zip(*matches, strict=True)
    starts, ends = convert_to_character_offsets(text, byte_starts, byte_ends)
    best_score, first, last, previous_stop = (0, 0), 0, 0, 0
    for i, match_start in enumerate(starts):
        stop = bisect_right(ends, match_start + size, i + 1)
        if stop > previous_stop and (score := (len(set(terms[i:stop])), stop - i)) > best_score:
            best_score, first, last = score, i, stop
        if (previous_stop := stop) == len(starts):
            break
    start, end = _expand_range(text, starts[first], ends[last - 1], size)
    highlights: list[tuple[int, int]] = []
    for i in range(bisect_left(starts, start), bisect_right(ends, end)):
        if highlights and starts[i] < highlights[-1][1]:  # CJK bigrams overlap.
            highlights[-1] = highlights[-1][0], ends[i]
        else:
            highlights.append((starts[i], ends[i]))
    return (best_score[0], len(text)), Snippet(field, text[start:end], start, end, tuple(highlights))


def _expand_range(text: str, low: int, high: int, size: int) -> tuple[int, int]:
    """Return a range of about `size` characters around `text[low:high]`, aligned to spaces if possible."""
    start = max(0, min(low - max(size - (high - low), 0) // 3, len(text) - size))
    end = min(len(text), max(start + size, high))
    if start and (space := text.find(" ", start - 1, min(low, start + 30))) >= 0:
        start = space + 1
    if end < len(text) and (space := text.rfind(" ", max(high, end - 30), end + 1)) > start:
        end = space
    return start, end
