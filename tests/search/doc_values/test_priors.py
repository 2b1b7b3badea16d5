"""Priors across commits."""

import random

import pytest

import verosim
from tests.corpora import get_ids_and_scores
from verosim.search.doc_values import priors


def create_documents(start, stop):
    rng = random.Random(start)
    return [
        {
            "id": f"d{index}",
            "text": "x " * rng.randrange(1, 5),
            "links": rng.choice([0, None, rng.lognormvariate(0, 9)]),
        }
        for index in range(start, stop)
    ]


@pytest.mark.parametrize("prior", ["links", "length"])
def test_prior_scores_do_not_depend_on_earlier_commits_or_searches(create_index, prior):
    documents = create_documents(0, 300)
    index = create_index([*documents, {"id": "outlier", "text": "x", "links": 1e200}])
    snapshot = index.snapshot()
    expected = get_ids_and_scores(verosim.Index.open(index.path).search("x", 20, prior=prior))
    index.delete("outlier")
    for start in (300, 310, 320):
        added = create_documents(start, start + 10)
        with index.writer() as writer:
            writer.delete([document["id"] for document in documents[:15]])
            writer.add_many(added)
        documents = documents[15:] + added
        assert get_ids_and_scores(index.search("x", 20, prior=prior)) == get_ids_and_scores(
            create_index(documents).search("x", 20, prior=prior)
        )
    # The segment was last summed with later deletions, which this commit does not have.
    assert get_ids_and_scores(snapshot.search("x", 20, prior=prior)) == expected


@pytest.mark.parametrize("prior", ["links", "length"])
def test_search_after_a_commit_reads_only_the_masses_that_changed(create_index, monkeypatch, prior):
    index = create_index(create_documents(0, 300))
    index.search("x", prior=prior)
    sizes, convert = [], priors._convert_to_masses
    monkeypatch.setattr(priors, "_convert_to_masses", lambda values: sizes.append(len(values)) or convert(values))
    for external_id in ("d1", "d2", "d3"):
        index.delete(external_id)
        index.search("x", prior=prior)
    assert sizes == [1, 1, 1]


def test_search_rejects_a_prior_without_mass(create_index):
    with pytest.raises(verosim.ParameterError, match="zero or missing in every document"):
        create_index([{"id": "a", "text": "x", "links": 0}]).search("x", prior="links")
