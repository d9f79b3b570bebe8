"""The accuracy rules against mpmath: each holds the exact and the rounded result, and no more than it states."""

import itertools
import operator

import mpmath
import numpy as np
import pytest
from mpmath import mpf

from opsieve.case.dtypes import FLOAT32, FLOAT64
from opsieve.reference.bounds import accuracy
from opsieve.reference.bounds.precision import precision
from opsieve.reference.bounds.real import Real, real
from opsieve.reference.bounds.sums import dot, summed
from opsieve.reference.context import Context, Rules
from opsieve.reference.ops.functions import FUNCTIONS, special

COUNT = 100
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv]

# Our rule, mpmath's function, and the ULPs of OpenCL C's table, restated so that a slip in STRICT shows.
LIBRARY = {
    name: (FUNCTIONS.get(name, Real.exp), exact, ulps)
    for ulps, functions in {
        2: {"log1p": mpmath.log1p},
        3: {name: getattr(mpmath, name) for name in ("exp", "expm1", "log", "log10", "sqrt")}
        | {"log2": lambda x: mpmath.log(x, 2)},
        4: {name: getattr(mpmath, name) for name in ("acos", "acosh", "asin", "asinh", "cos", "cosh", "sin", "sinh")},
        5: {name: getattr(mpmath, name) for name in ("atan", "atanh", "tan", "tanh")},
        16: {"erf": mpmath.erf},
    }.items()
    for name, exact in functions.items()
}


@pytest.fixture(autouse=True)
def quiet_and_precise():
    with np.errstate(all="ignore"), mpmath.workprec(320):
        yield


