"""Parses measure names into ir-measures' measure objects.

`ir_measures.parse_measure` is not used: it needs `ast.Num`, which Python no longer has.
"""

import ast
import re
from typing import Any

from verosim.errors import ParameterError
from verosim.extras import require_extra
from verosim.formats.lines import format_excerpt
from verosim.formats.qrels import MAX_GRADE

with require_extra("eval", "Evaluation"):
    import ir_measures
    import pytrec_eval

_MAX_NAME_LENGTH = 200
# trec_eval aborts the process on a cutoff of 0, and reads a float parameter only in fixed-point notation.
_PARAMETER_RANGES = {
    "cutoff": (1, (1 << 31) - 1),
    "rel": (1, MAX_GRADE),
    "beta": (1e-4, 1e9),
    "T": (1e-4, 1e9),
    "p": (0, 1),
    "recall": (0, 1),
}
_TREC_NAME = re.compile(r"(?P<family>\w+?)(?:[._](?P<arguments>[0-9]+(?:[.,][0-9]+)*))?")
_EXAMPLES_HINT = "examples are AP, nDCG@10, P(rel=2)@5, and trec_eval's map, P_5 and ndcg_cut.10"


def parse_measure(name: str) -> Any:
    """Return the measure for ir-measures' `Name(key=value)@cutoff`, in any letter case, or for trec_eval's name."""
    if not isinstance(name, str):
        raise ParameterError(f"a measure name must be a str, got {name!r:.80}")
    try:
        if len(name) > _MAX_NAME_LENGTH:
            raise ValueError(f"the name has more than {_MAX_NAME_LENGTH} characters")
        return _validate_measure(_parse_trec_name(name.strip()) or _parse_expression(name.strip()))
    except ValueError as error:
        raise ParameterError(f"{format_excerpt(name)} is not a measure: {error}") from None


def _parse_trec_name(name: str) -> Any:
    """Return None if `name` is not one of trec_eval's."""
    if name in pytrec_eval.supported_nicknames:
        raise ValueError("it is a group of trec_eval measures; name each one")
    match = _TREC_NAME.fullmatch(name)
    if not match or match["family"] not in pytrec_eval.supported_measures:
        return None
    try:
        measures = ir_measures.parse_trec_measure(name)
    except ValueError:
        unsupported = f"{match['family']} with the argument {match['arguments']}" if match["arguments"] else name
        raise ValueError(f"ir-measures does not support trec_eval's {unsupported}") from None
    if len(measures) > 1:
        raise ValueError(f"it expands to {len(measures)} measures; name each one, as in {measures[0]}")
    return measures[0]


def _parse_expression(name: str) -> Any:
    try:
        node, at_argument, keywords = ast.parse(name, mode="eval").body, None, []
    except SyntaxError:
        raise ValueError(f"the syntax is Name(key=value)@cutoff; {_EXAMPLES_HINT}") from None
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
        at_argument, node = node.right, node.left
    if isinstance(node, ast.Call) and not node.args:
        keywords, node = node.keywords, node.func
    if not isinstance(node, ast.Name):
        raise ValueError(f"the syntax is Name(key=value)@cutoff; {_EXAMPLES_HINT}")
    registry = {key.casefold(): measure for key, measure in ir_measures.measures.registry.items()}
    if (measure := registry.get(node.id.casefold())) is None:
        raise ValueError(f"the name is unknown; {_EXAMPLES_HINT}")
    arguments = [(keyword.arg or "**", keyword.value) for keyword in keywords]
    if at_argument is not None:
        arguments.append((measure.AT_PARAM, at_argument))
    parameters = {}
    for key, value in arguments:
        if key not in measure.SUPPORTED_PARAMS:
            supported = ", ".join(measure.SUPPORTED_PARAMS) or "none"
            raise ValueError(f"{measure.NAME} has no parameter {key}; it has {supported}")
        if key in parameters:
            raise ValueError(f"{key} is specified twice")
        parameters[key] = _parse_literal(key, value)
    return measure(**parameters)


def _parse_literal(key: str, node: ast.expr) -> object:
    try:
        return ast.literal_eval(node)
    except ValueError, TypeError:
        raise ValueError(f"{key} must be a literal, got {ast.unparse(node)}") from None


def _validate_measure(measure: Any) -> Any:
    """Return `measure` with its parameters in declared order, because measures are compared by their `repr`."""
    parameters = {}
    for key, declaration in measure.SUPPORTED_PARAMS.items():
        if key in measure.params:
            parameters[key] = _validate_parameter(key, measure.params[key], declaration)
        elif declaration.required:
            example = f"{measure.NAME}@VALUE" if key == measure.AT_PARAM else f"{measure.NAME}({key}=VALUE)"
            raise ValueError(f"{measure.NAME} requires {key}, as in {example}")
    if "max_rel" in parameters and measure["min_rel"] >= measure["max_rel"]:
        raise ValueError(f"max_rel must be above min_rel, which is {measure['min_rel']}")
    return type(measure)(**parameters)


def _validate_parameter(key: str, value: Any, declaration: Any) -> Any:
    if declaration.dtype is float and type(value) is int:
        value = float(value)
    if type(value) is not declaration.dtype:
        raise ValueError(f"{key} must be of type {declaration.dtype.__name__}, got {value!r}")
    if not declaration.validate(value):
        raise ValueError(f"{key} must be one of {declaration.choices}, got {value!r}")
    if (bounds := _PARAMETER_RANGES.get(key)) and not bounds[0] <= value <= bounds[1]:
        raise ValueError(f"{key} must be from {bounds[0]:,} to {bounds[1]:,}, got {value!r}")
    if key == "recall" and round(value, 2) != value:
        raise ValueError(f"recall must have at most two decimals, got {value!r}")
    if key == "gains" and not all(
        type(grade) is type(gain) is int and 0 <= gain <= MAX_GRADE for grade, gain in value.items()
    ):
        raise ValueError(f"gains must map integer grades to integers from 0 to {MAX_GRADE:,}, got {value!r}")
    return value
