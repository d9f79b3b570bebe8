"""The bit-exact contents that tensors view: stored outright, or as a recipe."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from opsieve.case.dtypes import FLOAT64, INT64, Array, DType, Scalar, cast, comparable

Shape: TypeAlias = tuple[int, ...]

PATTERNS = ("integers", "ramp", "uniform", "bell", "bits")
HUGE = 2**20  # elements, past which only a worker may fill a repeating storage
MAX_HUGE = 2**33
PERIOD = 100_003  # a prime, so that an index that wraps finds another value

_STREAM = np.random.PCG64(0)
_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_INCREMENT = 0x5851F42D4C957F2D14057B7EF767814F


def _words(seed: int, count: int) -> Array:
    # NumPy promises stable raw streams, not stable distributions. Setting the state directly
    # is also ten times quicker than seeding.
    state: Any = {"state": (seed + 1) * _MULTIPLIER % 2**128, "inc": _INCREMENT}
    _STREAM.state = {"bit_generator": "PCG64", "state": state, "has_uint32": 0, "uinteger": 0}
    return _STREAM.random_raw(count)


def dense_strides(shape: Sequence[int]) -> Shape:
    return _dense_strides(tuple(shape))


@functools.lru_cache(1024)
def _dense_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for extent in reversed(shape):
        strides.append(step)
        step *= int(extent) or 1  # a NumPy integer would be kept for every equal shape
    return tuple(reversed(strides))


@dataclass(frozen=True, slots=True)
class Recipe:
    """Contents in a few numbers. Saved cases depend on it: what a recipe makes must never change.

    Only exactly rounded operations are used, so every platform gets the same bits.
    """

    pattern: str
    low: Any = 0
    high: Any = 0
    seed: int = 0
    scale: float = 1.0  # multiplies `integers` and `ramp`
    sprinkle: tuple[Scalar, ...] = ()  # these replace about one element in `one_in`
    one_in: int = 1
    sort: tuple[int, int, int] | None = None  # from `start` on, sorts runs of `length`, `step` apart
    period: int = 0  # if set, this many elements repeat, so that any size is quick to make and starts alike
    last: Scalar | None = None  # takes the place of the final element, since repeating never puts a new value there

    @np.errstate(all="ignore")
    def make(self, dtype: DType, size: int) -> Array:
        data = self._make(dtype, self.period or size)
        if self.period:
            once, data = data, np.empty(size, dtype)
            for start in range(0, size, self.period):
                data[start : start + self.period] = once[: size - start]
        if self.last is not None:
            data[-1:] = cast(self.last, dtype)
        return data

    def _make(self, dtype: DType, size: int) -> Array:
        words = _words(self.seed, 2 * size if self.sprinkle else size)
        data = self._base(dtype, words[:size])
        if self.sprinkle:
            pool = np.array([cast(value, dtype) for value in self.sprinkle], dtype)
            picks = words[size:] % (self.one_in * len(pool))
            chosen = picks < len(pool)
            data[chosen] = pool[picks[chosen]]
        if self.sort and size:
            start, length, step = self.sort
            runs = data[start:].reshape(-1, length, step)
            runs[...] = np.take_along_axis(runs, np.argsort(comparable(runs), axis=1, kind="stable"), axis=1)
        return data

    def _base(self, dtype: DType, words: Array) -> Array:
        if self.pattern == "bits":
            bits = (words & 1 if dtype.kind == "b" else words).astype(f"u{dtype.itemsize}")
            return bits.view(dtype)
        if self.pattern in ("integers", "ramp"):
            steps = words if self.pattern == "integers" else np.arange(len(words), dtype=np.uint64)
            span = self.high - self.low + 1
            whole = ((steps % span if span < 2**64 else steps) + self.low % 2**64).view(INT64)
            return cast(whole if self.scale == 1 else whole * self.scale, dtype)
        if self.pattern == "uniform":
            unit = (words >> 11).astype(FLOAT64) * 2.0**-53
        else:  # the mean of three uniform numbers, whose sum fills a whole float64 significand
            parts = (words >> 13) + (words << 21 >> 13) + (words << 42 >> 13)
            unit = parts.astype(FLOAT64) * (2.0**-51 / 3)
        return cast(self.low + unit * (self.high - self.low), dtype)


class Storage:
    """A flat run of elements. Tensors that share a Storage object alias."""

    __slots__ = ("_data", "dtype", "recipe", "size")

    def __init__(self, dtype: DType, size: int, recipe: Recipe | None, data: Array | None = None) -> None:
        self.dtype, self.size, self.recipe, self._data = dtype, size, recipe, data

    @classmethod
    def of(cls, values: Array) -> Self:
        return cls(values.dtype, values.size, None, values.flatten())

    @property
    def is_huge(self) -> bool:
        return self.size > HUGE and bool(self.recipe and self.recipe.period)

    @property
    def data(self) -> Array:
        """The elements. They are shared: copy before writing."""
        if self._data is None:
            assert self.recipe
            self._data = self.recipe.make(self.dtype, self.size)
        return self._data

    def release(self) -> None:
        """Frees the elements, if a recipe can make them again."""
        if self.recipe:
            self._data = None

    @property
    def sample(self) -> Array:
        """The elements; of a huge storage, the first few, which have every value."""
        return self.recipe.make(self.dtype, self.recipe.period + 1) if self.recipe and self.is_huge else self.data

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, (self.dtype, self.size, self.recipe, None if self.recipe else self._data)
