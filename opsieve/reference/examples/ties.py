"""Finds which axes of an example are tied, which are multiples of others and which are free.

An axis is a least set of extents that the reference lets change together. Each one found is moved to a prime of its
own, so that no later equality or divisibility is an accident.
"""

import itertools
import math
import string
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from opsieve.case.dtypes import is_float
from opsieve.errors import Invalid, UsageError
from opsieve.reference.examples.axes import LEADING, Extent, Pattern, Sizes, solved
from opsieve.reference.examples.probing import Prober, are_close

_MOST_PROBES = 6000
_SHRUNK_FROM = 24  # the length past which small primes are tried first, which makes later probes cheap
_PRIMES = [n for n in range(3, 200) if all(n % k for k in range(2, n))]
_DIMS = ("dim", "dims", "axis", "axes")

Place = tuple[str, int]  # an argument and its axis. An integer counts as a shape of one axis


def _kept_equal(prober: Prober, places: Sequence[Place]) -> dict[Place, list[Place]]:
    """By the first of each, the extents that stay equal though the reference may not insist.

    Where indices or offsets pick the rows, it never compares the tensors that it picks from.
    """
    tensors, totals = prober.tensors, {each[1:] for each in prober.segments.values()}
    groups: dict[object, list[Place]] = {}
    for name, axis in places if prober.integers() else ():
        if name in tensors and is_float(tensors[name].dtype):
            shape = tensors[name].shape
            is_total = len(totals) == 1 and any((axis, shape[axis]) == (k, tensors[x].shape[k]) for x, k in totals)
            groups.setdefault("total" if is_total else (shape, axis), []).append((name, axis))
    return {first: rest for first, *rest in groups.values()}


