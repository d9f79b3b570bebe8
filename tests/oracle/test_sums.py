import numpy as np
import pytest

from opsieve.case.dtypes import FLOAT32, FLOAT64, finfo
from opsieve.reference.bounds.expected import expect
from opsieve.reference.bounds.real import real
from opsieve.reference.bounds.sums import dot, summed
from opsieve.reference.context import Context, Rules


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def values(rng, shape, dtype, special):
    info = finfo(dtype)
    edges = [0, 1, np.inf, np.nan, info.max, info.max / 2, info.smallest_normal, info.smallest_subnormal]
    plain = rng.normal(size=shape) if rng.random() < 0.5 else rng.integers(-3, 4, shape)
    return np.where(rng.random(shape) < special, rng.choice(edges, shape) * rng.choice([1, -1], shape), plain).astype(
        dtype
    )


def uncertain(rng, shape, dtype):
    """A Real, and values that it allows."""
    special = rng.choice([0, 0.1, 0.4])
    one, two = values(rng, shape, dtype, special), values(rng, shape, dtype, special)
    if rng.random() < 0.3:
        return real(one, dtype), one
    two = np.where(rng.random(shape) < 0.5, one, two)
    return real(one, dtype).hull(real(two, dtype)), np.where(rng.random(shape) < 0.5, one, two)


def in_any_order(rng, terms):
    while len(terms) > 1:
        terms.append(terms.pop(rng.integers(len(terms))) + terms.pop(rng.integers(len(terms))))
    return terms[0]


def accepts(bound, got):
    return expect(bound).accepts(got, [got])


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64])
def test_bounds_hold_for_any_operands_in_their_ranges_added_in_any_order(dtype):
    rng = np.random.default_rng(0)
    for _ in range(400):
        count = int(rng.integers(1, 5))
        (a, x), (b, y), (c, z) = (uncertain(rng, shape, dtype) for shape in [(6, count), (count, 6), (6,)])
        got = in_any_order(rng, [z, *(np.outer(x[:, k], y[k]) for k in range(count))])
        assert accepts(dot(np.matmul, a, b, count, plus=c), got).all()
        assert accepts(summed(lambda v: v.sum(0), b), in_any_order(rng, list(y))).all()


@pytest.mark.parametrize("relaxed", [False, True])
@pytest.mark.parametrize("carry", [0, 0x1000], ids=["truncated", "rounded"])
def test_tf32_operands_pass_when_declared(relaxed, carry):
    rng = np.random.default_rng(0)
    for _ in range(200):
        x, y = (values(rng, shape, FLOAT32, 0.15) for shape in [(6, 3), (3, 6)])
        p, q = (((v.view(np.int32) + carry) & -0x2000).view(FLOAT32) for v in (x, y))
        with Context(Rules("relaxed" if relaxed else "strict", tf32=True)):
            bound = dot(np.matmul, real(x, FLOAT32), real(y, FLOAT32), 3)
        assert accepts(bound, in_any_order(rng, [np.outer(p[:, k], q[k]) for k in range(3)])).all()


def test_tf32_keeps_small_normal_operands_under_relaxed_rules():
    with Context(Rules("relaxed", tf32=True)):
        bound = dot(np.matmul, real(np.float32([2.0**-120]), FLOAT32), real(np.float32([2.0**100]), FLOAT32), 1)
    assert bound.low == bound.high == 2.0**-20


def test_a_nan_operand_leaves_the_other_rows_exact():
    with Context(Rules(tf32=True)):
        bound = dot(np.matmul, real(np.float32([[1, 2], [np.nan, 1]]), FLOAT32), real(np.float32([3, 4]), FLOAT32), 2)
    assert bound.low[0] == bound.high[0] == 11


def test_an_operand_that_only_may_be_nan_does_not_force_nan():
    one = real(np.float32([1]), FLOAT32)
    bound = dot(np.matmul, one.within(one.value, one.low, one.low, True), one, 1)
    assert bound.low == bound.high == 1 and bound.nan
