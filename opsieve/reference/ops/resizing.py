"""Resizing the spatial axes of a batch of images."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from opsieve.case.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, UINT8, Array, DType, is_narrow
from opsieve.errors import require
from opsieve.reference.bounds import accuracy
from opsieve.reference.bounds.blends import Nearest, Weights, blended, with_non_finite
from opsieve.reference.bounds.expected import Between, Expected, expect
from opsieve.reference.bounds.precision import precision, stored_precision
from opsieve.reference.bounds.readings import OneOf
from opsieve.reference.bounds.real import Real, real
from opsieve.reference.bounds.sums import summed
from opsieve.reference.op import op
from opsieve.reference.ops.filters import CUBIC, LANCZOS, LINEAR, keys, only
from opsieve.reference.sampler import Args, Sampler
from opsieve.reference.shapes import bounded

Mode = Literal["nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", "lanczos", "area"]

NEAREST = ("nearest", "nearest-exact")
FILTERED = {"linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2, "lanczos": 2}  # how many axes each resizes
PLANAR = ("bilinear", "bicubic", "lanczos")  # these also take uint8, and antialias
ANTIALIASING = {"bilinear": LINEAR, "bicubic": keys(-0.5), "lanczos": LANCZOS}
FACTORS = (2.0, 0.5, 1.0, 1.5, 3.0, 1.25, 0.75, 0.6, 1.7, 2.3, 1 / 3, 0.1, 4.0, 0.25, 1.1, 0.9, 7.0)
MAX_SAMPLED = 2**15  # elements to which a drawn factor may enlarge a tensor
FIXED_POINT = 2.0**-14  # the step of an int16 that holds weights up to 2


@dataclass(frozen=True, slots=True)
class Axis:
    old: int
    new: int
    factor: float | None = None  # where given, it sets the step between samples, instead of the extents

    def step(self, corners: bool = False) -> tuple[float, float]:
        """The distance between samples, as a fraction."""
        if corners:
            return (self.old - 1, self.new - 1) if self.new > 1 else (0, 1)
        return (1, self.factor) if self.factor else (self.old, self.new)


def sample_interpolate(g: Sampler) -> Args:
    dtype = g.dtype()
    modes = [*NEAREST, "bilinear", "bicubic"] + ([] if dtype == UINT8 else ["linear", "bilinear", "trilinear", "area"])
    options = g.options(mode=lambda: g.choice(modes))
    if options.get("mode") in PLANAR and not is_narrow(dtype):
        options |= g.options(antialias=g.flag)
    if options.get("antialias") and g.rarely():
        options["mode"] = "lanczos"
    mode = options.get("mode", "nearest")
    rank = FILTERED.get(mode) or g.choice((2, 1, 3))
    batch, channels, *extents = g.shape(rank + 2, rank + 2, least=1, beside=2)
    targets = g.shape(rank, rank, least=1, beside=2 * batch * channels)
    if min(extents) < max(batch, channels) < 10 and g.flag():  # long spatial axes test more
        batch, channels, *extents = sorted((batch, channels, *extents))
    for place in range(rank):  # a kernel may enlarge some axes before it shrinks the others
        if batch * channels * math.prod(map(max, extents, targets)) > 4 * MAX_SAMPLED:
            targets = (*targets[:place], min(targets[place], extents[place]), *targets[place + 1 :])
    batch *= not (g.rarely() and g.rarely())

    def factor(extent: int) -> float:
        room = MAX_SAMPLED / (max(batch, 1) * channels * math.prod(extents))
        return g.choice([f for f in FACTORS if extent * f >= 1 and f**rank <= max(room, 1)])

    def factors() -> float | tuple[float, ...]:
        return factor(min(extents)) if g.flag() else tuple(map(factor, extents))

    draws = {"size": lambda: min(targets) if g.rarely() else targets, "scale_factor": factors}
    # One of the two is needed, and a backend may lack either.
    names = itertools.islice(itertools.cycle(reversed(draws) if g.flag() else draws), 64)
    options |= next(filter(None, (g.options(**{name: draws[name]}) for name in names)), {"size": targets})
    if "scale_factor" in options:
        options |= g.options(recompute_scale_factor=g.flag)
    if mode in FILTERED:
        options |= g.options(align_corners=lambda: mode != "lanczos" and g.flag())
    return {"input": g.tensor((batch, channels, *extents), dtype), **options}


@op(sample_interpolate, dtypes=(*FLOATS, UINT8), aten=["upsample_nearest2d", "upsample_bilinear2d"], home="F")
def interpolate(
    input: Array,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Mode = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Expected | Real:
    require(mode in (*NEAREST, *FILTERED, "area"), f"there is no mode {mode!r}")
    require(input.ndim - 2 in ([FILTERED[mode]] if mode in FILTERED else [1, 2, 3]), "the rank does not suit the mode")
    require(all(input.shape[1:]), "only the batch may be empty")
    require(input.dtype in FLOATS or (input.dtype == UINT8 and mode in NEAREST + PLANAR), "the mode lacks this dtype")
    require(align_corners is None or mode in FILTERED, "align_corners needs a linear or cubic mode")
    require(not antialias or mode in PLANAR, "antialias needs bilinear, bicubic or lanczos mode")
    require(mode != "lanczos" or (antialias and not align_corners), "lanczos needs antialias, without align_corners")
    require(not antialias or not is_narrow(input.dtype), "antialias lacks 16-bit floats")
    axes = spatial_axes(input, size, scale_factor, recompute_scale_factor)
    # Where a factor keeps an extent, or doubles it in nearest mode, some of torch's kernels mean to ignore it.
    multiples = (1, 2) if mode == "nearest" else (1,)
    plain = [
        replace(axis, factor=None) if axis.factor not in multiples and axis.new / axis.old in multiples else axis
        for axis in axes
    ]
    readings = [plain] if _is_copy(axes, mode) or plain == axes else [axes, plain]
    first, *others = (expect(_resized(input, each, mode, bool(align_corners), antialias)) for each in readings)
    return OneOf(first.value, [first, *others]) if others else first


def _is_copy(axes: Sequence[Axis], mode: str) -> bool:
    """torch copies a small image that keeps its size, whatever the factor. Elsewhere its kernels differ."""
    is_small_image = len(axes) == 2 and sum(axis.new for axis in axes) <= 128
    return mode == "nearest" and is_small_image and all(axis.new == axis.old for axis in axes)


def spatial_axes(input: Array, size: Any, scale_factor: Any, recompute: bool | None) -> list[Axis]:
    require((size is None) != (scale_factor is None), "give either size or scale_factor")
    require(size is None or not recompute, "recompute_scale_factor excludes size")
    given, extents = scale_factor if size is None else size, input.shape[2:]
    given = given if isinstance(given, Sequence) else [given] * len(extents)
    require(len(given) == len(extents), "give one size or factor for each spatial axis")
    require(all(0 < x < math.inf and (size is None or type(x) is int) for x in given), "a size or factor is invalid")
    axes = [
        Axis(old, math.floor(old * x), None if recompute else x) if size is None else Axis(old, x)
        for old, x in zip(extents, given, strict=True)
    ]
    require(all(axis.new for axis in axes), "the output is empty")
    bounded((*input.shape[:2], *(max(axis.old, axis.new) for axis in axes)))  # the most between two passes
    return axes


def _resized(input: Array, axes: Sequence[Axis], mode: str, corners: bool, antialias: bool) -> Expected | Real:
    if mode in NEAREST:
        return _nearest(input, axes, 0.5 * (mode == "nearest-exact"))
    if mode == "area":
        return _area(real(input, input.dtype), axes)
    dtype = FLOAT32 if input.dtype == UINT8 else input.dtype
    indices, weights = zip(*(_taps(axis, dtype, mode, corners, antialias) for axis in axes), strict=True)
    if input.dtype == UINT8:
        return _in_bytes(input, indices, weights)
    if is_narrow(dtype):  # each weight may be rounded to it; a linear one, before 1 - w too
        half = stored_precision(dtype)
        weights = tuple(
            _rougher(w, half.unit * (1 if mode != "bicubic" else abs(w.value)) + half.tiny) for w in weights
        )

    def mix(factors: Sequence[Array], x: Array) -> Array:
        for place in sorted(range(len(axes)), key=lambda place: axes[place].new / axes[place].old):  # shrink first
            x = _along(x, place + 2, indices[place], factors[place])
        return x

    x = real(input, dtype)
    return with_non_finite(blended(mix, weights, x), mix, weights, x.value)


def _along(x: Array, axis: int, index: Array, factors: Array) -> Array:
    return np.asarray(np.einsum("...ot,ot->...o", x.swapaxes(axis, -1)[..., index], factors).swapaxes(axis, -1))


def _rougher(weights: Weights, error: Any) -> Weights:
    return replace(weights, low=weights.low - error * weights.read, high=weights.high + error * weights.read)


def _nearest(input: Array, axes: Sequence[Axis], offset: float) -> Nearest:
    """Positions are in float32 for every dtype, from a step or a factor that is correctly rounded."""
    choices = []
    for axis in axes:
        places = real(np.arange(axis.new) + offset, FLOAT32)
        old, new = axis.step()
        factor = places.constant(new / old)
        step = places.constant(old / new).hull(places.constant(1).quotient(np.divide, factor).rounded())
        position = (places * step).hull(places.quotient(np.divide, factor).rounded())
        ends = places.value * old / new, position.low, position.high
        ideal, *others = (np.minimum(end.astype(INT64), axis.old - 1) for end in ends)
        choices.append([ideal, *(other for other in others if (other != ideal).any())])
    value, *others = (input[(..., *np.ix_(*indices))] for indices in itertools.product(*choices))
    return Nearest(value, others)


def _area(x: Real, axes: Sequence[Axis]) -> Real:
    """The mean of the elements that each output touches."""
    edges = [np.arange(axis.new + 1) * axis.old for axis in axes]
    windows = [(edge[:-1] // axis.new, -(-edge[1:] // axis.new)) for edge, axis in zip(edges, axes, strict=True)]

    def add_up(v: Array) -> Array:
        for place in sorted(range(len(axes)), key=lambda place: axes[place].new / axes[place].old):
            v = v.swapaxes(place + 2, -1)
            v = np.concatenate([v, v[..., :1]], -1)  # so that the last end is an index
            v = np.add.reduceat(v, np.stack(windows[place], -1).ravel(), -1)[..., ::2].swapaxes(place + 2, -1)
        return v

    # A kernel may divide by the count at once, or by each side of the window in turn.
    sides = np.ix_(*(end - start for start, end in windows))
    total = stepwise = summed(add_up, x)
    for side in sides:
        stepwise = stepwise / side
    return total.times_reciprocal(math.prod(sides)).hull(stepwise)


def _taps(axis: Axis, dtype: DType, mode: str, corners: bool, antialias: bool) -> tuple[Array, Weights]:
    """For each output along one axis, the inputs that it mixes and their weights."""
    work = precision(dtype)
    old, new = axis.step(corners)
    step = work.wide.type(old) / work.wide.type(new)
    stretch = max(step, 1) if antialias else 1
    offset = 0.5 * (antialias or not corners)
    scaled = (np.arange(axis.new) + offset) * step
    # The step is a quotient of a rounded factor. A product and a difference follow, in either order.
    # A stretched filter's edge lies further out, and it divides by the step again.
    slack = (2 * accuracy.ulps("divide", work) + 4) * work.unit
    doubt = slack * (scaled + offset + 4 * stretch * antialias)
    centre = scaled - offset
    position = real(np.zeros(0, dtype), dtype).within(centre, centre - doubt, centre + doubt, False)
    if not antialias:
        if mode != "bicubic":
            position = position.map(lambda v: np.clip(v, 0, axis.old - 1))
        index, weights = (CUBIC if mode == "bicubic" else LINEAR).around(position)
        return index.clip(0, axis.old - 1), weights

    bounded((axis.new, math.ceil(stretch)))
    index, weights = ANTIALIASING[mode].around(position, stretch)
    weights = only(weights, (index >= 0) & (index < axis.old))
    error = weights.high - weights.value + (slack + index.shape[-1] * work.unit) * abs(weights.value)
    total, total_error = weights.value.sum(-1, keepdims=True), error.sum(-1, keepdims=True)
    value = weights.value / total
    error = (error + abs(value) * total_error) / np.maximum(abs(total) - total_error, work.unit)
    return index.clip(0, axis.old - 1), _rougher(Weights(value, value, value, weights.read), error)


def _in_bytes(input: Array, indices: Sequence[Array], weights: Sequence[Weights]) -> Between:
    """Rows and columns, in either order. A pass may use 16-bit fixed-point weights and store its result as uint8."""
    exact = input.astype(FLOAT64)
    ends = []
    for order in ((1, 0), (0, 1)):
        value = low = high = exact
        for place in order:
            index, w = indices[place], _rougher(weights[place], FIXED_POINT)
            # Any rounding of the previous pass, and its clamping, may be left out.
            if value is not exact:
                low, high = np.minimum(low, _byte(low, -1)), np.maximum(high, _byte(high, 1))
            middle = _along((low + high) / 2, place + 2, index, w.value)
            spread = _along((high - low) / 2, place + 2, index, abs(w.value))
            spread = spread + _along(np.maximum(-low, high), place + 2, index, w.high - w.value)
            value, low, high = _along(value, place + 2, index, w.value), middle - spread, middle + spread
        ends.append((_byte(low, -1), _byte(high, 1)))
    least, greatest = np.minimum(ends[0][0], ends[1][0]), np.maximum(ends[0][1], ends[1][1])
    return Between(_byte(value, 1).astype(UINT8), least.astype(UINT8), greatest.astype(UINT8))


def _byte(x: Array, ties: int) -> Array:
    """Rounds to the nearest byte, with ties up (1) or down (-1)."""
    return np.asarray(np.clip(ties * np.floor(ties * x + 0.5), 0, 255))
