"""The answers that pass for a call: the reference's, and those of listed disputes."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from opsieve.errors import Invalid
from opsieve.reference import disputes, ops
from opsieve.reference.case import Call, Case, Result, Tensor
from opsieve.reference.context import Context, Rules, using
from opsieve.reference.dtypes import Array
from opsieve.reference.expected import Between, Expected, Range, scale_of
from opsieve.reference.shapes import Shape


def numpy_args(call: Call) -> dict[str, Any]:
    return dict(call.map(lambda leaf: leaf.array if isinstance(leaf, Tensor) else leaf).args)


class Oracle:
    def __init__(self, call: Call, rules: Rules = Rules()) -> None:
        self.call, self.op, self.context = call, ops.named(call.op), Context(rules)
        self.args = numpy_args(call)
        self.expected = self.op.evaluate(self.args, self.context)
        self.values = [expected.value for expected in self.expected]

    @functools.cached_property
    def _others(self) -> list[Sequence[Expected]]:
        with using(Context(self.context.rules)), np.errstate(all="ignore"):
            return list(disputes.other_answers(self.op, self.args, self.expected))

    def wrong(self, outputs: Sequence[Array]) -> tuple[list[Array] | None, bool]:
        """Which elements no answer allows (None if none), and whether any differ from the reference's."""
        right = [expected.accepts(got, outputs) for got, expected in zip(outputs, self.expected, strict=True)]
        if all(mask.all() for mask in right):
            return None, False
        for answers in self._others:
            right = [
                mask | other.accepts(got, outputs) for mask, other, got in zip(right, answers, outputs, strict=True)
            ]
        return None if all(mask.all() for mask in right) else [~mask for mask in right], True

    def unjudged(self) -> int:
        """How many elements have a bound wider than their output's scale.

        An output of all zeros, such as the variance of a constant, has no scale and takes the first input's.
        """
        count = 0
        for expected in self.expected:
            wide = expected.unjudged()
            if wide and isinstance(expected, Between) and not scale_of(expected.value):
                inputs = [tensor.array for tensor in self.call.tensors]
                wide = expected.unjudged(scale_of(inputs[0]) if inputs else 0.0)
            count += wide
        return count

    def ranges(self, output: int, index: Shape) -> list[Range]:
        """The values that pass for one element."""
        ranges = (part for answers in (self.expected, *self._others) for part in answers[output].ranges(index))
        return list({repr(part): part for part in ranges}.values())


def resolved(call: Call, results: Sequence[Sequence[Array]]) -> Call:
    """The call with earlier calls' outputs in place of the references to them."""

    def fill(leaf: Any) -> Any:
        if not isinstance(leaf, Result):
            return leaf
        if leaf.output >= len(results[leaf.call]):
            raise Invalid(f"call {leaf.call} has no output {leaf.output}")
        return Tensor.of(results[leaf.call][leaf.output])

    return call.map(fill) if results else call


def is_known(case: Case) -> bool:
    """Whether each op is declared. A user's is only once its backend has started."""
    if any(call.op not in ops.OPS for call in case.calls):
        ops.load_plugins()
    return all(call.op in ops.OPS for call in case.calls)


def invalidity(case: Case) -> str:
    """Why the case has no answer, or "" if it has one. Only judging tells that of a huge case."""
    if case.is_huge:
        return ""
    try:
        oracles(case)
    except Invalid as error:
        return str(error)
    return ""


def oracles(case: Case, rules: Rules = Rules()) -> list[Oracle]:
    """Evaluates any case, however it was made, on the reference alone. Raises Invalid if it has no answer."""
    found: list[Oracle] = []
    for call in case.calls:
        try:
            found.append(Oracle(resolved(call, [oracle.values for oracle in found]), rules))
        except Invalid as error:
            raise Invalid(f"invalid call of {call.op}: {error}") from None
        except Exception as error:  # references check values, and take the types of their arguments on trust
            raise Invalid(f"invalid call of {call.op}: an argument does not suit it ({error})") from None
    return found
