"""For functions that jump, where the answers between two right ones are wrong.

`real` gives an operand the whole range between its roundings. Here each rounding is tried alone.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from opsieve.case import Shape
from opsieve.case.dtypes import Array, DType, Operand, cast
from opsieve.reference.bounds.expected import Expected, Range, closest, expect
from opsieve.reference.bounds.real import Real, converted


@dataclass(slots=True)
class OneOf(Expected):
    """Each element may follow any of the answers."""

    answers: Sequence[Expected]

    def accepts(self, got: Array, outputs: Sequence[Array]) -> Array:
        return np.asarray(np.any([answer.accepts(got, outputs) for answer in self.answers], axis=0))

    def nearest(self, got: Array) -> Array:
        return closest(got, [answer.nearest(got) for answer in self.answers])

    def ranges(self, index: Shape) -> list[Range]:
        return [part for answer in self.answers for part in answer.ranges(index)]

    def unjudged(self) -> int:
        return max(answer.unjudged() for answer in self.answers)


def readings(operand: Operand, dtype: DType) -> list[Real]:
    """The exact values that a kernel may hold for an operand promoted to `dtype`, torch's first."""
    array, x = np.asarray(operand), converted(operand, dtype)
    values = [x.value] if x.is_point else [x.value, x.low, x.high]
    if array.dtype != dtype:
        values += [cast(array, x.work.dtype).astype(x.work.wide), array.astype(x.work.wide)]
    distinct: list[Array] = []
    for value in map(np.asarray, values):
        if not any(np.array_equal(value, seen, equal_nan=True) for seen in distinct):
            distinct.append(value)
    return [x.exactly(value) for value in distinct]


def over_readings(formula: Callable[..., Real], dtype: DType, *operands: Operand) -> Expected:
    choices = itertools.product(*(readings(operand, dtype) for operand in operands))
    answers = [expect(formula(*choice)) for choice in choices]
    return answers[0] if len(answers) == 1 else OneOf(answers[0].value, answers)
