from math import inf, nan

import numpy as np
import pytest

from opsieve import Case
from opsieve.case.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT8, INT32, INT64, UINT8
from opsieve.errors import Invalid
from opsieve.reference.bounds.expected import same
from opsieve.reference.context import Rules
from opsieve.reference.oracle import oracles
from tests.oracle.harness import TORCH, backend_of, kernel_for, kills_torch, outputs_of, verdict_on

MIN = -(2**31)


def array(values, dtype=FLOAT32):
    return np.array(values, dtype)


def value(op, *args, **kwargs):
    (oracle,) = oracles(Case.from_call(op, *args, **kwargs), Rules())
    return oracle.values[0]


def passes(answer, op, *args, relaxed=False, **kwargs):
    verdict = verdict_on(backend_of(op, lambda *_, **__: answer), op, *args, relaxed=relaxed, **kwargs)
    assert not verdict.unlisted
    return not verdict.failure


@pytest.mark.parametrize(
    ("op", "input", "options", "right", "tempting"),
    [
        ("sqrt", array([4], INT8), {}, array([2]), array([2], FLOAT16)),
        ("sqrt", array([4], INT64), {}, array([2]), array([2], FLOAT64)),
        ("abs", array([MIN], INT32), {}, array([MIN], INT32), array([-MIN - 1], INT32)),
        ("abs", array([-0.0]), {}, array([0.0]), array([-0.0])),
        ("neg", array([0.0]), {}, array([-0.0]), array([0.0])),
        ("ceil", array([-0.5]), {}, array([-0.0]), array([0.0])),
        ("sign", array([nan]), {}, array([0.0]), array([nan])),
        ("relu", array([-0.0, nan]), {}, array([-0.0, nan]), array([0.0, 0.0])),
        ("round", array([0.5, 2.5]), {}, array([0, 2]), array([1, 3])),
        ("round", array([0.25]), {"decimals": 1}, array([0.2]), array([0.3])),
        ("bitwise_not", array([True], BOOL), {}, array([False], BOOL), array([True], BOOL)),
        ("logical_not", array([nan, 0.5]), {}, array([False, False], BOOL), array([True, True], BOOL)),
        ("hardtanh", array([9], INT8), {"max_val": 2.5}, array([2], INT8), array([2.5])),
        ("softplus", array([1.0]), {"beta": 2, "threshold": 1}, array([1.0]), array([1.063464])),
        ("gelu", array([-1e30]), {}, array([-0.0]), array([-1e22])),
        ("to", array([2**24 + 1], INT64), {"dtype": INT32}, array([2**24 + 1], INT32), array([2**24], INT32)),
        ("to", array([300], INT32), {"dtype": UINT8}, array([44], UINT8), array([255], UINT8)),
        ("to", array([-0.75, 1.75]), {"dtype": UINT8}, array([0, 1], UINT8), array([255, 2], UINT8)),
    ],
)
def test_gives_torchs_answer_and_rejects_the_tempting_one(op, input, options, right, tempting):
    ours = value(op, input, **options)
    assert ours.dtype == right.dtype
    assert same(ours, right, signed_zero=True).all()
    assert passes(right, op, input, **options)
    assert not passes(tempting, op, input, **options)


@pytest.mark.parametrize(
    ("op", "input", "options"),
    [
        *((op, array([True], BOOL), {}) for op in ("abs", "neg", "ceil", "round", "relu", "hardtanh")),
        *((op, array([1], INT64), {}) for op in ("elu", "gelu", "leaky_relu", "silu", "softplus")),
        ("bitwise_not", array([1]), {}),
        ("round", array([15], INT64), {"decimals": -1}),
        ("round", array([15], INT64), {"decimals": 0}),
        ("gelu", array([1]), {"approximate": "sigmoid"}),
        ("elu", array([1]), {"alpha": 1e39}),
        ("hardtanh", array([1]), {"min_val": 2}),
        ("hardtanh", array([1], UINT8), {}),
        ("hardtanh", array([1], INT8), {"max_val": 300}),
        ("hardtanh", array([1], INT64), {"max_val": inf}),
        ("hardtanh", array([1], FLOAT16), {"max_val": 1e5}),
    ],
)
def test_calls_that_torch_refuses_are_invalid(op, input, options):
    case = Case.from_call(op, input, **options)
    with pytest.raises(Invalid):
        oracles(case)
    with pytest.raises((RuntimeError, ValueError)):
        outputs_of(kernel_for(TORCH, *case.calls), *case.calls)


def test_relu_of_negative_zero_may_be_either_zero():
    assert passes(array([0.0, -0.0]), "relu", array([-0.0, -0.0]))


