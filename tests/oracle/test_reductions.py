"""Reductions, scans and orderings at the points where torch, NumPy and C part ways."""

from math import inf, nan

import ml_dtypes
import numpy as np
import pytest

from opsieve import Case
from opsieve.errors import Invalid
from opsieve.reference import evaluate
from opsieve.reference.bounds.expected import same
from opsieve.reference.oracle import oracles
from tests.oracle.harness import TORCH, backend_of, verdict_on

pytestmark = pytest.mark.filterwarnings("ignore:.*degrees of freedom")

BF16 = ml_dtypes.bfloat16


def f32(values):
    return np.array(values, np.float32)


def i64(values):
    return np.array(values, np.int64)


class Answers:
    """`answer in Answers(...)` says whether it passes for the call. Several outputs are a tuple."""

    def __init__(self, op, *args, **kwargs):
        (self.oracle,) = oracles(Case.from_call(op, *args, **kwargs))
        self.torch = verdict_on(TORCH, op, *args, **kwargs)
        assert not self.torch.failure and not self.torch.unlisted

    def __contains__(self, answer):
        outputs = answer if isinstance(answer, tuple) else (answer,)
        return self._fit(outputs) and self.oracle.wrong(outputs) is None

    def are(self, *outputs):
        """Whether this is the reference's own result."""
        return self._fit(outputs) and all(same(a, b).all() for a, b in zip(outputs, self.oracle.values, strict=True))

    def _fit(self, outputs):
        return [(a.shape, a.dtype) for a in outputs] == [(a.shape, a.dtype) for a in self.oracle.values]


def test_small_integers_add_up_in_int64():
    x = np.array([200, 200], np.uint8)
    assert Answers("sum", x).are(i64(400))
    assert Answers("cumsum", x, 0).are(i64([200, 400]))
    assert i64(144) not in Answers("sum", x)
    assert np.array(400, np.uint64) not in Answers("sum", x)


def test_mean_of_integers_needs_a_float_dtype():
    with pytest.raises(Invalid):
        evaluate("mean", i64([1, 2]))
    assert Answers("mean", i64([1, 2]), dtype=np.float32).are(f32(1.5))


def test_variance_divides_by_one_less_than_the_count():
    x = f32([1, 3])
    assert Answers("var", x).are(f32(2))
    assert f32(1) not in Answers("var", x)
    assert Answers("var", x, unbiased=False).are(f32(1))
    assert Answers("std", x, correction=1.5).are(f32(2))
    assert Answers("var", x, correction=3).are(f32(inf))


def test_variance_must_not_cancel():
    answers = Answers("var", f32([4096, 4097, 4098]))
    assert answers.are(f32(1))
    assert f32(0) not in answers and f32(1.5) not in answers


def test_any_keeps_uint8():
    answers = Answers("any", np.array([2], np.uint8))
    assert answers.are(np.array(1, np.uint8))
    assert np.array(True) not in answers and np.array(2, np.uint8) not in answers


def test_nan_is_both_greatest_and_least():
    x = f32([1, nan, inf])
    assert Answers("max", x).are(f32(nan)) and f32(inf) not in Answers("max", x)
    assert Answers("argmax", x).are(i64(1)) and i64(2) not in Answers("argmax", x)
    assert Answers("argmin", x).are(i64(1)) and i64(0) not in Answers("argmin", x)
    assert Answers("median", x).are(f32(nan))


def test_nan_comes_first_in_descending_order():
    x = f32([1, nan, inf])
    assert Answers("sort", x, descending=True).are(f32([nan, inf, 1]), i64([1, 2, 0]))
    assert (f32([inf, 1, nan]), i64([2, 0, 1])) not in Answers("sort", x, descending=True)
    assert Answers("topk", x, 1).are(f32([nan]), i64([1]))
    assert (f32([inf]), i64([2])) not in Answers("topk", x, 1)


def test_searching_past_nan_is_disputed():
    answers = Answers("searchsorted", f32([1, 2, nan, nan]), f32([1.5, 3, nan]))
    assert answers.are(i64([1, 2, 2])) and answers.torch.disputed
    assert i64([4, 4, 4]) not in answers and i64([0, 2, 2]) not in answers


def test_median_of_an_even_count_is_the_lower():
    answers = Answers("median", f32([1, 2, 3, 4]))
    assert answers.are(f32(2))
    assert f32(2.5) not in answers and f32(3) not in answers


def test_median_may_name_any_tie():
    answers = Answers("median", f32([5, 1, 5, 9, 5]), dim=0)
    assert [i for i in range(-1, 6) if (f32(5), i64(i)) in answers] == [0, 2, 4]


def test_argmax_takes_the_first_tie_and_cummax_the_last():
    x = i64([5, 5, 5])
    assert Answers("argmax", x).are(i64(0)) and i64(2) not in Answers("argmax", x)
    assert (i64(5), i64(2)) not in Answers("max", x, dim=0)
    assert Answers("cummax", x, 0).are(x, i64([0, 1, 2]))
    assert (x, i64([0, 0, 0])) not in Answers("cummax", x, 0)


def test_ties_may_come_in_any_order_unless_stable():
    top = Answers("topk", f32([1] * 5), 2)
    assert (f32([1, 1]), i64([2, 4])) in top and (f32([1, 1]), i64([0, 1])) in top
    assert (f32([1, 1]), i64([2, 2])) not in top
    x, rising, falling = f32([1] * 17), np.arange(17), np.arange(17)[::-1]
    assert rising in Answers("argsort", x) and falling in Answers("argsort", x)
    stable = Answers("argsort", x, stable=True, descending=True)
    assert stable.are(rising) and falling not in stable


