"""The corners of torch's semantics for binary, ternary and creation ops, with literal values."""

from math import inf, nan

import numpy as np
import pytest
import torch
from torch import bfloat16, float16, float32, float64, int8, int32, int64, uint8

from opsieve import Case
from opsieve.errors import Invalid
from opsieve.reference import disputes
from opsieve.reference.bounds.expected import same
from opsieve.reference.oracle import oracles
from tests.oracle.harness import TORCH, kills_torch, verdict_on

LEAST = -(2**31)


def tensor(values, dtype=None):
    return torch.tensor(values, dtype=dtype)


class Answers:
    """What the oracle makes of one call."""

    def __init__(self, op, *args, **kwargs):
        self.case = Case.from_call(op, *args, **kwargs)
        (self.oracle,) = oracles(self.case)
        (self.value,) = self.oracle.values
        if not kills_torch(self.case):
            verdict = verdict_on(TORCH, op, *args, **kwargs)
            assert not verdict.failure and not verdict.unlisted

    def _output(self, values):
        return np.broadcast_to(np.asarray(values).astype(self.value.dtype), self.value.shape)

    def are(self, values, dtype=None):
        typed = dtype is None or f"torch.{self.value.dtype}" == str(dtype)
        return typed and same(self.value, self._output(values), signed_zero=True).all() and self.allow(values)

    def allow(self, values):
        """Whether the reference itself accepts them."""
        return self.oracle.wrong([self._output(values)]) is None

    def dispute(self, values):
        """Whether the reference rejects them, and a listed dispute applies in case torch gives them."""
        return not self.allow(values) and bool(disputes.applying(self.case.calls, has_answer=True))

    def reject(self, values):
        """Whether every element fails."""
        wrong = self.oracle.wrong([self._output(values)])
        return wrong is not None and wrong[0].all()


def test_an_integer_tensor_does_not_widen_a_float():
    assert Answers("add", tensor([1]), tensor([1], float16)).are(2, float16)


def test_a_0d_tensor_of_the_same_category_does_not_widen():
    assert Answers("add", tensor([1], float16), tensor(1, float64)).are(2, float16)
    wrapped = Answers("add", tensor([100], int8), tensor(100))
    assert wrapped.are(-56, int8) and wrapped.reject(127)


def test_a_python_float_or_true_division_makes_integers_float32():
    assert Answers("mul", tensor([1]), 0.5).are(0.5, float32)
    half = Answers("div", tensor([1]), tensor([2]))
    assert half.are(0.5, float32) and half.reject(0)


@pytest.mark.parametrize(
    ("op", "input", "scalar", "right", "wrong"),
    [
        ("add", tensor([1], uint8), 300, 45, 255),
        ("eq", tensor([255], uint8), -1, True, False),
        ("lt", tensor([1], int8), 200, False, True),
    ],
)
def test_a_python_int_wraps_to_the_tensors_dtype(op, input, scalar, right, wrong):
    answers = Answers(op, input, scalar)
    assert answers.are(right) and answers.reject(wrong)


def test_a_comparison_rounds_its_operands_to_their_common_dtype():
    for answers in (
        Answers("eq", tensor([16777217]), tensor([16777216.0])),
        Answers("eq", tensor([0.1], float16), 0.1),
    ):
        assert answers.are(True, torch.bool) and answers.reject(False)


def test_a_half_is_multiplied_by_the_unrounded_scalar():
    answers = Answers("mul", tensor([0.001], float16), 1e5)
    assert answers.are(100.0625, float16) and answers.reject(inf)


def test_a_scalar_added_to_a_half_may_be_rounded_first():
    answers = Answers("add", tensor([-6e4], float16), 1e5)
    assert answers.allow(inf) and answers.allow(40000) and answers.reject(39968)


def test_a_0d_factor_of_a_half_may_be_rounded_first():
    small, large = tensor([0.001], float16), tensor(1e5)
    for answers in (Answers("mul", small, large), Answers("mul", large, small)):
        assert answers.allow(100.0625) and answers.allow(inf) and answers.reject(100)


def test_adding_bools_is_or():
    answers = Answers("add", tensor([True]), tensor([True]))
    assert answers.are(True, torch.bool) and answers.reject(False)


@pytest.mark.parametrize(("op", "right", "wrong"), [("floor_divide", -4, -3), ("remainder", 1, -1), ("fmod", -1, 1)])
def test_only_fmod_truncates(op, right, wrong):
    answers = Answers(op, tensor([-7]), 2)
    assert answers.are(right, int64) and answers.reject(wrong)


