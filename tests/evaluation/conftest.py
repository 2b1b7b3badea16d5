import json
import random

import pytest

from verosim.cli.main import build_parser


@pytest.fixture
def beir_directory(tmp_path):
    """A small BEIR dataset in which a query's relevant documents are those of its vocabulary cluster."""
    generator = random.Random(0)
    directory = tmp_path / "tiny"
    (directory / "qrels").mkdir(parents=True)

    def generate_text(cluster, word_count):
        return " ".join(
            f"w{generator.choice([cluster * 4 + generator.randrange(4), *generator.sample(range(40), 3)])}x"
            for _ in range(word_count)
        )

    corpus = [
        {"_id": f"d{index}", "title": "", "text": generate_text(index % 6, generator.randint(4, 40))}
        for index in range(90)
    ]
    queries = [{"_id": f"q{index}", "text": f"w{index % 6 * 4}x {generate_text(index % 6, 2)}"} for index in range(14)]
    for name, records in (("corpus", corpus), ("queries", queries)):
        (directory / f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    qrels_lines = [f"q{topic}\td{index}\t1\n" for topic in range(12) for index in range(topic % 6, 90, 6)]
    (directory / "qrels/test.tsv").write_text("query-id\tcorpus-id\tscore\n" + "".join(qrels_lines))
    return directory


@pytest.fixture
def run_command(capsys):
    """Return a function that runs a CLI command and returns its standard output."""

    def run_and_capture(*argv):
        arguments = build_parser().parse_args([str(argument) for argument in argv])
        arguments.action(arguments)
        return capsys.readouterr().out

    return run_and_capture
