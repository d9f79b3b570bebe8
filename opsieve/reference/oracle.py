"""The answers that pass for a call."""

from collections.abc import Sequence

import numpy as np

from opsieve.case import Array, Call, Case, Shape
from opsieve.case.dtypes import RARE
from opsieve.errors import Invalid, UsageError, require
from opsieve.reference import ops
from opsieve.reference.bounds.expected import Between, Expected, Range, has_same_bits, scale_of
from opsieve.reference.bounds.tolerance import tolerant
from opsieve.reference.context import Context, Rules
from opsieve.reference.gradients.calls import differentiated, forward, has_backward
from opsieve.reference.op import is_catalogued
from opsieve.reference.state import State
from opsieve.reference.writing import check_overlap, stored


class Answers:
    """What each output of a call may be."""

    def __init__(self, call: Call, context: Context, expected: Sequence[Expected]) -> None:
        self.call, self.op, self.context = call, ops.named(call.op), context
        tolerance = context.rules.tolerance
        self.expected = [tolerant(each, tolerance) for each in expected] if tolerance else expected
        self.values = [np.asarray(each.value) for each in expected]

    def under(self, rules: Rules) -> "Answers":
        """By other rules, where they can be had again."""
        return self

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


class Oracle(Answers):
    """The answers that an op's reference gives for one call."""

    def __init__(self, call: Call, rules: Rules = Rules()) -> None:
        op, context, plain = ops.named(call.op), Context(rules), forward(call)
        args = plain.arrays
        if any(tensor.dtype in RARE for tensor in plain.tensors):
            for dtype in RARE.intersection(op.data_dtypes(plain)).difference(op.every_dtype):
                raise Invalid(f"torch has no {op.name} in {dtype}")
        if written := op.written(call):
            check_overlap(op, call, written)
        expected = op.traced.expected(plain.args, context) if op.traced else op.evaluate(args, context)
        if written:
            with np.errstate(all="ignore"):
                expected = (stored(expected[0], args[written], converts=written != "out" and op.is_pointwise),)
        if plain is not call:
            from opsieve.reference.gradients import reference  # only gradients are evaluated with torch

            names = [context.name(output) for output in range(len(expected))]
            context.names = [*names, *(f"{name}.grad" for name in differentiated(call).values())]
            expected, context.gradients = [*expected, *reference.expected(call, rules)], len(context.names) - len(names)
        super().__init__(call, context, expected)

    def under(self, rules: Rules) -> Answers:
        return Oracle(self.call, rules)


def is_known(case: Case) -> bool:
    """Whether each op is declared. A user's is only once its backend has started."""

    def is_declared(name: str) -> bool:
        return is_catalogued(name) or (name in ops.OPS and not ops.OPS[name].is_built_in)

    if not all(is_declared(call.op) for call in case.calls):
        ops.load_plugins()
    return all(is_declared(call.op) for call in case.calls)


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
    require(
        len(case.calls) == 1 or not any(map(has_backward, case.calls)), "only a case of one call has a backward pass"
    )
    for call in case.calls:
        try:
            found.append(Oracle(state.resolved(call), rules))
            if len(found) < len(case.calls):
                state.imagine(call, found[-1].values)
        except UsageError as error:
            raise Invalid(f"invalid call of {call.op}: {error}") from None
        except Exception as error:  # references check values, and take the types of their arguments on trust
            raise Invalid(f"invalid call of {call.op}: an argument does not suit it ({error})") from None
    return found
