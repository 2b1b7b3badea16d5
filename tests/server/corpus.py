"""A small collection with fields of every type."""

import random

WORDS = ["ocean", "wind", "heat", "storm", "river", "ice", "cloud", "tide", "coast", "rain", "salt", "wave"]
_rng = random.Random(5)
DOCUMENTS = [
    {
        "id": f"d{i}",
        "title": " ".join(_rng.sample(WORDS, 2)),
        "text": " ".join(_rng.choices(WORDS, k=_rng.randint(3, 12))),
        "year": 2000 + i % 4,
        "tags": _rng.sample(["red", "green", "blue"], 2),
        "source": {"kind": _rng.choice(["book", "letter"])},
        "url": f"shelf/{i}",
        "rating": i % 3 + 0.5,
        "language": "en",
    }
    for i in range(60)
]
