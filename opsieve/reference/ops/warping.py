"""Sampling images at given positions."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from opsieve.case.dtypes import FLOATS, INT64, Array
from opsieve.errors import require
from opsieve.reference.bounds.blends import Blend, Nearest, blended, opened, with_non_finite
from opsieve.reference.bounds.real import Real, real
from opsieve.reference.op import op
from opsieve.reference.ops.filters import CUBIC, LINEAR, only
from opsieve.reference.sampler import ANY, Args, Domain, Sampler
from opsieve.reference.shapes import bounded

MODES = ("bilinear", "nearest", "bicubic")
PADDINGS = ("zeros", "border", "reflection")
MARGIN = 3  # no filter reaches an image from this far outside


def sample_grid_sample(g: Sampler) -> Args:
    options = g.options(mode=lambda: g.choice(MODES), padding_mode=lambda: g.choice(PADDINGS), align_corners=g.flag)
    rank = 2 if options.get("mode") == "bicubic" else g.choice((2, 2, 3))
    batch, channels, *extents = g.shape(rank + 2, rank + 2, beside=4)
    points = g.shape(rank, rank, beside=max(batch, 1) * max(channels, rank) * 2**rank)
    # Most values of a dtype lie far outside the image.
    reach = ANY if g.rarely() and g.flag() else Domain(g.choice(((-1, 1), (-1.5, 1.5), (-5, 5))))
    dtype = g.dtype()
    return {
        "input": g.tensor((batch, channels, *(extent or 1 for extent in extents)), dtype),
        "grid": g.tensor((batch, *points, rank), dtype, reach),
        **options,
    }


@op(sample_grid_sample, dtypes=FLOATS, aten=["grid_sampler_2d"], home="F")
def grid_sample(
    input: Array,
    grid: Array,
    mode: Literal["bilinear", "nearest", "bicubic"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool | None = None,
) -> Blend | Nearest:
    """Anything passes at a position that is not finite, or that rounding may move by half an element."""
    dtype, rank, corners = input.dtype, input.ndim - 2, bool(align_corners)
    require(mode in MODES and padding_mode in PADDINGS, "there is no such mode")
    require(dtype in FLOATS and grid.dtype == dtype, "input and grid must have one float dtype")
    require(rank == 2 or (rank == 3 and mode != "bicubic"), "the rank does not suit the mode")
    batch, channels, *extents = input.shape
    require(grid.ndim == input.ndim and (len(grid), grid.shape[-1]) == (batch, rank), "the grid has the wrong shape")
    require(all(extents), "a spatial axis is empty")
    shape = bounded((batch, channels, *grid.shape[1:-1]))
    count = math.prod(shape[2:])

    positions, lost = [], np.zeros((batch, count), bool)
    for place, extent in enumerate(extents):  # the grid lists the last axis first
        position = _unnormalized(real(grid[..., -1 - place].reshape(batch, count), dtype), extent, corners)
        lost |= ~(np.isfinite(position.low) & np.isfinite(position.high))
        position = _padded(position, extent, padding_mode, corners, mode == "bicubic")
        lost |= ~(np.maximum(position.high - position.value, position.value - position.low) < 0.5)
        positions.append(position)
    positions = [position.map(lambda v: np.where(lost, 0, v)) for position in positions]
    unknown = lost.reshape(batch, 1, *shape[2:])

    def gather(x: Array, indices: Sequence[Array]) -> Array:
        """From indices of the shape (batch, point, ...), elements of the shape (batch, channel, point, ...)."""
        samples = np.arange(batch).reshape(batch, *[1] * (indices[0].ndim - 1))
        inside = (index.clip(0, extent - 1) for index, extent in zip(indices, extents, strict=True))
        picked: Array = np.moveaxis(x, 1, -1)[(samples, *inside)]
        return np.moveaxis(picked, -1, 1)

    if mode == "nearest":
        answers = []
        for indices in itertools.product(*map(_roundings, positions)):
            inside = np.all([(i >= 0) & (i < extent) for i, extent in zip(indices, extents, strict=True)], 0)
            answers.append(np.where(inside[:, None], gather(input, indices), np.zeros((), dtype)).reshape(shape))
        return Nearest(answers[0], answers[1:], False, unknown)

    taps, weights = [], []
    for place, (position, extent) in enumerate(zip(positions, extents, strict=True)):
        index, around = (CUBIC if mode == "bicubic" else LINEAR).around(position)
        if mode != "bicubic" or padding_mode == "zeros":
            around = only(around, (index >= 0) & (index < extent))
        elif padding_mode == "reflection":
            index = _reflected(index, extent, corners).astype(INT64)
        taps.append(np.expand_dims(index, [2 + other for other in range(rank) if other != place]))
        weights.append(around)

    def mix(factors: Sequence[Array], x: Array) -> Array:
        x = gather(x, taps)
        for factor in reversed(factors):
            x = np.einsum("ncp...t,npt->ncp...", x, factor)
        return x.reshape(shape)

    x = real(input, dtype)
    result = with_non_finite(opened(blended(mix, weights, x), unknown), mix, weights, x.value)
    return replace(result, low=np.where(unknown, -np.inf, result.low), high=np.where(unknown, np.inf, result.high))


def _unnormalized(grid: Real, extent: int, corners: bool) -> Real:
    """From -1 and 1 at the image's edges, or at its corner elements, to indices. Kernels shift first or last."""
    half = (extent - corners) / 2
    first = (grid + 1) * (2 * half) * 0.5 - 0.5 * (not corners)
    return first.hull(grid * half + (extent - 1) / 2)


def _padded(position: Real, extent: int, padding: str, corners: bool, by_tap: bool) -> Real:
    """Brings positions to the image. If padding applies to each tap instead, only near it."""
    if padding == "reflection":
        # Reflecting shifts, takes a remainder, subtracts it from the span, and shifts back.
        position = position.widened(lambda v: 4 * position.work.unit * (abs(v) + extent))
        if by_tap:
            return position
        centre = _reflected(position.value, extent, corners)
        doubt = np.maximum(position.high - position.value, position.value - position.low)
        position = position.within(centre, centre - doubt, centre + doubt, False)
    margin = MARGIN * (padding == "zeros" or by_tap)
    return position.map(lambda v: np.clip(v, -margin, extent - 1 + margin))


def _reflected(position: Array, extent: int, corners: bool) -> Array:
    start, span = (0, extent - 1) if corners else (-0.5, extent)
    return np.asarray(start + span - abs((position - start) % (2 * span or 1) - span)) * (span > 0)


def _roundings(position: Real) -> list[Array]:
    """The nearest index, with ties to even, and the others that it may be."""
    ideal, *others = (np.rint(end).astype(INT64) for end in (position.value, position.low, position.high))
    return [ideal, *(other for other in others if (other != ideal).any())]
