import contextlib
import json
import os
import pty
import re
import shlex
import subprocess
import sys
from unittest.mock import patch

import pytest

from verosim.cli.main import build_parser, main
from verosim.search.results import Results

DOCUMENTS = [
    {"id": "a", "title": "Shock waves", "text": "A shock wave in a nozzle", "year": 1998, "lang": "en"},
    {"id": "b", "text": "Waves on the [bold]shore[/bold] \x1b[2J", "year": 2005, "lang": "en"},
    {"id": "c", "text": "Heat transfer", "year": 1970, "lang": "es"},
]
COMMAND = [sys.executable, "-m", "verosim"]


@pytest.fixture
def run_command(capfd, tmp_path, monkeypatch):
    """Run a command in a directory that contains the index `idx`, and return its output."""

    def run_main(*arguments, status=0):
        assert main(arguments) == status
        output = capfd.readouterr()
        return output.err if status else output.out

    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs.jsonl").write_text("".join(f"{json.dumps(document)}\n" for document in DOCUMENTS))
    assert "3 added, 0 replaced, 0 rejected\nanalyzer: english; searched fields: title, text" in run_main(
        "index", "idx", "docs.jsonl"
    )
    return run_main


def test_search_prints_table_without_control_characters(run_command):
    lines = run_command("search", "idx", "waves").splitlines()
    assert [line.split()[:2] for line in lines] == [["rank", "id"], ["1", "a"], ["2", "b"]]
    assert lines[2].endswith("[bold]shore[/bold]  [2J")


def test_search_supports_filter_syntax_sort_facet_and_explain_options(run_command):
    options = shlex.split("--syntax simple --sort year --descending --facet lang --count --posterior --explain")
    arguments = ["search", "idx", "wave* heat", "--where", '{"year": {"gt": 1980}}', *options]
    body = json.loads(run_command(*arguments, "--json"))
    assert [hit["document"] for hit in body["hits"]] == [DOCUMENTS[1], DOCUMENTS[0]]
    assert (body["total"], body["facets"]) == (2, {"lang": [{"value": "en", "count": 2}]})
    assert body["hits"][0]["explanation"]["score"] == body["hits"][0]["score"]
    assert all(text in run_command(*arguments) for text in ("P(d|q)", "2 hits in total", "2005", "background"))


def test_search_collects_hit_count_and_facets_in_one_pass(run_command):
    with patch.object(Results, "collect_counts", autospec=True, side_effect=Results.collect_counts) as collect_counts:
        output = run_command("search", "idx", "waves", "--count", "--facet", "lang", "--facet", "year")
    assert output.endswith("2 hits in total\n\nlang  hits\nen    2\n\nyear  hits\n1998  1\n2005  1\n")
    assert collect_counts.call_count == 1


def test_search_json_encodes_negative_infinity_as_null(run_command):
    body = json.loads(run_command("search", "idx", "heat", "--model", "maximum-likelihood", "--rank-all", "--json"))
    assert [(hit["id"], hit["score"] is None) for hit in body["hits"]] == [("c", False), ("a", True), ("b", True)]


def test_run_prints_trec_run_and_reports_invalid_topic(run_command, tmp_path):
    (tmp_path / "topics.tsv").write_text("1\twaves\n2\tnothing\n3\theat)\n")
    lines = [line.split() for line in run_command("run", "idx", "topics.tsv", "--tag", "mine").splitlines()]
    assert [(line[0], line[2], line[3], line[5]) for line in lines] == [
        ("1", "a", "1", "mine"),
        ("1", "b", "2", "mine"),
        ("3", "c", "1", "mine"),
    ]
    assert "topics.tsv: topic 3: unexpected ')'" in run_command(
        "run", "idx", "topics.tsv", "--syntax", "indri", status=1
    )


