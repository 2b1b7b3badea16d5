import math
import os
import random
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.subprocesses import run_python
from verosim.arrays import F64
from verosim.jit.compiler import kernel
from verosim.jit.strings import find_string_offsets, pack_strings, sort_strings
from verosim.jit.structs import Struct
from verosim.similarity.exact_sum import sum_exactly
from verosim.similarity.kernels import APPROXIMATION_ERROR, approximate_log, log


class LogState(Struct):
    call_count: int
    out: F64


@kernel
def compute_logs(state, values):
    state.call_count += 1
    for i in range(len(values)):
        state.out[i] = log(values[i])


def test_log_is_within_two_ulps():
    rng = np.random.default_rng(0)
    values = np.concatenate([np.exp(rng.uniform(-700, 700, 20_000)), 1 + rng.uniform(-0.4, 0.5, 20_000), [1, 2, 0.5]])
    state = LogState(out=np.empty(len(values)))
    compute_logs(state, values)
    expected = np.array([math.log(value) for value in values])
    assert (abs(state.out - expected) <= 2 * np.spacing(abs(expected))).all()
    assert state.call_count == 1


@kernel
def compute_approximate_logs(values, out):
    for i in range(len(values)):
        out[i] = approximate_log(values[i])


def test_approximate_log_is_within_its_relative_error_bound():
    near_one = 1 + np.geomspace(1e-16, 0.1, 1000) * [[1], [-1]]
    values = np.concatenate([np.linspace(0.5, 2, 300_001), np.geomspace(1e-300, 1e300, 20_000), *near_one])
    out = np.empty(len(values))
    compute_approximate_logs(values, out)
    assert (abs(out - np.log(values)) <= APPROXIMATION_ERROR * abs(np.log(values))).all()


def test_struct_and_kernel_reject_a_wrong_dtype_or_a_non_contiguous_array():
    with pytest.raises(TypeError, match="float64"):
        LogState(out=np.empty(4, np.float32))
    with pytest.raises(TypeError, match="contiguous"):
        compute_logs(LogState(out=np.empty(4)), np.ones(8)[::2])


@given(st.lists(st.text("ab😀é", max_size=22), max_size=200), st.sampled_from(["", "a long shared key prefix "]))
def test_sort_strings_orders_by_code_point_and_is_stable(suffixes, prefix):
    texts = [prefix + suffix for suffix in suffixes]
    packed = pack_strings(texts)
    order, is_duplicate = sort_strings(packed, find_string_offsets(packed))
    assert order.tolist() == sorted(range(len(texts)), key=texts.__getitem__)
    assert is_duplicate.sum() == len(texts) - len(set(texts))


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=50))
def test_sum_exactly_equals_the_rational_sum(values):
    multiplicities = [random.Random(value).randrange(1 << 20) for value in values]
    assert sum_exactly(np.array(values)) == sum(map(Fraction, values))
    assert sum_exactly(np.array(values), np.array(multiplicities)) == sum(
        Fraction(value) * multiplicity for value, multiplicity in zip(values, multiplicities, strict=True)
    )


def test_struct_rejects_unknown_field_name():
    with pytest.raises(TypeError, match="no field 'cal_count'"):
        LogState(cal_count=1)


def write_kernel_package(directory, import_statement, expression):
    package = directory / "sample"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "constants.py").write_text("VALUE = 1\n")
    (package / "kernels.py").write_text(
        f"from verosim.jit.compiler import kernel\n{import_statement}\nRESULT = {expression}\n"
        "@kernel\ndef get_result():\n    return RESULT\n"
    )
    return package


def run_sample_kernel(directory):
    program = "from sample.kernels import get_result; print(get_result())"
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    return int(run_python(program, cwd=directory, env=environment))


@pytest.mark.parametrize(
    ("import_statement", "expression"),
    [
        ("from sample import (\n    constants,\n)", "constants.VALUE"),
        ("from .constants import VALUE", "VALUE"),
        ("lazy from sample.constants import VALUE", "VALUE + 0"),
        ("import sample.constants", "sample.constants.VALUE"),
    ],
)
def test_kernel_is_recompiled_when_an_imported_module_changes(tmp_path, import_statement, expression):
    package = write_kernel_package(tmp_path, import_statement, expression)
    assert run_sample_kernel(tmp_path) == 1
    (package / "constants.py").write_text("VALUE = 22\n")
    assert run_sample_kernel(tmp_path) == 22


def test_kernel_is_recompiled_when_its_cache_file_is_empty_or_truncated(tmp_path):
    package = write_kernel_package(tmp_path, "", "7")
    assert run_sample_kernel(tmp_path) == 7
    for pattern, size in (("*.nbi", 0), ("*.nbc", 0), ("*.nbc", 100)):
        (cache_file,) = package.rglob(pattern)
        os.truncate(cache_file, size)
        assert run_sample_kernel(tmp_path) == 7
        assert cache_file.stat().st_size > size
