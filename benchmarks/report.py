"""Print measurements with their floors, and exit with status 1 if any floor is missed."""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.inputs.files import create_atomically
from benchmarks.measurements import MEASUREMENTS_FILE_NAME, Measurement, read_measurements, update_measurements
from benchmarks.tables import format_floor_report, generate_blocks
lazy from benchmarks.chart import draw_search_chart

REPOSITORY_ROOT = Path(__file__).parent.parent
PUBLISHED_PATH = Path("benchmarks/results", MEASUREMENTS_FILE_NAME)
CHART_PATH = Path("docs/images/search.svg")
GENERATED_PAGES = ("README.md", "docs/performance.md", "docs/scaling.md")
GENERATED_BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end generated -->)", re.DOTALL)


def render_page(text: str, measurements: list[Measurement]) -> str:
    """Replace the content of each generated block in `text`."""
    blocks = generate_blocks(measurements)
    return GENERATED_BLOCK.sub(lambda match: f"{match[1]}\n{blocks[match[2]]}\n\n{match[3]}", text)


def publish_measurements(updates: list[Measurement], root: Path) -> None:
    """Merge `updates` into the results file of the repository at `root`, and regenerate the pages from that file."""
    update_measurements(root / PUBLISHED_PATH, updates)
    measurements = read_measurements(root / PUBLISHED_PATH)
    for page in GENERATED_PAGES:
        with create_atomically(root / page) as partial_path:
            partial_path.write_text(render_page((root / page).read_text("utf-8"), measurements), "utf-8")
    if any(row.section == "search" for row in updates):
        draw_search_chart(measurements, root / CHART_PATH)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a work directory, benchmarks/results, or a measurements file")
    parser.add_argument("--publish", action="store_true", help=f"also update {PUBLISHED_PATH} and the docs")
    arguments = parser.parse_args(argv)
    path = arguments.source / MEASUREMENTS_FILE_NAME if arguments.source.is_dir() else arguments.source
    if not (measurements := read_measurements(path)):
        parser.error(f"{path} has no measurements")
    print(format_floor_report(measurements))
    if arguments.publish:
        publish_measurements(measurements, REPOSITORY_ROOT)
    return int(any(row.misses_floor for row in measurements))


if __name__ == "__main__":
    sys.exit(main())
