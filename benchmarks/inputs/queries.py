"""Queries sampled from the passages. A new seed gives a held-out sample."""

import re
from collections.abc import Iterable
from pathlib import Path
from random import Random

import msgspec


def sample_queries(passages: Path, seed: int) -> dict[str, list[str]]:
    """Sample `keywords` (2 to 5 words of one passage), `long` (its first 40) and `phrases` (2 or 3 adjacent words)."""
    rng, lines = Random(seed), passages.read_bytes().splitlines()
    texts = (msgspec.json.decode(line)["contents"] for line in rng.sample(lines, min(3000, len(lines))))
    samples = [words for text in texts if len(set(words := re.findall("[a-z]{2,}", text.lower()))) >= 15]
    content_words = [sorted({word for word in words if len(word) > 3}) for words in samples]
    keywords = [rng.sample(words, rng.randint(2, 5)) for words in content_words if len(words) >= 5]
    ngrams = [words[rng.randrange(len(words) - 3) :][: rng.randint(2, 3)] for words in samples]
    query_sets = {
        "keywords": keywords[:1000],
        "long": [words[:40] for words in samples[-200:]],
        "phrases": [ngram for ngram in ngrams if min(len(ngram[0]), len(ngram[-1])) > 3][:500],
    }
    return {name: [" ".join(words) for words in queries] for name, queries in query_sets.items()}


def read_queries(path: Path) -> list[str]:
    return [line.split("\t", 1)[1] for line in path.read_text("utf-8").splitlines()]


def write_queries(path: Path, queries: Iterable[str]) -> None:
    path.write_text("".join(f"{i}\t{query}\n" for i, query in enumerate(queries, 1)), "utf-8")
