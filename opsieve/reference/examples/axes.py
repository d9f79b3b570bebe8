"""Shapes in terms of named axes, such as "... h 2*d" or "b+1"."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from opsieve.errors import UsageError, require

LEADING = "..."  # any number of axes. Its size is a tuple

Sizes = dict[str, Any]

_TERM = re.compile(r"(\w+(?:\*\w+)*)(?:\+(\d+))?", re.ASCII)


class Extent(NamedTuple):
    """A whole number times some axes, plus another."""

    factor: int = 1
    axes: tuple[str, ...] = ()
    plus: int = 0

    @classmethod
    def read(cls, text: object) -> Self:
        if text == LEADING:
            return cls(1, (LEADING,))
        if not (match := _TERM.fullmatch(str(text).replace(" ", ""))):
            raise UsageError(f"{text!r} is no axis: write a name, a number, or a product such as 2*d or h*d+1")
        parts = match[1].split("*")
        names = tuple(part for part in parts if not part.isdigit())
        return cls(math.prod(int(part) for part in parts if part.isdigit()), names, int(match[2] or 0))

    def __str__(self) -> str:
        product = "*".join([str(self.factor)] * (self.factor != 1 or not self.axes) + list(self.axes))
        return product + f"+{self.plus}" * bool(self.plus)

    def at(self, sizes: Sizes) -> int:
        """An axis that has no size yet counts as one."""
        given = (math.prod(sizes.get(axis, ())) if axis == LEADING else sizes.get(axis, 1) for axis in self.axes)
        return int(self.factor * math.prod(given) + self.plus)


Pattern = tuple[Extent, ...]


def read_pattern(text: object) -> Pattern:
    """As einops and jaxtyping write it: "(h d)" is a product, and "*batch" is any number of axes."""
    if not isinstance(text, str):
        raise UsageError(f'a shape is a string such as "... d", not {text!r}')
    text = re.sub(r"\(([^()]*)\)", lambda group: "*".join(group[1].split()), text)
    pattern = tuple(Extent.read(LEADING if re.fullmatch(r"\*\w+", word) else word) for word in text.split())
    if sum(LEADING in extent.axes for extent in pattern) > 1:
        raise UsageError(f"{text!r} has {LEADING} twice")
    return pattern


def shape_at(pattern: Pattern, sizes: Sizes) -> tuple[int, ...]:
    return tuple(n for x in pattern for n in (sizes.get(LEADING, ()) if LEADING in x.axes else [x.at(sizes)]))


def elements(pattern: Iterable[Extent], sizes: Sizes) -> int:
    return math.prod(max(extent.at(sizes), 1) for extent in pattern)


def solved(pairs: Iterable[tuple[Pattern, Sequence[int]]]) -> Sizes:
    """The sizes under which the patterns have these shapes. Raises Invalid if there are none."""
    sizes, equations = Sizes(), list[tuple[Extent, int]]()
    for pattern, shape in pairs:
        if (leading := Extent(1, (LEADING,))) in pattern:
            start, count = pattern.index(leading), len(shape) - len(pattern) + 1
            own = tuple(shape[start : start + count])
            require(count >= 0 and sizes.setdefault(LEADING, own) == own, "the leading axes differ")
            pattern, shape = pattern[:start] + pattern[start + 1 :], (*shape[:start], *shape[start + count :])
        require(len(pattern) == len(shape), "a tensor has another rank than its shape says")
        equations += zip(pattern, shape, strict=True)
    for extent, length in equations:
        if len(extent.axes) == 1 and length:
            sizes.setdefault(extent.axes[0], (length - extent.plus) // extent.factor)
    while unsolved := [(x, n) for x, n in equations if not all(map(sizes.__contains__, x.axes))]:
        waiting = [(x, n, [axis for axis in x.axes if axis not in sizes]) for x, n in unsolved]
        # A product that is zero says little of its factors, so it waits.
        extent, length, unknown = min(waiting, key=lambda each: (len(each[2]) > 1, not each[1], len(each[2])))
        sizes[unknown[0]] = (length - extent.plus) // (extent._replace(plus=0).at(sizes) or 1)
    require(all(extent.at(sizes) == length for extent, length in equations), "the shapes do not fit together")
    return sizes


def flat(args: Mapping[str, Any]) -> dict[str, Any]:
    """With each item of a tuple under a name of its own, such as sizes[0]."""
    leaves: dict[str, Any] = {}
    for name, value in args.items():
        is_tuple = isinstance(value, tuple) and value
        leaves |= flat({f"{name}[{place}]": item for place, item in enumerate(value)}) if is_tuple else {name: value}
    return leaves


def nested(like: Mapping[str, Any], leaves: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `flat`."""

    def filled(name: str, value: Any) -> Any:
        is_tuple = isinstance(value, tuple) and value
        return tuple(filled(f"{name}[{k}]", item) for k, item in enumerate(value)) if is_tuple else leaves[name]

    return {name: filled(name, value) for name, value in like.items()}
