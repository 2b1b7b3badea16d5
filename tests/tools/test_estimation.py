import math

import pytest
from scipy.optimize import minimize_scalar

import verosim
from tests.reference import ReferenceScorer
from verosim.cli.main import main

BACKGROUNDS = pytest.mark.parametrize("background", ["collection", "documents"])


def compute_background(reference, background):
    counts = reference.df if background == "documents" else reference.cf
    return {term: count / counts.total() for term, count in counts.items()}


@BACKGROUNDS
def test_estimate_mu_maximizes_leave_one_out_likelihood(index, sharded_index, texts, background):
    reference = ReferenceScorer(texts)
    p = compute_background(reference, background)
    pairs = [(bag, term) for bag in reference.bags.values() for term in bag]

    def compute_loss(mu):
        return -sum(bag[t] * math.log((bag[t] - 1 + mu * p[t]) / (bag.total() - 1 + mu)) for bag, t in pairs)

    mu = index.estimate_mu(background=background)
    assert mu == pytest.approx(minimize_scalar(compute_loss, bounds=(1, 5000)).x, rel=1e-5)
    assert mu == sharded_index.estimate_mu(background=background)


@BACKGROUNDS
@pytest.mark.parametrize("query", ["w5", "w14 w5 w5 nowhere", "w1 w2 w30 w31 w70"])
def test_estimate_two_stage_matches_reference_em(index, sharded_index, texts, background, query):
    reference = ReferenceScorer(texts)
    p = compute_background(reference, background)
    words, weight = [word for word in query.split() if word in p], 0.5
    pi = dict.fromkeys(texts, 1.0)

    def compute_mixture(id, word):
        smoothed = (reference.bags[id][word] + 40 * p[word]) / (reference.lengths[id] + 40)
        return (1 - weight) * smoothed + weight * p[word]

    for _ in range(10):
        pi = {
            id: probability * math.prod(compute_mixture(id, word) for word in words) for id, probability in pi.items()
        }
        total = sum(pi.values())
        pi = {id: probability / total for id, probability in pi.items()}
        weight = sum(pi[id] * weight * p[w] / compute_mixture(id, w) for id in texts for w in words) / len(words)
    model = index.estimate_two_stage(query, 40, background=background)
    assert (model.mu, model.weight, model.background) == (40, pytest.approx(max(weight, 1e-9), rel=1e-9), background)
    assert model == sharded_index.estimate_two_stage(query, 40, background=background)


@pytest.mark.parametrize("texts", [{}, {"a": ""}, {"a": "x"}, {"a": "x y", "b": "y z"}, {"a": "x x", "b": "y y"}])
def test_estimate_mu_raises_without_maximum(create_index, texts):
    with pytest.raises(verosim.UnsupportedError, match="μ"):
        create_index(texts).estimate_mu()


@pytest.mark.parametrize("query", ["", "nowhere", {"w5": -1}, " ".join(f"w{i}" for i in range(300))])
def test_estimate_two_stage_rejects_invalid_query(index, query):
    with pytest.raises(verosim.QueryError):
        index.estimate_two_stage(query, 40)


def test_estimate_command_prints_valid_model_spec(index, capsys):
    assert main(["estimate", str(index.path), "w14 w5"]) == 0
    assert index.search("w5", model=capsys.readouterr().out.strip()).model == index.estimate_two_stage(
        "w14 w5", index.estimate_mu()
    )
