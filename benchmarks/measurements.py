"""Measurements, their JSON Lines files, and their floors."""

import math
import os
import platform
import re
import subprocess
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from importlib import metadata
from pathlib import Path

import msgspec

from benchmarks.inputs.files import create_atomically
from benchmarks.tasks import VEROSIM
from verosim.version import __version__

MEASUREMENTS_FILE_NAME = "measurements.jsonl"
FLOORS_PATH = Path(__file__).with_name("floors.toml")
PEER_DISTRIBUTIONS = ("bm25s", "pyterrier-pisa", "tantivy")
QUERIES_PER_SECOND = "queries/s"


class Environment(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    release: str
    commit: str | None = None
    python: str
    hardware: str
    peers: tuple[str, ...]
    passage_count: int
    seed: int
    slice_seconds: float


class Floor(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The inclusive limits of a measurement's ratio, or of its value if it has no baseline."""

    min: float = -math.inf
    max: float = math.inf


class Measurement(msgspec.Struct, kw_only=True, omit_defaults=True):
    section: str
    name: str
    unit: str | None = None
    value: float | None = None
    """None if only the ratio was recorded."""
    baseline: str | None = None
    baseline_value: float | None = None
    ratio: float | None = None
    """`value / baseline_value`, computed before any rounding of those."""
    other_peers: dict[str, float] = {}
    environment: Environment

    @property
    def floor(self) -> Floor:
        for pattern, floor in read_floors().get(self.section, {}).items():
            if fnmatchcase(self.name, pattern):
                return floor
        raise ValueError(f"{FLOORS_PATH} has no pattern in [{self.section}] that matches {self.name!r}")

    @property
    def misses_floor(self) -> bool:
        return not self.floor.min <= (self.value if self.ratio is None else self.ratio) <= self.floor.max


@cache
def read_floors() -> dict[str, dict[str, Floor]]:
    return msgspec.convert(tomllib.loads(FLOORS_PATH.read_text("utf-8")), dict[str, dict[str, Floor]])


def read_measurements(path: Path) -> list[Measurement]:
    return msgspec.json.Decoder(Measurement).decode_lines(path.read_bytes()) if path.exists() else []


def update_measurements(path: Path, updates: Iterable[Measurement]) -> None:
    """Replace the rows of `path` that have the section and name of an update, and append the other updates."""
    rows = {(row.section, row.name): row for row in [*read_measurements(path), *updates]}
    with create_atomically(path) as partial_path:
        partial_path.write_bytes(msgspec.json.Encoder().encode_lines(rows.values()))


def detect_environment(passage_count: int, seed: int, slice_seconds: float) -> Environment:
    cpu_model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    peers = [Path(os.environ["PEER_JAR"]).stem] if "PEER_JAR" in os.environ else []
    for name in PEER_DISTRIBUTIONS:
        with suppress(metadata.PackageNotFoundError):
            peers.append(f"{name} {metadata.version(name)}")
    commit = None
    with suppress(OSError, subprocess.CalledProcessError):  # git or the repository is absent.
        command = ["git", "describe", "--always", "--dirty"]
        commit = subprocess.check_output(command, cwd=FLOORS_PATH.parent, text=True, stderr=subprocess.DEVNULL).strip()
    return Environment(
        release=__version__,
        commit=commit,
        python=platform.python_version(),
        hardware=f"{os.process_cpu_count()} cores of {cpu_model[1] if cpu_model else platform.machine()}, Linux",
        peers=tuple(peers),
        passage_count=passage_count,
        seed=seed,
        slice_seconds=slice_seconds,
    )


@dataclass(frozen=True)
class Recorder:
    """Writes the measurements of one section to `path`, and appends them to `session_measurements`."""

    path: Path
    section: str
    environment: Environment
    session_measurements: list[Measurement]

    def record_value(self, name: str, value: float, unit: str, **fields: object) -> None:
        assert value > 0, f"{name} must be positive, got {value}"
        row = Measurement(
            section=self.section, name=name, unit=unit, value=value, environment=self.environment, **fields
        )
        update_measurements(self.path, [row])
        self.session_measurements.append(row)

    def record_ratio(
        self,
        name: str,
        values: Mapping[str, float],
        baseline: str,
        unit: str = QUERIES_PER_SECOND,
        subject: str = VEROSIM,
        **fields: object,
    ) -> None:
        value, baseline_value = values[subject], values[baseline]
        self.record_value(
            name, value, unit, baseline=baseline, baseline_value=baseline_value, ratio=value / baseline_value, **fields
        )

    def record_against_fastest_peer(
        self, name: str, rates: Mapping[str, float], peers: Mapping[str, object], subject: str = VEROSIM
    ) -> None:
        fastest, *others = sorted(rates.keys() & peers.keys(), key=rates.__getitem__, reverse=True)
        self.record_ratio(name, rates, fastest, subject=subject, other_peers={peer: rates[peer] for peer in others})
