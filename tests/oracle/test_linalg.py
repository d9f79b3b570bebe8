import numpy as np
import pytest

from opsieve.errors import Invalid
from tests.oracle.harness import TORCH, backend_of, verdict_on

nan = float("nan")


def passes(answer, op, *args, tf32=False, accumulate=None, **kwargs):
    backend = backend_of(op, lambda *_, **__: np.asarray(answer, args[0].dtype), tf32=tf32, accumulate=accumulate)
    verdict = verdict_on(backend, op, *args, **kwargs)
    assert not verdict.unlisted and (verdict.outcome != "undecided" or verdict.excused)
    return not verdict.failure


@pytest.mark.parametrize("op", ["matmul", "mm", "linear"])
def test_factors_of_two_dtypes_are_not_promoted(op):
    with pytest.raises(Invalid, match="one dtype"):
        verdict_on(TORCH, op, np.float32([[1]]), np.float64([[1]]))


def test_mm_and_bmm_do_not_broadcast():
    with pytest.raises(Invalid):
        verdict_on(TORCH, "bmm", np.ones((1, 2, 2)), np.ones((3, 2, 2)))
    with pytest.raises(Invalid):
        verdict_on(TORCH, "mm", np.ones((2, 2)), np.ones(2))


def test_integer_products_wrap():
    assert passes([[-56]], "mm", np.int8([[100]]), np.int8([[2]]))
    assert not passes([[127]], "mm", np.int8([[100]]), np.int8([[2]]))


def test_a_beta_of_zero_discards_nan():
    args = np.float32([[nan]]), np.float32([[1]]), np.float32([[1]])
    assert passes([[1]], "addmm", *args, beta=0)
    assert not passes([[nan]], "addmm", *args, beta=0)


def test_an_alpha_of_zero_may_discard_nan():
    args = np.float32([[2]]), np.float32([[nan]]), np.float32([[1]])
    assert passes([[2]], "addmm", *args, alpha=0)
    assert passes([[nan]], "addmm", *args, alpha=0)
    assert not passes([[0]], "addmm", *args, alpha=0)


def test_beta_may_be_rounded_to_16_bits_only_without_a_product():
    c = np.float16([[2**-10]])
    assert passes([[np.inf]], "addmm", c, np.ones((1, 0), c.dtype), np.ones((0, 1), c.dtype), beta=2**17)
    assert passes([[128]], "addmm", c, np.float16([[0]]), np.float16([[0]]), beta=2**17)
    assert not passes([[np.inf]], "addmm", c, np.float16([[0]]), np.float16([[0]]), beta=2**17)


def test_tf32_passes_only_where_declared():
    args = np.float32([[1 + 2**-12]]), np.float32([[1]])
    assert passes([[1]], "mm", *args, tf32=True)
    assert not passes([[1]], "mm", *args)


def test_a_bias_may_be_added_before_or_after_rounding_to_16_bits():
    args = np.float16([2048, 1]), np.float16([[1, 1]]), np.float16([-2048])
    assert passes([1], "linear", *args)
    assert passes([0], "linear", *args)
    assert not passes([2], "linear", *args)
