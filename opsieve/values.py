"""What a tensor may hold, for the `values` of a reference that is written in torch.

A limit is a number, or is written in the names of `shapes`, as in "v" or "pages*size".
"""

from collections.abc import Iterable

from opsieve.errors import UsageError
from opsieve.reference.examples.axes import Extent
from opsieve.reference.examples.contents import Contents

__all__ = ["between", "index", "lengths", "offsets", "parts", "table"]


def between(low: float, high: float) -> Contents:
    """Finite values, with both ends included."""
    if not low <= high:
        raise UsageError(f"between takes the least and the greatest value, not {low!r} and {high!r}")
    return Contents("between", least=low, most=high)


def index(below: int | str, also: Iterable[int] = ()) -> Contents:
    """Positions from 0, with repeats. `also` are values with a meaning of their own, such as torch's ignore_index."""
    return Contents("index", Extent.read(below), tuple(also))


def table(below: int | str, also: Iterable[int] = ()) -> Contents:
    """Positions from 0 that are all different, such as the pages of a block table."""
    return Contents("table", Extent.read(below), tuple(also))


def lengths(most: int | str, least: int = 0) -> Contents:
    return Contents("lengths", Extent.read(most), least=least)


def offsets(total: int | str, least: int = 0) -> Contents:
    """Where each segment starts, from 0, and then the total. `least` is the least length of a segment."""
    return Contents("offsets", Extent.read(total), least=least)


def parts(total: int | str, least: int = 0) -> Contents:
    """Lengths that add up to the total."""
    return Contents("parts", Extent.read(total), least=least)
