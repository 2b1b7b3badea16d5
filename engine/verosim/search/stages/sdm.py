"""The sequential dependence model."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from verosim.query.nodes import Node, Ordered, Query, Term, Unordered, create_field_mixture, create_sum
from verosim.query.parsers.field_analysis import AlignedText, FieldToken, list_word_clauses
from verosim.search.index_searcher import IndexSearcher, ParsedQuery, SearchRequest
from verosim.specs import Spec


@dataclass(frozen=True)
class SDM(Spec):
    """Sequential dependence (Metzler and Croft, 2005): the words, their adjacent pairs as phrases, and those pairs
    within `window` positions. The three groups share the query's weight in the given proportions."""

    name = "sdm"
    words: float = 0.85
    ordered: float = 0.1
    unordered: float = 0.05
    window: int = 8

    def __post_init__(self) -> None:
        self.require_number("words", 0, 1000)
        self.require_number("ordered", 0, 1000, inclusive=True)
        self.require_number("unordered", 0, 1000, inclusive=True)
        self.require_integer("window", 2, 1_000_000)

    def rewrite(self, _: IndexSearcher, queries: list[ParsedQuery], request: SearchRequest) -> list[ParsedQuery]:
        return [ParsedQuery(query if terms is None else self.create_query(terms), terms) for query, terms in queries]

    def create_query(self, terms: list[str] | AlignedText) -> Query:
        """`terms` has an empty string for each stop word, which leaves a gap in a phrase."""
        words: Sequence[Node]
        pairs: Sequence[tuple[Node, Node]]
        if isinstance(terms, AlignedText):
            words, pairs = list_word_clauses(terms), self._create_field_windows(terms)
        else:
            tokens = [FieldToken(position, Term(term)) for position, term in enumerate(terms) if term]
            words, pairs = [token.term for token in tokens], [self._create_windows(*pair) for pair in pairwise(tokens)]
        total = self.words + self.ordered + self.unordered if pairs else self.words
        clauses: list[tuple[Node, float]] = [(word, self.words / total) for word in words]
        pair_weight = len(words) / max(len(pairs), 1) / total
        for ordered, unordered in pairs:
            clauses += (ordered, self.ordered * pair_weight), (unordered, self.unordered * pair_weight)
        return Query(create_sum([(node, weight) for node, weight in clauses if weight]))

    def _create_windows(self, first: FieldToken, second: FieldToken) -> tuple[Ordered, Unordered]:
        terms = first.term, second.term
        return Ordered(terms, (second.position - first.position - 1,)), Unordered(terms, self.window)

    def _create_field_windows(self, text: AlignedText) -> list[tuple[Node, Node]]:
        """Pair each word with the previous one that each field keeps."""
        pairs: list[tuple[Node, Node]] = []
        previous: dict[str, FieldToken] = {}
        for word in text.words:
            if windows := {name: self._create_windows(previous[name], word[name]) for name in word if name in previous}:
                ordered = create_field_mixture({name: pair[0] for name, pair in windows.items()})
                pairs.append((ordered, create_field_mixture({name: pair[1] for name, pair in windows.items()})))
            previous |= word
        return pairs
