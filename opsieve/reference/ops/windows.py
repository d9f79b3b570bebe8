"""Windows over the last axes of a tensor, as convolution, pooling and fold have them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from opsieve.case import Shape
from opsieve.case.dtypes import INT64, Array
from opsieve.errors import require
from opsieve.reference.sampler import Sampler
from opsieve.reference.shapes import bounded

Sizes: TypeAlias = int | Sequence[int]  # one for every spatial axis, or one each

MAX_DRAWN_TAPS = 2**18  # over all windows of a generated case, which keeps its reference fast


class Windows:
    """Which element each tap of each window reads.

    `positions` has an array of shape (windows, taps) for each axis. A position outside the axis reads nothing.
    """

    def __init__(self, extents: Shape, positions: Sequence[Array]) -> None:
        self.extents, self.shape = extents, tuple(len(along) for along in positions)
        rank, taps = len(extents), tuple(along.shape[1] for along in positions)
        bounded(taps + self.shape)
        places: Any = 0
        inside: Any = True
        for axis, (extent, along) in enumerate(zip(extents, positions, strict=True)):
            along = np.expand_dims(along.T, [other for other in range(2 * rank) if other % rank != axis])
            places, inside = places * extent + along, inside & (along >= 0) & (along < extent)
        # Both of shape (taps, windows). Places count through the flattened axes, and padding is the place past them.
        self.inside: Array = inside.reshape(math.prod(taps), math.prod(self.shape))
        self.places: Array = np.where(inside, places, math.prod(extents)).reshape(self.inside.shape)

    def read(self, x: Array, fill: Any = 0) -> Array:
        """`x` with the axes (taps, windows) in place of its spatial ones."""
        planes, area = x.shape[: x.ndim - len(self.extents)], math.prod(self.extents)
        bounded(planes + self.places.shape)
        padded = np.full((*planes, area + 1), fill, x.dtype)
        padded[..., :area] = x.reshape(*planes, area)
        return padded.take(self.places, -1)

    def add_up(self, x: Array) -> Array:
        """The sum of each window."""
        return self.arranged(self.read(x).sum(-2))

    def unread(self, x: Array) -> Array:
        """The transpose of `read`: each element gets the sum of `x` over the taps that read it."""
        planes, area = bounded(x.shape)[:-2], math.prod(self.extents)
        starts, sums = np.arange(math.prod(planes)) * area, np.zeros(math.prod(planes) * area, x.dtype)
        np.add.at(sums, (starts[:, None] + self.places[self.inside]).ravel(), x[..., self.inside].ravel())
        return sums.reshape(planes + self.extents)

    def spread(self, x: Array) -> Array:
        """The transpose of `add_up`."""
        planes = x.shape[: x.ndim - len(self.shape)]
        return self.unread(np.broadcast_to(x.reshape(*planes, 1, math.prod(self.shape)), planes + self.places.shape))

    def arranged(self, x: Array) -> Array:
        """`x` with its last axis, that of the windows, split into the spatial axes."""
        return x.reshape(x.shape[:-1] + self.shape)


def slide(extent: int, kernel: int, stride: int, padding: int, dilation: int = 1, ceil_mode: bool = False) -> Array:
    """The positions of the windows that fit along one axis, padded at both ends."""
    count = (extent + 2 * padding - span(kernel, dilation) + (stride - 1) * ceil_mode) // stride + 1
    if ceil_mode and (count - 1) * stride >= extent + padding:  # no window starts in the padding at the end
        count -= 1
    require(count > 0, "the kernel does not fit in the padded input")
    return grid(count, stride, kernel, dilation) - padding


def grid(count: int, stride: int, kernel: int, dilation: int) -> Array:
    bounded((count, kernel))
    return np.asarray(np.arange(count, dtype=INT64)[:, None] * stride + np.arange(kernel, dtype=INT64) * dilation)


def span(kernel: int, dilation: int) -> int:
    return (kernel - 1) * dilation + 1


def per_axis(sizes: Any, rank: int, name: str = "a size", least: int = 0) -> Shape:
    """One size for each axis. A list of one stands for all, as an int does."""
    listed = tuple(sizes) if isinstance(sizes, tuple | list) else (sizes,)
    require(len(listed) in (1, rank), f"{name} must be an int, or {rank} of them")
    require(all(type(n) is int and least <= n < 2**31 for n in listed), f"{name} must be an int32 of at least {least}")
    return listed * (rank // len(listed))


def split_shape(input: Array, rank: int) -> tuple[Shape, int, Shape]:
    """The batch axis if there is one, the channels, and the spatial extents."""
    require(input.ndim - rank in (1, 2), f"the input must have {rank + 1} or {rank + 2} axes")
    return input.shape[: -rank - 1], input.shape[-rank - 1], input.shape[-rank:]


def draw_image(g: Sampler, rank: int) -> tuple[Shape, int, Shape]:
    """As `split_shape` gives them. Only the batch may be empty."""
    axes = rank + (1 if g.rarely() or g.rarely() else 2)
    shape = g.shape(axes, axes)
    channels, *extents = (extent or 1 for extent in shape[-rank - 1 :])
    return shape[: -rank - 1], channels, tuple(extents)


def draw_sizes(
    g: Sampler, lows: Sequence[int], highs: Sequence[int], cost: Callable[[Shape], int] = lambda sizes: 0
) -> Sizes:
    """A size within each range, perhaps as one int. The greatest are lowered until `cost`, in taps, is affordable."""
    shared = max(lows) <= min(highs) and not (g.flag() and (len(lows) > 1 or g.flag()))
    if shared:
        lows, sizes = [max(lows)] * len(lows), (g.integer(max(lows), min(highs)),) * len(lows)
    else:
        sizes = tuple(map(g.integer, lows, highs))
    cap = max(sizes)
    while cap and cost(sizes) > MAX_DRAWN_TAPS:
        cap = cap * 2 // 3
        sizes = tuple(max(low, min(size, cap)) for low, size in zip(lows, sizes, strict=True))
    return sizes[0] if shared else sizes
