"""Comparisons and logic, which give bools."""

import itertools
from collections.abc import Sequence

import numpy as np

from opsieve.case.dtypes import Array, Operand, cast, is_float, result_type
from opsieve.errors import require
from opsieve.reference.bounds.expected import Between, Exact, Expected
from opsieve.reference.bounds.real import converted
from opsieve.reference.op import Is, op
from opsieve.reference.ops.operands import tensors
from opsieve.reference.sampler import Args, Sampler
from opsieve.reference.shapes import broadcast


def sample_comparison(g: Sampler) -> Args:
    if g.flag() and g.flag():
        return {"input": g.tensor(g.shape(), g.dtype()), "other": g.number()}
    return tensors(g)


def _outcomes(relation: np.ufunc, input: Array, other: Operand) -> list[Array]:
    """Both operands are first converted to their common dtype, so a scalar wraps or is rounded.

    There are several outcomes only where that may round two ways, or a subnormal may be flushed.
    """
    dtype = result_type(input, other)
    if not is_float(dtype):
        return [relation(cast(input, dtype), cast(other, dtype))]
    a, b = converted(input, dtype), converted(other, dtype)
    usual = relation(a.value, b.value)
    if a.is_point and b.is_point:
        return [usual]
    meeting = np.where((a.low <= b.high) & (b.low <= a.high), relation(0, 0), usual)
    return [usual, meeting, relation(a.low, b.high), relation(a.high, b.low)]


def _any_of(outcomes: Sequence[Array]) -> Expected:
    usual = np.asarray(outcomes[0])
    if all(np.array_equal(usual, outcome) for outcome in outcomes[1:]):
        return Exact(usual)
    return Between(usual, np.asarray(np.all(outcomes, axis=0)), np.asarray(np.any(outcomes, axis=0)))


def _declare_comparison(name: str, relation: np.ufunc, properties: Is = Is.MONOTONE) -> None:
    @op(sample_comparison, Is.POINTWISE | Is.WRITING | properties, name=name)
    def compare(input: Array, other: Operand) -> Expected:
        require(isinstance(input, np.ndarray), "input must be a tensor")
        broadcast(input, other)
        return _any_of(_outcomes(relation, input, other))


def _declare_connective(connective: np.ufunc) -> None:
    @op(tensors, Is.POINTWISE | Is.MONOTONE | Is.WRITING, name=connective.__name__)
    def connect(input: Array, other: Array) -> Expected:
        """Everything but zero is true, NaN included."""
        require(isinstance(input, np.ndarray) and isinstance(other, np.ndarray), "the operands must be tensors")
        broadcast(input, other)
        truths = (_outcomes(np.not_equal, operand, False) for operand in (input, other))
        return _any_of([connective(a, b) for a, b in itertools.product(*truths)])


_declare_comparison("eq", np.equal, Is.RARE)
_declare_comparison("ne", np.not_equal, Is.RARE)
_declare_comparison("lt", np.less)
_declare_comparison("le", np.less_equal)
_declare_comparison("gt", np.greater)
_declare_comparison("ge", np.greater_equal)
_declare_connective(np.logical_and)
_declare_connective(np.logical_or)
_declare_connective(np.logical_xor)
