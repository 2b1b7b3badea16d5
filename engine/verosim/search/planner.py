"""Chooses the scorer for a query."""

from typing import cast

from verosim.cancellation import check_cancellation
from verosim.query.nodes import Boolean, Feature, Node, Term, flatten_sum, has_stored_postings
from verosim.search.matching.matcher import has_fractional_counts, list_window_terms
from verosim.search.scorers.exhaustive import ExhaustiveScorer
from verosim.search.scorers.mixture import MixtureScorer, UnsmoothedMixtureScorer, list_components
from verosim.search.scorers.scorer import Scorer, ShardContext, Weight, is_implied
from verosim.search.scorers.term_sum import Conjunction, ConjunctionScorer, MaxScoreScorer, UnsmoothedScorer
from verosim.similarity.models import UNSMOOTHED


def create_scorer(shard: ShardContext, weight: Weight) -> Scorer:
    check_cancellation()
    clauses, is_unsmoothed = flatten_sum(weight.query.belief), shard.scoring.formula.kind == UNSMOOTHED
    min_weight = min(clauses.values(), default=1)
    is_bounded = all(
        type(node) is Term or (isinstance(node, Feature) and not has_fractional_counts(node)) for node in clauses
    )
    if min_weight < 0 or (is_unsmoothed and min_weight == 0) or not (is_bounded or all(map(list_components, clauses))):
        return ExhaustiveScorer(shard, weight, clauses)
    if not is_bounded:
        return (UnsmoothedMixtureScorer if is_unsmoothed else MixtureScorer)(shard, weight, clauses)
    if is_unsmoothed:
        return UnsmoothedScorer(shard, weight, clauses)
    constraint, conjunction = weight.query.constraint, Conjunction([], [], [])
    if (
        constraint is not None
        and not (shard.rank_all or is_implied(constraint, clauses))
        and _add_clauses(constraint, conjunction)
        and any(all(map(clauses.__contains__, terms)) for terms in conjunction.required)
    ):
        return ConjunctionScorer(shard, weight, clauses, conjunction)
    return MaxScoreScorer(shard, weight, clauses)


def _add_clauses(node: Node, conjunction: Conjunction) -> bool:
    """Add a required `node` to `conjunction`, and return whether a conjunction can express it."""
    if has_stored_postings(node):
        conjunction.required.append((node,))
    elif isinstance(node, Boolean):
        conjunction.excluded.extend(node.must_not)
        if not all(map(has_stored_postings, node.must_not)):
            return False
        if node.must or len(node.should) == 1:
            return all(_add_clauses(child, conjunction) for child in node.must or node.should)
        if not node.is_negation:
            conjunction.required.append(node.should)
            return bool(node.should) and all(map(has_stored_postings, node.should))
    elif terms := list_window_terms(node):
        conjunction.required.extend([(term,) for term in terms])
        conjunction.phrases.append(cast(Feature, node))
    else:
        return False
    return True
