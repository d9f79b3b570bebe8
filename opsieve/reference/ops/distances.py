"""The p-norm of the difference between each pair of rows."""

import math
from dataclasses import replace
from functools import partial
from typing import Literal, get_args

import numpy as np

from opsieve.case.dtypes import FLOAT32, FLOAT64, FLOATS, Array, is_narrow
from opsieve.errors import require
from opsieve.reference.bounds.expected import Between
from opsieve.reference.bounds.overflow import or_overflowed
from opsieve.reference.bounds.real import Real, real
from opsieve.reference.bounds.sums import dot, summed
from opsieve.reference.op import op
from opsieve.reference.sampler import Args, Sampler
from opsieve.reference.shapes import bounded, common_shape

Mode = Literal["use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"]
MODES: tuple[Mode, ...] = get_args(Mode)
FEW_ROWS = 25  # with more, the default mode uses a matrix product
WIDE_FLOATS = (FLOAT32, FLOAT64)
_POWERS = (2.0, 1.0, math.inf, 0.0, 3.0, 0.5, 1.5, 2.5)


def _total(x: Real) -> Real:
    """Of terms that are not negative, whose overflow cannot give NaN."""
    total = _positive(summed(lambda v: np.sum(v, -1), x))
    total.nan = np.broadcast_to(x.nan, x.value.shape).any(-1)
    return total


def _positive(x: Real) -> Real:
    return x.map(lambda v: np.maximum(v, 0))


def _power(x: Real, exponent: Real) -> Real:
    return _positive(x.corners(np.power, exponent).rounded("pow"))


def norm(difference: Real, p: float) -> Real:
    """Along the last axis. A p of 0 counts the non-zero elements. Any NaN gives NaN."""
    size = abs(difference)
    if p == 0:
        return _total(size.map(np.sign))
    if p == 1:
        return _total(size)
    if p == 2:
        return _total(size * size).sqrt()
    if abs(p) == math.inf:
        extreme = size.map(lambda v: np.max(v, -1, initial=0) if p > 0 else np.min(v, -1))
        extreme.nan = np.broadcast_to(size.nan, size.value.shape).any(-1)
        return extreme
    return _power(_total(_power(size, size.constant(p))), 1 / size.constant(p))


def _by_product(x: Real, y: Real) -> Real:
    """From |x|² + |y|² - 2 x·y, which cancels between close rows."""
    left, right = (_total(rows.square().or_stored()).or_stored() for rows in (x, y))
    norms = left.select(lambda v: v[..., :, None]) + right.select(lambda v: v[..., None, :])
    columns = y.select(lambda v: np.swapaxes(v, -1, -2))
    return _positive(dot(np.matmul, (x * -2).or_stored(), columns, x.value.shape[-1] + 1, norms).or_stored()).sqrt()


def _uses_product(p: float, mode: Mode, rows: int) -> bool:
    return p == 2 and (mode == "use_mm_for_euclid_dist" or (mode == MODES[0] and rows > FEW_ROWS))


def sample_cdist(g: Sampler) -> Args:
    *batch, rows, width = g.shape(2, 5)
    if g.rarely():  # on both sides of the switch to a matrix product
        batch, rows, width = [], FEW_ROWS + g.integer(0, 1), min(width, 9)
    # The differences of all pairs must fit the size class, or at least be few.
    size = math.prod(n or 1 for n in (*batch, rows, width))
    (others,) = g.shape(1, 1, beside=size if size > 256 else size // max(min(rows, 4), 1))
    dtype = g.dtype(WIDE_FLOATS if g.allowed(WIDE_FLOATS) and not g.rarely() else FLOATS)
    if is_narrow(dtype):  # torch has them only in the matrix product
        options = g.options(compute_mode=lambda: MODES[1])
        if not options and max(rows, others) <= FEW_ROWS:
            batch, rows, width = [], FEW_ROWS + 1, min(width, 9)
    else:
        options = g.options(p=lambda: g.choice(_POWERS), compute_mode=lambda: g.choice(MODES))
    if g.flag():
        rows, others = others, rows
    x1, x2 = (g.tensor((*g.broadcastable(tuple(batch)), count, width), dtype) for count in (rows, others))
    return {"x1": x1, "x2": x2, **options}


@op(sample_cdist, dtypes=FLOATS, aten=["_cdist_forward"])
def cdist(x1: Array, x2: Array, p: float = 2.0, compute_mode: Mode = MODES[0]) -> Real | Between:
    require(x1.ndim >= 2 and x2.ndim >= 2 and x1.shape[-1] == x2.shape[-1], "the rows must have one length")
    require(x1.dtype == x2.dtype and x1.dtype in FLOATS, "both inputs must have one float dtype")
    require(p >= 0, "p must not be negative")
    require(compute_mode in MODES, f"compute_mode must be one of {', '.join(MODES)}")
    by_product = _uses_product(p, compute_mode, max(x1.shape[-2], x2.shape[-2]))
    require(by_product or x1.dtype in WIDE_FLOATS, "16-bit floats need p=2 and a matrix product")
    if by_product:  # the mode allows the product, and a kernel that does without is only more accurate

        def either_way(x: Real) -> Real:
            direct, y = (replace(z, work=x.work) for z in (differences(x1, x2), real(x2, x2.dtype)))
            return norm(direct, p).hull(_by_product(x, y))

        # A product that has overflowed to -inf is clamped to zero.
        return or_overflowed(either_way, real(x1, x1.dtype), collapsed=real(0, x1.dtype))
    return or_overflowed(partial(norm, p=p), differences(x1, x2))


def differences(x1: Array, x2: Array) -> Real:
    left, right = x1[..., :, None, :], x2[..., None, :, :]
    bounded(common_shape(left.shape, right.shape))
    return real(left, x1.dtype) - real(right, x2.dtype)


def sample_pdist(g: Sampler) -> Args:
    rows, width = g.shape(2, 2)
    rows = min(rows, max(math.isqrt(rows), 9 if width <= 256 else 3))  # the pairs grow with its square
    return {"input": g.tensor((rows, width), g.dtype()), **g.options(p=lambda: g.choice(_POWERS))}


@op(sample_pdist, dtypes=WIDE_FLOATS, aten=["_pdist_forward"])
def pdist(input: Array, p: float = 2.0) -> Real | Between:
    """Between rows i and j for each i < j, in row-major order."""
    require(input.ndim == 2 and input.dtype in WIDE_FLOATS, "the input must be a float32 or float64 matrix")
    require(p >= 0, "p must not be negative")
    bounded((len(input), *input.shape))
    first, second = np.triu_indices(len(input), 1)
    return or_overflowed(partial(norm, p=p), real(input[first], input.dtype) - real(input[second], input.dtype))
