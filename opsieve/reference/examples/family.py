"""The calls that are like one example: its axes at other sizes, with other values, layouts and scalars."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from opsieve.case import DType, Tensor
from opsieve.case.dtypes import is_float
from opsieve.case.edits import Layout
from opsieve.errors import require
from opsieve.reference.examples.axes import LEADING, Extent, Pattern, Sizes, elements, flat, nested, shape_at, solved
from opsieve.reference.examples.contents import Contents
from opsieve.reference.sampler import Args, Sampler

_WORKING_ROOM, _MOST_WORKING = 16, 2**19  # for an intermediate: times the room of an input, and in elements
_MOST_PAIRED = 2**23  # the product of any two axes, which a kernel may hold though the reference does not
_USUAL_TURNS, _MOST_LOOPED = 12, 4000  # of a loop in Python: its turns in most cases, and its steps in any
_MOST_LEADING = 3
_BLOCKS = (9, 300)  # lengths that span a few blocks


@dataclass
class Family:
    """Its dicts go by the names that `flat` gives."""

    template: Args  # the example, with a dtype for each tensor
    patterns: dict[str, Pattern]  # of the tensors, and of the integers that are sizes
    sizes: Sizes  # in the example
    contents: dict[str, Contents] = field(default_factory=dict)
    choices: dict[str, Sequence[Any]] = field(default_factory=dict)  # for the other scalars, the example's first
    longest: dict[str, str] = field(default_factory=dict)  # an integer that is the greatest length in a tensor
    optional: Mapping[str, Any] = field(default_factory=dict)  # the arguments that may be left out, with their defaults
    intermediates: Sequence[Pattern] = ()
    loops: dict[str, float] = field(default_factory=dict)  # by axis that Python loops over, the steps of one turn
    least_leading: int = 1

    @cached_property
    def dtypes(self) -> dict[str, DType]:
        """Of the tensors."""
        return {
            name: leaf for name, leaf in flat(self.template).items() if name in self.patterns and type(leaf) is not int
        }

    @cached_property
    def following(self) -> list[str]:
        """The tensors that have the call's float dtype. The others always have their own."""
        first = next(filter(is_float, self.dtypes.values()), None)
        return [name for name, dtype in self.dtypes.items() if first is not None and dtype == first]

    @property
    def description(self) -> str:
        shapes = ", ".join(f'"{name}": "{" ".join(map(str, pattern))}"' for name, pattern in self.patterns.items())
        values = ", ".join(f'"{name}": {contents}' for name, contents in self.contents.items())
        return f"shapes={{{shapes}}}" + f", values={{{values}}}" * bool(values)

    def sample(self, g: Sampler) -> Args:
        sizes, dtype, leaves = self._draw_sizes(g), g.dtype() if self.following else None, flat(self.template)
        for name, pattern in self.patterns.items():
            shape, own = shape_at(pattern, sizes), dtype if name in self.following else self.dtypes.get(name)
            if own is None:
                (leaves[name],) = shape
            else:
                contents = self.contents.get(name)
                leaves[name] = contents.draw(g, shape, own, sizes) if contents else g.tensor(shape, own)
        leaves |= {name: g.choice(options) if g.flag() else options[0] for name, options in self.choices.items()}
        args = nested(self.template, leaves | self._longest(leaves))
        given = g.options(**{name: lambda name=name: args[name] for name in self.optional})
        return {name: value for name, value in (args | given).items() if name in given or name not in self.optional}

    def _longest(self, leaves: Mapping[str, Any]) -> dict[str, int]:
        def lengths(name: str) -> Any:
            return np.diff(leaves[name].array) if self.contents[name].kind == "offsets" else leaves[name].array

        return {name: int(lengths(tensor).max(initial=0)) for name, tensor in self.longest.items()}

    def _draw_sizes(self, g: Sampler) -> Sizes:
        """The generator gives one tensor a shape, and each axis that this leaves open a length."""
        shapes = [self.patterns[name] for name in self.dtypes]
        varying = [pattern for pattern in shapes if any(extent.axes for extent in pattern)]
        is_near, is_lopsided = g.rarely(), g.rarely()
        sizes = self._from_shape(g, g.choice(varying if g.flag() else varying[:1])) if varying else Sizes()
        for axis in [axis for axis in self.sizes if axis not in sizes]:
            having = [pattern for pattern in shapes if any(axis in extent.axes for extent in pattern)]
            if axis == LEADING:
                sizes[axis] = g.shape(self.least_leading, _MOST_LEADING, beside=max(elements(x, sizes) for x in having))
            elif having:
                (sizes[axis],) = g.shape(1, 1, beside=max(elements(pattern, sizes) for pattern in having))
            else:
                sizes[axis] = g.integer(1, 2 * self.sizes[axis]) if g.flag() else g.choice((self.sizes[axis], 1, 2, 3))
        for axis in self.loops:
            sizes[axis] = _capped(sizes[axis], _USUAL_TURNS)
        if is_near:  # a kernel has paths of its own for the sizes that it was written for
            sizes = {axis: sizes[axis] if g.flag() and g.flag() else size for axis, size in self.sizes.items()}
        elif is_lopsided and (axes := [axis for axis in sizes if axis != LEADING]):
            # Any axis may be the one that a kernel walks in blocks, and the others need not be long for that.
            long = g.choice(axes)
            most = min(max(int(_MOST_LOOPED / self.loops.get(long, 1)), _USUAL_TURNS), _BLOCKS[1])
            sizes = {axis: _capped(size, 3) for axis, size in sizes.items()} | {long: g.integer(_BLOCKS[0], most)}
        return self._within(sizes, g.most if is_near or is_lopsided else g.room, is_near)

    def _from_shape(self, g: Sampler, pattern: Pattern) -> Sizes:
        rank, sizes = sum(LEADING not in extent.axes for extent in pattern), Sizes()
        ranks = (rank + self.least_leading, rank + _MOST_LEADING) if rank < len(pattern) else (rank, rank)
        lengths = list(g.shape(*ranks, beside=math.prod(extent.factor for extent in pattern if not extent.axes)))
        for extent in pattern:
            if LEADING in extent.axes:
                sizes[LEADING] = tuple(
                    lengths.pop(0) for _ in range(len(lengths) - len(pattern[pattern.index(extent) + 1 :]))
                )
                continue
            length, unknown = lengths.pop(0), [axis for axis in extent.axes if axis not in sizes]
            sizes |= {axis: g.choice((1, 2, 3, 4, 5, 8, self.sizes[axis])) for axis in unknown[:-1]}
            # A tiny length counts multiples, or a large factor would nearly always come once.
            unit = max(extent._replace(plus=0).at(sizes), 1)
            sizes |= dict.fromkeys(unknown[-1:], length if length < 10 else max(length // unit, 1))
        return sizes

    def _within(self, sizes: Sizes, room: int, keeps_rows: bool) -> Sizes:
        """Halves the longest axes, or the first ones, until each tensor fits or is within four times its least."""
        limited = [(self.patterns[name], room) for name in self.dtypes]
        limited += [(pattern, min(_WORKING_ROOM * room, _MOST_WORKING)) for pattern in self.intermediates]
        limited += [((Extent(1, pair),), _MOST_PAIRED) for pair in itertools.combinations(sizes, 2)]
        for pattern, most in limited:
            while elements(pattern, sizes) > max(most, 4 * elements(pattern, {})):
                lengths = {axis: n for x in pattern for axis in x.axes if (n := int(np.prod(sizes[axis]))) > 1}
                axis = next(iter(lengths)) if keeps_rows else max(lengths, key=lengths.__getitem__)
                sizes[axis] = _capped(sizes[axis], lengths[axis] // 2)
        return sizes

    def sizes_of(self, args: Mapping[str, Any]) -> Sizes:
        """Raises Invalid unless the call is one of this family."""
        leaves, usual = flat({**self.optional, **args}), flat(self.template)
        absent = {name for name in leaves.keys() & self.optional.keys() if leaves[name] is None}
        require(leaves.keys() == usual.keys(), "its arguments are not like the example's")
        for name, leaf in leaves.items():
            if name in self.dtypes and name not in absent:
                require(isinstance(leaf, Tensor), f"{name} must be a tensor")
                like = leaves[self.following[0]] if name in self.following else None
                require(leaf.dtype == getattr(like, "dtype", self.dtypes[name]), f"{name} has another dtype")
                require(is_float(leaf.dtype) == is_float(self.dtypes[name]), f"{name} has another dtype")
            elif name in self.patterns or name in self.longest:
                require(name in absent or (type(leaf) is int and leaf >= 0), f"{name} must be a size")
            else:
                allowed = [*self.choices.get(name, [usual[name]]), *[self.optional.get(name)] * (name in self.optional)]
                require(any(repr(leaf) == repr(each) for each in allowed), f"{name} is not like the example's")
        present = {name: leaves[name] for name in self.patterns if name not in absent}
        sizes = solved((self.patterns[name], getattr(leaf, "shape", [leaf])) for name, leaf in present.items())
        require(len(sizes.get(LEADING, [1])) >= self.least_leading, "it has too few axes")
        for name in self.contents.keys() - absent:
            require(self.contents[name].holds(leaves[name].values, sizes), f"{name} must hold {self.contents[name]}")
        require(all(leaves[name] == n for name, n in self._longest(leaves).items()), "a greatest length is wrong")
        return sizes

    def smaller(self, args: Args) -> Iterator[Args]:
        """With one axis shorter, cut from either end."""
        sizes, leaves = self.sizes_of(args), flat(args)
        for axis, size in sorted(sizes.items(), key=lambda pair: -np.prod(pair[1])):
            for shorter in _shorter_shapes(size) if axis == LEADING else shorter_lengths(size):
                for from_end in (False, True):
                    cut = {
                        name: self._cut(name, leaf, sizes | {axis: shorter}, from_end) for name, leaf in leaves.items()
                    }
                    yield nested(args, cut | self._longest(cut))

    def _cut(self, name: str, leaf: Any, sizes: Sizes, from_end: bool) -> Any:
        if name not in self.patterns or leaf is None:
            return leaf
        shape = shape_at(self.patterns[name], sizes)
        if not isinstance(leaf, Tensor):
            return shape[0]
        values = corner(leaf, shape, from_end)
        values = self.contents[name].repaired(values, sizes) if name in self.contents else values
        return (Layout.of(leaf) if len(shape) == leaf.ndim else Layout()).lay_out(values)


def corner(tensor: Tensor, shape: Sequence[int], from_end: bool) -> Any:
    values = tensor.array
    if len(shape) == tensor.ndim:
        values = values[
            (
                *(slice(max(n - m, 0), n) if from_end else slice(m) for n, m in zip(tensor.shape, shape, strict=True)),
                ...,
            )
        ]
    return np.resize(values, shape) if values.size else np.ones(shape, tensor.dtype)


def shorter_lengths(length: int) -> list[int]:
    """The least first. Limits lie just past powers of two."""
    edges = [2**power + 1 for power in range(length.bit_length())]
    return sorted(
        {n for n in (1, *edges, length // 2, length * 3 // 4, length - 2, length - 1) if 0 < n < length}
        | ({1} if not length else set())
    )


def _shorter_shapes(shape: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    yield from [(math.prod(shape),)] * (len(shape) > 1) + [()] * (shape == (1,))
    for axis, length in enumerate(shape):
        yield from ((*shape[:axis], shorter, *shape[axis + 1 :]) for shorter in shorter_lengths(length))


def _capped(size: Any, most: int) -> Any:
    if not isinstance(size, tuple):
        return min(size, max(most, 1))
    while math.prod(size) > max(most, 1):
        size = tuple(n // 2 if axis == size.index(max(size)) else n for axis, n in enumerate(size))
    return size
