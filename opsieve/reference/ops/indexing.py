"""Ops that address elements through index tensors."""

import math
from collections.abc import Sequence

import numpy as np

from opsieve.errors import require
from opsieve.reference.case import Tensor
from opsieve.reference.dtypes import BOOL, INDICES, Array, is_float
from opsieve.reference.expected import AnyWrite
from opsieve.reference.op import op
from opsieve.reference.real import Real, real
from opsieve.reference.sampler import Args, Domain, Sampler
from opsieve.reference.shapes import Shape, bounded, broadcast, common_shape, stretch
from opsieve.reference.sums import summed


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


@op(sample_index_put, auxiliary=["indices"])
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

    def add_up(terms: Array) -> Array:
        sums = terms[: input.size].copy()
        np.add.at(sums, targets, terms[input.size :])
        return sums.reshape(input.shape)

    terms = np.concatenate([input.reshape(-1), written])
    return summed(add_up, real(terms, input.dtype)) if is_float(input.dtype) else add_up(terms)
