"""The two primitive choices that all generation is made of, and the fast driver for them."""

import random
from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate
from typing import Generic, Protocol, TypeVar

T = TypeVar("T")


class Draws(Protocol):
    """Lower answers make simpler cases."""

    def integer(self, low: int, high: int) -> int: ...

    def weighted(self, cumulative: Sequence[float]) -> int:
        """An index, given the running totals of the weights."""


class WeightedChoice(Generic[T]):
    """Alternatives with their weights, the simplest first."""

    def __init__(self, *weighted: tuple[T, float]) -> None:
        self._options = [option for option, _ in weighted]
        self._cumulative = list(accumulate(float(weight) for _, weight in weighted))  # quicker to bisect than ints

    def __call__(self, draws: Draws) -> T:
        return self._options[draws.weighted(self._cumulative)]


class RandomDraws:
    """Draws from a seed, and keeps the answers so that a shrinker can start from them."""

    def __init__(self, seed: str) -> None:
        self._random = random.Random(seed).random  # Python keeps this stream the same across versions
        self.record: list[int] = []

    def integer(self, low: int, high: int) -> int:
        if (value := low + int(self._random() * (high - low + 1))) > high:
            value = high
        self.record.append(value)
        return value

    def weighted(self, cumulative: Sequence[float]) -> int:
        index = bisect(cumulative, self._random() * cumulative[-1])
        self.record.append(index)
        return index
