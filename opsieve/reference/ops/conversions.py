"""Ops that change the dtype of each element."""

import numpy as np

from opsieve.case import dtypes
from opsieve.case.dtypes import BOOL, FLOAT8S, FLOAT64, Array, DType, cast, finfo, is_float, is_integer, limits
from opsieve.errors import require
from opsieve.reference.bounds.expected import Between
from opsieve.reference.bounds.precision import precision
from opsieve.reference.bounds.real import Real, converted
from opsieve.reference.op import Is, op
from opsieve.reference.ops.elementwise import unary
from opsieve.reference.sampler import ANY, Args, Domain, Sampler


def sample_to(g: Sampler) -> Args:
    source, target = g.dtype(), g.choice(g.allowed(dtypes.ALL))
    if is_float(source) and (source in FLOAT8S or target in FLOAT8S) and not is_integer(target) and g.flag():
        return {"input": g.holding(_telling_float8(g, source, target)), "dtype": target}
    in_range = is_float(source) and is_integer(target) and not g.rarely()
    domain = Domain(limits(target)) if in_range else ANY
    if is_float(target) and target.itemsize < source.itemsize and g.flag() and g.flag():
        start = 2 ** (finfo(target).nmant + 1)  # from here, each odd number is a tie for the target
        domain = Domain((start, start + 32))
    return {"input": g.tensor(g.shape(), source, domain), "dtype": target}


def _telling_float8(g: Sampler, source: DType, target: DType) -> Array:
    """A run out of all 256 values. Toward float8, also out of the ties between them and the numbers beside those."""
    values = np.arange(256, dtype=np.uint8).view(source if source in FLOAT8S else target)
    if source not in FLOAT8S:
        held = cast(values[np.isfinite(values)], FLOAT64)
        steps = np.ldexp(0.5, np.maximum(np.frexp(held)[1] - 1, finfo(target).minexp) - finfo(target).nmant)
        ties = held + np.copysign(np.where(held == 0, float(finfo(target).smallest_subnormal) / 2, steps), held)
        bits = cast(ties, source).view(f"u{source.itemsize}")
        values = np.concatenate([cast(values, source), *(each.view(source) for each in (bits, bits - 1, bits + 1))])
    return np.resize(np.roll(values, g.integer(0, values.size - 1)), g.shape(least=1))


@op(sample_to, Is.POINTWISE | Is.MONOTONE | Is.PICKING | Is.VIEW | Is.RARE, aten=["_to_copy"], home="torch.Tensor")
def to(input: Array, dtype: DType | Array, non_blocking: bool = False, copy: bool = False) -> Array | Real | Between:
    """`dtype` may be a tensor, whose dtype is then meant. The flags change no value."""
    target = dtype.dtype if isinstance(dtype, np.ndarray) else dtype
    require(isinstance(target, np.dtype), "dtype must be a dtype or a tensor")
    flushed = _flushed(input)
    if is_float(target):
        result = converted(input, target)
        return (result if flushed is input else result.hull(converted(flushed, target))).with_signed_zero()
    if target == BOOL:
        truth = cast(input, BOOL)
        return truth if flushed is input else Between(truth, cast(flushed, BOOL), truth)
    return _truncated(input, target) if is_float(input.dtype) else cast(input, target)


@op(unary, Is.POINTWISE | Is.MONOTONE | Is.WRITING)
def logical_not(input: Array) -> Array | Between:
    falsity, flushed = np.asarray(~cast(input, BOOL)), _flushed(input)
    return falsity if flushed is input else Between(falsity, falsity, ~cast(flushed, BOOL))


def _flushed(input: Array) -> Array:
    """The input as a kernel that flushes subnormals reads it, if the rules allow one. Otherwise, the input itself."""
    if not is_float(input.dtype) or not (work := precision(input.dtype)).flushes:
        return input
    return np.where(abs(cast(input, FLOAT64)) < work.tiny, np.zeros_like(input), input)


def _truncated(input: Array, dtype: DType) -> Between:
    """NaN, and a value whose whole part is outside the dtype, may give any integer."""
    low, high = limits(dtype)
    whole = np.trunc(cast(input, FLOAT64))
    fits = (whole >= low) & (whole < float(high + 1))
    value = np.where(fits, whole, 0).astype(dtype)
    return Between(value, np.where(fits, value, low), np.where(fits, value, high))