def test_a_float_outside_the_integer_dtype_leaves_only_that_element_open():
    input = array([nan, inf, 3e9, 2**31, MIN, 7.5])
    assert passes(array([MIN, MIN, MIN, MIN, MIN, 7], INT32), "to", input, INT32)
    assert passes(array([0, -MIN - 1, -MIN - 1, -MIN - 1, MIN, 7], INT32), "to", input, INT32)
    assert not passes(array([0, 0, 0, 0, MIN, 8], INT32), "to", input, INT32)
    assert not passes(array([0, 0, 0, 0, 0, 7], INT32), "to", input, INT32)
    assert verdict_on(TORCH, "to", input, INT32).unjudged == 4
    assert passes(array([255, 44], UINT8), "to", array([-1, 300]), UINT8)
    assert passes(array([0, 255], UINT8), "to", array([-1, 300]), UINT8)


@pytest.mark.parametrize(("dtype", "half_ulp"), [(FLOAT16, 2**-11), (BFLOAT16, 2**-8)])
def test_float64_reaches_16_bits_through_float32_or_directly(dtype, half_ulp):
    input = array([1 + half_ulp + 2**-30], FLOAT64)
    assert value("to", input, dtype) == 1
    verdicts = [passes(array([1 + steps * half_ulp], dtype), "to", input, dtype) for steps in (-1, 0, 2, 4)]
    assert verdicts == [False, True, True, False]


def test_to_takes_the_dtype_of_another_tensor():
    assert passes(array([1], INT8), "to", array([1.5]), array([0], INT8))


@pytest.mark.parametrize(
    ("op", "options", "x", "exact", "smaller"),
    [
        ("sinh", {}, 89, 2.2448064e38, 88),
        ("sinh", {}, -89, -2.2448064e38, -88),
        ("cosh", {}, -89, 2.2448064e38, -88),
        ("gelu", {}, 3e38, 3e38, 1e38),
        ("softplus", {"threshold": 100}, 89, 89, 88),
    ],
)
def test_infinity_passes_only_where_torch_overflows_early(op, options, x, exact, smaller):
    input, infinity = np.full(129, x, FLOAT32), np.full(129, np.copysign(inf, exact), FLOAT32)
    assert passes(np.full(129, exact, FLOAT32), op, input, **options)
    by_torch = outputs_of(kernel_for(TORCH, call := Case.from_call(op, input, **options).calls[0]), call)[0]
    assert passes(by_torch, op, input, **options)
    assert passes(infinity, op, input, **options) == np.isinf(by_torch).all()
    assert not passes(-infinity, op, input, **options)
    assert not passes(np.full(129, exact * 1.01, FLOAT32), op, input, **options)
    assert not passes(infinity, op, np.full(129, smaller, FLOAT32), **options)


def test_gelu_may_keep_a_subnormal_tail():
    input = np.array([-38.0])  # the result is mpmath's
    assert passes(np.array([-1.0964627768e-314]), "gelu", input)
    assert not passes(np.array([-1.1e-314]), "gelu", input)


def test_only_16_bit_erf_may_lose_small_results():
    assert passes(array([0], BFLOAT16), "erf", array([1e-9], BFLOAT16))
    assert not passes(array([0], BFLOAT16), "erf", array([1e-5], BFLOAT16))
    assert not passes(array([0]), "erf", array([1e-9]))


def test_16_bit_rsqrt_may_round_its_root():
    input = array([0.71484375], BFLOAT16)
    verdicts = [passes(array([y], BFLOAT16), "rsqrt", input) for y in (1.171875, 1.1796875, 1.1875, 1.1953125)]
    assert verdicts == [False, True, True, False]


def test_float64_sqrt_may_be_either_neighbour_unless_exact():
    assert passes(array([7.14142842854285, 7.1414284285428495], FLOAT64), "sqrt", array([51, 51], FLOAT64))
    assert not passes(array([7.141428428542851], FLOAT64), "sqrt", array([51], FLOAT64))
    assert not passes(array([np.nextafter(7, 8)], FLOAT64), "sqrt", array([49], FLOAT64))


@pytest.mark.parametrize(
    ("op", "options", "flushed"),
    [
        ("ceil", {}, array([0])),
        ("sign", {}, array([0])),
        ("logical_not", {}, array([True], BOOL)),
        ("to", {"dtype": BOOL}, array([False], BOOL)),
        ("to", {"dtype": FLOAT64}, array([0], FLOAT64)),
    ],
)
def test_a_subnormal_input_may_count_as_zero_only_when_relaxed(op, options, flushed):
    assert passes(flushed, op, array([1e-40]), relaxed=True, **options)
    assert not passes(flushed, op, array([1e-40]), **options)
    assert not passes(flushed, op, array([1e-30]), relaxed=True, **options)


def test_gelu_is_judged_without_torch_where_torch_corrupts_memory():
    shape = (2, 1, 2, 2, 1, 2)
    dense = np.full(shape, 1, FLOAT32)
    repeated = np.lib.stride_tricks.as_strided(dense, shape, (32, 0, 16, 8, 8, 4))
    assert not kills_torch(Case.from_call("gelu", dense))
    assert kills_torch(Case.from_call("gelu", repeated))
    assert passes(dense * 0.8413447, "gelu", repeated)
    assert not passes(dense, "gelu", repeated)