@pytest.fixture(params=[FLOAT32, FLOAT64], ids=str)
def dtype(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def exactly(values):
    return [mpmath.fraction(*value.as_integer_ratio()) + 0 for value in np.ravel(values)]


def ulp(x, dtype):
    info = np.finfo(dtype)
    return max(mpmath.ldexp(1, mpmath.frexp(x)[1] - info.nmant - 1) if x else 0, mpf(float(info.smallest_subnormal)))


def nearest(x, dtype):
    return mpmath.nint(x / ulp(x, dtype)) * ulp(x, dtype)


def unit(dtype):
    return mpf(float(np.finfo(dtype).eps)) / 2


def spread(rng, dtype, shape=COUNT, least=-20, most=20):
    return (rng.choice([-1, 1], shape) * 2 ** rng.uniform(least, most, shape)).astype(dtype)


def arguments(rng, name, dtype):
    if name in ("acos", "asin", "atanh", "log1p"):
        return spread(rng, dtype, least=-12, most=-0.001)
    if name in ("log", "log2", "log10", "sqrt", "rsqrt", "acosh"):
        return abs(spread(rng, dtype)) + (name == "acosh")
    return spread(rng, dtype, least=-12, most=100 if name in ("sin", "cos", "tan") else 6)


def interval(values, dtype):
    """From each value to one a thousandth nearer zero, and three points that a kernel may hold in it."""
    points = [values, values * dtype.type(0.9997), values * dtype.type(0.999)]
    return real(points[0], dtype).hull(real(points[-1], dtype)), points


def check(result, truths, allowed):
    """`truths` has each element's exact results. `allowed(i, x)` is how far element i may lie past the result x.

    The reference's own format is finite, so it may be off by a 128th of the working format's ULP.
    """
    dtype = result.work.dtype
    assert not np.any(result.nan)
    for i, (low, high, exact) in enumerate(zip(exactly(result.low), exactly(result.high), truths, strict=True)):
        least, greatest = min(exact), max(exact)
        own = ulp(max(-least, greatest), dtype) / 128
        assert low - own <= least <= greatest <= high + own
        assert low <= nearest(least, dtype) <= nearest(greatest, dtype) <= high
        lowest, highest = least - allowed(i, least) - own, greatest + allowed(i, greatest) + own
        assert min(lowest, nearest(lowest, dtype)) <= low
        assert high <= max(highest, nearest(highest, dtype))


def in_ulps(count, dtype):
    """A result that the reference cannot tell from a power of two, such as tanh(30), gets the ULP above it."""
    return lambda i, x: count * ulp(x * (1 + mpf(2) ** -52), dtype)


def arithmetic_ulps(function, dtype):
    return in_ulps(2.5 if function is operator.truediv and dtype == FLOAT32 else 0, dtype)


def library_ulps(name, dtype):
    if dtype == FLOAT64 and name in ("sqrt", "erf"):  # correctly rounded; and SciPy's own error, twice over
        return in_ulps({"sqrt": 0, "erf": 16 + 7}[name], dtype)
    return in_ulps(LIBRARY[name][2], dtype)


@pytest.mark.parametrize("function", ARITHMETIC)
def test_arithmetic_on_points(function, dtype, rng):
    a, b = spread(rng, dtype), spread(rng, dtype)
    truths = [[function(x, y)] for x, y in zip(exactly(a), exactly(b), strict=True)]
    check(function(real(a, dtype), real(b, dtype)), truths, arithmetic_ulps(function, dtype))


@pytest.mark.parametrize("function", ARITHMETIC)
def test_arithmetic_on_intervals(function, dtype, rng):
    (a, xs), (b, ys) = (interval(spread(rng, dtype), dtype) for _ in range(2))
    results = [map(function, exactly(x), exactly(y)) for x, y in itertools.product(xs, ys)]
    check(function(a, b), zip(*results, strict=True), arithmetic_ulps(function, dtype))


def test_products_that_underflow(dtype, rng):
    middle = np.finfo(dtype).minexp / 2
    a, b = (spread(rng, dtype, least=middle - 30, most=middle + 2) for _ in range(2))
    truths = [[x * y] for x, y in zip(exactly(a), exactly(b), strict=True)]
    check(real(a, dtype) * real(b, dtype), truths, in_ulps(0, dtype))


def test_multiply_add_may_be_fused_or_not(dtype, rng):
    a, b = spread(rng, dtype), spread(rng, dtype)
    c = -(a * b)  # the fused result is the product's rounding error, and the other is zero
    result = real(a, dtype) * real(b, dtype) + real(c, dtype)
    for x, y, z, low, high in zip(*map(exactly, (a, b, c, result.low, result.high)), strict=True):
        assert low <= min(x * y + z, 0) <= max(x * y + z, 0) <= high
        assert high - low <= 1.02 * ulp(z, dtype)


@pytest.mark.parametrize("name", LIBRARY)
def test_library_functions_on_points(name, dtype, rng):
    rule, exact, ulps = LIBRARY[name]
    x = arguments(rng, name, dtype)
    result, truths = rule(real(x, dtype)), [exact(point) for point in exactly(x)]
    check(result, [[y] for y in truths], library_ulps(name, dtype))
    if (name, dtype) != ("sqrt", FLOAT64):
        for low, high, y in zip(exactly(result.low), exactly(result.high), truths, strict=True):
            assert min(y - low, high - y) >= (ulps - 0.02) * ulp(y, dtype)


@pytest.mark.parametrize("name", [name for name in LIBRARY if name not in ("sin", "cos", "tan")])
def test_monotone_library_functions_on_intervals(name, dtype, rng):
    rule, exact, _ = LIBRARY[name]
    x, points = interval(arguments(rng, name, dtype)[:30] + dtype.type(0.01 * (name == "acosh")), dtype)
    truths = zip(*(map(exact, exactly(values)) for values in points), strict=True)
    check(rule(x), truths, library_ulps(name, dtype))


def test_rsqrt_may_be_a_root_and_a_division(dtype, rng):
    x = arguments(rng, "rsqrt", dtype)
    steps = 2 * 3.5 + 2.5 if dtype == FLOAT32 else 2  # a root's ULP is up to two of its reciprocal's
    check(real(x, dtype).rsqrt(), [[1 / mpmath.sqrt(point)] for point in exactly(x)], in_ulps(steps, dtype))


def test_erfc_allows_for_scipys_own_error(rng):
    x = rng.uniform(-3, 26, COUNT)
    truths = [[mpmath.erfc(point)] for point in exactly(x)]
    check(special("erfc", real(x, FLOAT64)), truths, lambda i, y: 16 * ulp(y, FLOAT64) + 2 * 5.7e-14 * y)


@pytest.mark.parametrize("length", [1, 2, 3, 40])
@pytest.mark.parametrize("wide", [False, True], ids=["points", "intervals"])
def test_sums_in_any_order(length, wide, dtype, rng):
    values = spread(rng, dtype, (20, length), -6, 6)
    x, points = interval(values, dtype) if wide else (real(values, dtype), [values])
    result = summed(lambda v: v.sum(1), x)
    ends = np.min(points, 0), np.max(points, 0)
    truths = [[mpmath.fsum(exactly(end[row])) for end in ends] for row in range(20)]
    bounds = [(length - 1) * unit(dtype) * mpmath.fsum(exactly(abs(row))) for row in values]
    check(result, truths, lambda i, _: 1.01 * bounds[i])
    for terms in (*points, *ends):
        for total in (terms.sum(1), terms.cumsum(1)[:, -1], np.sort(terms).cumsum(1)[:, -1]):
            assert ((result.low <= total) & (total <= result.high)).all()


@pytest.mark.parametrize("length", [1, 2, 3, 40])
@pytest.mark.parametrize("wide", [False, True], ids=["points", "intervals"])
def test_dot_products_in_any_order(length, wide, dtype, rng):
    left, right = (spread(rng, dtype, (10, length), -6, 6) for _ in range(2))
    (a, xs), (b, ys) = (interval(v, dtype) if wide else (real(v, dtype), [v]) for v in (left, right))
    result = dot(lambda p, q: (p * q).sum(1), a, b, length)
    truths, bounds = [], []
    for row in range(10):
        corners = [list(map(operator.mul, exactly(x[row]), exactly(y[row]))) for x in xs for y in ys]
        truths.append([mpmath.fsum(map(end, zip(*corners, strict=True))) for end in (min, max)])
        # Multiplying middles and radii overshoots by twice the product of the radii.
        bounds.append((length * unit(dtype) + wide * 2 * 0.0005**2) * mpmath.fsum(map(abs, corners[0])))
    check(result, truths, lambda i, _: 1.01 * bounds[i])
    for x, y in itertools.product(xs, ys):
        for total in ((x * y).cumsum(1)[:, -1], np.sort(x * y).cumsum(1)[:, -1], np.vecdot(x, y)):
            assert ((result.low <= total) & (total <= result.high)).all()


def test_sums_that_need_no_rounding_have_no_width(dtype, rng):
    values = rng.integers(1, 10, 150_000)
    x = real(values.astype(dtype), dtype)
    total, squares = summed(np.sum, x), dot(np.dot, x, x, values.size)
    assert total.low == total.high == values.sum()
    assert squares.low == squares.high == values @ values


@pytest.mark.parametrize("name", LIBRARY)
def test_relaxed_rules_allow_whatever_strict_ones_do(name, dtype, rng):
    x = np.concatenate([arguments(rng, name, dtype), np.array([0, 1, -1, np.inf, -np.inf, np.nan], dtype)])
    strict = LIBRARY[name][0](real(x, dtype))
    with Context(Rules("relaxed")):
        relaxed = LIBRARY[name][0](real(x, dtype))
    assert (np.isnan(strict.low) | ((relaxed.low <= strict.low) & (strict.high <= relaxed.high))).all()
    assert (relaxed.nan == strict.nan).all()


@pytest.mark.parametrize(
    ("name", "x", "y", "error"),
    [
        ("exp", 10, 22026, 23 * 2**-9),
        ("exp", -3e38, 0, 0),  # a mask's huge argument does not make its zero vague
        ("log", 1, 0, 2**-21),
        ("log2", 8, 3, 3 * 2**-22),
        ("sin", 3, 0.14, 2**-11),
        ("cos", 0, 1, 2**-11),
        ("atan", 2, 1.1, 4096 * 2**-23),
        ("tanh", 1, 0.76, 8192 * 2**-24),
        ("pow", 3, 9, 8192 * 2**-20),
        ("erf", 1, 0.84, 16 * 2**-24),
    ],
)
def test_relaxed_errors_are_those_of_the_table(name, x, y, error):
    assert accuracy.error(name, precision(FLOAT32, Rules("relaxed")), np.float64(x), np.float64(y)) == error


def test_relaxed_pow_multiplies_the_error_of_its_logarithm():
    base, exponent = np.float64(1 + 2**-20), 2**22
    derived = 2 ** (exponent * (np.log2(base) + 2**-21))
    error = accuracy.error("pow", precision(FLOAT32, Rules("relaxed")), base, base**exponent)
    assert derived - base**exponent <= error <= 1.01 * (derived - base**exponent)
