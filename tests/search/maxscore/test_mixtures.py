"""Pruned mixtures of field models against the reference scorer, for every model."""

import math
import random
from collections import Counter

import pytest

from tests.corpora import MODELS, build_index, generate_zipf_queries, generate_zipf_texts, get_ids_and_scores
from tests.reference import ReferenceScorer, assert_ranking_equals, log
from tests.search.maxscore.test_query_loop import measure_work

FIELDS = ["title", "text", "notes"]


def create_documents(texts):
    """Split each text into fields. Some titles are empty, and only the last documents have notes."""
    rng, documents = random.Random(1), []
    for i, (id, text) in enumerate(texts.items()):
        words, title_length = text.split(), rng.choice([0, 1, 2, 5])
        document = {"id": id, "title": " ".join(words[:title_length]), "text": " ".join(words[title_length:])}
        documents.append(document | {"notes": " ".join(words[-2:] * 9)} if i > 0.9 * len(texts) else document)
    return documents


DOCUMENTS = create_documents(generate_zipf_texts(5000))


@pytest.fixture(scope="module")
def references():
    by_field = {field: {document["id"]: document.get(field, "") for document in DOCUMENTS} for field in FIELDS}
    whole = ReferenceScorer({id: " ".join(texts[id] for texts in by_field.values()) for id in by_field["text"]})
    references = {field: ReferenceScorer(texts) for field, texts in by_field.items()}
    for reference in references.values():
        reference.nonempty_count = whole.nonempty_count
    return references | {None: whole}


@pytest.fixture(scope="module")
def indexes(tmp_path_factory):
    """One segment, and several with deletions and different fields."""
    directory = tmp_path_factory.mktemp("mixtures")
    deleted = create_documents({f"x{id}": text for id, text in generate_zipf_texts(1000, seed=5).items()})
    segmented = build_index(directory / "segmented", DOCUMENTS + deleted, commits=3, text_fields=FIELDS)
    segmented.delete([document["id"] for document in deleted])
    return build_index(directory / "single", DOCUMENTS, text_fields=FIELDS), segmented


def score_mixtures(references, mixtures, model, rank_all=False):
    """`mixtures` are pairs of a query weight and a list of term, field and mixture weight."""
    is_likelihood, scores = not model.name.startswith("lucene") and model.name != "bm25", {}
    mixtures = [(weight, clauses) for weight, clauses in mixtures if any(references[f].cf[t] for t, f, _ in clauses)]
    for id in references[None].bags:
        score, matches = 0.0, []
        for weight, clauses in mixtures:
            total, total_weight = 0.0, sum(clause[2] for clause in clauses)
            for term, field, field_weight in clauses:
                if (reference := references[field]).cf[term]:
                    value = reference.score_term(
                        model, id, reference.bags[id][term], reference.df[term], reference.cf[term]
                    )
                    total += field_weight / total_weight * (math.exp(value) if is_likelihood else value)
            score += weight * (log(total) if is_likelihood else total)
            matches.append(any(references[field].bags[id][term] for term, field, _ in clauses))
        if rank_all or (matches and (all if model.name == "maximum-likelihood" else any)(matches)):
            scores[id] = score
    return scores


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_field_weights_return_the_reference_top_k(indexes, references, model):
    for i, query in enumerate(generate_zipf_queries(3, seed=len(str(model)))):
        weights = [{"title": 3, "text": 1, "notes": 0.5}, {"title": 1e-3, "text": 40, "notes": 0}][i % 2]
        counts, options = Counter(query.split()), {"model": model, "field_weights": weights, "rank_all": i % 4 == 3}
        mixtures = [(count, [(term, f, w) for f, w in weights.items() if w]) for term, count in counts.items()]
        scores = score_mixtures(references, mixtures, model, options["rank_all"])
        for k in (1, 10, 6000):
            single, segmented = (index.search(query, k, **options) for index in indexes)
            assert_ranking_equals(single, scores, k)
            assert get_ids_and_scores(segmented) == get_ids_and_scores(single)
            assert get_ids_and_scores(indexes[1].search(dict(counts), k, **options)) == get_ids_and_scores(single)
        assert single.total == len(scores)
        if math.isfinite(single.scores[:1].sum()) and single:
            contributions = [term.contribution for term in single[0].explain().terms]
            assert sum(contributions) == pytest.approx(single.scores[0], abs=1e-9)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_indri_mixtures_of_different_terms_and_fields_return_the_reference_top_k(indexes, references, model):
    query = "#weight(3 #wsum(2 w4.(title) 1 w60 1 w9.(notes)) 1 w7.(text))"
    mixtures = [(0.75, [("w4", "title", 2), ("w60", None, 1), ("w9", "notes", 1)]), (0.25, [("w7", "text", 1)])]
    scores = score_mixtures(references, mixtures, model)
    for index in indexes:
        assert_ranking_equals(index.search(query, 20, syntax="indri", model=model), scores, 20)


# The counts are deterministic, and each bound is just above the measured ratio.
MAX_SCORED_RATIOS = [0.021, 0.25, 0.53, 0.18, 0.016, 0.22, 0.023, 0.053, 0.019, 0.023, 0.016]


@pytest.mark.parametrize(("model", "max_ratio"), list(zip(MODELS[1:], MAX_SCORED_RATIOS, strict=True)), ids=str)
def test_field_weights_score_few_of_the_matches_exactly(indexes, model, max_ratio):
    queries, options = generate_zipf_queries(20), {"model": model, "field_weights": {"title": 3}}
    pruned, exhaustive = (measure_work(indexes[0], queries, k, **options)[2] for k in (3, 6000))
    assert 0 < pruned < max_ratio * exhaustive
