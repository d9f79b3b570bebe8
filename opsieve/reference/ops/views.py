"""Ops that look at a tensor's elements in another way, without moving them."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opsieve.case import Shape, Tensor, dtypes
from opsieve.case.dtypes import BOOL, INDICES, INTEGERS, UINT8, Array, DType
from opsieve.errors import Invalid, require
from opsieve.reference.op import Is, op
from opsieve.reference.sampler import Args, Domain, Sampler
from opsieve.reference.shapes import Dims, axis, bounded, stretch


def with_extent(shape: Shape, along: int, extent: int) -> Shape:
    return (*shape[:along], extent, *shape[along + 1 :])


def own_axis(input: Array, dim: int) -> int:
    """A dim counted from the front, for ops that refuse a 0-d tensor."""
    require(input.ndim, "the input needs an axis")
    return axis(dim, input.ndim)


def distinct_axes(dims: Dims, rank: int) -> Shape:
    """The axes that `dims` name. Unlike in a reduction, the empty list names none."""
    chosen = tuple(axis(dim, rank) for dim in ([dims] if isinstance(dims, int) else dims or ()))
    require(len(set(chosen)) == len(chosen), "a dim is repeated")
    return chosen if rank else ()


def sample_dims(g: Sampler, rank: int, count: int) -> Shape:
    """`count` distinct dims in any order."""
    left = list(range(rank or 1))
    return tuple(g.dim(rank, left.pop(g.choice(range(len(left))))) for _ in range(count))


def _storage(input: Array) -> tuple[Array, int]:
    """All the elements of the storage that `input` views, and its offset among them."""
    whole = input if input.base is None else input.base
    return whole.ravel("K").view(input.dtype), (input.ctypes.data - whole.ctypes.data) // input.itemsize


def sample_as_strided(g: Sampler) -> Args:
    input = g.tensor(g.shape(), g.dtype())
    options = g.options(storage_offset=lambda: None if g.rarely() else g.integer(0, input.storage.size // 2))
    offset = options.get("storage_offset")
    room = input.storage.size - 1 - (input.offset if offset is None else offset)
    size, stride = list(g.shape()), []
    if room < 0:
        size, room = [*size[1:], 0], 0
    for place, extent in enumerate(size):
        size[place] = extent if g.rarely() else min(extent, room // 2 + 1 + room % 2)
        steps = max(size[place] - 1, 0)
        stride.append(g.integer(0, room // max(steps, 1)) if room < steps or g.flag() else min(room, 1))
        room -= steps * stride[-1]
    return {"input": input, "size": tuple(size), "stride": tuple(stride), **options}


@op(sample_as_strided, Is.BY_STRIDES | Is.RARE)
def as_strided(input: Array, size: Shape, stride: Shape, storage_offset: int | None = None) -> Array:
    """Strides and offset count elements of the input's whole storage, so the result may reach outside the input."""
    flat, offset = _storage(input)
    offset = offset if storage_offset is None else storage_offset
    require(len(size) == len(stride), "size and stride differ in length")
    require(min((offset, *size, *stride)) >= 0, "a size, a stride or the offset is negative")
    if 0 in bounded(size):
        return np.empty(size, input.dtype)
    require(
        offset + sum((n - 1) * s for n, s in zip(size, stride, strict=True)) < flat.size, "the storage is too short"
    )
    return np.asarray(flat[offset + sum(i * s for i, s in zip(np.indices(size, sparse=True), stride, strict=True))])


def sample_diagonal(g: Sampler) -> Args:
    shape = g.shape(2)
    rank = len(shape)
    dims = g.options(dim1=lambda: None, dim2=lambda: None)
    left = [place for place in range(rank) if place > 1 or ("dim1", "dim2")[place] in dims]
    dims = {name: g.dim(rank, left.pop(g.choice(range(len(left))))) for name in dims}
    rows, columns = shape[dims.get("dim1", 0)], shape[dims.get("dim2", 1)]
    return {"input": g.tensor(shape, g.dtype()), **g.options(offset=lambda: sample_offset(g, rows, columns)), **dims}


def sample_offset(g: Sampler, rows: int, columns: int) -> int:
    """Which diagonal of a matrix, now and then one that misses it."""
    beyond = 1 if g.rarely() else -1
    return -g.integer(0, max(rows + beyond, 0)) if g.flag() else g.integer(0, max(columns + beyond, 0))