def test_a_zero_remainder_may_have_either_sign_but_that_of_fmod_may_not():
    a, b = tensor([-2.0, 2.0]), tensor([2.0, -2.0])
    remainder, fmod = Answers("remainder", a, b), Answers("fmod", a, b)
    assert remainder.are([-0.0, 0.0]) and remainder.allow([0.0, -0.0]) and remainder.reject([2, -2])
    assert fmod.are([-0.0, 0.0]) and fmod.reject([0.0, -0.0])


@pytest.mark.parametrize(("input", "other", "right", "wrong"), [(-1.0, inf, -1, -0.0), (1.0, 0.1, 9, 10)])
def test_floor_division_floors_the_exact_quotient(input, other, right, wrong):
    answers = Answers("floor_divide", tensor([input]), other)
    assert answers.are(right, float32) and answers.reject(wrong)


@pytest.mark.parametrize(
    ("op", "right", "wrong"), [("floor_divide", LEAST, 2**31 - 1), ("remainder", 0, -1), ("fmod", 0, -1)]
)
def test_the_least_integer_over_minus_one_wraps(op, right, wrong):
    answers = Answers(op, tensor([LEAST], int32), -1)
    assert answers.are(right, int32) and answers.reject(wrong) and not kills_torch(answers.case)


@pytest.mark.parametrize("dtype", [int32, int64])
def test_truncating_the_least_integer_by_minus_one_is_kept_from_torch(dtype):
    least = torch.iinfo(dtype).min
    assert kills_torch(Case.from_call("div", tensor([least], dtype), -1, rounding_mode="trunc"))
    answers = Answers("div", tensor([least], dtype), -1, rounding_mode="trunc")
    assert answers.are(least, dtype) and answers.reject(-least - 1)


def test_subtraction_wraps():
    answers = Answers("sub", tensor([LEAST], int32), 1)
    assert answers.are(2**31 - 1, int32) and answers.reject(LEAST)


@pytest.mark.parametrize(
    ("op", "input", "saturated", "masked"),
    [("bitwise_left_shift", 1, [0, 0, 4], [1, LEAST, 4]), ("bitwise_right_shift", -8, [-1, -1, -2], [-8, -1, -2])],
)
def test_a_shift_past_the_width_saturates(op, input, saturated, masked):
    answers = Answers(op, tensor([input], int32), tensor([32, -1, 2], int32))
    assert answers.are(saturated, int32) and not answers.allow(masked) and not answers.oracle.unjudged()


def test_a_negative_power_of_an_integer_is_cut():
    answers = Answers("pow", tensor([2, 1, -1, 0]), tensor([-1]))
    assert answers.are([0, 1, -1, 0], int64) and answers.reject([1, 0, 1, 1])


@pytest.mark.parametrize(
    ("input", "bounds", "right", "wrong"),
    [(1.0, {"min": nan}, nan, 1), (1.0, {"min": 3, "max": 2}, 2, 3), (0, {"min": 0.5}, 0.5, 0)],
)
def test_clamp_spreads_nan_prefers_max_and_promotes(input, bounds, right, wrong):
    answers = Answers("clamp", tensor([input]), **bounds)
    assert answers.are(right, float32) and answers.reject(wrong)


@pytest.mark.parametrize("op", ["remainder", "fmod"])
def test_a_remainder_is_disputed_where_the_quotient_overflows(op):
    answers = Answers(op, torch.full([129], 3e38), torch.full([129], 0.1))
    assert answers.are(0.07959481) and answers.dispute(nan) and answers.reject(0)
    assert Answers(op, tensor([3e37]), tensor([0.1])).reject(nan)


def test_a_remainder_follows_one_rounding_of_its_scalar_and_nothing_between():
    answers = Answers("fmod", tensor([1000], float16), 0.1)
    assert answers.are(0.0441895) and answers.allow(0.1) and answers.reject(0.07)


@pytest.mark.parametrize(("op", "loser"), [("maximum", -1.0), ("minimum", 1.0)])
def test_either_of_opposite_zeros_is_the_extreme(op, loser):
    answers = Answers(op, torch.full([129], 0.0), torch.full([129], -0.0))
    assert answers.allow(0.0) and answers.allow(-0.0) and answers.reject(1e-45)
    assert Answers(op, tensor([-0.0]), tensor([loser])).reject(0.0)


