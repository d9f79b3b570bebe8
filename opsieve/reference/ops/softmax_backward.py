"""The gradients of softmax and log_softmax, from their saved outputs."""

from functools import partial

import numpy as np

from opsieve.case import Tensor
from opsieve.case.dtypes import FLOAT64, FLOATS, Array, DType, cast, limits
from opsieve.case.storage import HUGE
from opsieve.errors import require
from opsieve.reference.bounds.real import Real, real
from opsieve.reference.op import op
from opsieve.reference.ops.gradients import gradient, total
from opsieve.reference.ops.scattering import sample_positions
from opsieve.reference.ops.softmax import MOST_MASKED, with_masked_run
from opsieve.reference.sampler import ANY, Args, Domain, Sampler
from opsieve.reference.shapes import axis


@np.errstate(all="ignore")
def _forward(scores: Array, dim: int, is_log: bool) -> Array:
    x = np.atleast_1d(cast(scores, FLOAT64))
    x = x - x.max(dim, keepdims=True, initial=-np.inf)
    x = x - np.log(np.exp(x).sum(dim, keepdims=True))
    return cast(x if is_log else np.exp(x), scores.dtype).reshape(scores.shape)


def _one_in_each_row(g: Sampler, grad_output: Tensor, dim: int) -> Tensor:
    """As a loss gives it that picks one class a row. Its sums are exact, however long the rows."""
    values, count = grad_output.array.copy(), grad_output.shape[dim]
    rows = np.moveaxis(values, dim, -1)
    rows[np.arange(count) != sample_positions(g, (*rows.shape[:-1], 1), count).array] = 0
    return g.holding(values)


def _sample(is_log: bool, g: Sampler) -> Args:
    shape, dtype = g.shape(), g.dtype()
    grad_output, dim = g.tensor(shape, dtype), g.dim(len(shape))
    if shape and 0 < grad_output.size <= MOST_MASKED and g.flag() and g.flag():
        grad_output = _one_in_each_row(g, grad_output, dim)
    if grad_output.size > HUGE:  # too many to list, and the formula holds for any numbers
        output = g.tensor(shape, dtype, Domain((limits(dtype)[0], 0) if is_log else (0, 1)))
    else:
        # Scores that lie far apart leave only zeros and ones. They are drawn flat, or they would take the gradient's
        # layout, and repeat wherever that does.
        flat = g.tensor((grad_output.size,), dtype, ANY if g.flag() else Domain((-8, 8)))
        scores = Tensor.of(flat.array.reshape(shape))
        output = g.holding(_forward(with_masked_run(g, scores, dim).array, dim, is_log))
    return {"grad_output": grad_output, "output": output, "dim": dim, "input_dtype": dtype}


def _rows(grad_output: Array, output: Array, dim: int, input_dtype: DType) -> tuple[Real, Real, int]:
    require(isinstance(input_dtype, np.dtype) and input_dtype == output.dtype, "input_dtype must be the output's")
    grad = gradient(grad_output, output.shape, output).select(np.atleast_1d)
    return grad, real(np.atleast_1d(output), output.dtype), axis(dim, output.ndim)


_declare = partial(op, dtypes=FLOATS, home="torch.ops.aten", shaped=["grad_output", "output"])


@_declare(partial(_sample, False), aten=["_softmax_backward_data"])
def softmax_backward_data(grad_output: Array, output: Array, dim: int, input_dtype: DType) -> Real:
    """y (g - sum(g y)), as written or multiplied out."""
    grad, y, along = _rows(grad_output, output, dim, input_dtype)
    weighted = grad * y
    mean = total(weighted, along)
    return (y * (grad - mean)).hull(weighted - y * mean).select(lambda v: v.reshape(output.shape))


@_declare(partial(_sample, True), aten=["_log_softmax_backward_data"])
def log_softmax_backward_data(grad_output: Array, output: Array, dim: int, input_dtype: DType) -> Real:
    grad, y, along = _rows(grad_output, output, dim, input_dtype)
    return (grad - y.exp() * total(grad, along)).select(lambda v: v.reshape(output.shape))
