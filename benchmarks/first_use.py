"""Run as `python -m benchmarks.first_use INDEX NAME`: prints the CPU seconds of a first and a warm search as JSON.

The process first runs a plain search, so the first use includes loading the kernels that only it needs.
"""

import json
import sys
from statistics import median
from time import thread_time
from typing import Any

from verosim import Index

QUERY = "heat transfer"
WARM_CALL_COUNT = 21
FIRST_USE_OPTIONS: dict[str, dict[str, Any]] = {
    "filter on tenant": {"where": {"tenant": "u7"}},
    "filter on price": {"where": {"price": {"gte": 20, "lte": 30}}},
    "filter on date": {"where": {"date": {"gte": "2020-01-01", "lte": "2020-03-31"}}},
    "sort by price": {"sort": "-price"},
    "sort by date": {"sort": "-date"},
}


def measure_search(index: Index, options: dict[str, Any]) -> float:
    start = thread_time()
    index.search(QUERY, **options)
    return thread_time() - start


def main() -> None:
    index, options = Index.open(sys.argv[1]), FIRST_USE_OPTIONS[sys.argv[2]]
    measure_search(index, {})
    first = measure_search(index, options)
    print(json.dumps([first, median(measure_search(index, options) for _ in range(WARM_CALL_COUNT))]))


if __name__ == "__main__":
    main()