def test_add_with_alpha_may_round_each_step_to_16_bits():
    overflowing = Answers("add", torch.full([129], -6e4).half(), torch.full([129], 3e4).half(), alpha=3)
    assert overflowing.are(30000) and overflowing.allow(inf) and overflowing.reject(29984)
    cancelling = Answers("add", torch.full([129], -0.3).bfloat16(), torch.full([129], 0.1).bfloat16(), alpha=3)
    assert cancelling.are(-0.00048828125) and cancelling.allow(0) and cancelling.reject(0.001)


@pytest.mark.parametrize("count", [1, 2])
def test_truncating_division_may_round_the_quotient_to_16_bits(count):
    answers = Answers("div", tensor([1] * count, bfloat16), tensor([0.1] * count, bfloat16), rounding_mode="trunc")
    assert answers.are(9) and answers.allow(10) and answers.reject(8)


def test_true_division_of_halves_is_rounded_once():
    answers = Answers("div", tensor([1], float16), tensor([3], float16))
    assert answers.are(0.333251953125) and answers.reject(0.33349609375)


def test_a_power_of_a_half_is_no_square_root():
    base = tensor([-inf, -0.0])
    by_scalar, by_tensor = Answers("pow", base, 0.5), Answers("pow", base, tensor([0.5, 0.5]))
    assert by_scalar.are([inf, 0.0]) and by_scalar.dispute([nan, -0.0]) and by_scalar.reject([-inf, 1])
    assert by_tensor.are([inf, 0.0]) and by_tensor.reject([nan, -0.0])


def test_nan_to_the_power_of_zero_is_one():
    quiet, signalling = (tensor([bits], int32).view(float32) for bits in (0x7FC00000, 0x7F800001))
    assert Answers("pow", quiet, tensor([0.0])).reject(nan)
    answers = Answers("pow", signalling, tensor([0.0]))
    assert answers.are(1) and answers.dispute(nan)


def test_a_0d_operand_of_logic_does_not_wrap_to_false():
    answers = Answers("logical_and", tensor([1], int8), tensor(256))
    assert answers.are(True) and answers.dispute(False)
    assert Answers("logical_and", tensor([1], int8), tensor([256])).reject(False)


def test_the_sign_of_a_nan_is_copied_unless_it_is_converted():
    assert Answers("copysign", tensor([1.0]), tensor([-nan])).reject(1)
    converted = Answers("copysign", tensor([1], bfloat16), tensor(-nan))
    assert converted.are(-1) and converted.allow(1) and converted.reject(nan)


def test_a_fused_product_that_ties_is_rounded_toward_a_tiny_addend():
    answers = Answers("addcmul", tensor([2e-26]), tensor([2.0]), tensor([-253.53754]), value=10.0)
    assert answers.allow(-5070.7505) and answers.allow(-5070.751) and answers.reject(-5070.75)


def test_arange_counts_in_float64_and_keeps_large_integers():
    assert Answers("arange", 1, end=1.3, step=0.1).value.shape == (4,)
    assert Answers("arange", 2**60, end=2**60 + 3).are([2**60, 2**60 + 1, 2**60 + 2], int64)


def test_creation_ops_take_their_default_dtypes():
    assert Answers("full", (2,), 3).are(3, int64)
    assert Answers("full", (2,), True).are(True, torch.bool)
    assert Answers("scalar_tensor", 3).are(3, float32)
    assert Answers("full_like", tensor([0], int8), -2.5).are(-2, int8)


@pytest.mark.parametrize(
    ("op", "args"),
    [
        ("sub", (tensor([True]), tensor([True]))),
        ("floor_divide", (tensor([1]), tensor([0]))),
        ("remainder", (tensor([1]), tensor([0]))),
        ("fmod", (tensor([1], int8), 256)),
        ("pow", (tensor([2]), -1)),
        ("clamp", (tensor([1], int8), 300)),
        ("lerp", (tensor([1.0]), tensor([1], float64), 0.5)),
        ("addcdiv", (tensor([1.0]), tensor([1]), tensor([1]))),
        ("masked_fill", (tensor([1], float16), tensor([True]), -1e9)),
        ("arange", (0, -1)),
    ],
)
def test_what_torch_refuses_is_invalid(op, args):
    with pytest.raises(RuntimeError):
        getattr(torch, op)(*args)
    with pytest.raises(Invalid):
        oracles(Case.from_call(op, *args))
