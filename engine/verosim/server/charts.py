"""Bar charts of score explanations."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from verosim.search.explanation import Explanation, TermExplanation


class Bar(NamedTuple):
    """`start`, `width` and `origin` are percentages of the chart's width."""

    term: TermExplanation
    value: float
    start: float
    width: float
    origin: float


def create_charts(explanations: Sequence[Explanation]) -> tuple[list[list[Bar]], bool]:
    """Return the bars of each explanation, on a common scale, and whether they are log-likelihood ratios.

    A log probability is negative, and its bar would be longest for the worst match. Subtracting the collection's log
    probability, which is equal for all documents, gives weight · ln(P(t|M_d) / p), which grows with the evidence.
    """
    rows = [explanation.terms for explanation in explanations]
    # A term without a probability, such as a rescoring bonus, is plotted unchanged.
    likelihood_terms = [term for terms in rows for term in terms if term.probability is not None]
    is_log_ratio = bool(likelihood_terms) and all(term.p for term in likelihood_terms)

    def compute_value(term: TermExplanation) -> float:
        return term.contribution - term.weight * math.log(term.p) if is_log_ratio and term.p else term.contribution

    finite_values = [0.0, *filter(math.isfinite, (compute_value(term) for terms in rows for term in terms))]
    low, high = min(finite_values), max(finite_values)

    def scale_value(value: float) -> float:
        return 100 * (min(max(value, low), high) - low) / (high - low or 1)

    def create_bar(term: TermExplanation) -> Bar:
        value, origin = compute_value(term), scale_value(0)
        return Bar(term, value, scale_value(min(value, 0)), abs(scale_value(value) - origin), origin)

    return [list(map(create_bar, terms)) for terms in rows], is_log_ratio
