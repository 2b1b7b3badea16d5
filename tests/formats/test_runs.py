import io
import math
from types import SimpleNamespace

import numpy as np
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st

from verosim.errors import InputError, ParameterError
from verosim.formats.runs import read_run, write_run


def create_ranking(ids, scores):
    packed_ids = b"".join(external_id.encode() + b"\0" for external_id in ids)
    return SimpleNamespace(ids=ids, scores=np.array(scores, float), packed_ids=packed_ids)


def format_run(rankings, tag="tag"):
    out = io.BytesIO()
    write_run(out, rankings, rankings.values(), tag)
    return out.getvalue().decode()


def test_write_run_writes_six_columns_with_one_based_ranks():
    rankings = {
        "1": create_ranking(["a", "é"], [12.5, -0.25]),
        "2": create_ranking([], []),
        "q3": create_ranking(["c"], [-math.inf]),
    }
    assert format_run(rankings) == "1 Q0 a 1 12.500000 tag\n1 Q0 é 2 -0.250000 tag\nq3 Q0 c 1 -1000000000.000000 tag\n"


@given(st.lists(st.tuples(st.floats(allow_nan=False) | st.floats(-200, 30), st.integers(1, 4)), min_size=1))
def test_write_run_scores_strictly_decrease_in_single_precision(groups):
    scores = sorted((score for score, repeat_count in groups for _ in range(repeat_count)), reverse=True)
    lines = format_run({"1": create_ranking([f"d{index}" for index in range(len(scores))], scores)}).splitlines()
    written_scores = np.array([float(line.split()[4]) for line in lines])
    assert (np.diff(written_scores.astype(np.float32)) < 0).all()
    assert written_scores == pytest.approx(np.clip(scores, -1e9, 1e9), rel=2e-7 * len(scores), abs=2e-6 * len(scores))


def test_write_run_preserves_tie_order_in_trec_eval(tmp_path):
    ids = list("abcdefgh")
    tied_ranking = create_ranking(ids, [0, 0, -90, -90, -90 - 1e-6, -math.inf, -math.inf, -math.inf])
    (tmp_path / "run").write_text(format_run(dict.fromkeys(ids, tied_ranking)))
    evaluator = pytrec_eval.RelevanceEvaluator({external_id: {external_id: 1} for external_id in ids}, {"recip_rank"})
    results = evaluator.evaluate(read_run(tmp_path / "run"))
    assert [round(1 / results[external_id]["recip_rank"]) for external_id in ids] == list(range(1, 9))


def test_write_run_output_is_independent_of_batch_boundaries():
    ranking = create_ranking([f"d{index}" for index in range(1200)], -np.arange(1200) / 8)
    expected = [f"{topic} Q0 d{index} {index + 1} {-index / 8:.6f} tag" for topic in range(30) for index in range(1200)]
    assert format_run({str(topic): ranking for topic in range(30)}).splitlines() == expected


@pytest.mark.parametrize("external_id", ["a b", "a\tb", " a", "a\n", "a\u00a0b", "a\0b"])
def test_write_run_rejects_document_id_with_whitespace_or_nul(external_id):
    with pytest.raises(InputError, match="document id in a TREC run must be one token"):
        format_run({"1": create_ranking([external_id, "valid"], [2, 1])})


def test_write_run_rejects_topic_id_or_tag_with_whitespace():
    with pytest.raises(InputError, match=r"topic id .* got 'q 1'"):
        format_run({"q 1": create_ranking(["a"], [1])})
    with pytest.raises(ParameterError, match="tag"):
        format_run({}, "my run")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 Q0 a 1 2 t\n1 Q0 a 2 2 t\n", "line 2: topic '1' already has"),
        ("1 Q0 a 1 2 t\n1 Q0 b 2 nan t\n", "line 2: the score must be a number .* got 'nan'"),
        ("1 Q0 a 1 2 t\n1 Q0 b 2", "line 2: expected 6 columns"),
        ("1 0 a 1\n", "line 1: expected a run"),
    ],
)
def test_read_run_rejects_invalid_file_with_line_number(tmp_path, text, message):
    (tmp_path / "run").write_text(text)
    with pytest.raises(InputError, match=message):
        read_run(tmp_path / "run")


def test_read_run_accepts_named_columns(tmp_path):
    (tmp_path / "run").write_text("qid,docid,docno,rank,score\n1,17,a,0,2.5\n")
    assert read_run(tmp_path / "run") == {"1": {"a": 2.5}}


def test_read_run_parses_published_file(data_directory):
    assert read_run(data_directory / "formats/trec-run/cacm-bm25.txt")["1"]["CACM-1938"] == 12.033
