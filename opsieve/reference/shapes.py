"""Axes and broadcasting, by torch's rules."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from opsieve.case import Array, Shape
from opsieve.errors import Invalid, require
from opsieve.reference.context import current

Dims: TypeAlias = int | Sequence[int] | None

MAX_RANK = 16
MAX_ELEMENTS = 2**25


def bounded(shape: Sequence[int], most: int = MAX_ELEMENTS) -> Shape:
    """The shape, unless a tensor of it would be too large to judge."""
    if len(shape) > MAX_RANK:
        raise Invalid(f"rank {len(shape)} is past the limit of {MAX_RANK}")
    if math.prod(max(extent, 1) for extent in shape) > most:
        raise Invalid(f"shape {list(shape)} is past the limit of {most:,} elements")
    return tuple(shape)


def is_channels_last(batch: Array) -> bool:
    """Whether the strides nest in that order, gaps allowed."""
    shape, strides, order = batch.shape, batch.strides, (1, *range(batch.ndim - 1, 1, -1), 0)
    nested = all(strides[inner] * shape[inner] <= strides[outer] for inner, outer in pairwise(order))
    return nested and 0 < strides[1] < strides[2] * shape[2]


def axis(dim: int, rank: int) -> int:
    """A dim counted from the front. A 0-d tensor takes dims as if it had one axis."""
    rank = rank or 1
    if type(dim) is not int or not -rank <= dim < rank:
        raise Invalid(f"dim {dim!r} is out of range for rank {rank}")
    return dim % rank


def axes(dims: Dims, rank: int) -> Shape:
    """The axes that a reduction removes. None and the empty list both mean all."""
    chosen = tuple(axis(dim, rank) for dim in ([dims] if isinstance(dims, int) else dims or ()))
    require(len(set(chosen)) == len(chosen), "a dim is repeated")
    return chosen if chosen and rank else tuple(range(rank))


def common_shape(*shapes: Shape) -> Shape:
    """The shape that these broadcast to."""
    if len(set(shapes)) == 1:
        return shapes[0]
    common = [1] * max(map(len, shapes))
    for shape in shapes:
        for place, extent in enumerate(shape, len(common) - len(shape)):
            if common[place] == 1:
                common[place] = extent
            elif extent not in (1, common[place]):
                raise Invalid(f"shapes {' and '.join(str(list(s)) for s in shapes)} do not broadcast")
    return bounded(common)


def broadcast(*operands: object) -> Shape:
    """The common shape of the operands. Notes it when a tensor's elements get repeated."""
    arrays = [operand for operand in operands if isinstance(operand, np.ndarray)]
    if len(shapes := dict.fromkeys([array.shape for array in arrays])) < 2:
        return next(iter(shapes), ())
    common = common_shape(*shapes)
    current().stretched += [(array, common) for array in arrays if array.size < math.prod(common)]
    return common


def stretch(array: Array, shape: Shape) -> Array:
    """The array broadcast to `shape`. Notes it when elements get repeated."""
    if array.shape == shape:
        return array
    if common_shape(array.shape, shape) != shape:
        raise Invalid(f"shape {list(array.shape)} does not broadcast to {list(shape)}")
    if array.size < math.prod(shape):
        current().stretched.append((array, shape))
    return np.broadcast_to(array, shape)
