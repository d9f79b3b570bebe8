"""Shapes worth trying: mostly tiny, and regularly at the edges where tiles and blocks end."""

import math
from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence

from opsieve.case import Shape
from opsieve.fuzz.generate.draws import Draws, WeightedChoice

TINY = 0  # stands for a case in which every extent is small, and no tensor passes 256 elements
SIZES = {
    "small": WeightedChoice((TINY, 70), (256, 30)),
    "mixed": WeightedChoice((TINY, 63), (256, 17), (2**12, 13), (2**14, 4), (2**17, 3)),
    "huge": WeightedChoice((TINY, 1)),  # but for one shape, which is huge
}
MOST = {"small": 256, "mixed": 2**17, "huge": 2**17}  # elements
# By the level of an aim, a length at which kernels change their method, or at which a count overflows.
CLIFFS = {"small": (8, 16, 32, 64, 128), "mixed": (2**10, 2**12, 2**13, 2**15, 2**16)}
AIMED_TILES = {"small": (4, 4, 8, 8, 16), "mixed": (16, 32, 64, 128, 128)}  # by the level of a tiled aim

_RANK = WeightedChoice((1, 26), (2, 30), (3, 20), (0, 5), (4, 10), (5, 5), (6, 4))
_EXTENT = WeightedChoice((1, 22), (2, 28), (3, 21), (4, 11), (5, 7), (6, 2), (7, 3), (8, 2), (9, 2), (0, 2))
_EDGE = WeightedChoice(("power of two", 48), ("tile multiple", 22), ("model width", 10), ("any", 20))
_NUDGE = WeightedChoice((0, 4), (1, 4), (-1, 3))
_PAST = WeightedChoice(("just past", 5), ("on", 2), ("further", 2))
_LONG_RANK = WeightedChoice((1, 6), (2, 10), (3, 4), (4, 2), (5, 3), (6, 1))
_TILED_RANK = WeightedChoice((2, 4), (3, 4), (4, 2), (5, 1))
_TILED_AXES = WeightedChoice((2, 5), (1, 2), (3, 1))
_TILE_COUNT = WeightedChoice((1, 6), (2, 2), (3, 1))
_SHORT = WeightedChoice((1, 5), (2, 3), (3, 2), (4, 1))
# Of the tiled axes of a call, in the order drawn, those that end in a part of a tile. The pattern repeats.
RAGGED = WeightedChoice(
    ((False,), 1), ((True, False, False), 1), ((False, True, False), 1), ((False, False, True), 1), ((True,), 1)
)
_SPREAD = WeightedChoice(("one axis", 56), ("a product", 17), ("two axes", 14), ("a square", 5), ("every axis", 8))
_LESSER_HUGE_SHAPES = WeightedChoice(("rows", 7), ("edge", 3))
_HUGE_SHAPES = WeightedChoice(("rows", 56), ("edge", 22), ("2^24", 10), ("vocabulary", 6), ("2^31", 6))
_GRID = 65_536  # the first count that 16 bits, or a grid's second axis, cannot hold
_HUGE_SHAPE_ROWS = ((), (2**16,), (1024,), (32,), (8, 512))
_TILES = (4, 8, 16, 32, 64, 128, 256, 1024)
_MODEL_WIDTHS = (80, 96, 192, 384, 768, 1000, 1280, 1536, 3072, 5120, 11008, 14336, 32000, 50257, 128256)


