import random
from contextlib import suppress

import pytest

import verosim
from tests.corpora import MODELS
from verosim.specs import parse_spec


@pytest.mark.parametrize("spec", [*MODELS, verosim.Auto(), verosim.RM3(terms=3), verosim.SDM(window=4)], ids=str)
def test_parse_spec_round_trips_string_form(spec):
    base_class = verosim.Model if isinstance(spec, verosim.Model) else type(spec)
    assert parse_spec(base_class, str(spec), "spec") == spec


def test_parse_spec_ignores_case_and_whitespace():
    assert parse_spec(verosim.Model, " Two_Stage: mu = 2e2, weight=.25,", "model") == verosim.TwoStage(200, 0.25)


NAMES = ["bm25", "dirichlet", "two-stage", "auto"]
KEYS = ["mu", "b", "weight", "background"]
VALUES = ["1", ".5", "1e-3", "-1", "9" * 400, "inf", "nan", "documents"]


def generate_spec(rng):
    """Return a well-formed spec with arbitrary keys and values, and up to two random insertions."""
    tokens = [rng.choice(NAMES), ":"]
    for _ in range(rng.randrange(3)):
        tokens += [rng.choice(KEYS), "=", rng.choice(VALUES), ","]
    for _ in range(rng.randrange(3)):
        tokens.insert(rng.randrange(len(tokens) + 1), rng.choice([*NAMES, *KEYS, *VALUES, *":,=-.e "]))
    return "".join(tokens)


def test_parse_spec_returns_model_or_raises_parameter_error_for_random_input():
    rng, models = random.Random(0), []
    for _ in range(3000):
        with suppress(verosim.ParameterError):
            models.append(parse_spec(verosim.Model, generate_spec(rng), "model"))
    assert 300 <= len(models) <= 2700
    assert len(set(models)) >= 12  # The four defaults, and models with explicit parameters.
    assert [parse_spec(verosim.Model, str(model), "model") for model in models] == models
