"""A product catalog derived from the passages, with a title, text, category, tags, tenant, price and date."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from pathlib import Path
from random import Random

START_DATE = datetime(2015, 1, 1, tzinfo=UTC)
DAY_COUNT, TENANT_COUNT, LABEL_COUNT = 4000, 5000, 1000


def write_catalog(output_path: Path, passages: Iterable[dict[str, str]]) -> None:
    """Write one product per passage. Categories and tags have a Zipf distribution, and prices a log-normal one."""
    rng = Random(0)
    zipf_weights = list(accumulate(1 / rank for rank in range(1, LABEL_COUNT + 1)))
    with output_path.open("w", encoding="utf-8") as file:
        for passage in passages:
            words, title_length = passage["contents"].split(), rng.randint(2, 8)
            category, *tags = rng.choices(range(LABEL_COUNT), cum_weights=zipf_weights, k=rng.randint(2, 5))
            product = {
                "id": passage["id"],
                "title": " ".join(words[:title_length]),
                "text": " ".join(words[title_length:]),
                "category": f"c{category}",
                "tags": [f"t{tag}" for tag in sorted(set(tags))],
                "tenant": f"u{rng.randrange(TENANT_COUNT)}",
                "price": round(rng.lognormvariate(3, 1), 2),
                "date": (START_DATE + timedelta(seconds=rng.randrange(DAY_COUNT * 86400))).isoformat(),
            }
            print(json.dumps(product, ensure_ascii=False), file=file)
