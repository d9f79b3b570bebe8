"""Ops whose result's shape may depend on the whole numbers that they are given."""

import math

import numpy as np

from opsieve.case.dtypes import FLOAT32, FLOAT64, INDICES, INT64, INTEGERS, Array, cast, is_integer, limits
from opsieve.errors import require
from opsieve.reference.bounds.real import Real, real
from opsieve.reference.op import Is, op
from opsieve.reference.ops.moves import combined
from opsieve.reference.sampler import Args, Domain, Sampler
from opsieve.reference.shapes import axis, bounded


def sample_bincount(g: Sampler) -> Args:
    shape, dtype, (bins,) = g.shape(1, 1), g.dtype(), g.shape(1, 1, least=1)
    input = g.tensor(shape, dtype, Domain((0, min(bins - 1, limits(dtype)[1]))))
    weights = g.options(weights=lambda: g.tensor(shape, g.choice([FLOAT32, FLOAT32, FLOAT64])))
    return {"input": input, **weights, **g.options(minlength=lambda: g.integer(0, min(bins + 3, g.most)))}


@op(sample_bincount, dtypes=INTEGERS, aten=[], pinned=["weights"])
def bincount(input: Array, weights: Array | None = None, minlength: int = 0) -> Array | Real:
    """Weights other than float32 are summed in float64. An empty input gives int64 zeros, even with weights."""
    require(input.ndim == 1 and is_integer(input.dtype), "the input must be a vector of integers")
    require(input.min(initial=0) >= 0 and minlength >= 0, "a value is negative")
    require(weights is None or weights.shape == input.shape, "there must be a weight for each element")
    (bins,) = bounded([max(int(input.max()) + 1 if input.size else 0, minlength)])
    if weights is None or not input.size:
        return np.bincount(input, minlength=bins).astype(INT64)
    dtype = FLOAT32 if weights.dtype == FLOAT32 else FLOAT64
    return combined(np.zeros(bins, dtype), cast(input, INT64), real(weights, dtype), "sum")


def sample_repeat_interleave(g: Sampler) -> Args:
    most = g.integer(1, 40) if g.rarely() else 3
    input = g.tensor(g.shape(beside=most), g.dtype())
    options = g.options(dim=lambda: g.dim(input.ndim)) if input.ndim else {}
    length = input.shape[options["dim"]] if options else input.size
    shape = g.choice([(), (1,)]) if g.rarely() else (length,)
    repeats = g.tensor(shape, g.choice(INDICES), Domain((0, most))) if g.flag() else g.integer(0, most)
    size = int(np.broadcast_to(repeats if isinstance(repeats, int) else repeats.array, length).sum())
    return {"input": input, "repeats": repeats, **options, **g.options(output_size=lambda: size)}


@op(sample_repeat_interleave, Is.PICKING | Is.RARE, aten=[], auxiliary=["repeats"])
def repeat_interleave(
    input: Array, repeats: int | Array, dim: int | None = None, *, output_size: int | None = None
) -> Array:
    """`output_size` is only a promise of the length, which spares a kernel from reading the counts first."""
    require(input.ndim or dim is None, "a 0-d tensor has no dim")
    x, along = (input.reshape(-1), 0) if dim is None else (input, axis(dim, input.ndim))
    counts = np.asarray(repeats)
    require(counts.dtype in INDICES and counts.shape in ((), (1,), x.shape[along:][:1]), "the repeats do not fit")
    require(counts.min(initial=0) >= 0, "a count is negative")
    length = sum(np.broadcast_to(counts, x.shape[along]).tolist())
    require(output_size in (None, length), "output_size is not the result's length")
    bounded((*x.shape[:along], length, *x.shape[along + 1 :]))
    return np.repeat(x, counts, along)


def sample_one_hot(g: Sampler) -> Args:
    shape = g.shape(0, 5)
    (classes,) = g.shape(1, 1, least=1, beside=math.prod(extent or 1 for extent in shape))
    options = g.options(num_classes=lambda: -1 if g.rarely() else classes)
    if options.get("num_classes", -1) == -1:
        shape = tuple(extent or 1 for extent in shape)
    else:
        classes = options["num_classes"]
    return {"input": g.tensor(shape, INT64, Domain((0, classes - 1))), **options}


@op(sample_one_hot, dtypes=[INT64], aten=[], home="F")
def one_hot(input: Array, num_classes: int = -1) -> Array:
    """Without `num_classes`, there is one more class than the greatest value."""
    require(input.dtype == INT64 and input.min(initial=0) >= 0, "the input must hold int64 classes, from 0")
    require(input.size or num_classes > 0, "an empty tensor does not tell the number of classes")
    classes = int(input.max()) + 1 if num_classes == -1 else num_classes
    require(input.max(initial=0) < classes, "a class is out of range")
    bounded((*input.shape, classes))
    return cast(input[..., None] == np.arange(classes), INT64)