class Ties:
    def __init__(self, prober: Prober, declared: Mapping[str, Pattern], held: Collection[str]) -> None:
        """`held` names the arguments whose sizes must stay as they are."""
        self._prober, self._declared = prober, declared
        shapes: dict[str, Sequence[int]] = {name: tensor.shape for name, tensor in prober.tensors.items()}
        for name, leaf in prober.leaves.items():
            if name in declared or (type(leaf) is int and leaf > 1 and name.partition("[")[0] not in (*_DIMS, *held)):
                shapes.setdefault(name, [leaf])
        self.patterns: dict[str, Pattern] = {name: tuple(map(Extent, shape)) for name, shape in shapes.items()}
        for name, (kind, *_) in prober.segments.items():
            self.patterns[name] = (Extent(shapes[name][0] - 1, (), 1),) if kind == "offsets" else self.patterns[name]
        self._free = [(k, axis) for k in shapes if k not in (*declared, *held) for axis in range(len(shapes[k]))]
        self._followers = _kept_equal(prober, self._free)
        self._free = [place for place in self._free if not any(place in each for each in self._followers.values())]
        self.sizes, self.example, self.least_leading = Sizes(), Sizes(), 1
        self._take_declared(shapes)
        self._find_batch_of_one()
        for both_ways in (True, False):
            for classes in (self._equal_extents, lambda: [self._open()]):
                while any(self._splits(places, both_ways) for places in classes()):
                    pass
        self._join_leading()

    def _extent(self, place: Place) -> Extent:
        return self.patterns[place[0]][place[1]]

    def _open(self) -> list[Place]:
        return [place for place in self._free if self._extent(place).factor > 1]

    def _equal_extents(self) -> list[list[Place]]:
        lengths = sorted({self._extent(place).factor for place in self._open()}, reverse=True)
        return [[place for place in self._open() if self._extent(place).factor == length] for length in lengths]

    def _subsets(self, places: Sequence[Place], least: int = 1) -> Iterator[tuple[Place, ...]]:
        subsets = (each for count in range(least, len(places) + 1) for each in itertools.combinations(places, count))
        return itertools.takewhile(lambda _: self._prober.count < _MOST_PROBES, subsets)

    def _with_axis(self, places: Iterable[Place], axis: str, length: int) -> dict[str, Pattern]:
        patterns = {name: list(pattern) for name, pattern in self.patterns.items()}
        for name, place in (each for leader in places for each in (leader, *self._followers.get(leader, ()))):
            factor, axes, plus = patterns[name][place]
            patterns[name][place] = Extent(factor // length, (*axes, axis), plus)
        return {name: tuple(pattern) for name, pattern in patterns.items()}

    def _takes(self, patterns: Mapping[str, Pattern], axis: str, length: int) -> bool:
        return self._prober.outputs(patterns, self.sizes | {axis: length}) is not None

    def _splits(self, places: Sequence[Place], both_ways: bool) -> bool:
        """Makes an axis of the first few of these that can change together."""
        for subset in self._subsets(places):
            common = math.gcd(*(self._extent(place).factor for place in subset))
            axis = self._name(subset, common)
            whole = self._with_axis(subset, axis, common)
            if common > 1 and (self._takes(whole, axis, 2 * common) or self._takes(whole, axis, common // 2)):
                for length in (n for n in range(common, 1, -1) if common % n == 0):
                    if self._adopts(subset, self._name(subset, length), length, both_ways):
                        return True
        return False

    def _adopts(self, places: Sequence[Place], axis: str, length: int, both_ways: bool = True) -> bool:
        """A reference may ignore the end of one tensor that is too long. Only a true axis can also be shorter."""
        patterns, unused = self._with_axis(places, axis, length), [p for p in _PRIMES if p not in self.sizes.values()]
        above = [p for p in unused if p > length][:2] or [length + 1, length + 3]
        attempts = [[*unused[1:3], above[0]]] * (length > _SHRUNK_FROM) + [[*above, max(length - 1, 1)]]
        if not both_ways:
            attempts = [above, [max(length - 1, 1), max(length // 2, 1)]]
        for lengths in attempts:
            if all(self._takes(patterns, axis, each) for each in lengths):
                self.patterns, self.sizes[axis], self.example[axis] = patterns, lengths[0], length
                return True
        return False

    def _name(self, places: Sequence[Place], length: int) -> str:
        """That of an integer argument which is this very axis, or else a letter."""
        own = (name for name, axis in places if self._prober.leaves[name] == length and name.isidentifier())
        letters = (letter * count for count in itertools.count(1) for letter in string.ascii_lowercase)
        return next(name for name in itertools.chain(own, letters) if name not in self.sizes)

    def _take_declared(self, shapes: Mapping[str, Sequence[int]]) -> None:
        """Each declared axis takes along those extents of the other arguments that must change with it."""
        try:
            sizes = solved((pattern, shapes[name]) for name, pattern in self._declared.items())
        except Invalid as error:
            raise UsageError(f"the example does not fit `shapes`: {error}") from None
        leading = sizes.pop(LEADING, ())
        self._leading = [f"{LEADING}{place}" for place in range(len(leading))]
        spread = tuple(Extent(1, (axis,)) for axis in self._leading)
        for name, pattern in self._declared.items():
            self.patterns[name] = tuple(y for x in pattern for y in (spread if LEADING in x.axes else [x]))
        self.sizes = dict(zip(self._leading, leading, strict=True)) | sizes
        self.example = dict(self.sizes)
        for axis, length in self.example.items():
            places = [place for place in self._free if length and self._extent(place).factor % length == 0]
            places = [place for place in places if length > 1 or self._extent(place) == Extent()]
            any(self._adopts(subset, axis, length) for subset in self._subsets(places, 0))

    def _find_batch_of_one(self) -> None:
        """Another extent of one is left alone, since the reference would broadcast it whether or not a kernel does."""
        tensors = self._prober.tensors
        if (first := next(iter(tensors.values()), None)) and first.shape[:1] == (1,):
            ones = [place for place in self._free if place[1] == 0 and self._extent(place)[:2] == (1, ())]
            alike = [place for place in ones if place[0] in tensors and tensors[place[0]].shape == first.shape]
            any(places and self._adopts(places, self._name(places, 1), 1) for places in (alike, ones))

    def _join_leading(self) -> None:
        """Axes at the front that only number the items can be any number of axes, if the reference takes that."""
        first = next(iter(self.patterns.values()), ())
        declared = [name for name, pattern in self._declared.items() if Extent.read(LEADING) in pattern]
        if declared:
            self._replace_leading(self._leading, self._joined(self._leading) | {k: self._declared[k] for k in declared})
            self.least_leading = int(self._prober.outputs(self.patterns, self.sizes | {LEADING: ()}) is None)
            return
        for count in range(len(first) if not self._declared else 0, 0, -1):
            axes = [x.axes[0] for x in first[:count] if x == Extent(1, x.axes[:1]) and x.axes]
            patterns = self._joined(axes)
            if len(axes) < count or any(axis in x.axes for axis in axes for each in patterns.values() for x in each):
                continue
            sizes = self.sizes | dict.fromkeys(axes, 1)
            usual = self._prober.outputs(self.patterns, sizes | {axes[0]: 6})
            shapes = (6,), (2, 3), (3, 1, 2)
            if all(are_close(usual, self._prober.outputs(patterns, sizes | {LEADING: x}), 2**-6) for x in shapes):
                alone = self._prober.outputs(patterns, sizes | {LEADING: ()})
                self.least_leading = int(not are_close(self._prober.outputs(self.patterns, sizes), alone, 2**-6))
                self._replace_leading(axes, patterns)
                return

    def _joined(self, axes: Sequence[str]) -> dict[str, Pattern]:
        run, tensors = tuple(Extent(1, (axis,)) for axis in axes), self._prober.tensors
        return {
            name: (Extent.read(LEADING), *pattern[len(run) :])
            if run and name in tensors and pattern[: len(run)] == run
            else pattern
            for name, pattern in self.patterns.items()
        }

    def _replace_leading(self, axes: Sequence[str], patterns: dict[str, Pattern]) -> None:
        if unjoined := [k for k, pattern in patterns.items() if any(axis in x.axes for x in pattern for axis in axes)]:
            raise UsageError(f"{unjoined[0]} depends on the axes of {LEADING}, so it needs an entry in `shapes`")
        self.patterns = patterns
        for sizes in (self.sizes, self.example):
            sizes[LEADING] = tuple(sizes.pop(axis) for axis in axes)