@op(sample_diagonal, Is.PICKING | Is.VIEW | Is.RARE)
def diagonal(input: Array, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Array:
    return np.diagonal(input, offset, *distinct_axes((own_axis(input, dim1), dim2), input.ndim))


def sample_expand(g: Sampler) -> Args:
    size = g.shape()
    shape = g.broadcastable(g.broadcastable(size))
    kept = (None,) * (len(size) - len(shape)) + shape
    size = tuple(-1 if extent == old and g.flag() else extent for extent, old in zip(size, kept, strict=True))
    return {"input": g.tensor(shape, g.dtype()), "size": size}


@op(sample_expand, Is.PICKING | Is.VIEW | Is.RARE, home="torch.Tensor")
def expand(input: Array, size: Shape) -> Array:
    require(len(size) >= input.ndim, "size has fewer axes than the input")
    kept = (-1,) * (len(size) - input.ndim) + input.shape
    shape = tuple(old if extent == -1 else extent for extent, old in zip(size, kept, strict=True))
    require(min(shape, default=0) >= 0, "a size is negative, and not the -1 that keeps an axis")
    return stretch(input, shape)


def sample_permute(g: Sampler) -> Args:
    input = g.tensor(g.shape(), g.dtype())
    return {"input": input, "dims": sample_dims(g, input.ndim, input.ndim)}


@op(sample_permute, Is.PICKING | Is.VIEW | Is.RARE)
def permute(input: Array, dims: Shape) -> Array:
    require(len(dims) == input.ndim, "there must be a dim for each axis")
    return input.transpose(distinct_axes(dims, input.ndim))


def sample_slice_options(g: Sampler, shape: Shape) -> Args:
    dim = g.options(dim=lambda: g.dim(len(shape)))
    extent = shape[dim.get("dim", 0)]

    def bound(low: int, high: int) -> int | None:
        if g.rarely():  # exported graphs write the largest int64 for "to the end"
            return g.choice([None, extent + 1, -extent - 1, 2**63 - 1, g.integer(0, extent)])
        return g.integer(low, high) - extent * g.flag()

    return dim | g.options(
        start=lambda: bound(0, extent // 2),
        end=lambda: bound(extent // 2, extent),
        step=lambda: g.integer(1, extent + 1 if g.rarely() else 3),
    )


def sample_slice(g: Sampler) -> Args:
    input = g.tensor(g.shape(1), g.dtype())
    return {"input": input, **sample_slice_options(g, input.shape)}


def torch_slice(torch: Any, input: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    return torch.ops.aten.slice.Tensor(input, dim, start, end, step)


@op(sample_slice, Is.PICKING | Is.VIEW | Is.RARE, name="slice", composed=torch_slice)
def sliced(input: Array, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Array:
    """slice(input, dim=0, start=None, end=None, step=1) is `start:end:step` along one axis."""
    require(step > 0, "the step must be positive")
    return input[(slice(None),) * own_axis(input, dim) + (slice(start, end, step),)]


def sample_narrow(g: Sampler) -> Args:
    input = g.tensor(g.shape(1), g.dtype())
    dim = g.dim(input.ndim)
    extent = input.shape[dim]
    length = g.integer(0 if g.rarely() else min(extent, 1), extent)
    start: Any = g.integer(0, extent - length)
    if start < extent and g.flag():
        start -= extent
    if g.rarely():
        start = g.tensor((), g.choice(INDICES), Domain((start, start)))
    return {"input": input, "dim": dim, "start": start, "length": length}


@op(sample_narrow, Is.PICKING | Is.VIEW | Is.RARE, aten=[], auxiliary=["start"])
def narrow(input: Array, dim: int, start: int | Array, length: int) -> Array:
    extent = input.shape[own_axis(input, dim)]
    require(np.ndim(start) == 0 and np.asarray(start).dtype in INTEGERS, "start must be one integer")
    first = int(start) + (extent if start < 0 else 0)
    require(0 <= first <= first + length <= extent, "the range is outside the axis")
    return sliced(input, dim, first, first + length)


def sample_select(g: Sampler) -> Args:
    shape = g.shape(1)
    dim = g.dim(len(shape))
    extent = shape[dim] or 1
    input = g.tensor(with_extent(shape, dim % len(shape), extent), g.dtype())
    return {"input": input, "dim": dim, "index": g.integer(0, extent - 1) - extent * g.flag()}


@op(sample_select, Is.PICKING | Is.VIEW | Is.RARE)
def select(input: Array, dim: int, index: int) -> Array:
    along = own_axis(input, dim)
    require(type(index) is int and -input.shape[along] <= index < input.shape[along], "the index is out of range")
    return np.moveaxis(input, along, 0)[index, ...]


def sample_split(g: Sampler) -> Args:
    tensor = g.tensor(g.shape(1), g.dtype())
    dim = g.options(dim=lambda: g.dim(tensor.ndim))
    extent = tensor.shape[dim.get("dim", 0)]
    if g.flag():
        cuts = sorted(g.integer(0, extent) for _ in range(g.integer(0, 4)))
        sizes: Any = tuple(end - start for start, end in itertools.pairwise([0, *cuts, extent]))
    else:
        sizes = -(-extent // g.integer(1, 130 if g.rarely() else 8)) + g.flag()
    return {"tensor": tensor, "split_size_or_sections": sizes, **dim}


@op(sample_split, Is.PICKING | Is.VIEW | Is.RARE, aten=["split_with_sizes"])
def split(tensor: Array, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Array, ...]:
    extent, sizes = tensor.shape[own_axis(tensor, dim)], split_size_or_sections
    if isinstance(sizes, int):
        require(sizes > 0 or sizes == extent, "the size must be positive, unless the axis is empty")
        cuts = [0, *range(sizes, extent, sizes or 1), extent]
    else:
        require(min(sizes, default=0) >= 0 and sum(sizes) == extent, "the sizes must add up to the axis")
        cuts = [0, *itertools.accumulate(sizes)]
    return tuple(sliced(tensor, dim, start, end) for start, end in itertools.pairwise(cuts))


def sample_squeeze(g: Sampler) -> Args:
    shape = tuple(1 if g.rarely() else extent for extent in g.shape())
    rank = len(shape)
    dim = g.options(dim=lambda: sample_dims(g, rank, g.integer(0, rank or 1)) if g.flag() else g.dim(rank))
    return {"input": g.tensor(shape, g.dtype()), **dim}


@op(sample_squeeze, Is.PICKING | Is.VIEW | Is.RARE)
def squeeze(input: Array, dim: Dims = None) -> Array:
    chosen = range(input.ndim) if dim is None else distinct_axes(dim, input.ndim)
    return input.squeeze(tuple(place for place in chosen if input.shape[place] == 1))


def sample_unsqueeze(g: Sampler) -> Args:
    input = g.tensor(g.shape(0, 5), g.dtype())
    return {"input": input, "dim": g.dim(input.ndim + 1)}


@op(sample_unsqueeze, Is.PICKING | Is.VIEW | Is.RARE)
def unsqueeze(input: Array, dim: int) -> Array:
    return np.expand_dims(input, axis(dim, input.ndim + 1))


def _sample_size(g: Sampler, input: Tensor) -> Shape:
    """A shape that the strides allow: axes are merged where one stride steps through both, then split."""
    runs: list[int] = []
    previous = None
    for extent, stride in zip(input.shape, input.strides, strict=True):
        if extent != 1:
            merges = runs and (previous == extent * stride or not input.size) and g.flag()
            runs.append(extent * runs.pop() if merges else extent)
            previous = stride
    size: list[int] = []
    for run in runs:
        divisors = [n for n in range(2, math.isqrt(run) + 1) if run % n == 0]
        part = g.choice(divisors) if divisors and g.flag() else 1
        size += [run] if part == 1 else g.choice([[part, run // part], [run // part, part]])
    for _ in range(g.choice([0, 0, 1, 2])):
        size.insert(g.integer(0, len(size)), 1)
    inferable = [place for place in range(len(size)) if 0 not in size[:place] + size[place + 1 :]]
    if inferable and g.flag():
        size[g.choice(inferable)] = -1
    return tuple(size)


def _fits(shape: Shape, strides: Shape, offset: int, source: DType, target: DType) -> bool:
    """Whether elements of `target` line up with a view of `source` elements."""
    if source.itemsize == target.itemsize:
        return True
    ratio = max(target.itemsize // source.itemsize, 1)
    return strides[-1:] == (1,) and all(step % ratio == 0 for step in (shape[-1], offset, *strides[:-1]))


def sample_view(g: Sampler) -> Args:
    input = g.tensor(g.shape(), g.dtype())
    if not g.rarely():
        return {"input": input, "size": _sample_size(g, input)}
    targets = g.allowed(dtypes.ALL if input.dtype == BOOL else dtypes.NUMBERS)
    fitting = [dtype for dtype in targets if _fits(input.shape, input.strides, input.offset, input.dtype, dtype)]
    return {"input": input, "size": g.choice(fitting)}


@op(sample_view, Is.BY_STRIDES | Is.RARE, home="torch.Tensor")
def view(input: Array, size: Shape | DType) -> Array:
    """The same elements in another shape or, given a dtype, the same bytes as other elements."""
    if isinstance(size, np.dtype):
        strides = tuple(stride // input.itemsize for stride in input.strides)
        require(_fits(input.shape, strides, _storage(input)[1], input.dtype, size), "the layout does not fit the dtype")
        result = input.view(size)
        require(size != BOOL or (result.view(UINT8) < 2).all(), "a byte other than 0 or 1 is no bool")
        return result
    require(min(bounded(size), default=0) >= -1, "a size is negative, and not the -1 that is inferred")
    try:
        return input.reshape(size, copy=False)
    except ValueError:
        raise Invalid(f"the input's shape and strides allow no view of size {list(size)}") from None
