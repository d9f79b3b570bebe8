"""Averages and maxima of windows, over any number of spatial axes."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from opsieve.case import Shape
from opsieve.case.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, NUMBERS, Array, cast, comparable, is_float, limits
from opsieve.errors import require
from opsieve.reference.bounds.expected import Exact, Expected, Range, points, same
from opsieve.reference.bounds.real import Real, real
from opsieve.reference.bounds.sums import dot, summed
from opsieve.reference.op import Is, op
from opsieve.reference.ops.windows import Sizes, Windows, draw_image, draw_sizes, per_axis, slide, span, split_shape
from opsieve.reference.sampler import Args, Sampler
from opsieve.reference.shapes import bounded

AVERAGED = {1: (*FLOATS, INT64), 2: (*FLOATS, INT64), 3: (FLOAT32, FLOAT64, INT64)}


def pool_positions(
    rank: int, input: Array, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> list[Array]:
    _, channels, extents = split_shape(input, rank)
    require(channels and all(extents), "only the batch may be empty")
    kernel, padding = per_axis(kernel_size, rank, "kernel_size", 1), per_axis(padding, rank, "padding")
    stride = kernel if stride in (None, ()) else per_axis(stride, rank, "stride", 1)
    require(all(2 * p <= k for p, k in zip(padding, kernel, strict=True)), "the padding is over half the kernel")
    dilation = per_axis(dilation, rank, "dilation", 1)
    return list(map(partial(slide, ceil_mode=ceil_mode), extents, kernel, stride, padding, dilation))


def draw_pool(rank: int, g: Sampler, *, dilates: bool = False, overhang: int = 2) -> tuple[Shape, Args]:
    """The input's shape and the windows. With padding, the kernel may be longer than an axis by `overhang`."""
    batch, channels, extents = draw_image(g, rank)
    planes, ones = (math.prod(batch) or 1) * channels, (1,) * rank

    def cost(kernel: Shape, padding: Shape = (0,) * rank) -> int:
        return planes * math.prod(
            max(n + 2 * p - k + 1, 1) * k for n, k, p in zip(extents, kernel, padding, strict=True)
        )

    args = g.options(padding=lambda: 0, ceil_mode=lambda: not g.rarely())
    highs = [n + overhang * ("padding" in args) for n in extents]
    if g.rarely() and g.flag():  # global pooling, which many kernels turn into a reduction
        args["kernel_size"] = draw_sizes(g, extents, extents)
    else:
        args["kernel_size"] = draw_sizes(g, ones, highs if g.rarely() else [min(n, 5) for n in highs], cost)
    kernel = per_axis(args["kernel_size"], rank)
    if "padding" in args:
        lows = [int(k > n) for n, k in zip(extents, kernel, strict=True)]
        args["padding"] = draw_sizes(g, lows, [k // 2 for k in kernel], partial(cost, kernel))
    args |= g.options(stride=lambda: None if g.rarely() else draw_sizes(g, ones, [8 if g.rarely() else 3] * rank))
    if dilates:
        axes = zip(
            extents, per_axis(args.get("padding", 0), rank), per_axis(args.get("stride") or kernel, rank), strict=True
        )
        rooms = [n + 2 * p + (s - 1) * args.get("ceil_mode", False) for n, p, s in axes]
        highs = [max(d for d in (1, 2, 3) if span(k, d) <= room) for k, room in zip(kernel, rooms, strict=True)]
        args |= g.options(dilation=lambda: draw_sizes(g, ones, highs))
    return (*batch, channels, *extents), args


def sample_avg_pool(rank: int, g: Sampler) -> Args:
    shape, args = draw_pool(rank, g, overhang=0 if rank == 3 else 2)
    args |= g.options(count_include_pad=g.flag)
    if rank > 1 and g.flag():  # it hides how the other keywords count
        args |= g.options(divisor_override=lambda: g.choice((2, 1, 3, 7, -2, None)))
    return {"input": g.tensor(shape, g.dtype()), **args}


def _avg_pool(
    rank: int,
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array | Real:
    require(input.dtype in AVERAGED[rank], f"avg_pool{rank}d does not take {input.dtype}")
    extents, positions = input.shape[-rank:], pool_positions(rank, input, kernel_size, stride, padding, 1, ceil_mode)
    fits = all(along.shape[1] <= n for along, n in zip(positions, extents, strict=True))
    require(fits or rank < 3, "the kernel is larger than the input")
    divisor = divisors(extents, positions, padding if count_include_pad else 0, divisor_override)
    windows = Windows(extents, positions)
    if input.dtype == INT64:
        total = windows.add_up(input)
        return np.asarray((total - np.fmod(total, divisor)) // divisor)  # rounds toward zero
    x = real(input, input.dtype)
    # As a convolution with a constant kernel, each element is scaled before the sum.
    scaled = dot(lambda v, w: windows.add_up(v) * w, x, 1 / x.constant(divisor), len(windows.places))
    return summed(windows.add_up, x).times_reciprocal(divisor).hull(scaled)


def divisors(extents: Shape, positions: Sequence[Array], padding: Sizes, override: int | None) -> Array:
    """For each window's sum, given the padding that counts."""
    require(override is None or (type(override) is int and override), "the divisor must be a non-zero int")
    # What ceil_mode lets a window reach past the padding never counts.
    counted = zip(positions, extents, per_axis(padding, len(extents)), strict=True)
    counts = window_sizes([((-p <= along) & (along < n + p)).sum(1) for along, n, p in counted])
    return counts if override is None else np.full_like(counts, override)


@op(partial(sample_avg_pool, 1), Is.ADDING, dtypes=AVERAGED[1])
def avg_pool1d(
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array | Real:
    return _avg_pool(1, input, kernel_size, stride, padding, ceil_mode, count_include_pad)


def window_sizes(counts: Sequence[Array]) -> Array:
    """The size of each window, given its sides. An axis along which they are all alike is left to broadcast."""
    return functools.reduce(np.multiply.outer, (sides[:1] if (sides == sides[:1]).all() else sides for sides in counts))


def sample_adaptive(rank: int, g: Sampler) -> Args:
    batch, channels, extents = draw_image(g, rank)
    shape = (*batch, channels, *extents)

    def cost(sizes: Shape) -> int:
        return (
            (math.prod(batch) or 1) * channels * math.prod(n + 2 * size for n, size in zip(extents, sizes, strict=True))
        )

    highs = [1] * rank if g.rarely() else [n + 3 if g.flag() else min(n, 8) for n in extents]
    size = draw_sizes(g, [0 if g.rarely() and g.rarely() else 1] * rank, highs, cost)
    if rank > 1 and not isinstance(size, int):
        return {"input": g.tensor(shape, g.dtype()), "output_size": tuple(None if g.rarely() else n for n in size)}
    return {"input": g.tensor(shape, g.dtype()), "output_size": size}


def _adaptive_avg_pool(rank: int, input: Array, output_size: int | Sequence[int | None]) -> Real:
    require(is_float(input.dtype), "adaptive pooling takes floats")
    batch, channels, extents = split_shape(input, rank)
    if not isinstance(output_size, int):
        require(
            len(output_size) == rank and (rank > 1 or None not in output_size), f"output_size must have {rank} sizes"
        )
        output_size = [n if size is None else size for n, size in zip(extents, output_size, strict=True)]
    sizes = per_axis(output_size, rank, "output_size")
    bounded((*batch, channels, *sizes))
    filled = all(extents) and (channels or not batch or rank < 3)
    require(filled or set(sizes) == {1}, "an axis is empty")  # the mean of nothing is NaN
    windows, lengths = adaptive_windows(extents, sizes)
    return per_element(summed(windows.add_up, real(input, input.dtype)), lengths)


def adaptive_windows(extents: Shape, sizes: Shape) -> tuple[Windows, list[Array]]:
    """With their lengths along each axis."""
    positions, lengths = [], []
    for extent, size in zip(extents, sizes, strict=True):
        steps = np.arange(size)[:, None]
        start, end = steps * extent // size, -(-(steps + 1) * extent // size)
        along = start + np.arange((end - start).max(initial=0))
        positions.append(np.where(along < end, along, -1))
        lengths.append((end - start).ravel())
    return Windows(extents, positions), lengths


def per_element(total: Real, lengths: Sequence[Array]) -> Real:
    """A number for each adaptive window, divided by that window's size."""
    mean, sides = total.times_reciprocal(window_sizes(lengths)), [side for side in np.ix_(*lengths) if (side > 1).any()]
    # torch divides by one side of the window after another.
    return mean.hull(functools.reduce(Real.times_reciprocal, sides, total)) if len(sides) > 1 else mean


@dataclass(slots=True)
class AnyMaximum(Expected):
    """Where each window has its maximum. Any tie is right, and anything at all for a window of mere padding."""

    places: Array  # the output's shape after an axis of taps
    tied: Array  # likewise

    def accepts(self, got: Array, outputs: Sequence[Array]) -> Array:
        return np.asarray(((self.places == got) & self.tied).any(0) | ~self.tied.any(0))

    def ranges(self, index: Shape) -> list[Range]:
        window: Any = (slice(None), *index)
        return points(self.places[window][self.tied[window]]) or [limits(INT64)]

    def unjudged(self) -> int:
        return int(np.count_nonzero(~self.tied.any(0)))


def _sample_max_pool(rank: int, g: Sampler) -> Args:
    shape, args = draw_pool(rank, g, dilates=True)
    return {"input": g.tensor(shape, g.dtype()), **args, **g.options(return_indices=g.flag)}


def _max_pool(
    rank: int,
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Exact | tuple[Exact, AnyMaximum]:
    dtype = input.dtype
    require(dtype in (NUMBERS if rank > 1 or return_indices else FLOATS), f"max_pool{rank}d does not take {dtype}")
    windows = Windows(
        input.shape[-rank:], pool_positions(rank, input, kernel_size, stride, padding, dilation, ceil_mode)
    )
    taps = windows.read(comparable(input), -np.inf if is_float(dtype) else limits(dtype)[0])
    greatest = taps.max(-2)
    values = Exact(cast(windows.arranged(greatest), dtype), signed_zero=False)  # 0 and -0 tie
    if not return_indices:
        return values
    tied = same(taps, greatest[..., None, :]) & windows.inside
    places, tied = (
        windows.arranged(np.moveaxis(np.broadcast_to(x, taps.shape), -2, 0)) for x in (windows.places, tied)
    )
    return values, AnyMaximum(np.take_along_axis(places, tied.argmax(0)[None], 0)[0], places, tied)


def _declare(name: str, rank: int, sample: Any, reference: Any, properties: Is, **details: Any) -> None:
    op(partial(sample, rank), properties, name=f"{name}{rank}d", home="F", **details)(partial(reference, rank))


for _rank in (2, 3):
    _declare("avg_pool", _rank, sample_avg_pool, _avg_pool, Is.ADDING, dtypes=AVERAGED[_rank])

for _rank in (1, 2, 3):
    _aten = ["adaptive_avg_pool1d" if _rank == 1 else f"_adaptive_avg_pool{_rank}d"]
    _declare("adaptive_avg_pool", _rank, sample_adaptive, _adaptive_avg_pool, Is.ADDING, dtypes=FLOATS, aten=_aten)
    _aten, _dtypes = ([], FLOATS) if _rank == 1 else ([f"max_pool{_rank}d_with_indices"], NUMBERS)
    _declare("max_pool", _rank, _sample_max_pool, _max_pool, Is.PICKING, dtypes=_dtypes, aten=_aten)
