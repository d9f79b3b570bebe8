"""The answers that pass for a whole program, of which only the outputs and the written inputs can be seen."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opsieve.case import Array, Call, Result, Storage, Tensor, leaves
from opsieve.errors import Invalid
from opsieve.reference import disputes, ops
from opsieve.reference.bounds.expected import Expected
from opsieve.reference.context import Context, Rules
from opsieve.reference.op import Is
from opsieve.reference.oracle import Answers, Oracle
from opsieve.reference.programs.carrying import carried
from opsieve.reference.programs.spans import Opaque, Span
from opsieve.reference.state import State, destination, returned


class Fused(Answers):
    """Its outputs are those that the program returns, and then each written storage whole."""

    @np.errstate(all="ignore")
    def __init__(self, calls: Sequence[Call], rules: Rules = Rules()) -> None:
        self._calls, state, self.steps = calls, State(), list[Oracle]()
        exact = replace(rules, tolerance=None)
        for call in calls:
            if ops.named(call.op).has(Is.BY_STRIDES) and call.results:
                raise Opaque(f"{call.op} of a result, whose layout is not specified")
            self.steps.append(Oracle(state.resolved(call, plain=True), exact))
            state.imagine(call, self.steps[-1].values)
        if stale := state.stale.intersection(places := returned(calls)):
            raise Invalid(f"the result of call {min(stale)} may view memory that is written")
        values = [value for place in places for value in self.steps[place].values]
        self.owners = [place for place in places for _ in self.steps[place].values]  # the call behind each output
        for storage, now in state.written.items():
            values.append(now.data)
            self.owners.append(
                max(p for p, call in enumerate(calls) if (x := destination(call)) and x.storage is storage)
            )
        super().__init__(self.steps[-1].call, Context(rules, several=True), self._tighter(values, exact))

    def _tighter(self, values: Sequence[Array], rules: Rules) -> Sequence[Expected]:
        """Ranges are proved, so they are kept unless they leave something unjudged."""
        found: list[Sequence[Expected]] = []
        reason = Opaque()
        for method in (self._carried, self._derived):
            try:
                found.append(method(values, rules))
            except Opaque as error:
                reason = error if method == self._carried else reason
            if found and not _unjudged(found[-1]):
                break
        if not found:
            raise reason
        return min(found, key=_unjudged)

    def _carried(self, values: Sequence[Array], rules: Rules) -> Sequence[Expected]:
        made: list[Sequence[Span]] = []
        given: list[dict[Tensor, Span]] = []  # by call, what its inputs may hold
        memory: dict[Storage, Span] = {}  # of what has been written
        for call, oracle in zip(self._calls, self.steps, strict=True):
            given.append({})
            for leaf, now in zip(*(leaves(tuple(each.args.values())) for each in (call, oracle.call)), strict=True):
                if isinstance(leaf, Result):
                    given[-1][now] = made[leaf.call][leaf.output]
                elif isinstance(leaf, Tensor) and (span := memory.get(leaf.storage)):
                    given[-1][now] = Span(leaf.over(span.low), leaf.over(span.high), leaf.over(span.nan))
            made.append(spans := carried(oracle, given[-1], unrounded=True))
            if target := destination(call):
                old = memory.get(target.storage) or Span.exactly(target.storage.data)
                new = memory[target.storage] = Span(old.low.copy(), old.high.copy(), old.nan.copy())
                for flat, part in ((new.low, spans[0].low), (new.high, spans[0].high), (new.nan, spans[0].nan)):
                    target.over(flat)[...] = part
        last = [span for k in returned(self._calls) for span in carried(self.steps[k], given[k], unrounded=False)]
        return [span.around(value) for span, value in zip([*last, *memory.values()], values, strict=True)]

    def _derived(self, values: Sequence[Array], rules: Rules) -> Sequence[Expected]:
        calls = [step.call for step in self.steps]
        if any(disputes.applying(calls, has_answer=each) for each in (False, True)) or not all(
            step.op.is_built_in for step in self.steps
        ):
            raise Opaque("torch cannot be trusted with this program")
        from opsieve.reference.programs.derived import derived  # it imports torch

        return derived(self._calls, values, rules)

    def under(self, rules: Rules) -> Answers:
        return Fused(self._calls, rules)


def _unjudged(expected: Sequence[Expected]) -> int:
    return sum(each.unjudged() for each in expected)
