"""The examples in the docs run, their links resolve, and the reference lists every public name."""

import re
from pathlib import Path

import pytest

import verosim
from tests.subprocesses import run_python
from verosim.cli.main import build_parser

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE_PATTERN = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE_PATTERN.search(page.read_text())], ids=lambda page: page.name
)
def test_python_examples_run_without_error(page, tmp_path):
    run_python("\n".join(EXAMPLE_PATTERN.findall(page.read_text())), cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]*))?\)", page.read_text()):
        target_path = page.parent / target if target else page
        assert target_path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def find_names_in_code(markdown):
    """Return the names in code spans and code blocks, except those in argument lists, options and string literals."""
    code = "\n".join(match[2] for match in re.finditer(r"(`+)(.+?)\1", markdown, re.DOTALL))
    return set(re.findall(r"(?<![\w-])\w[\w-]*", re.sub(r'\([^()]*\)|"[^"\n]*"', " ", code)))


def test_find_names_in_code_ignores_prose_arguments_options_and_strings():
    markdown = 'Use total, `index.search(query,\nk=10)`, `import-ciff --json` or `"rank"`.'
    assert find_names_in_code(markdown) == {"index", "search", "import-ciff"}


def test_reference_shows_every_public_name_as_code():
    members = [*dir(verosim.Index), *dir(verosim.Writer), *dir(verosim.Hit), *vars(verosim.Results)]
    commands = build_parser()._subparsers._group_actions[0].choices
    names = {*verosim.__all__, *commands, *(name for name in members if not name.startswith("_"))}
    assert names - find_names_in_code((ROOT / "docs/reference.md").read_text()) == set()
