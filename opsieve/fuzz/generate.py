"""Draws cases. An op's sampler asks for valid parts, and the generator answers with interesting ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from opsieve.backends.kernel import Scope
from opsieve.fuzz.draws import Draws, Odds, RandomDraws
from opsieve.fuzz.layouts import draw_layout
from opsieve.fuzz.sizes import SIZES, draw_shape
from opsieve.fuzz.spoil import spoil
from opsieve.fuzz.values import FAMILIES, draw_recipe, draw_scalar
from opsieve.reference import dtypes, ops
from opsieve.reference.case import Call, Case, Tensor
from opsieve.reference.dtypes import DType, Scalar
from opsieve.reference.op import Op
from opsieve.reference.sampler import ANY, Args, Domain
from opsieve.reference.shapes import Shape
from opsieve.reference.storage import Storage

T = TypeVar("T")

_RARELY = Odds((False, 7), (True, 1))
_SOMETIMES = Odds((False, 3), (True, 1))
_OFTEN = Odds((False, 2), (True, 3))
_ALIASED = Odds((False, 19), (True, 1))
_BROADCAST = Odds(("same", 55), ("some axes", 25), ("fewer axes", 10), ("both", 10))
_NUMBER = Odds((dtypes.INT64, 4), (dtypes.FLOAT32, 4), (dtypes.FLOAT64, 1), (dtypes.BOOL, 1))


@dataclass(frozen=True)
class Stream:
    """An endless, numbered supply of cases for one op. Any process can make any of them."""

    op: str
    scopes: Sequence[Scope] = (Scope(),)
    size: str = "mixed"
    seed: int = 0
    invalid: bool = False  # whether some calls are spoiled

    def draws(self, index: int) -> RandomDraws:
        return RandomDraws(f"{self.seed} {self.op} {index}")

    def case(self, index: int) -> Case:
        return self.draw(self.draws(index))

    def draw(self, draws: Draws) -> Case:
        op = ops.named(self.op)
        scope = self.scopes[draws.integer(0, len(self.scopes) - 1)]
        call = Call(op.name, op.ordered(op.sample(Generator(draws, op, scope, self.size))))
        return Case((spoil(draws, op, scope, call) if self.invalid and _SOMETIMES(draws) else call,))


class Generator:
    """The `Sampler` for one call."""

    def __init__(self, draws: Draws, op: Op, scope: Scope, size: str) -> None:
        self._draws, self._op, self._scope = draws, op, scope
        self._size = SIZES[size](draws)
        self._dtype = self.choice(self.allowed(op.dtypes))
        self._family = FAMILIES(draws)
        self._tensors: list[Tensor] = []  # those with free values, which a later one may alias
        self._sources: list[Tensor | Scalar] = []  # whatever a later value may echo

    def integer(self, low: int, high: int) -> int:
        if high - low > 3 and _SOMETIMES(self._draws):
            return self.choice((low, low + 1, high - 1, high))
        return self._draws.integer(low, high)

    def choice(self, options: Sequence[T]) -> T:
        return options[self._draws.integer(0, len(options) - 1)]

    def flag(self) -> bool:
        return self._draws.integer(0, 1) == 1

    def rarely(self) -> bool:
        return _RARELY(self._draws)

    def options(self, **draws: Callable[[], Any]) -> Args:
        # A `dtype` keyword hides the usual result dtype and the input dtype's own arithmetic, so it is rarer.
        return {
            name: draw()
            for name, draw in draws.items()
            if name not in self._scope.absent and (_SOMETIMES if name == "dtype" else _OFTEN)(self._draws)
        }

    def allowed(self, among: Sequence[DType]) -> Sequence[DType]:
        return [dtype for dtype in among if dtype in self._scope.dtypes]

    def dtype(self, among: Sequence[DType] | None = None) -> DType:
        among = among or self._op.dtypes
        if self._dtype in among and not _SOMETIMES(self._draws):
            return self._dtype
        return self.choice(self.allowed(among))

    def shape(self, min_rank: int = 0, max_rank: int = 6, *, least: int = 0, beside: int = 1) -> Shape:
        return draw_shape(self._draws, self._size, min_rank, max_rank, least, beside)

    def broadcastable(self, shape: Shape) -> Shape:
        pattern = _BROADCAST(self._draws)
        if pattern in ("fewer axes", "both") and shape:
            shape = shape[self._draws.integer(1, len(shape)) :]
        if pattern in ("some axes", "both"):
            shape = tuple(1 if self.flag() else extent for extent in shape)
        return shape

    def dim(self, rank: int, axis: int | None = None) -> int:
        rank = rank or 1
        if axis is None:
            axis = self._draws.integer(0, rank - 1)
        return axis - rank if self.flag() else axis

    def tensor(self, shape: Shape, dtype: DType, domain: Domain = ANY) -> Tensor:
        if domain is ANY and self._tensors and _ALIASED(self._draws) and (alias := self._alias(shape, dtype)):
            return alias
        layout = draw_layout(self._draws, shape)
        family = FAMILIES(self._draws) if _SOMETIMES(self._draws) else self._family
        recipe = draw_recipe(self._draws, family, dtype, layout.size, domain, self._echo)
        if domain.ascending and 0 not in shape:
            recipe = replace(recipe, sort=(layout.start, *layout.last_axis))
        tensor = Tensor(Storage(dtype, layout.size, recipe), shape, layout.strides, layout.offset)
        if tensor.size:
            self._sources.append(tensor)
        if domain is ANY:
            self._tensors.append(tensor)
        return tensor

    def holding(self, values: Any) -> Tensor:
        layout = draw_layout(self._draws, values.shape, may_repeat=False)
        tensor = Tensor(Storage.of(np.zeros(layout.size, values.dtype)), values.shape, layout.strides, layout.offset)
        tensor.array[...] = values
        return tensor

    def scalar(self, dtype: DType, domain: Domain = ANY) -> Scalar:
        value = draw_scalar(self._draws, dtype, domain, self._echo)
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
        layout = draw_layout(self._draws, shape)
        return (
            Tensor(earlier.storage, shape, layout.strides, layout.offset)
            if layout.size <= earlier.storage.size
            else None
        )

    def _echo(self) -> Scalar | None:
        """A value that the call already holds, so that equality and boundaries get hit."""
        if not self._sources:
            return None
        source = self.choice(self._sources)
        if not isinstance(source, Tensor):
            return source
        value: Scalar = source.array.item(self._draws.integer(0, source.size - 1))
        return value
