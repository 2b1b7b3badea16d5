import numpy as np
import pytest

from verosim.adapters.retrieval import convert_to_positive


@pytest.mark.parametrize("model", [None, "maximum-likelihood", "bm25", "lucene-dirichlet"])
def test_convert_to_positive_preserves_strict_order(model):
    scores = np.array([-np.inf, -1e9, -5000.000001, -5000, -1, -1e-6, 0, 1e-6, 3, 1e9])
    mapped = convert_to_positive(scores, {"model": model})
    assert mapped[0] > 0
    assert (np.diff(mapped) > 0).all()
