"""The p-norm along axes, and division by it."""

import math

import numpy as np

from opsieve.case import Shape
from opsieve.case.dtypes import FLOATS, Array, DType, promote
from opsieve.errors import require
from opsieve.reference.bounds.expected import Between
from opsieve.reference.bounds.overflow import or_overflowed
from opsieve.reference.bounds.real import Real, choose, factor, real
from opsieve.reference.op import Is, op
from opsieve.reference.ops.distances import norm
from opsieve.reference.ops.reductions import sample_dims
from opsieve.reference.sampler import Args, Sampler
from opsieve.reference.shapes import Dims, axes

_ORDERS = (2.0, 1.0, math.inf, 3.0, 0.5, 0.0, -math.inf, -1.0, 1.5, -2.0)


def _norms(x: Real, p: float, over: Shape) -> Real:
    """With those axes kept. For a p of 0, NaN counts like any other number that is not zero."""
    shape = tuple(1 if place in over else extent for place, extent in enumerate(np.shape(x.value)))
    count = math.prod(np.shape(x.value)[place] for place in over)
    require(count or 0 <= p < math.inf, "this order has no norm of an empty axis")
    rows = x.select(lambda v: np.moveaxis(v, over, range(-len(over), 0)).reshape(*shape, count))
    if p == 0:
        rows = choose(rows.value == rows.value, rows, rows.constant(1))
    return norm(rows, p)


def _sample_shape(g: Sampler, p: float, min_rank: int = 0) -> Shape:
    return g.shape(min_rank, least=0 if 0 <= p < math.inf else 1)


def sample_vector_norm(g: Sampler) -> Args:
    options, dtype = g.options(ord=lambda: g.choice(_ORDERS)), g.dtype()
    input = g.tensor(_sample_shape(g, options.get("ord", 2)), dtype)
    wider = [other for other in g.allowed(FLOATS) if promote(dtype, other) == other]
    options |= g.options(dim=lambda: sample_dims(g, input.ndim), keepdim=g.flag, dtype=lambda: g.choice(wider))
    return {"input": input, **options}


@op(sample_vector_norm, Is.REDUCTION, dtypes=FLOATS, aten=[], home="torch.linalg")
def vector_norm(
    input: Array, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Real | Between:
    over, dtype = axes(dim, input.ndim), input.dtype if dtype is None else dtype
    require(input.dtype in FLOATS and promote(input.dtype, dtype) == dtype, "it needs floats, and does not narrow them")

    def formula(x: Real) -> Real:
        return _norms(x, ord, over).select(lambda v: v if keepdim else np.squeeze(v, over))

    return or_overflowed(formula, real(input, dtype), collapsed=real(0, dtype) if ord < 0 else None)


def sample_normalize(g: Sampler) -> Args:
    options = g.options(p=lambda: g.choice(_ORDERS[:5]), eps=lambda: g.choice([1e-6, 1e-3, 0.5, 4.0]))
    shape = _sample_shape(g, options.get("p", 2))
    dim = g.options(dim=lambda: g.dim(len(shape)))
    return {"input": g.tensor(shape if dim else (1,) * (2 - len(shape)) + shape, g.dtype()), **options, **dim}


@op(sample_normalize, Is.ALONG_DIM, dtypes=FLOATS, aten=[], home="F")
def normalize(input: Array, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> Real | Between:
    """input / max(norm, eps). torch stores that divisor on every device, so a norm that overflows leaves zeros."""
    require(input.dtype in FLOATS, "the input must hold floats")
    over = axes(dim, input.ndim)

    def formula(x: Real) -> Real:
        return x.times_reciprocal(_norms(x, p, over).corners(np.maximum, factor(eps, x.dtype)).or_stored())

    return or_overflowed(formula, real(input, input.dtype), collapsed=real(0, input.dtype))