def test_maintenance_commands_delete_back_up_compact_check_and_export(run_command):
    assert run_command("delete", "idx", "a", "unknown-id") == "deleted 1 document\n"
    assert json.loads(run_command("stats", "idx", "--json"))["dead_bytes"] > 0
    run_command("backup", "idx", "copy")
    run_command("delete", "idx", "--where", '{"lang": "es"}')
    run_command("compact", "idx")
    assert json.loads(run_command("stats", "idx", "--json"))["dead_bytes"] == 0
    assert "dirichlet:mu=" in run_command("stats", "idx")
    assert "is valid" in run_command("check", "copy")
    assert [json.loads(line) for line in run_command("export", "copy").splitlines()] == DOCUMENTS[1:]


def test_analyze_prints_tokens_and_reads_stop_list(run_command, tmp_path):
    (tmp_path / "stop.txt").write_bytes("\ufeffShoes | a comment\r\n\r\n# another\r\n".encode())
    output = run_command("analyze", "The running shoes", "--index", "idx")
    assert output.split()[3:] == ["1", "run", "running", "2", "shoe", "shoes"]
    tokens = json.loads(run_command("analyze", "The comment shoes", "--stop-words", "stop.txt", "--json"))
    assert [token["term"] for token in tokens] == ["the", "comment"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("search nowhere x", "no index at"),
        ("search idx x --model dirichlet:mu=-1", "mu must be"),
        ("search idx x --where year>5", "--where must be JSON"),
        ("search idx x --field-weights title", "title=3,text=1"),
        ("index idx docs.jsonl --analyzer spanish", "cannot change"),
        ("index idx missing.jsonl", "missing.jsonl"),
        ("index . docs.jsonl", "not empty"),
        ("index new docs.jsonl --memory lots", "memory must be"),
        ("delete idx", "either ids or where"),
        ("export idx docs.jsonl", "already exists"),
    ],
)
def test_main_reports_error_on_one_line(run_command, arguments, message):
    output = run_command(*arguments.split(), status=1)
    assert message in output
    assert output.count("\n") == 1


def test_index_removes_new_index_after_failed_load(run_command, tmp_path):
    assert "txet" in run_command("index", "new", "docs.jsonl", "--text-fields", "txet", status=1)
    assert not (tmp_path / "new").exists()
    assert "3 added" in run_command("index", "new", "docs.jsonl", "--text-fields", "text")


def test_export_exits_with_141_on_broken_pipe(run_command):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    process = subprocess.run([*COMMAND, "export", "idx"], stdout=write_fd, stderr=subprocess.PIPE, text=True)
    os.close(write_fd)
    assert process.returncode == 141
    assert "Error" not in process.stderr


def run_in_pty(*arguments):
    master_fd, slave_fd = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "NO_COLOR": ""}
    with (
        subprocess.Popen([*COMMAND, *arguments], stdout=slave_fd, stderr=slave_fd, env=environment),
        os.fdopen(master_fd, "rb", 0) as terminal,
    ):
        os.close(slave_fd)
        output = b""
        with contextlib.suppress(OSError):
            while chunk := terminal.read(4096):
                output += chunk
    return output.decode()


def test_index_and_search_show_progress_and_highlights_on_tty(run_command):
    assert "3 records" in run_in_pty("index", "again", "docs.jsonl").split("read ")[0]
    output = run_in_pty("search", "idx", "waves")
    assert "mWaves\x1b[0m on the [bold]shore[/bold]" in output
    assert "\x1b[2J" not in output


def test_compilation_notice_is_printed_once_on_stderr(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first_process, second_process = (
        subprocess.run([*COMMAND, "analyze", "x"], env=environment, capture_output=True, text=True) for _ in "12"
    )
    assert (first_process.stderr.count("compiling"), second_process.stderr) == (1, "")
    assert first_process.stdout == second_process.stdout


def test_build_parser_accepts_every_help_example():
    parser = build_parser()
    commands = parser._subparsers._group_actions[0].choices
    for name, command in commands.items():
        for example in command.epilog.splitlines()[1:]:
            arguments = shlex.split(re.split(" [|>] ", example)[0])
            assert arguments[:2] == ["verosim", name]
            assert parser.parse_args(arguments[1:]).action
