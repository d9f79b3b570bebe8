"""The answers that pass for a call."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opsieve.errors import Invalid
from opsieve.reference import ops
from opsieve.reference.bounds.tolerance import tolerant
from opsieve.reference.case import Call, Case, Tensor
from opsieve.reference.context import Context, Rules
from opsieve.reference.dtypes import Array
from opsieve.reference.expected import Between, Range, has_same_bits, scale_of
from opsieve.reference.parts import is_pointwise
from opsieve.reference.shapes import Shape
from opsieve.reference.state import State
from opsieve.reference.writing import check_overlap, stored


def numpy_args(call: Call) -> dict[str, Any]:
    return call.mapped_args(lambda leaf: leaf.array if isinstance(leaf, Tensor) else leaf)


class Oracle:
    def __init__(self, call: Call, rules: Rules = Rules()) -> None:
        self.call, self.op, self.context = call, ops.named(call.op), Context(rules)
        self.args = numpy_args(call)
        if written := self.op.written(call):
            check_overlap(self.op, call, written)
        self.expected = self.op.evaluate(self.args, self.context)
        if written:
            converts = written != "out" and is_pointwise(self.op.plain)
            with np.errstate(all="ignore"):
                self.expected = (stored(self.expected[0], call.args[written].array, converts),)
        if rules.tolerance:
            self.expected = tuple(tolerant(expected, rules.tolerance) for expected in self.expected)
        self.values = [expected.value for expected in self.expected]

    def under(self, rules: Rules) -> "Oracle":
        """For the same call, by other rules."""
        return Oracle(self.call, rules)

    def wrong(self, outputs: Sequence[Array]) -> list[Array] | None:
        """For each output, which elements are outside their bounds. None if no element is."""
        if all(map(has_same_bits, outputs, self.values)):
            return None
        with np.errstate(all="ignore"):
            right = [expected.accepts(got, outputs) for got, expected in zip(outputs, self.expected, strict=True)]
        return None if all(mask.all() for mask in right) else [~mask for mask in right]

    @np.errstate(all="ignore")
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

    def bound_used(self, outputs: Sequence[Array]) -> float | None:
        """The greatest share of its bound that a right element's error takes. None if no element has room."""
        shares = [
            each.shares_used(got) for each, got in zip(self.expected, outputs, strict=True) if isinstance(each, Between)
        ]
        return max((float(share.max()) for share in shares if share.size), default=None)

    @np.errstate(all="ignore")
    def ranges(self, output: int, index: Shape) -> list[Range]:
        """The values that pass for one element."""
        return list({repr(part): part for part in self.expected[output].ranges(index)}.values())


def is_known(case: Case) -> bool:
    """Whether each op is declared. A user's is only once its backend has started."""
    names = {call.op for call in case.calls} - ops.IN_PLACE.keys()
    if not names <= ops.OPS.keys():
        ops.load_plugins()
    return names <= ops.OPS.keys()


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
    found, state = list[Oracle](), State()
    for call in case.calls:
        try:
            found.append(Oracle(state.resolved(call), rules))
            if len(found) < len(case.calls):
                state.imagine(call, found[-1].values)
        except Invalid as error:
            raise Invalid(f"invalid call of {call.op}: {error}") from None
        except Exception as error:  # references check values, and take the types of their arguments on trust
            raise Invalid(f"invalid call of {call.op}: an argument does not suit it ({error})") from None
    return found
