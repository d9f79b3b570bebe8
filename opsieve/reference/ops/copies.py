"""Ops that copy elements to places that depend only on shapes and Python arguments."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opsieve.case import Shape, Tensor
from opsieve.case.dtypes import Array, DType, result_type
from opsieve.errors import require
from opsieve.reference.bounds.real import Real
from opsieve.reference.op import Is, op
from opsieve.reference.ops.moves import convertible, moved
from opsieve.reference.ops.views import (
    distinct_axes,
    own_axis,
    sample_dims,
    sample_offset,
    sample_select,
    sample_slice_options,
    select,
    sliced,
    with_extent,
)
from opsieve.reference.sampler import Args, Sampler
from opsieve.reference.shapes import Dims, axis, bounded, stretch


def sample_clone(g: Sampler) -> Args:
    return {"input": g.tensor(g.shape(), g.dtype())}


@op(sample_clone, Is.POINTWISE | Is.MONOTONE | Is.RARE)
def clone(input: Array) -> Array:
    return input


def _sample_source(g: Sampler, shape: Shape, target: DType) -> Tensor:
    dtype = g.dtype()
    return g.tensor(shape, dtype, convertible(dtype, target))


def sample_copy(g: Sampler) -> Args:
    input = g.tensor(g.shape(), g.dtype())
    return {"input": input, "src": _sample_source(g, g.broadcastable(input.shape), input.dtype)}


def torch_copy(torch: Any, input: Any, src: Any) -> Any:
    return input.clone().copy_(src)


@op(sample_copy, Is.PICKING | Is.IN_PLACE | Is.RARE, composed=torch_copy)
def copy(input: Array, src: Array) -> Array | Real:
    """copy(input, src) is a new tensor with the input's shape and dtype, and the values of `src`."""
    return moved(np.asarray, input.dtype, stretch(src, input.shape))


def _replaced(input: Array, src: Array, part: Callable[[Array], Array]) -> Array | Real:
    """The input with `src` in place of the view that `part` takes."""
    require(src.shape == part(input).shape, "src must have the shape of the part that it replaces")

    def arrange(old: Array, new: Array) -> Array:
        result = old.copy()
        part(result)[...] = new
        return result

    return moved(arrange, input.dtype, input, src)


def sample_select_scatter(g: Sampler) -> Args:
    args = sample_select(g)
    shape = list(args["input"].shape)
    del shape[args["dim"]]
    return {**args, "src": _sample_source(g, tuple(shape), args["input"].dtype)}


@op(sample_select_scatter, Is.PICKING | Is.RARE)
def select_scatter(input: Array, src: Array, dim: int, index: int) -> Array | Real:
    return _replaced(input, src, lambda x: select(x, dim, index))


def sample_slice_scatter(g: Sampler) -> Args:
    input = g.tensor(g.shape(1), g.dtype())
    options = sample_slice_options(g, input.shape)
    return {"input": input, "src": _sample_source(g, sliced(input.array, **options).shape, input.dtype), **options}


