"""Seeded corpora and queries, and a function that indexes a corpus."""

import random
from itertools import accumulate

import verosim

MODELS = [
    verosim.MaximumLikelihood(),
    verosim.Dirichlet(1000),
    verosim.Dirichlet(3, background="documents"),
    verosim.JelinekMercer(0.1),
    verosim.JelinekMercer(0.8, background="documents"),
    verosim.TwoStage(50, 0.3),
    verosim.AbsoluteDiscount(0.7),
    verosim.BM25(),
    verosim.BM25(2, 1),
    verosim.BM25(0, 0),
    verosim.LuceneBM25(),
    verosim.LuceneDirichlet(100),
]


def generate_zipf_texts(count, seed=0, vocabulary=3000):
    """Return texts by id, with skewed lengths, empty and equal texts, and frequencies that overflow each bit field."""
    rng = random.Random(seed)
    words = [f"w{rank}" for rank in range(vocabulary)]
    weights = list(accumulate(1 / (rank + 2) for rank in range(vocabulary)))
    texts = []
    for _ in range(count):
        tokens = rng.choices(words, cum_weights=weights, k=int(rng.lognormvariate(2, 0.9)))
        if tokens and rng.random() < 0.02:
            tokens += tokens[:1] * rng.choice([13, 14, 15, 16, 40, 300])
        texts.append(rng.choice(texts) if texts and rng.random() < 0.05 else " ".join(tokens))
    for frequency in (2046, 2047, 4095, 4096, 70_000):
        texts[rng.randrange(count)] = "w1 w7 " + "w30 " * frequency + "w2"
    return {f"d{suffix}": text for suffix, text in zip(rng.sample(range(10 * count), count), texts, strict=True)}


def generate_zipf_queries(count, seed=0):
    rng = random.Random(seed)
    sizes = (rng.choice([1, 2, 2, 3, 4, 6, 25]) for _ in range(count))
    return ["w30", "w30 w1 w1", *(" ".join(f"w{int(3500 ** rng.random()) - 1}" for _ in range(size)) for size in sizes)]


def create_documents(texts):
    return [{"id": id, "text": text} for id, text in texts.items()]


def build_index(path, documents, *, commits=1, analyzer="standard", **settings):
    """Create an index and add `documents`, a list or a dict of texts by id, in `commits` commits."""
    index = verosim.Index.create(path, analyzer, **settings)
    documents = create_documents(documents) if isinstance(documents, dict) else documents
    for commit in range(commits):
        with index.writer() as writer:
            writer.add_many(documents[commit::commits])
    return index


def get_ids_and_scores(results):
    """Return the parts of `results` that equivalent searches reproduce bit for bit."""
    return results.ids, results.scores.tolist()
