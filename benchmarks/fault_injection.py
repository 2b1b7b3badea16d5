"""Kill writers and upgrades, and corrupt files, many times: python -m benchmarks.fault_injection"""

import argparse
import logging
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from tests.indexer.crash_harness import LAYOUTS, kill_writers
from tests.migration.upgrade_harness import UPGRADE_LAYOUTS, corrupt_outdated_indexes, kill_upgrades
from tests.tools.corruption_harness import CORRUPTION_LAYOUTS, run_corruption_trials

KILLS_PER_INDEX = 50


def main() -> None:
    parser = argparse.ArgumentParser(description="Stops at the first lost commit, wrong result or crash.")
    parser.add_argument("--kills", type=int, default=1000, help="of writers")
    parser.add_argument("--corruptions", type=int, default=1000, help="of indexes in the current format")
    parser.add_argument("--upgrade-kills", type=int, default=1000, help="of upgrades from format 1")
    parser.add_argument("--upgrade-corruptions", type=int, default=1000, help="of indexes in format 1")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.getLogger("verosim").setLevel(logging.ERROR)  # Each upgrade logs a notice.
    index_count = -(-arguments.kills // KILLS_PER_INDEX)
    writer_layouts = list(islice(cycle(LAYOUTS), max(index_count, len(LAYOUTS))))
    run_trials(run_writer_kills, writer_layouts, arguments.kills, arguments.seed)
    run_trials(run_corruption_trials, list(CORRUPTION_LAYOUTS), arguments.corruptions, arguments.seed)
    run_trials(kill_upgrades, UPGRADE_LAYOUTS, arguments.upgrade_kills, arguments.seed)
    run_trials(corrupt_outdated_indexes, UPGRADE_LAYOUTS, arguments.upgrade_corruptions, arguments.seed)


def run_writer_kills(directory: Path, layout: dict[str, Any], kill_count: int, seed: int) -> Counter[str]:
    counts: Counter[str] = kill_writers(directory, kill_count, seed, layout)
    return counts


def run_trials(harness: Callable[..., Counter[str]], layouts: Sequence[object], trial_count: int, seed: int) -> None:
    """Divide the trials among the layouts, and print their outcomes and CPU time."""
    counts, start_seconds = Counter[str](), sum(os.times()[:4])
    for i, layout in enumerate(layouts[:trial_count]):
        with tempfile.TemporaryDirectory() as directory:
            counts += harness(Path(directory), layout, len(range(i, trial_count, len(layouts))), seed + i)
    for name, count in sorted(counts.items()):
        print(f"{count:>8,}  {name}")
    if trial_count:
        print(f"{sum(os.times()[:4]) - start_seconds:>8.1f}  CPU seconds, including setup\n", flush=True)


if __name__ == "__main__":
    main()
