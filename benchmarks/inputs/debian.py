"""Real English passages from Debian's documentation packages.

    python -m benchmarks.inputs.debian CORPUS_DIRECTORY [PACKAGE ...]

Passages are distinct, about as long as MS MARCO's, and shuffled, so that no engine benefits from the source order.
This requires dpkg and apt-get (after `apt-get update`), and installs nothing.
"""

import argparse
import gzip
import html
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.inputs.files import create_atomically, write_texts

PACKAGES = (
    "dict-gcide", "dict-wn", "dict-foldoc", "dict-jargon", "linux-doc-6.1", "perl-doc", "python3.11-doc",
    "postgresql-doc-15", "openjdk-17-doc", "erlang-doc", "racket-doc", "qtbase5-doc-html", "python-pandas-doc",
    "python-scipy-doc", "python-django-doc", "libreoffice-help-en-us", "git-doc", "libboost1.74-doc", "sqlite3-doc",
    "r-doc-html", "cppreference-doc-en-html",
)  # fmt: skip
MIN_WORDS, MAX_WORDS = 30, 200
INVISIBLE_ELEMENT = re.compile(r"<(script|style|nav|head)\b.*?</\1>", re.DOTALL | re.IGNORECASE)
BLOCK_TAG = re.compile(r"</?(?:p|div|li|tr|dd|pre|h\d)\b[^>]*>", re.IGNORECASE)
TAG = re.compile(r"<[^>]*>")


def build_passages(output_path: Path, packages: Sequence[str] = PACKAGES) -> None:
    distinct_texts: dict[str, None] = {}
    for package in packages:
        with tempfile.TemporaryDirectory() as temp_directory:
            command = ["apt-get", "download", "-qq", "-oAPT::Sandbox::User=root", package]
            subprocess.run(command, cwd=temp_directory, check=True)
            subprocess.run(
                ["dpkg", "-x", next(Path(temp_directory).glob("*.deb")), "root"], cwd=temp_directory, check=True
            )
            distinct_texts.update(dict.fromkeys(_extract_passages(Path(temp_directory, "root"))))
        print(f"{package}: {len(distinct_texts):,} passages so far", file=sys.stderr)
    texts = list(distinct_texts)
    random.Random(0).shuffle(texts)
    with create_atomically(output_path) as partial_path:
        write_texts(partial_path, texts)


def _extract_passages(root: Path) -> Iterator[str]:
    for path in sorted(entry for entry in root.rglob("*") if entry.is_file() and not entry.is_symlink()):
        words: list[str] = []
        for paragraph in _read_paragraphs(path):
            words += paragraph.split()
            while len(words) >= MIN_WORDS:
                yield " ".join(words[:MAX_WORDS])
                words = words[MAX_WORDS:]


def _read_paragraphs(path: Path) -> list[str]:
    if path.name.endswith(".dict.dz"):
        return re.split(r"\n\s*\n|\n(?=\S)", gzip.decompress(path.read_bytes()).decode(errors="ignore"))
    if path.suffix == ".pod":
        return path.read_text("utf-8", "ignore").split("\n\n")
    if path.suffix == ".html":
        page = INVISIBLE_ELEMENT.sub(" ", path.read_text("utf-8", "ignore"))
        return [html.unescape(TAG.sub(" ", block)) for block in BLOCK_TAG.split(page)]
    return []


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus_directory", type=Path)
    parser.add_argument("packages", nargs="*", default=PACKAGES)
    arguments = parser.parse_args()
    build_passages(arguments.corpus_directory / "passages.jsonl", arguments.packages)