@pytest.mark.parametrize(
    ("op", "args", "right", "wrong"),
    [
        ("sum", (), 0, nan),
        ("prod", (), 1, 0),
        ("mean", (), nan, 0),
        ("var", (), nan, 0),
        ("median", (), nan, 0),
        ("logsumexp", (0,), -inf, nan),
    ],
)
def test_reducing_nothing(op, args, right, wrong):
    answers = Answers(op, f32([]), *args)
    assert answers.are(f32(right)) and f32(wrong) not in answers


@pytest.mark.parametrize("op", ["max", "min", "amin", "argmax"])
def test_nothing_has_no_extreme(op):
    with pytest.raises(Invalid):
        evaluate(op, f32([]))


def test_an_empty_dim_list_reduces_everything_except_in_any():
    assert Answers("sum", f32([1, 1]), dim=()).are(f32(2))
    assert f32([1, 1]) not in Answers("sum", f32([1, 1]), dim=())
    assert Answers("any", f32([1, 0]), dim=()).are(np.array([True, False]))


def test_a_scan_of_a_0d_tensor_is_0d():
    answers = Answers("cumsum", f32(3), 0)
    assert answers.are(f32(3)) and f32([3]) not in answers


def test_16_bit_floats_accumulate_in_float32():
    ones = np.ones((4096, 2), np.float16)
    assert evaluate("cumsum", ones[:, 0], 0)[-1] == 4096
    assert np.cumsum(ones[:, 0]) not in Answers("cumsum", ones[:, 0], 0)  # sticks at 2048
    assert Answers("sum", ones, dim=0).are(np.float16([4096, 4096]))
    assert np.float16([2048, 2048]) not in Answers("sum", ones, dim=0)
    assert Answers("sum", np.ones(512, BF16)).are(np.array(512, BF16))
    assert np.array(256, BF16) not in Answers("sum", np.ones(512, BF16))


def test_float32_cumsum_may_accumulate_in_either_precision():
    answers = Answers("cumsum", f32([2**24, 1, 1]), 0)
    assert answers.are(f32([16777216, 16777216, 16777218]))
    assert f32([16777216] * 3) in answers
    assert f32([16777216, 16777216, 16777224]) not in answers


def test_softmax_of_a_fully_masked_row_is_nan():
    answers = Answers("softmax", f32([-inf, -inf]), 0)
    assert answers.are(f32([nan, nan]))
    assert f32([0, 0]) not in answers and f32([0.5, 0.5]) not in answers


def test_log_softmax_must_not_cancel():
    answers = Answers("log_softmax", f32([1e8, 1e8]), 0)
    assert f32([-0.6931472] * 2) in answers and f32([0, 0]) not in answers


def test_one_dropped_element_in_150_000_fails():
    x = np.tile(f32([1, 2, 3]), 50_000)
    assert Answers("sum", x).are(f32(300_000))
    assert f32(299_999) not in Answers("sum", x)
    assert f32(299_999 / 150_000) not in Answers("mean", x)


def test_a_product_may_overflow_only_where_some_order_does():
    answers = Answers("prod", f32([1e30, 0, 1e30]))
    assert f32(0) in answers and f32(nan) in answers and f32(inf) not in answers
    assert f32(nan) not in Answers("prod", f32([1e30, 0, 1e8]))


def test_a_product_may_underflow_only_where_some_order_does():
    assert f32(0) in Answers("prod", f32([1e-30, 1e30, 1e-30, 1e-7]))
    assert f32(0) not in Answers("prod", f32([1e-30, 1e30, 1e-7]))


def test_cdist_may_cancel_only_in_a_matrix_product():
    x, y = f32([[4096, 0]]), f32([[4097, 0]])
    assert f32([[0]]) not in Answers("cdist", x, y)
    assert f32([[0]]) in Answers("cdist", x, y, compute_mode="use_mm_for_euclid_dist")


def test_a_distance_whose_squares_overflow_is_right_or_infinite():
    answers = Answers("pdist", f32([[3e30, 0], [0, 4e30]]))
    assert f32([5e30]) in answers and f32([inf]) in answers
    assert f32([6e30]) not in answers and f32([nan]) not in answers


def test_mean_whose_sum_may_overflow_is_right_or_infinite():
    x = np.float32([-3e38, -3e38])
    for answer, outcome in ((-3e38, "passed"), (-np.inf, "passed"), (-3.2e38, "failed"), (np.inf, "failed")):
        assert verdict_on(backend_of("mean", lambda x, answer=answer: np.float32(answer)), "mean", x).outcome == outcome


def test_16_bit_sum_over_several_axes_may_leave_its_terms_unrounded():
    x = np.full((2, 2, 5, 3), 257, np.int16)
    x[0, 0] = x[1, 0] = -256
    answers = Answers("sum", x, dim=(1, 3), dtype=np.dtype(BF16))
    assert np.zeros((2, 5), BF16) in answers and answers.torch.disputed
    assert np.full((2, 5), 3, BF16) not in Answers(
        "sum", x.transpose(0, 2, 1, 3).reshape(2, 5, 6), 2, dtype=np.dtype(BF16)
    )


def test_median_along_a_zero_stride_is_judged_on_torch_in_a_contiguous_copy():
    x = np.broadcast_to(f32([[1], [9], [9], [9]]), (4, 3))
    assert verdict_on(TORCH, "median", x, 1).outcome == "passed"
    wrong = backend_of("median", lambda x, dim: (x.median(dim)[0] + 1, x.median(dim)[1]), arrays="torch")
    assert verdict_on(wrong, "median", x, 1).outcome == "failed"
