"""Corpora of other sizes, document lengths and scripts, derived from the passages."""

import re
import string
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import accumulate
from pathlib import Path
from random import Random

NUMBER_CARDINALITY, GROUP_CARDINALITY = 1000, 20
HAN_CHARACTERS = [chr(0x4E00 + offset) for offset in range(3500)]
WORD_OR_PUNCTUATION = re.compile(r"\w+|[.,;:]")


def generate_small(texts: list[str], rng: Random) -> list[str]:
    return texts[:5000]


def generate_articles(texts: list[str], rng: Random) -> list[str]:
    """Concatenate passages that are adjacent in sort order, to log-normal lengths with a median of about 500 words."""
    texts, documents, start = sorted(texts), [], 0
    while start < len(texts):
        passage_count = max(1, round(rng.lognormvariate(2.3, 1.1)))
        documents.append(" ".join(texts[start : start + passage_count]))
        start += passage_count
    rng.shuffle(documents)
    return documents


def generate_x10(texts: list[str], rng: Random) -> Iterator[str]:
    """Yield ten times the passages, each joining halves of two passages. The vocabulary does not grow."""
    midpoints = [text.find(" ", len(text) // 2) for text in texts]
    suffixes = [text[midpoint:] for text, midpoint in zip(texts, midpoints, strict=True)]
    for _ in range(10):
        rng.shuffle(suffixes)
        yield from (text[:midpoint] + suffix for text, midpoint, suffix in zip(texts, midpoints, suffixes, strict=True))


def generate_cyrillic(texts: list[str], rng: Random) -> Iterator[str]:
    """Map the letters of half of the passages to Cyrillic, which gives about the original size in bytes."""
    consonants = "".join(letter for letter in string.ascii_lowercase if letter not in "aeiouy")
    latin, cyrillic = ("aeiouy" + consonants, "".join(rng.sample("аеиоуя", 6) + rng.sample("бвгджзклмнпрстфхцчшщ", 20)))
    table = str.maketrans(latin + latin.upper(), cyrillic + cyrillic.upper())
    return (text.translate(table) for text in texts[: len(texts) // 2])


def generate_chinese(texts: list[str], rng: Random) -> Iterator[str]:
    """Map each word of half of the passages to one to three Zipf-distributed Han characters, without spaces."""
    weights = list(accumulate(1 / (rank + 10) for rank in range(len(HAN_CHARACTERS))))

    @cache
    def transliterate_word(word: str) -> str:
        if word in ".,;:":
            return "。" if word == "." else "，"
        return "".join(
            rng.choices(HAN_CHARACTERS, cum_weights=weights, k=1 if len(word) < 4 else 2 if len(word) < 10 else 3)
        )

    return (
        "".join(map(transliterate_word, WORD_OR_PUNCTUATION.findall(text.lower()))) for text in texts[: len(texts) // 2]
    )


CORPUS_GENERATORS: dict[str, Callable[[list[str], Random], Iterable[str]]] = {
    function.__name__.removeprefix("generate_"): function
    for function in (generate_small, generate_articles, generate_x10, generate_cyrillic, generate_chinese)
}


def add_filter_fields(input_path: Path, output_path: Path) -> None:
    """Copy a corpus, adding the uniformly random fields `number` and `group` to each document."""
    rng = Random(0)
    line_suffixes = [
        b', "number": %d, "group": "g%d"}\n' % (number, number % GROUP_CARDINALITY)
        for number in range(NUMBER_CARDINALITY)
    ]
    with input_path.open("rb") as lines, output_path.open("wb") as file:
        file.writelines(line.rstrip().removesuffix(b"}") + rng.choice(line_suffixes) for line in lines)
