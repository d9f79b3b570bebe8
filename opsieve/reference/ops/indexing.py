"""Ops that address elements through index tensors."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from opsieve.case import Shape, Tensor
from opsieve.case.dtypes import BOOL, INDICES, UINT8, Array, comparable
from opsieve.errors import require
from opsieve.reference.bounds.expected import AnyWrite
from opsieve.reference.bounds.real import Real
from opsieve.reference.op import Is, op
from opsieve.reference.ops.moves import combined
from opsieve.reference.ops.views import select
from opsieve.reference.sampler import Args, Domain, Sampler
from opsieve.reference.shapes import bounded, broadcast, common_shape, stretch


def _sample_indices(g: Sampler, shape: Shape) -> tuple[tuple[Tensor, ...], Shape]:
    """Indices for some leading axes of `shape`, and the shape of what they select."""
    indices: list[Tensor] = []
    if g.rarely():  # a mask stands for one list of positions per axis that it covers
        mask = g.tensor(shape[: g.integer(1, len(shape))], BOOL)
        joint: Shape = (int(mask.array.sum()),)
        indices, shapes, shape = [mask], [joint], shape[mask.ndim :]
        count = 0 if 0 in shape else g.integer(0, len(shape))
    else:
        count, shapes = g.integer(1, len(shape)), []
        joint = g.shape(0, min(3, 6 - len(shape[count:])), beside=math.prod(n or 1 for n in shape[count:]))
    for extent in shape[:count]:
        if 0 in shape[:count]:  # an empty axis has no position to name
            indices.append(g.tensor((0,), g.choice(INDICES)))
        else:
            indices.append(g.tensor(g.broadcastable(joint), g.choice(INDICES), Domain((-extent, extent - 1))))
        shapes.append(indices[-1].shape)
    return tuple(indices), common_shape(*shapes) + shape[count:]


def sample_index_put(g: Sampler) -> Args:
    input = g.tensor(g.shape(1), g.dtype())
    indices, selected = _sample_indices(g, input.shape)
    values = g.tensor(g.broadcastable(selected), input.dtype)
    return {"input": input, "indices": indices, "values": values, **g.options(accumulate=g.flag)}


def _positions(shape: Shape, indices: Sequence[Array]) -> Array:
    """The flat position of each element that `indices` select from a tensor of this shape."""
    lists: list[Array] = []
    for index in indices:
        if index.dtype == BOOL:
            require(index.ndim and index.shape == shape[len(lists) :][: index.ndim], "a mask must match its axes")
            lists += index.nonzero()
        else:
            require(index.dtype in INDICES, "indices must be int32, int64 or bool")
            lists.append(index)
    require(0 < len(lists) <= len(shape), "there must be an index, and no more than one per axis")
    bounded(broadcast(*lists) + shape[len(lists) :])
    for index, extent in zip(lists, shape, strict=False):
        require(((-extent <= index) & (index < extent)).all(), "an index is out of range")
    return np.asarray(np.arange(math.prod(shape)).reshape(shape)[tuple(lists)])


@op(sample_index_put, Is.IN_PLACE | Is.FLOAT8, auxiliary=["indices"])
def index_put(
    input: Array, indices: Sequence[Array], values: Array, accumulate: bool = False
) -> Array | Real | AnyWrite:
    require(isinstance(indices, tuple), "indices must be a list of tensors")
    require(values.dtype == input.dtype, "the values must have the input's dtype")
    positions = _positions(input.shape, indices)
    targets, written = positions.reshape(-1), stretch(values, positions.shape).reshape(-1)
    if not accumulate:
        result = input.flatten()
        result[targets] = written
        return AnyWrite(result.reshape(input.shape), targets, written)
    return combined(input, targets, written, "sum")


def sample_index(g: Sampler) -> Args:
    input = g.tensor(g.shape(), g.dtype())
    kinds = [g.choice(["list", "list", "whole", "integer"]) for _ in input.shape]
    kinds = ["whole" if not n and kind == "integer" else kind for kind, n in zip(kinds, input.shape, strict=True)]
    kinds = kinds[: g.integer(min(input.ndim, 1), input.ndim)]
    start = stop = g.integer(0, len(kinds))
    masks: list[Tensor] = []
    if g.flag() and g.flag():  # a mask stands for one list of positions per axis that it covers
        stop = start if g.rarely() else g.integer(min(start + 1, input.ndim), input.ndim)
        masks = [g.tensor(input.shape[start:stop], UINT8 if g.rarely() else BOOL)]
        joint: Shape = (int(np.count_nonzero(masks[0].array)),)
    else:
        kept = [n or 1 for kind, n in zip_longest(kinds, input.shape) if kind in (None, "whole")]
        empty = ("list", 0) in zip(kinds, input.shape, strict=False)
        joint = (0,) if empty else g.shape(0, min(3, 6 - len(kept)), beside=math.prod(kept))

    def item(kind: str, extent: int) -> Tensor | int | None:
        if kind == "integer":
            return g.integer(0, extent - 1) - extent * g.flag()
        if kind == "whole" or (not extent and 0 not in joint):  # an empty axis has no position to name
            return None
        shape = g.broadcastable(joint) if extent else joint
        return g.tensor(shape, g.choice(INDICES), Domain((-extent, max(extent - 1, 0))))

    before, after = (map(item, kinds[part], input.shape[part]) for part in (slice(start), slice(stop, None)))
    return {"input": input, "indices": (*before, *masks, *after)}


def torch_index(torch: Any, input: Any, indices: Any) -> Any:
    return input[tuple(slice(None) if item is None else item for item in indices)]


@op(sample_index, Is.PICKING | Is.VIEW | Is.RARE, auxiliary=["indices"], composed=torch_index)
def index(input: Array, indices: Sequence[Array | int | None]) -> Array:
    """index(input, indices) is `input[indices]`, where None stands for a whole axis, as `:` does.

    Unlike in NumPy, a uint8 tensor is a mask, and an integer or a 0-d tensor of one drops its
    axis before the lists of positions are looked at.
    """
    require(isinstance(indices, tuple), "indices must be a list")
    keys: list[Array | None] = []
    for item in indices:
        array, along = np.asarray(item), len(keys)
        if item is None:
            keys.append(None)
        elif array.dtype in (BOOL, UINT8):
            if not array.ndim:  # it masks a new axis
                input, array = np.expand_dims(input, along), array.reshape(1)
            require(array.shape == input.shape[along:][: array.ndim], "a mask must match its axes")
            keys += array.nonzero()
        elif array.ndim:
            require(array.dtype in INDICES, "indices must be int32, int64, bool or uint8")
            keys.append(array)
        else:
            input = select(input, along, array.item())
    require(len(keys) <= input.ndim, "there are more indices than axes")
    lists = [(key, extent) for key, extent in zip(keys, input.shape, strict=False) if key is not None]
    require(all(((-n <= key) & (key < n)).all() for key, n in lists), "an index is out of range")
    kept = tuple(extent for key, extent in zip_longest(keys, input.shape) if key is None)
    bounded(broadcast(*(key for key, _ in lists)) + kept)
    return np.asarray(input[tuple(slice(None) if key is None else key for key in keys)])


def sample_masked_scatter(g: Sampler) -> Args:
    shape = g.shape()
    input = g.tensor(g.broadcastable(shape) if g.rarely() else shape, g.dtype())
    mask = g.tensor(g.broadcastable(shape), BOOL)
    shape = common_shape(input.shape, mask.shape)
    needed = np.prod(shape) if mask.storage.is_huge else np.count_nonzero(np.broadcast_to(mask.array, shape))
    source = g.tensor(g.choice([(int(needed),), shape, shape[::-1]]), input.dtype)
    return {"input": input, "mask": mask, "source": source}


@op(sample_masked_scatter, Is.PICKING | Is.IN_PLACE, auxiliary=["mask"])
def masked_scatter(input: Array, mask: Array, source: Array) -> Array:
    require(mask.dtype == BOOL and source.dtype == input.dtype, "the mask must be bool, and source of input's dtype")
    shape = broadcast(input, mask)
    result, mask = np.broadcast_to(input, shape).copy(), np.broadcast_to(mask, shape)
    needed = np.count_nonzero(mask)
    require(needed <= source.size, "source has too few elements")
    result[mask] = source.reshape(-1)[:needed]
    return result


def sample_nonzero(g: Sampler) -> Args:
    return {"input": g.tensor(g.shape(), g.dtype()), **g.options(as_tuple=g.flag)}


@op(sample_nonzero)
def nonzero(input: Array, as_tuple: bool = False) -> Array | tuple[Array, ...]:
    mask = comparable(input) != 0
    return np.atleast_1d(mask).nonzero() if as_tuple else np.argwhere(mask)
