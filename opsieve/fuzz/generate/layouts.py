"""Ways for a tensor to lie in memory."""

import math
from collections.abc import Callable
from typing import NamedTuple

from opsieve.case import Shape, dense_strides
from opsieve.fuzz.generate.draws import Draws, WeightedChoice

_LAYOUTS = WeightedChoice(
    ((), 54),
    (("offset",), 6),
    (("permuted",), 12),
    (("sliced",), 9),
    (("repeated",), 6),
    (("overlapping",), 2),  # sliding windows, as unfold makes
    (("permuted", "sliced", "offset"), 7),
    (("permuted", "sliced", "offset", "repeated"), 4),
)
_ALL_AT_ONCE = "permuted", "sliced", "offset", "repeated"
_CHANNELS_LAST = "permuted", "channels last"  # any other order, for a tensor that is no batch of images
# By the level of an aim. Most kernels keep their paths for long axes to contiguous tensors.
AIMED_LAYOUTS: tuple[WeightedChoice[tuple[str, ...]], ...] = (
    WeightedChoice(((), 1)),
    WeightedChoice(((), 1), (("offset",), 1)),
    WeightedChoice((("permuted",), 1), (_CHANNELS_LAST, 1)),
    WeightedChoice((("sliced",), 1)),
    WeightedChoice((("repeated",), 1), (_ALL_AT_ONCE[:3], 2), (_ALL_AT_ONCE, 1)),
)
# Tiled paths take dense operands, and have a variant for each one that is transposed.
_DENSE: WeightedChoice[tuple[str, ...]] = WeightedChoice(((), 1), (_CHANNELS_LAST, 1))
TILED_LAYOUTS = AIMED_LAYOUTS[0], AIMED_LAYOUTS[2], _DENSE, _DENSE, _LAYOUTS
# An index is often one list of positions, expanded over the other axes.
INDEX_LAYOUTS: WeightedChoice[tuple[str, ...]] = WeightedChoice((("expanded",), 1))
_IMAGE = WeightedChoice((False, 4), (True, 1))  # whether a batch of images that would be plain has its channels last
_ORDERS = WeightedChoice(("transposed", 1), ("channels last", 1), ("any", 3))


class Block(NamedTuple):
    """A view cut from a dense block that starts `start` elements into a storage of `size`."""

    strides: Shape
    offset: int
    size: int
    start: int
    last_axis: tuple[int, int]  # the block's extent and stride along the view's last axis


def draw_layout(
    draws: Draws,
    shape: Shape,
    may_repeat: bool = True,
    plain: bool = False,
    among: Callable[[Draws], tuple[str, ...]] | None = None,
) -> Block:
    layouts, rank = () if plain else (among or _LAYOUTS)(draws), len(shape)
    if not layouts and rank < 4:
        return Block(dense_strides(shape), 0, math.prod(shape), 0, (shape[-1], 1) if shape else (1, 1))
    block, steps, skips, order = list(shape), [1] * rank, [0] * rank, list(range(rank))
    if "sliced" in layouts and rank:
        for axis in {draws.integer(0, rank - 1) for _ in range(2)}:
            steps[axis], skips[axis] = draws.integer(1, 3), draws.integer(0, 1)
            block[axis] = shape[axis] * steps[axis] + skips[axis] + (steps[axis] == 1)
    if "repeated" in layouts and rank and may_repeat:
        for axis in {draws.integer(0, rank - 1) for _ in range(2)}:
            block[axis], steps[axis], skips[axis] = 1, 0, 0
    if "expanded" in layouts and rank and may_repeat:
        for axis in set(order) - {draws.integer(0, rank - 1) * draws.integer(0, 1)}:
            block[axis], steps[axis] = 1, 0
    if "channels last" in layouts and rank in (4, 5):
        order = _channels_last(rank)
    elif "permuted" in layouts and rank > 1:
        order = _draw_order(draws, rank)
    elif rank in (4, 5) and not layouts and not plain and _IMAGE(draws):
        order = _channels_last(rank)
    start = draws.integer(1, 5) if "offset" in layouts else 0
    pitch = dict(zip(order, dense_strides([block[axis] for axis in order]), strict=True))
    size = start + math.prod(block)
    offset = start + sum(skips[axis] * pitch[axis] for axis in order)
    strides = tuple(pitch[axis] * steps[axis] for axis in range(rank))
    if layouts == ("offset",) and start % 2:  # cut from a wider tensor: still contiguous, whatever these strides are
        strides = tuple(size if extent == 1 else stride for extent, stride in zip(shape, strides, strict=True))
    if "overlapping" in layouts and rank > 1 and may_repeat and size:
        axis = draws.integer(0, rank - 2)
        strides = (*strides[:axis], min(strides[axis + 1] * draws.integer(1, 2), strides[axis]), *strides[axis + 1 :])
        return Block(strides, 0, size, 0, (size, 1))
    return Block(strides, min(offset, size), size, start, (block[-1], pitch[rank - 1]) if rank else (1, 1))


def _channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def _draw_order(draws: Draws, rank: int) -> list[int]:
    """The axes from slowest to fastest, never row-major. Kernels have paths of their own for the named orders."""
    axes, kind = list(range(rank)), _ORDERS(draws)
    if kind == "transposed" or rank == 2:
        return [*axes[:-2], axes[-1], axes[-2]]
    if kind == "channels last":
        return _channels_last(rank)
    order = [axes.pop(left - 1 - draws.integer(0, left - 1)) for left in range(rank, 0, -1)]
    return order[::-1] if order == sorted(order) else order
