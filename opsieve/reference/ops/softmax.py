"""Ops that sum or normalize exponentials along axes."""

import numpy as np

from opsieve.case import Shape, Tensor, dtypes
from opsieve.case.dtypes import FLOATS, Array, DType, floating, is_float, result_type
from opsieve.errors import require
from opsieve.reference.bounds import accuracy
from opsieve.reference.bounds.real import Real, choose, converted, real
from opsieve.reference.bounds.sums import logaddexp_error, summed
from opsieve.reference.op import Is, op
from opsieve.reference.ops.functions import FUNCTIONS
from opsieve.reference.ops.operands import tensors
from opsieve.reference.ops.reductions import sample_dims
from opsieve.reference.sampler import Args, Sampler
from opsieve.reference.shapes import Dims, axes, axis, broadcast

MOST_MASKED = 4096  # elements


def sample_softmax(g: Sampler) -> Args:
    options = g.options(dtype=lambda: g.dtype(FLOATS))
    input = g.tensor(g.shape(), g.dtype(dtypes.ALL if options else FLOATS))
    dim = g.dim(input.ndim)
    return {"input": with_masked_run(g, input, dim), "dim": dim, **options}


def with_masked_run(g: Sampler, scores: Tensor, dim: int) -> Tensor:
    """Now and then, padding hides a run at either end of each row."""
    if not (is_float(scores.dtype) and 1 < scores.size <= MOST_MASKED and g.rarely()):
        return scores
    values, count = scores.array.copy(), scores.shape[dim] * g.integer(1, 3) // 4
    np.moveaxis(values, dim, 0)[:: g.choice((1, -1))][:count] = -np.inf
    return g.holding(values)


@op(sample_softmax, Is.ALONG_DIM, dtypes=FLOATS, aten=["_softmax"], home="F")
def softmax(input: Array, dim: int, dtype: DType | None = None) -> Real:
    x, along = _rows(input, dim, dtype)
    if x.value.size:
        weights, total = exponentials(x, along)
        x = weights.times_reciprocal(total)
    return x.select(lambda v: v.reshape(input.shape))


@op(sample_softmax, Is.ALONG_DIM, dtypes=FLOATS, aten=["_log_softmax"], home="F")
def log_softmax(input: Array, dim: int, dtype: DType | None = None) -> Real:
    """The maximum is subtracted first: x - logsumexp(x) cancels, and gives 0 for two equal huge values."""
    x, along = _rows(input, dim, dtype)
    if x.value.size:
        x = x - peak(x, along) - exponentials(x, along)[1].log()
    return x.select(lambda v: v.reshape(input.shape))


def sample_logsumexp(g: Sampler) -> Args:
    input = g.tensor(g.shape(), g.dtype())
    options = g.options(keepdim=g.flag)
    dim = sample_dims(g, input.ndim)
    return {"input": input, "dim": dim if dim != () or options.get("keepdim") else tuple(range(input.ndim)), **options}


@op(sample_logsumexp, Is.REDUCTION | Is.UNSIGNED, aten=[])
def logsumexp(input: Array, dim: Dims, keepdim: bool = False) -> Real:
    require(dim is not None, "logsumexp needs a dim")
    require(dim != () or keepdim or not input.ndim or not input.size, "an empty list of dims needs keepdim")
    over = axes(dim, input.ndim)
    x = converted(input, floating(input.dtype))
    result = top = peak(x, over)
    if input.size:
        result = choose(np.isinf(top.value), top, top + exponentials(x, over)[1].log())
    return result if keepdim else result.select(lambda v: np.squeeze(v, over))


@op(lambda g: tensors(g, among=FLOATS), Is.POINTWISE | Is.MONOTONE | Is.WITH_OUT, dtypes=FLOATS, aten=[])
def logaddexp(input: Array, other: Array) -> Real:
    """The greater, plus log1p(exp(-gap))."""
    broadcast(input, other)
    dtype = result_type(input, other)
    require(isinstance(other, np.ndarray) and is_float(dtype), "logaddexp needs float tensors")
    a, b = real(input, dtype), real(other, dtype)
    top = a.corners(np.maximum, b)
    result = top + FUNCTIONS["log1p"]((-abs(a - b)).exp())
    # Promotion may round an operand to an infinity, and two of those have no gap.
    result = choose(np.isinf(top.low) | np.isinf(top.high), result.hull(top), result)
    result.nan = top.nan
    return result


def sample_logcumsumexp(g: Sampler) -> Args:
    input = g.tensor(g.shape(), g.dtype())
    dim = g.dim(input.ndim)
    return {"input": with_masked_run(g, input, dim), "dim": dim}


@op(sample_logcumsumexp, Is.ALONG_DIM, dtypes=FLOATS, aten=[])
def logcumsumexp(input: Array, dim: int) -> Real:
    x, (along,) = _rows(input, dim, None)
    value, low, high = (np.logaddexp.accumulate(part, along) for part in (x.value, x.low, x.high))
    result = x.within(value, low, high, np.isnan(value)).widened(lambda v: logaddexp_error(x.work, x.value, v, along))
    return result.rounded().select(lambda v: v.reshape(input.shape))


def _rows(input: Array, dim: int, dtype: DType | None) -> tuple[Real, Shape]:
    dtype = input.dtype if dtype is None else dtype
    require(is_float(dtype), "softmax needs floats")
    return converted(np.atleast_1d(input), dtype), (axis(dim, input.ndim),)


def peak(x: Real, over: Shape) -> Real:
    top = x.map(lambda v: np.max(v, over, keepdims=True, initial=-np.inf))
    top.nan = np.isnan(top.high)
    return top


def exponentials(x: Real, over: Shape) -> tuple[Real, Real]:
    """exp(x - max(x)), and its sums."""
    # A kernel may subtract a running maximum and rescale whenever that rises, so its roundings
    # are not ours: allow their worst case, and one rescaling per distinct value in the row.
    top = peak(x, over)
    shifted = x.corners(np.subtract, top).widened(lambda v: x.work.unit * abs(v))
    weights = shifted.map(lambda v: np.minimum(v, 0)).exp()
    rows = np.moveaxis(x.value, over, range(-len(over), 0)).reshape(*np.shape(top.value), -1)
    rises = np.count_nonzero(np.diff(np.sort(rows)), -1)
    total = summed(lambda v: np.sum(v, over, keepdims=True), _rescaled(weights, rises))
    return _rescaled(weights, np.minimum(rises, 1)), total


def _rescaled(weights: Real, times: Array) -> Real:
    """Allows for being multiplied by an exponential, `times` times."""
    work = weights.work.sums
    ulps = accuracy.ulps("exp", work) + 0.5
    growth = np.expm1(times * (2 * work.unit * ulps))
    return weights.widened(lambda v: (v * growth + times * ulps * work.tiny) * (v != 0))
