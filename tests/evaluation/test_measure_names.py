import ir_measures
import pytest
from ir_measures import AP, RR, IPrec, NumRet, P, R, SetF, SetP, nDCG

from verosim.errors import ParameterError
from verosim.evaluation.measure_names import parse_measure


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("nDCG@10", nDCG @ 10),
        (" ndcg @ 10 ", nDCG @ 10),
        ("MAP", AP),
        ("mrr@10", RR @ 10),
        ("recall@100", R @ 100),
        ("P(rel=2)@5", P(rel=2) @ 5),
        ("P(cutoff=5)", P @ 5),
        ("P(judged_only=True, rel=2)@5", P(rel=2, judged_only=True) @ 5),
        ("nDCG(dcg='exp-log2')@20", nDCG(dcg="exp-log2") @ 20),
        ("nDCG(gains={1: 1, 2: 5})@3", nDCG(gains={1: 1, 2: 5}) @ 3),
        ("IPrec@1", IPrec @ 1.0),
        ("SetF(beta=2)", SetF(beta=2.0)),
        ("SetRelP", SetP(relative=True)),
        ("NumRelRet(rel=2)", NumRet(rel=2)),
        ("map", AP),
        ("P_5", P @ 5),
        ("ndcg_cut.10", nDCG @ 10),
        ("map_cut_100", AP @ 100),
        ("recip_rank", RR),
        ("num_rel_ret", NumRet(rel=1)),
        ("iprec_at_recall_0.10", IPrec @ 0.1),
        ("set_F.0.5", SetF(beta=0.5)),
    ],
)
def test_parse_measure_returns_the_named_measure(name, expected):
    assert parse_measure(name) == expected


@pytest.mark.parametrize("name", ir_measures.measures.registry)
def test_parse_measure_accepts_every_registered_name(name):
    measure = ir_measures.measures.registry[name]
    arguments = {key: parameter.dtype(1) for key, parameter in measure.SUPPORTED_PARAMS.items() if parameter.required}
    parsed = parse_measure(f"{name}({','.join(f'{key}={value}' for key, value in arguments.items())})")
    assert (parsed.NAME, parsed.params) == (measure.NAME, measure(**arguments).params)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("", "the syntax is"),
        ("P@", "the syntax is"),
        ("P(5)", "the syntax is"),
        ("P@5@6", "the syntax is"),
        ("AP\0", "the syntax is"),
        ("nonsense", "unknown; examples are AP"),
        ("P_5x", "unknown"),
        ("P", "9 measures; name each one, as in P@5"),
        ("P_5,10", "2 measures"),
        ("official", "a group of trec_eval measures"),
        ("gm_map", "does not support trec_eval's gm_map"),
        ("P_1.5", "P with the argument 1.5"),
        ("Precision", "requires cutoff, as in P@VALUE"),
        ("P@0", "cutoff must be from 1"),
        ("P_0", "cutoff must be from 1"),
        ("P@4294967296", "cutoff must be from 1"),
        ("P@1.5", "cutoff must be of type int, got 1.5"),
        ("P@True", "cutoff must be of type int"),
        ("P@k", "cutoff must be a literal, got k"),
        ("P(cutoff=1)@2", "cutoff is specified twice"),
        ("AP(x=1)", "no parameter x; it has cutoff, rel"),
        ("Bpref@10", "no parameter cutoff"),
        ("AP(rel=0)", "rel must be from 1"),
        ("INST(max_rel=0)", "max_rel must be above min_rel"),
        ("INST(T=0,max_rel=2)", "T must be from"),
        ("IPrec@0.101", "two decimals"),
        ("nDCG(dcg='exp')", "dcg must be one of"),
        ("nDCG(gains={1: 0.5})", "gains must map"),
        pytest.param("AP" + "(" * 500, "more than 200 characters", id="long"),
        (10, "must be a str"),
    ],
)
def test_parse_measure_names_the_cause_of_an_invalid_name(name, message, capsys):
    with pytest.raises(ParameterError, match=message):
        parse_measure(name)
    assert capsys.readouterr().out == ""
