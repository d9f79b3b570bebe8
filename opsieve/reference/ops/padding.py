"""Padding and cropping the last axes of a tensor."""

from typing import Literal, get_args

import numpy as np

from opsieve.case import Shape
from opsieve.case.dtypes import BOOL, Array, Scalar
from opsieve.errors import require
from opsieve.reference.bounds.real import Real
from opsieve.reference.op import Is, op
from opsieve.reference.ops.moves import moved, require_fits, sample_fill
from opsieve.reference.sampler import Args, Sampler
from opsieve.reference.shapes import bounded

Mode = Literal["constant", "reflect", "replicate", "circular"]
_MODES: tuple[Mode, ...] = get_args(Mode)


def _sample_amounts(g: Sampler, mode: Mode, extent: int, most: int) -> Shape:
    """What to add before and after one axis."""
    most = min(most, {"reflect": extent - 1, "circular": extent}.get(mode, most))
    first, second = g.integer(0, most), g.integer(0, most)
    if g.rarely() or g.rarely():
        if mode in ("reflect", "replicate"):  # these crop last, so they may cut into the other side's padding
            first = -g.integer(0, extent + second - 1)
            left = extent + first - 1
        else:
            first = -g.integer(0, extent)
            left = extent + first
            second = min(second, left) if mode == "circular" else second
        if left > 0 and g.rarely():
            second = -g.integer(0, left)
    return (second, first) if g.flag() else (first, second)


def sample_pad(g: Sampler) -> Args:
    dtype = g.dtype()
    options = g.options(mode=lambda: g.choice(["constant", "circular"] if dtype == BOOL else _MODES))
    mode = options.get("mode", "constant")
    if mode == "constant":
        shape = g.shape(beside=2)
        count = g.integer(0 if g.rarely() else min(len(shape), 1), len(shape))
        options |= g.options(value=lambda: None if g.rarely() else sample_fill(g, dtype))
    else:
        count = g.integer(1, 3)
        shape = g.shape(count + 1, count + 2, beside=count)
        if mode != "circular":  # only a batch may be empty
            shape = shape[: -count - 1] + tuple(extent or 1 for extent in shape[-count - 1 :])

    def most(extent: int) -> int:
        return max(extent + 1, 8 * g.rarely()) if count <= 3 and g.flag() else 1 + (count <= 3)

    pairs = (_sample_amounts(g, mode, extent, most(extent)) for extent in shape[::-1])
    amounts = tuple(amount for _, pair in zip(range(count), pairs, strict=False) for amount in pair)
    return {"input": g.tensor(shape, dtype), "pad": amounts, **options}


def _sources(mode: Mode, extent: int, before: int, after: int) -> Array:
    """Where along one axis each element of the result comes from. The constant is outside the axis."""
    places = np.arange(-before, extent + after)
    if mode == "reflect":
        require(max(before, after) < extent, "reflect padding must be narrower than the axis")
        return np.asarray(extent - 1 - abs(extent - 1 - abs(places)))
    if mode == "replicate":
        return places.clip(0, extent - 1)
    start, kept = -min(before, 0), extent + min(before, 0) + min(after, 0)
    require(kept >= 0, "more is cropped than the axis holds")
    if mode == "constant":
        return places
    # torch crops first. Where the padding is wider than what is left, it raises or reads memory that it never wrote.
    require(max(before, after) <= kept, "circular padding must be no wider than the cropped axis")
    return start + (places - start) % max(kept, 1)


@op(
    sample_pad,
    Is.PICKING | Is.RARE,
    aten=[
        "constant_pad_nd",
        "reflection_pad1d",
        "reflection_pad2d",
        "reflection_pad3d",
        "replication_pad2d",
        "replication_pad3d",
    ],
    home="F",
)
def pad(input: Array, pad: Shape, mode: Mode = "constant", value: Scalar | None = None) -> Array | Real:
    count, odd = divmod(len(pad), 2)
    require(mode in _MODES, f"unknown mode {mode!r}")
    require(not odd and count <= input.ndim, "pad must hold a pair for each of the last axes")
    pairs = {-1 - place: pad[2 * place : 2 * place + 2] for place in range(count)}
    shape = bounded([extent + sum(pairs.get(place, ())) for place, extent in enumerate(input.shape, -input.ndim)])
    require(min(shape, default=0) >= 0, "more is cropped than the axis holds")
    if mode != "constant":
        require(not value, f"{mode} padding takes no value")
        require(1 <= count <= 3 and 1 <= input.ndim - count <= 2, "one to three axes are padded, after one or two")
    if mode in ("reflect", "replicate"):
        require(input.dtype != BOOL, f"bools have no {mode} padding")
        require(0 not in input.shape[-count - 1 :] and any(shape[-count:]), "only the batch may be empty")
    sources = {along: _sources(mode, input.shape[along], *pair) for along, pair in pairs.items()}
    if mode != "constant":
        for along, places in sources.items():
            input = input.take(places, along)
        return input

    def arrange(inner: Array, fill: Array) -> Array:
        for along, (before, after) in pairs.items():
            inner = np.moveaxis(inner, along, 0)
            ends = [np.broadcast_to(fill, (max(amount, 0), *inner.shape[1:])) for amount in (before, after)]
            kept = inner[max(-before, 0) : len(inner) + min(after, 0)]
            inner = np.moveaxis(np.concatenate([ends[0], kept, ends[1]]), 0, along)
        return inner

    if value is None:
        return arrange(input, np.zeros((), input.dtype))
    require_fits(float(value) if input.dtype.kind == "u" else value, input.dtype)  # here nothing wraps
    return moved(arrange, input.dtype, input, value)
