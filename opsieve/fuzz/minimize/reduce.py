"""The structural reducer: works on the case itself, so it also serves cases that no sampler made."""

import functools
from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np

from opsieve.case import Case
from opsieve.fuzz.minimize import calls, forms, shapes, values
from opsieve.fuzz.minimize.redraw import smaller_redrawn
from opsieve.fuzz.minimize.search import Search
from opsieve.reference.edits import miniature

Move = Callable[[Case], Iterator[Case]]

# Forms and values go before sizes: in a tiny case, a fault may show only with the odd value it came with.
_MOVES: list[Move] = [
    calls.fewer_calls,
    shapes.shorter_axes,
    forms.plainer_layouts,
    forms.plainer_arguments,
    forms.plainer_dtypes,
    values.plainer_tensors,
    shapes.cuts,
    shapes.squeezes,
    shapes.merges,
    shapes.growths,
]
_REFILLED: tuple[Move, ...] = (forms.plainer_layouts, forms.plainer_arguments, forms.plainer_dtypes, shapes.growths)


def reduce(search: Search, frugal: bool = False) -> None:
    """Applies the moves until none gives a simpler failing case. `frugal` is for where each new shape is a compile."""
    cuts = functools.partial(shapes.cuts, lengths=search.lengths, frugal=frugal)
    moves = [cuts if move is shapes.cuts else move for move in _MOVES]
    with np.errstate(all="ignore"):
        while (
            _sweep(search, moves)
            or _sweep(search, [values.plainer_elements])
            or _with_other_values(search)
            or (not frugal and any(map(search.offer, smaller_redrawn(search.best))))
        ):
            pass


def _sweep(search: Search, moves: list[Move]) -> bool:
    before = search.best
    for move in moves:
        while any(map(search.offer, move(search.best))):
            pass
    return search.best is not before


def _with_other_values(search: Search) -> bool:
    """A feature or a size can look needed only because the values at hand hide the fault without it. Tries others."""
    candidates = (candidate for move in _REFILLED for candidate in move(search.best)) if search.features else ()
    shedding = (candidate for candidate in candidates if search.sheds(candidate))
    is_long = any(tensor.size > 8 for tensor in search.best.tensors)
    shorter = [miniature(search.best, most) for most in (2, 4, 7)] if is_long else []
    return any(search.offer(refilled) for case in chain(shedding, shorter) for refilled in values.refills(case))
