"""The benchmark report: floors, partial updates and the generated blocks of the docs."""

import shutil
from fnmatch import fnmatchcase

import pytest
from msgspec.structs import replace

from benchmarks.measurements import Recorder, read_measurements
from benchmarks.report import GENERATED_PAGES, PUBLISHED_PATH, REPOSITORY_ROOT, main, publish_measurements, render_page
from benchmarks.tables import SUMMARY_PATTERNS

PUBLISHED = read_measurements(REPOSITORY_ROOT / PUBLISHED_PATH)
ENVIRONMENT = replace(PUBLISHED[0].environment, release="9.9.9")


def create_recorder(directory, section):
    return Recorder(directory / "measurements.jsonl", section, ENVIRONMENT, [])


@pytest.mark.parametrize(
    ("section", "name", "ratio", "expected_status"),
    [
        ("catalog", "facets", 2, 0),
        ("catalog", "facets", 1.99, 1),
        ("catalog", "field weights, against a plain query", 3, 0),
        ("catalog", "field weights, against a plain query", 3.01, 1),
        ("loading", "load catalog, full", 1.79, 1),
        ("loading", "index size, catalog, full", 1.16, 1),
        ("loading", "load passages, lean", 0.01, 0),
    ],
)
def test_main_returns_1_only_if_a_ratio_misses_its_floor(tmp_path, capsys, section, name, ratio, expected_status):
    create_recorder(tmp_path, "catalog").record_ratio("prefix", {"verosim": 5, "peer": 1}, "peer")
    create_recorder(tmp_path, section).record_ratio(name, {"verosim": ratio, "peer": 1}, "peer")
    assert main([str(tmp_path)]) == expected_status
    missed_lines = [line for line in capsys.readouterr().out.splitlines() if "MISSED" in line]
    assert [name in line for line in missed_lines] == [True] * expected_status


@pytest.mark.parametrize(("megabytes", "expected_status"), [(556, 0), (557, 1)])
def test_main_applies_the_floor_to_the_value_if_there_is_no_baseline(tmp_path, megabytes, expected_status):
    create_recorder(tmp_path, "loading").record_value("load x10 in 256MB, peak memory", megabytes, "MB")
    assert main([str(tmp_path)]) == expected_status


def test_main_rejects_a_measurement_without_a_floor_pattern(tmp_path):
    create_recorder(tmp_path, "loading").record_value("renamed", 1, "s")
    with pytest.raises(ValueError, match=r"no pattern in \[loading\] that matches 'renamed'"):
        main([str(tmp_path)])


def test_main_rejects_a_directory_without_measurements(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([str(tmp_path)])
    assert "has no measurements" in capsys.readouterr().err


def test_publish_measurements_updates_only_the_measured_rows(tmp_path):
    for path in (*GENERATED_PAGES, PUBLISHED_PATH):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY_ROOT / path, tmp_path / path)
    recorder = create_recorder(tmp_path, "loading")
    recorder.record_ratio("load passages, full", {"verosim": 777, "tantivy": 100}, "tantivy", "MB/s")
    (update,) = recorder.session_measurements
    publish_measurements([update], tmp_path)
    expected_rows = [update if row.name == update.name else row for row in PUBLISHED]
    assert read_measurements(tmp_path / PUBLISHED_PATH) == expected_rows
    for page in ("README.md", "docs/performance.md"):
        text = (tmp_path / page).read_text("utf-8")
        assert "7.77×" in text and "9.9.9" in text


@pytest.mark.parametrize("page", GENERATED_PAGES)
def test_render_page_reproduces_the_committed_page(page):
    text = (REPOSITORY_ROOT / page).read_text("utf-8")
    assert "<!-- generated: " in text
    assert render_page(text, PUBLISHED) == text


def test_every_summary_pattern_matches_a_published_measurement():
    for section in SUMMARY_PATTERNS.keys() & {row.section for row in PUBLISHED}:
        names = [row.name for row in PUBLISHED if row.section == section]
        for pattern in SUMMARY_PATTERNS[section]:
            assert any(fnmatchcase(name, pattern) for name in names), (section, pattern)