@op(sample_slice_scatter, Is.PICKING | Is.RARE)
def slice_scatter(
    input: Array, src: Array, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Array | Real:
    return _replaced(input, src, lambda x: sliced(x, dim, start, end, step))


def _sample_count(g: Sampler) -> int:
    if not g.rarely():
        return g.choice([2, 1, 2, 3, 4])
    return g.choice([17, 33, 65, 129]) if g.rarely() else g.integer(5, 12)  # a launch takes only so many buffers


def sample_cat(g: Sampler) -> Args:
    count = _sample_count(g)
    shape = g.shape(1, beside=max(min(count, 4), count // 3))
    dim = g.options(dim=lambda: g.dim(len(shape)))
    along = dim.get("dim", 0) % len(shape)
    shapes = [with_extent(shape, along, g.integer(0, shape[along])) if g.flag() else shape for _ in range(count)]
    if g.rarely():
        shapes.insert(g.integer(0, count), (0,))
    return {"tensors": _sample_tensors(g, shapes), **dim}


def _sample_tensors(g: Sampler, shapes: Sequence[Shape]) -> tuple[Tensor, ...]:
    dtype, mixed = g.dtype(), g.flag()
    return tuple(g.tensor(shape, g.dtype() if mixed else dtype) for shape in shapes)


@op(sample_cat, Is.PICKING | Is.WITH_OUT | Is.RARE)
def cat(tensors: Sequence[Array], dim: int = 0) -> Array | Real:
    require(isinstance(tensors, tuple) and tensors, "tensors must be a list of at least one")
    parts = [tensor for tensor in tensors if tensor.shape != (0,)]  # these fit anywhere, yet count in the dtype
    if not parts:
        return np.empty(0, result_type(*tensors))
    along = own_axis(parts[0], dim)
    others = {(part.ndim, with_extent(part.shape, along, 0)) for part in parts}
    require(len(others) == 1, "the shapes differ outside the joined axis")
    bounded([sum(part.size for part in parts)])
    return moved(lambda *arrays: np.concatenate(arrays, along), result_type(*tensors), *parts)


def sample_stack(g: Sampler) -> Args:
    count = _sample_count(g)
    shape = g.shape(0, 5, beside=count)
    return {"tensors": _sample_tensors(g, [shape] * count), **g.options(dim=lambda: g.dim(len(shape) + 1))}


@op(sample_stack, Is.PICKING | Is.WITH_OUT | Is.RARE, aten=[])
def stack(tensors: Sequence[Array], dim: int = 0) -> Array | Real:
    require(isinstance(tensors, tuple) and len({t.shape for t in tensors}) == 1, "tensors must be a list of one shape")
    along = axis(dim, tensors[0].ndim + 1)
    return cat(tuple(np.expand_dims(tensor, along) for tensor in tensors), along)


def sample_flip(g: Sampler) -> Args:
    input = g.tensor(g.shape(), g.dtype())
    return {"input": input, "dims": sample_dims(g, input.ndim, 0 if g.rarely() else g.integer(1, input.ndim or 1))}


@op(sample_flip, Is.PICKING | Is.RARE)
def flip(input: Array, dims: Shape) -> Array:
    require(isinstance(dims, tuple), "dims must be a list")
    return np.flip(input, distinct_axes(dims, input.ndim))


def sample_roll(g: Sampler) -> Args:
    input = g.tensor(g.shape(), g.dtype())

    def shift(extent: int) -> int:
        return g.choice([1, -1]) * g.integer(0, 3 * extent + 1 if g.rarely() else extent)

    def some_dims() -> Dims:
        return tuple(g.dim(input.ndim) for _ in range(g.integer(1, 3))) if g.flag() else g.dim(input.ndim)

    options = g.options(dims=some_dims) if input.ndim else {}
    dims = options.get("dims")
    if isinstance(dims, tuple):
        return {"input": input, "shifts": tuple(shift(input.shape[dim]) for dim in dims), **options}
    return {"input": input, "shifts": shift(input.size if dims is None else input.shape[dims]), **options}


@op(sample_roll, Is.PICKING | Is.RARE, aten=[])
def roll(input: Array, shifts: int | Shape, dims: Dims = None) -> Array:
    amounts = (shifts,) if isinstance(shifts, int) else shifts
    along = [own_axis(input, dim) for dim in ([dims] if isinstance(dims, int) else dims or ())]
    require(len(amounts) == (len(along) or 1), "there must be a shift for each dim, or one without dims")
    return np.roll(input, amounts, along or None)


def sample_repeat(g: Sampler) -> Args:
    repeats = g.shape()
    shape = g.shape(0, len(repeats), beside=math.prod(count or 1 for count in repeats))
    if g.flag():  # whichever is drawn first gets most of the room
        shape, repeats = repeats, (1,) * (len(repeats) - len(shape)) + shape
    return {"input": g.tensor(shape, g.dtype()), "repeats": repeats}


@op(sample_repeat, Is.PICKING | Is.RARE, home="torch.Tensor")
def repeat(input: Array, repeats: Shape) -> Array:
    require(len(repeats) >= input.ndim, "there must be a count for each axis")
    require(min(repeats, default=0) >= 0, "a count is negative")
    shape = (1,) * (len(repeats) - input.ndim) + input.shape
    bounded([extent * count for extent, count in zip(shape, repeats, strict=True)])
    return np.tile(input, repeats)


def sample_triangle(g: Sampler) -> Args:
    input = g.tensor(g.shape(2), g.dtype())
    return {"input": input, **g.options(diagonal=lambda: sample_offset(g, *input.shape[-2:]))}


def _diagonals(input: Array) -> Array:
    """Which diagonal each element of the last two axes lies on."""
    require(input.ndim >= 2, "the input needs two axes")
    return np.arange(input.shape[-1]) - np.arange(input.shape[-2])[:, None]


@op(sample_triangle, Is.PICKING | Is.WRITING, aten=[])
def tril(input: Array, diagonal: int = 0) -> Array:
    return np.where(_diagonals(input) <= diagonal, input, np.zeros((), input.dtype))


@op(sample_triangle, Is.PICKING | Is.WRITING, aten=[])
def triu(input: Array, diagonal: int = 0) -> Array:
    return np.where(_diagonals(input) >= diagonal, input, np.zeros((), input.dtype))
