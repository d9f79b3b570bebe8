"""Shapes worth trying: mostly tiny, and regularly at the edges where tiles and blocks end."""

import math

from opsieve.fuzz.draws import Draws, Odds
from opsieve.reference.shapes import Shape

TINY = 0  # stands for a case in which every extent is small, and no tensor passes 256 elements
SIZES = {
    "small": Odds((TINY, 70), (256, 30)),
    "mixed": Odds((TINY, 64), (256, 18), (2**12, 15), (2**17, 3)),
}

_RANK = Odds((1, 26), (2, 30), (3, 20), (0, 5), (4, 10), (5, 5), (6, 4))
_EXTENT = Odds((1, 22), (2, 28), (3, 21), (4, 11), (5, 7), (6, 2), (7, 3), (8, 2), (9, 2), (0, 2))
_EDGE = Odds(("power of two", 50), ("tile multiple", 22), ("model width", 8), ("any", 20))
_NUDGE = Odds((0, 4), (1, 4), (-1, 3))
_SPREAD = Odds(("one axis", 60), ("a product", 20), ("several axes", 20))
_TILES = (4, 8, 16, 32, 64, 128, 256, 1024)
_MODEL_WIDTHS = (80, 96, 192, 384, 768, 1000, 1280, 1536, 3072, 5120, 11008, 14336, 32000, 50257, 128256)


def draw_shape(draws: Draws, size: int, min_rank: int, max_rank: int, least: int, beside: int) -> Shape:
    room = max((size or 256) // max(beside, 1), 1)
    rank = _RANK(draws) if min_rank < max_rank else min_rank
    if not min_rank <= rank <= max_rank:
        rank = min_rank + rank % (max_rank - min_rank + 1)
    extents: list[int] = []
    if size != TINY and rank:
        spread = _SPREAD(draws)
        extents = [_edge(draws, math.isqrt(room) * 2 if spread == "several axes" and rank > 1 else room, room)]
        if spread == "a product" and rank > 1:
            extents = _factors(draws, extents[0], rank)
        elif spread == "several axes" and rank > 1:
            extents.append(_edge(draws, room // extents[0], room // extents[0]))
    while len(extents) < rank:
        extents.append(min(max(_EXTENT(draws), least), max(room // math.prod(n or 1 for n in extents), 1)))
    return tuple(extents.pop(draws.integer(0, left - 1)) if left > 1 else extents[0] for left in range(rank, 0, -1))


def _edge(draws: Draws, aim: int, room: int) -> int:
    """An extent of at most `room`, from the octaves just under `aim`, where a kernel's code paths change."""
    top = max(aim, 1).bit_length() - 1
    scale = 1 << draws.integer(max(top - 5, min(top, 2)), top)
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
