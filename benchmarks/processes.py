"""Runs commands as subprocesses, and samples their memory."""

import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

REPOSITORY_ROOT = Path(__file__).parent.parent
VEROSIM_COMMAND = (sys.executable, "-m", "verosim")
SAMPLE_INTERVAL_SECONDS, SAMPLES_PER_PROCESS_SCAN = 0.02, 25

type Command = Sequence[object]


def run_command(command: Command, stdout_path: Path = Path(os.devnull), **environment: str) -> None:
    """Run `command`, and raise `RuntimeError` with its standard error if it fails."""
    arguments = list(map(str, command))
    with stdout_path.open("wb") as stdout:
        process = subprocess.run(
            arguments, cwd=REPOSITORY_ROOT, env=os.environ | environment, stdout=stdout, stderr=subprocess.PIPE
        )
    if process.returncode:
        stderr = process.stderr.decode(errors="replace")[-3000:]
        raise RuntimeError(f"{' '.join(arguments)} exited with status {process.returncode}:\n{stderr}")


def find_descendant_pids(command_substring: str = "") -> set[int]:
    pids = set()
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):  # The process has exited.
            if command_substring in " ".join(child.cmdline()):
                pids.add(child.pid)
    return pids


@contextmanager
def track_peak_memory(command_substring: str = "") -> Iterator[dict[int, float]]:
    """Yield the peak anonymous memory in MB, which excludes mapped files, by pid of each new descendant."""
    peaks: dict[int, float] = {}
    stop_event, existing_pids = threading.Event(), find_descendant_pids(command_substring)

    def sample_memory() -> None:
        while not stop_event.is_set():
            pids = find_descendant_pids(command_substring) - existing_pids
            for _ in range(SAMPLES_PER_PROCESS_SCAN if pids else 1):
                stop_event.wait(SAMPLE_INTERVAL_SECONDS)  # Before its exec, a child reports this process's memory.
                peaks.update({pid: max(peaks.get(pid, 0), _read_anonymous_mb(pid)) for pid in pids})

    sampler = threading.Thread(target=sample_memory)
    sampler.start()
    try:
        yield peaks
    finally:
        stop_event.set()
        sampler.join()


def _read_anonymous_mb(pid: int) -> float:
    with suppress(OSError):  # The process has exited.
        if match := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(match[1]) * 1024 / 1e6
    return 0
