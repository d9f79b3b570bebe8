"""An op's sampler asks for the valid parts of a call, and the generator answers with interesting ones."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from opsieve.backends.contract import Constraints
from opsieve.case import Call, Case, Shape, Storage, Tensor, dtypes
from opsieve.case.dtypes import DType, Scalar
from opsieve.case.storage import HUGE, MAX_HUGE, PERIOD
from opsieve.errors import Invalid
from opsieve.fuzz.generate import sizes
from opsieve.fuzz.generate.aims import Aim
from opsieve.fuzz.generate.draws import Draws, WeightedChoice
from opsieve.fuzz.generate.layouts import AIMED_LAYOUTS, INDEX_LAYOUTS, TILED_LAYOUTS, Block, draw_layout
from opsieve.fuzz.generate.sizes import AIMED_TILES, CLIFFS, MOST, RAGGED, SIZES
from opsieve.fuzz.generate.values import (
    AIMED_SPRINKLES,
    FAMILIES,
    MOSTLY_EXACT,
    ONE_SIGNED,
    TELLING,
    draw_edge,
    draw_recipe,
    draw_scalar,
    draw_telling,
    repeating,
    summable,
    with_outlier,
)
from opsieve.reference.large.parts import has_parts
from opsieve.reference.op import Op
from opsieve.reference.sampler import ANY, Args, Domain

T = TypeVar("T")

_LEAST_HUGE_SHAPE = 65_535
_MOST_HELD = 4096  # values that a huge case may list, to keep its file small
_MOST_BESIDE_HUGE_SHAPE = 4
_LEAST_LONG = 4096  # elements, from where chance seldom puts an extreme at the end
_MOST_FALLING = 2**14  # elements; no recipe makes them, so they are listed

_RARELY = WeightedChoice((False, 7), (True, 1))
_SOMETIMES = WeightedChoice((False, 3), (True, 1))
_OFTEN = WeightedChoice((False, 2), (True, 3))
# Calls differ in how many keywords they get: fast paths need all of them plain, and some faults several at once.
_KEYWORDS = WeightedChoice((_SOMETIMES, 1), (_OFTEN, 2), (WeightedChoice((False, 1), (True, 7)), 1))
_NEVER, _ALWAYS = WeightedChoice((False, 1)), WeightedChoice((True, 1))
_AIMED_KEYWORDS = _NEVER, _OFTEN, _ALWAYS, _ALWAYS, _ALWAYS  # by level
_TILED_KEYWORDS = _NEVER, _SOMETIMES, _OFTEN, _OFTEN, _ALWAYS
_FLAGS_TURNED = 3  # the level from which flags are mostly not at their defaults
_AIMED_DTYPES = (  # by level; the last has all the others
    (dtypes.FLOAT32,),
    (dtypes.FLOAT16,),
    (dtypes.BFLOAT16,),
    (dtypes.INT32, dtypes.INT64),
)
_TILED_DTYPES = (*_AIMED_DTYPES[:3], (dtypes.FLOAT16, dtypes.BFLOAT16))  # which matrix units take
_LATER_SHAPE = WeightedChoice((False, 4), (True, 1))
_WORKLOAD = WeightedChoice((False, 2), (True, 1))
_ALIASED = WeightedChoice((False, 19), (True, 1))
_BROADCAST = WeightedChoice(("same", 55), ("some axes", 25), ("fewer axes", 10), ("both", 10))
# Sorting puts an extreme at one end, and makes runs of ties, of masked places and of special values.
_ORDER = WeightedChoice(("", 89), ("rising", 7), ("falling", 4))
_NUMBER = WeightedChoice((dtypes.INT64, 4), (dtypes.FLOAT32, 4), (dtypes.FLOAT64, 1), (dtypes.BOOL, 1))


@functools.cache
def _allowed(among: tuple[DType, ...], drawn: frozenset[DType]) -> Sequence[DType]:
    """Where a sampler offers the usual floats or integers, it offers the rare ones of that kind too."""
    rare = dtypes.UNSIGNED * (dtypes.INT16 in among) + dtypes.FLOAT8S * (dtypes.BFLOAT16 in among)
    return tuple(dtype for dtype in dict.fromkeys((*among, *rare)) if dtype in drawn)


def _aimed_dtypes(aim: Aim | None, allowed: Sequence[DType]) -> Sequence[DType]:
    if not aim:
        return allowed
    levels = _TILED_DTYPES if aim.is_tiled else _AIMED_DTYPES
    others = [dtype for dtype in allowed if not any(dtype in level for level in levels)]
    return [dtype for dtype in (*levels, others)[aim.dtype] if dtype in allowed] or allowed


class Generator:
    """The `Sampler` for one call."""

    def __init__(
        self,
        draws: Draws,
        op: Op,
        takes: Constraints,
        size: str,
        attempt: int = 0,
        own: Draws | None = None,
        exact: bool = False,
        resize: bool = False,
        aim: Aim | None = None,
    ) -> None:
        """With `own`, `draws` decide only what a compile depends on, and `own` the rest.

        `exact` favours floats whose arithmetic needs no rounding. With `resize`, `own` changes extents too, and equal
        ones stay equal. `aim` settles what would otherwise be left to chance.
        """
        self._own, self._values = own, own or draws
        self._resized: dict[int, int] | None = {} if resize else None
        self._draws, self._op, self._takes, self._attempt = draws, op, takes, attempt
        if aim and aim.is_tiled and size == "huge":
            aim = None
        self._size, self._is_huge, self._aim = SIZES[size](draws), size == "huge", aim
        self._tile = AIMED_TILES[size][aim.size] if aim and aim.is_tiled else 0
        self._ragged = itertools.cycle(RAGGED(draws) if self._tile else ())
        self._cliff = CLIFFS[size][aim.size] if aim and not self._is_huge and not self._tile else 0
        self._long: Shape = ()  # the shape with an axis at that cliff, once drawn
        if self._cliff or self._tile:
            self._size = min(4 * (self._cliff or self._tile**2), MOST[size])
        self.room, self.most = self._size or MOST["small"], MOST[size]
        self._draw_shape = sizes.draw_workload if _WORKLOAD(draws) and self._size > MOST["small"] else sizes.draw_shape
        self._huge_size = 0  # its elements, once drawn
        # Whether the huge shape, or the long axis, goes to a later argument, such as indices or a filter.
        if self._is_huge:
            self._defers = attempt % 2 == 1 if aim else _SOMETIMES(draws)
        else:
            self._defers = bool(self._cliff) and _LATER_SHAPE(draws)
        self._has_shape = False
        self._layouts: dict[Shape, Block] = {}
        keywords = _TILED_KEYWORDS if self._tile else _AIMED_KEYWORDS
        self._fixed, self._keywords = dict(takes.fixed), keywords[aim.keywords] if aim else _KEYWORDS(draws)
        self._extents = [extents for extents in takes.extents if extents.argument in ("", *op.main[:1])]
        self._ranks = next((allowed for name, allowed in takes.ranks if name in op.main), ())
        self._drawn = takes.drawn(op)
        self._dtype = self.choice(_aimed_dtypes(aim, self.allowed(op.dtypes)))
        self._families = MOSTLY_EXACT if (exact and dtypes.is_float(self._dtype)) or aim else FAMILIES
        if aim and self._is_huge:
            self._families = ONE_SIGNED
        self._family = self._families(self._values)
        self._tensors: list[Tensor] = []  # those with free values, which a later one may alias
        self._sources: list[Tensor | Scalar] = []  # whatever a later value may echo

    def call(self) -> Call:
        args = self._op.sample(self)
        if self._cliff and self._defers and not self._long:  # there was no later shape
            self._defers, self._layouts, self._tensors, self._sources = False, {}, [], []
            args = self._op.sample(self)
        return Call(self._op.name, self._op.ordered(args))

    def has_huge_input(self, case: Case) -> bool:
        """Whether the huge shape went into an input, and not only into the result, if there is any input."""
        least = 2**24 + 1 if self._aim else HUGE + 1 if self._huge_size > HUGE else _LEAST_HUGE_SHAPE
        return max((tensor.size for tensor in case.tensors), default=self._huge_size) >= least

    def integer(self, low: int, high: int) -> int:
        if high - low > 3 and _SOMETIMES(self._draws):
            return self.choice((low, low + 1, high - 1, high))
        if high - low > 32 and self.flag():  # an even draw would hardly ever be small beside a long axis
            return low + sizes.draw_count(self._draws, high - low)
        return self._draws.integer(low, high)

    def choice(self, options: Sequence[T]) -> T:
        return options[self._draws.integer(0, len(options) - 1)]

    def flag(self) -> bool:
        return self._draws.integer(0, 1) == 1

    def rarely(self) -> bool:
        return _RARELY(self._draws)

    def options(self, **draws: Callable[[], Any]) -> Args:
        given = filter(self._gives, draws)
        return {name: self._fixed[name] if name in self._fixed else self._option(name, draws[name]) for name in given}

    def _option(self, name: str, draw: Callable[[], Any]) -> Any:
        if self._aim and self._aim.keywords >= _FLAGS_TURNED and draw == self.flag and not self.rarely():
            return not self._op.defaults.get(name)
        return draw()

    def _gives(self, keyword: str) -> bool:
        if keyword in self._fixed or keyword in self._takes.present:
            return True
        # A `dtype` keyword hides the usual result dtype and the input dtype's own arithmetic, so it is rarer.
        return keyword not in self._takes.absent and (_SOMETIMES if keyword == "dtype" else self._keywords)(self._draws)

    def allowed(self, among: Sequence[DType]) -> Sequence[DType]:
        return list(_allowed(tuple(among), self._drawn))

    def dtype(self, among: Sequence[DType] | None = None) -> DType:
        allowed = _allowed(tuple(among or self._op.dtypes), self._drawn)
        if self._dtype in allowed and not (self._takes.mixed_dtypes and _SOMETIMES(self._draws)):
            return self._dtype
        return self.choice(allowed)

    def shape(self, min_rank: int = 0, max_rank: int = 6, *, least: int = 0, beside: int = 1) -> Shape:
        takes, least = self._takes, max(least, int(not self._takes.empty or self._is_huge))
        ranks = [rank for rank in self._ranks if min_rank <= rank]
        # Every other attempt goes without, for the samplers that add or merge axes.
        if self._attempt % 2 == 0 and (ranks := [rank for rank in ranks if rank <= max_rank or max_rank == 6]):
            min_rank = max_rank = self.choice(ranks)
        elif self._extents:
            min_rank = min(max(min_rank, *(-extents.axis for extents in self._extents)), max_rank)
        is_due = not self._defers or (self._has_shape and beside <= _MOST_BESIDE_HUGE_SHAPE)
        is_later, self._has_shape = self._has_shape, True
        if self._is_huge and not self._huge_size and is_due:
            in_parts = has_parts(self._op) and not self._defers
            if self._aim:
                shape = sizes.draw_past_float32(self._draws, self._aim.size % 2 == 0, in_parts, min_rank, max_rank)
            else:
                shape = sizes.draw_huge_shape(self._draws, self._dtype.itemsize, in_parts, min_rank, max_rank)
            self._huge_size = math.prod(shape)
            return self._snapped(shape, 2 * self._huge_size)
        if self._huge_size:
            beside = max(beside * 64 // self._huge_size, 1)
        room = max(self.most // max(beside, 1), 1)
        if self._tile:
            shape = sizes.draw_tiled(self._draws, self._tile, self._ragged, room, min_rank, max_rank, least)
        elif self._cliff and self._defers and not is_later:  # short enough to leave room for the long axis
            short = self.most // (self._cliff + 1)
            shape = sizes.draw_shape(self._draws, sizes.TINY, min_rank, max_rank, max(least, 1), -(-256 // short))
        elif self._aim and self._cliff and max_rank and not self._long:
            shape = sizes.draw_long(self._draws, self._cliff, self._aim.turn, room, min_rank, max_rank, least)
            self._long = shape
        else:
            shape = self._draw_shape(self._draws, self._size, min_rank, max_rank, least, beside)
            if takes.tiles and shape and not self._huge_size and self.flag():
                shape = sizes.on_tiles(self._draws, shape, takes.tiles, room)
        if self._resized is not None:
            for extent in set(shape) - {0, 1} - self._resized.keys():
                self._resized[extent] = sizes.draw_near(self._values, extent)
            shape = tuple(self._resized.get(extent, extent) for extent in shape)
        return self._snapped(shape, room)

    def _snapped(self, shape: Shape, room: int) -> Shape:
        """Most samplers use a shape as it is. For those that deal its axes out, later attempts try others."""
        rank, declared = len(shape), self._extents
        if not declared:
            return shape
        allowed = {rank + extents.axis: extents.allowed for extents in declared if -extents.axis <= rank}
        least = math.prod(options[0] for options in allowed.values())
        room = max(room, 3 * least)  # or a wide row would always be alone
        if self._attempt % 3:
            others = {axis: self.choice(declared).allowed for axis in range(rank) if axis in allowed or self.flag()}
            allowed = others if math.prod(options[0] for options in others.values()) <= room else allowed
        return sizes.snapped(
            shape, allowed, room if self._huge_size else min(room, max(math.prod(shape), 256, 16 * least))
        )

    def broadcastable(self, shape: Shape) -> Shape:
        pattern = _BROADCAST(self._draws) if self._takes.broadcast else "same"
        if pattern in ("fewer axes", "both") and shape:
            shape = shape[self._draws.integer(1, len(shape)) :]
        if pattern in ("some axes", "both"):
            shape = tuple(1 if self.flag() else extent for extent in shape)
        return shape

    def dim(self, rank: int, axis: int | None = None) -> int:
        rank = rank or 1
        if axis is None and self._fixed.get("dim") in range(-rank, rank):
            return int(self._fixed["dim"])
        if axis is None and len(self._long) == rank and not _SOMETIMES(self._draws):
            axis = self._long.index(max(self._long))
        if axis is None:
            axis = self._draws.integer(0, rank - 1)
        return axis - rank if self.flag() else axis

    def tensor(self, shape: Shape, dtype: DType, domain: Domain = ANY) -> Tensor:
        free = domain is ANY and not self._is_huge
        if free and self._tensors and _ALIASED(self._draws) and (alias := self._alias(shape, dtype)):
            return alias
        domain = self._declared(domain, dtype)
        if shape not in self._layouts or not _RARELY(self._draws):  # operands that lie alike have fast paths
            among = self._layouts_for(shape, dtype, domain)
            self._layouts[shape] = draw_layout(self._draws, shape, not self._is_huge, self._takes.contiguous, among)
        layout = self._layouts[shape]
        if self._aim and self._cliff and math.prod(shape) > 1 and not domain.ascending:
            return self._noted(self._aimed_tensor(self._aim.values, shape, dtype, domain), free)
        order = "" if self._is_huge else _ORDER(self._values)
        family = self._families(self._values) if _SOMETIMES(self._values) else self._family
        # A NaN in each long sum would hide all else.
        source = "" if self._aim and (self._is_huge or self._aim.values < len(TELLING)) and not self._cliff else None
        recipe = draw_recipe(self._values, family, dtype, layout.size, domain, self._echo, source)
        if self._is_huge and layout.size > (HUGE if domain.ascending else MAX_HUGE):
            raise Invalid("too large")
        if domain.ascending and 0 not in shape:
            recipe = replace(recipe, sort=(layout.start, *layout.last_axis))
        elif self._is_huge and layout.size > PERIOD:
            recipe = repeating(self._values, recipe, dtype, domain)
        elif order and layout.size > 1:
            recipe = replace(recipe, sort=(0, layout.size, 1))
        elif _LEAST_LONG < layout.size <= HUGE and _SOMETIMES(self._values):
            recipe = with_outlier(self._values, recipe, dtype, domain)
        storage = Storage(dtype, layout.size, recipe)
        if order == "falling" and not domain.ascending and layout.size <= _MOST_FALLING:
            storage = Storage.of(storage.data[::-1])
        return self._noted(Tensor(storage, shape, layout.strides, layout.offset), free)

    def _layouts_for(self, shape: Shape, dtype: DType, domain: Domain) -> WeightedChoice[tuple[str, ...]] | None:
        """None for the usual ones."""
        is_index = domain.between and dtype in dtypes.INDICES and not domain.ascending
        if is_index and len(shape) > 1 and not self._is_huge and _RARELY(self._draws):
            return INDEX_LAYOUTS
        if not self._aim:
            return None
        return (TILED_LAYOUTS if self._tile else AIMED_LAYOUTS)[self._aim.layout * (not self._is_huge)]

    def _aimed_tensor(self, level: int, shape: Shape, dtype: DType, domain: Domain) -> Tensor:
        layout, draws = self._layouts[shape], self._values
        aim = TELLING[level] if level < len(TELLING) else ""
        source = "" if aim else AIMED_SPRINKLES[level - len(TELLING)](draws)
        if source == "a row":  # all masked or all padding, which sprinkling never gives a long row
            aim, source = source, ""
        family = "constant" if dtype == dtypes.BOOL and not source else self._family
        recipe = draw_recipe(draws, family, dtype, layout.size, domain, self._echo, source)
        if dtype == dtypes.FLOAT16 and domain is ANY and not _SOMETIMES(draws):
            recipe = summable(recipe, dtype, max(shape))
        tensor = Tensor(Storage(dtype, layout.size, recipe), shape, layout.strides, layout.offset)
        if source or (telling := draw_telling(draws, aim, recipe, dtype, domain)) is None:
            return tensor
        if aim.endswith("last") and tensor.end == layout.size:  # a recipe keeps the case's file small
            return replace(tensor, storage=Storage(dtype, layout.size, replace(recipe, last=telling)))
        tensor = replace(tensor, storage=Storage.of(tensor.storage.data))
        place = tuple(-1 if aim.endswith("last") else draw_edge(draws, extent) for extent in shape)
        long = shape.index(max(shape))
        row: Any = (*place[:long], slice(None), *place[long + 1 :])
        tensor.array[row if aim == "a row" else place] = dtypes.cast(telling, dtype)
        return tensor

    def _noted(self, tensor: Tensor, free: bool) -> Tensor:
        if tensor.size:
            self._sources.append(tensor)
        if free:
            self._tensors.append(tensor)
        return tensor

    def _declared(self, domain: Domain, dtype: DType) -> Domain:
        """The domain within the declared range. Integers that have a range of their own are indices."""
        between, own = self._takes.between, domain.between or dtypes.limits(dtype)
        if not between or dtype == dtypes.BOOL or (domain.between and not dtypes.is_float(dtype)):
            return domain
        narrowed = max(between[0], own[0]), min(between[1], own[1])
        return replace(domain, between=narrowed) if dtypes.is_float(dtype) or narrowed != own else domain

    def holding(self, values: Any) -> Tensor:
        if self._is_huge and values.size > _MOST_HELD:
            raise Invalid("too large to list")
        layout = draw_layout(self._draws, values.shape, False, self._takes.contiguous)
        tensor = Tensor(Storage.of(np.zeros(layout.size, values.dtype)), values.shape, layout.strides, layout.offset)
        tensor.array[...] = values
        return tensor

    def scalar(self, dtype: DType, domain: Domain = ANY) -> Scalar:
        if self._takes.between and dtypes.is_float(dtype) and not domain.between:
            domain = replace(domain, between=dtypes.limits(dtype))
        value = draw_scalar(self._draws, dtype, domain, (lambda: None) if self._own else self._echo)
        self._sources.append(value)
        return value

    def number(self, domain: Domain = ANY) -> Scalar:
        return self.scalar(_NUMBER(self._draws), domain)

    def _alias(self, shape: Shape, dtype: DType) -> Tensor | None:
        """An earlier tensor again, or another view of its storage."""
        earlier = self.choice(self._tensors)
        if earlier.dtype != dtype:
            return None
        if earlier.shape == shape and not self.flag():
            return earlier
        layout = draw_layout(self._draws, shape, plain=self._takes.contiguous)
        fits = layout.size <= earlier.storage.size
        return Tensor(earlier.storage, shape, layout.strides, layout.offset) if fits else None

    def _echo(self) -> Scalar | None:
        """A value that the call already holds, so that equality and boundaries get hit."""
        if not self._sources:
            return None
        source = self._sources[self._values.integer(0, len(self._sources) - 1)]
        if not isinstance(source, Tensor):
            return source
        values = source.values
        value: Scalar = values.item(self._values.integer(0, values.size - 1))
        return value