def draw_shape(draws: Draws, size: int, min_rank: int, max_rank: int, least: int, beside: int) -> Shape:
    room = max((size or 256) // max(beside, 1), 1)
    rank = _rank(draws, min_rank, max_rank)
    extents: list[int] = []
    if size != TINY and rank:
        spread = _SPREAD(draws) if rank > 1 else "one axis"
        if room > _GRID and draws.integer(0, 3) == 3:
            extents = _factors(draws, _GRID + draws.integer(0, 2), 2 if spread == "a product" else 1)
        elif spread == "a product":
            extents = _factors(draws, _edge(draws, room, room), rank)
        elif spread == "a square":
            extents = _edges(draws, 1, math.isqrt(room)) * 2
        else:
            extents = _edges(draws, {"one axis": 1, "two axes": 2}.get(spread, rank), room)
    while len(extents) < rank:
        extents.append(min(max(_EXTENT(draws), least), max(room // math.prod(n or 1 for n in extents), 1)))
    return _shuffled(draws, [max(extent, least) for extent in extents])


def draw_workload(draws: Draws, size: int, min_rank: int, max_rank: int, least: int, beside: int) -> Shape:
    """A shape as a model has them: a short batch, then long axes that nearly fill the room."""
    room, rank = max(size // max(beside, 1), 1), _rank(draws, max(min_rank, min(max_rank, 2)), max_rank)
    extents: list[int] = []
    for _ in range(rank - (2, 2, 3, rank)[draws.integer(0, 3)]):
        extents.append(min(max(_EXTENT(draws), 1), 4, room))
        room //= extents[-1]
    extents += _edges(draws, rank - len(extents), room, (1, 1, 4)[draws.integer(0, 2)], 1)
    extents = [max(extent, least) for extent in extents]
    return _shuffled(draws, extents) if draws.integer(0, 3) == 3 else tuple(extents)


def draw_long(draws: Draws, cliff: int, turn: int, room: int, min_rank: int, max_rank: int, least: int) -> Shape:
    """One axis on or past a cliff, and the others short. `turn` counts the long one from the back, round and round."""
    rank, kind = min(max(_LONG_RANK(draws), min_rank), max_rank), _PAST(draws)
    long = max(min(cliff + (draws.integer(2, cliff // 4) if kind == "further" else kind != "on"), room), least)
    extents, room = list[int](), min(room, (4 if rank < 5 else 2) * long) // long  # many axes would always fill it
    for _ in range(rank - 1):
        extents.append(max(min(_EXTENT(draws), room), least, 1))
        room //= extents[-1]
    extents = list(_shuffled(draws, extents))
    extents.insert(rank - 1 - turn % rank, long)
    return tuple(extents)


def draw_tiled(
    draws: Draws, tile: int, ragged: Iterator[bool], room: int, min_rank: int, max_rank: int, least: int
) -> Shape:
    """Axes of a few tiles each, usually after a short batch. The tile shrinks until they fit."""
    rank = min(max(_TILED_RANK(draws), min_rank), max_rank)
    # A lone axis is at times short, since one row against a wide matrix has a kernel of its own.
    count = min(_TILED_AXES(draws), rank) if rank != 1 else int(draws.integer(0, 3) > 0)
    while count > 2 and tile**count > room:
        count -= 1
    while tile > 1 and tile**count > room:
        tile //= 2
    extents: list[int] = []
    for left in reversed(range(count)):
        most = room // tile**left
        extent = tile * min(_TILE_COUNT(draws), most // tile)
        if next(ragged):
            rest = draws.integer(1, max(tile // 4, 1))
            extent += rest if extent + rest <= most else -min(rest, extent - 1)
        extents.append(extent)
        room //= extent
    room = min(room, max(4 * tile**count, 2**14) // math.prod(extents) or 1)  # a batch adds only time to wide axes
    while len(extents) < rank:
        extents.insert(0, min(_SHORT(draws), room))
        room //= extents[0]
    extents = [max(extent, least) for extent in extents]
    return _shuffled(draws, extents) if rank > 2 and draws.integer(0, 2) == 2 else tuple(extents)


def draw_huge_shape(draws: Draws, itemsize: int, in_parts: bool, min_rank: int, max_rank: int) -> Shape:
    """A shape at one of the sizes where counts, indices and grids overflow. The largest need judging `in_parts`."""
    kind = _HUGE_SHAPES(draws) if in_parts else _LESSER_HUGE_SHAPES(draws)
    if kind == "rows":
        extents = [_GRID + _NUDGE(draws), max(_EXTENT(draws), 1)]
    elif kind == "edge":
        extents = [_edge(draws, 2**22 if in_parts else 2**20, 2**23)]
    elif kind == "vocabulary":
        extents = [(128, 2, 33)[draws.integer(0, 2)], 151_936]
    elif kind == "2^31" and itemsize <= 2:
        extents = _just_past(draws, 2**32 if itemsize == 1 and draws.integer(0, 2) == 2 else 2**31)
    elif draws.integer(0, 1):
        extents = _just_past(draws, 2**24)
    else:
        extents = [[2**24 + 1], [97 * 257, 673]][draws.integer(0, 1)]  # the same number
    if kind in ("rows", "edge") and _SPREAD(draws) != "one axis":
        extents[:1] = _factors(draws, extents[0], 2)
    extents = _of_rank(extents, min_rank, max_rank)
    # Any axis may be the one that a grid is laid along: a batch, the channels, the heads.
    return _shuffled(draws, extents) if kind in ("rows", "edge") and draws.integer(0, 1) else tuple(extents)


def draw_past_float32(draws: Draws, is_one_row: bool, in_parts: bool, min_rank: int, max_rank: int) -> Shape:
    """More than 2^24 elements, which float32 cannot count. A row judged `in_parts` is long enough to stall a sum."""
    if is_one_row:
        extents = [3 * 2**23 + 1 if in_parts else 2**24 + 257]
    else:
        extents = [2**14 + 1, 2**10] if draws.integer(0, 1) else _just_past(draws, 2**24)
    return tuple(_of_rank(extents, min_rank, max_rank))


def _of_rank(extents: list[int], least: int, most: int) -> list[int]:
    while len(extents) > max(most, 1):
        extents[:2] = [extents[0] * extents[1]]
    return [1] * (least - len(extents)) + extents


def _just_past(draws: Draws, limit: int) -> list[int]:
    """One row more than `limit` elements hold. Long and short rows go to different kernels."""
    row = _HUGE_SHAPE_ROWS[draws.integer(0, len(_HUGE_SHAPE_ROWS) - 1)]
    return [limit // math.prod(row) + 1, *row] if row else [limit + 257]


def _rank(draws: Draws, least: int, most: int) -> int:
    rank = _RANK(draws) if least < most else least
    return rank if least <= rank <= most else least + rank % (most - least + 1)


def _shuffled(draws: Draws, extents: list[int]) -> Shape:
    return tuple(extents.pop(draws.integer(0, left - 1) if left > 1 else 0) for left in range(len(extents), 0, -1))


def draw_count(draws: Draws, most: int) -> int:
    """A number up to `most` from any octave, often on or beside a power of two."""
    return _edge(draws, 2 << draws.integer(1, most.bit_length() - 1), most)


def draw_near(draws: Draws, extent: int) -> int:
    """Another extent of about this size, and at least 2."""
    return draws.integer(2, 9) if extent < 10 else max(_edge(draws, 2 * extent, 2 * extent), 2)


def on_tiles(draws: Draws, shape: Shape, tiles: Sequence[int], room: int) -> Shape:
    """The shape with an axis or two on or beside a multiple of a tile."""
    extents, last = list(shape), len(shape) - 1
    chosen = {last - draws.integer(0, last) * draws.integer(0, 1) for _ in range(2)}
    for axis in chosen:
        extents[axis] = max(tiles[draws.integer(0, len(tiles) - 1)] * draws.integer(1, 3) + _NUDGE(draws), 1)
    return _within(extents, room, dict.fromkeys(chosen, range(1, room + 1)))


def snapped(shape: Shape, allowed: Mapping[int, Sequence[int]], room: int) -> Shape:
    """The shape with these axes at extents that they allow. It may pass `room` only if they force it to."""
    extents = list(shape)
    for axis, options in allowed.items():
        # A tiny extent counts tiles, or most cases would have the least size.
        place = (max(shape[axis], 1) - 1) % len(options) if shape[axis] < 10 else bisect(options, shape[axis]) - 1
        extents[axis] = options[max(place, 0)]
    return _within(extents, room, allowed)


def _within(extents: list[int], room: int, allowed: Mapping[int, Sequence[int]]) -> Shape:
    """Halves extents until they fit, the free ones first."""
    while math.prod(extents) > room:
        lower = {axis: extent // 2 for axis, extent in enumerate(extents) if axis not in allowed and extent > 1}
        lower = lower or {a: ok[ok.index(extents[a]) // 2] for a, ok in allowed.items() if extents[a] in ok[1:]}
        lower = lower or {a: ok[-1] for a, ok in allowed.items() if extents[a] > ok[-1]}
        if not lower:
            break
        axis = max(lower, key=extents.__getitem__)
        extents[axis] = lower[axis]
    return tuple(extents)


def _edges(draws: Draws, count: int, room: int, octaves: int = 5, last_octaves: int = 5) -> list[int]:
    """Extents that share the room. A tiled path is often taken only when all of them are long."""
    extents = []
    for left in range(count, 0, -1):
        aim = min(2 << (room.bit_length() - 1) // left, room)
        extents.append(_edge(draws, aim, room, octaves if left > 1 else last_octaves))
        room //= extents[-1]
    return extents


def _edge(draws: Draws, aim: int, room: int, octaves: int = 5) -> int:
    """An extent of at most `room`, from the octaves just under `aim`, where a kernel's code paths change."""
    top = max(aim, 1).bit_length() - 1
    scale = 1 << draws.integer(max(top - octaves, min(top, 2)), top)
    kind = _EDGE(draws)
    if kind == "any":
        extent = draws.integer(scale // 2 + 1, scale)
    elif kind == "tile multiple":
        tile = min(_TILES[draws.integer(0, len(_TILES) - 1)], scale)
        extent = tile * draws.integer(1, scale // tile)
    elif kind == "model width" and (widths := [width for width in _MODEL_WIDTHS if width <= aim]):
        extent = widths[draws.integer(max(len(widths) - 6, 0), len(widths) - 1)]
    else:
        extent = scale
    return max(min(extent + _NUDGE(draws), room), 1)


def _factors(draws: Draws, product: int, rank: int) -> list[int]:
    """`rank` extents with this product."""
    factors = []
    for _ in range(rank - 1):
        divisors = [n for n in range(1, math.isqrt(product) + 1) if product % n == 0]
        factors.append(divisors[draws.integer(len(divisors) > 1, len(divisors) - 1)])
        product //= factors[-1]
    return [*factors, product]
