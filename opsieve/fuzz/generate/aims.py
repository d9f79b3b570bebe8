"""Aims some cases of a run at the faults that need several rare things at once.

Chance seldom gives a long axis, a 16-bit dtype, a keyword and a NaN to one case. So the aimed cases are the rows of an
orthogonal array of strength three: in each 125 of them, any three factors meet at every combination of their levels.
Most have one long axis. The others are tiled: several axes fill whole tiles, as the fast paths for models demand.
"""

import functools
import random
from typing import NamedTuple

LEVELS = 5  # of each factor; a prime, as the construction needs
_ROWS = LEVELS**3
_EARLY, _EARLY_ONE_IN, _LATER_ONE_IN = 1000, 4, 25  # cases. Aimed ones are long, so a long run has fewer

_SCRAMBLE = 2_654_435_761  # Knuth's multiplicative hash


class Aim(NamedTuple):
    """A level of each factor. The generator says what a level means."""

    size: int
    dtype: int
    layout: int
    keywords: int
    values: int
    turn: int  # counts the aims of this size, so that the axes take turns at being long
    is_tiled: bool = False


def aim_of(seed: str, index: int) -> Aim | None:
    """None for the cases that are left to chance."""
    one_in = _EARLY_ONE_IN if index < _EARLY else _LATER_ONE_IN
    # Its place in each few cases varies, since a runtime's trials take turns by the index too.
    place = (index + 1 + (index // one_in * _SCRAMBLE >> 16)) % one_in
    number = min(index, _EARLY) // _EARLY_ONE_IN + max(index - _EARLY, 0) // _LATER_ONE_IN
    if place == 0:
        return _row(seed, number)
    if place == 1 and number % 2:  # half as many
        return _row(f"{seed} tiled", number // 2)._replace(is_tiled=True)
    return None


def _row(seed: str, number: int) -> Aim:
    a, b = number // LEVELS**2 % LEVELS, number // LEVELS % LEVELS
    c = (number + b) % LEVELS
    # Three values of a quadratic determine it, so any three factors take each triple of levels in one row.
    orders = _orders(f"{seed} {number // _ROWS}")
    dtype, layout, keywords, values = (order[(a * x * x + b * x + c) % LEVELS] for x, order in enumerate(orders, 1))
    return Aim(c, dtype, layout, keywords, values, number // LEVELS)


@functools.lru_cache(1024)
def _orders(seed: str) -> list[list[int]]:
    """Levels are renamed for each pass, so that other combinations of four and five come up."""
    draw = random.Random(seed).random
    return [sorted(range(LEVELS), key=lambda _: draw()) for _ in range(4)]
