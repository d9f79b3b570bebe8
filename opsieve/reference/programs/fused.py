"""The answers that pass for a whole program, of which only the outputs and the written inputs can be seen."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opsieve.case import Call, Result, Storage, Tensor, leaves
from opsieve.errors import Invalid
from opsieve.reference import ops
from opsieve.reference.bounds.expected import Expected
from opsieve.reference.context import Context, Rules
from opsieve.reference.op import Is
from opsieve.reference.oracle import Answers, Oracle
from opsieve.reference.programs.carrying import carried
from opsieve.reference.programs.spans import Opaque, Span
from opsieve.reference.state import State, destination, returned


class Carrier:
    """Takes the calls of a program one by one, and carries the bounds along."""

    def __init__(self, rules: Rules = Rules()) -> None:
        self.rules, self.state = rules, State()
        self.calls: list[Call] = []
        self.oracles: list[Oracle] = []  # on the reference's own values
        self.given: list[dict[Tensor, Span]] = []  # by call, what its inputs may hold
        self.made: list[Sequence[Span]] = []
        self.memory: dict[Storage, Span] = {}  # of what has been written

    @np.errstate(all="ignore")
    def add(self, call: Call) -> Oracle:
        """Raises Invalid or Opaque, and is then as before."""
        if ops.named(call.op).has(Is.BY_STRIDES) and call.results:
            raise Opaque(f"{call.op} of a result, whose layout is not specified")
        oracle, given = Oracle(self.state.resolved(call, plain=True), self.rules), dict[Tensor, Span]()
        for leaf, now in zip(*(leaves(tuple(each.args.values())) for each in (call, oracle.call)), strict=True):
            if isinstance(leaf, Result):
                given[now] = self.made[leaf.call][leaf.output]
            elif isinstance(leaf, Tensor) and (span := self.memory.get(leaf.storage)):
                given[now] = Span(leaf.over(span.low), leaf.over(span.high), leaf.over(span.nan))
        made = carried(oracle, given, unrounded=True)
        if target := destination(call):
            old = self.memory.get(target.storage) or Span.exactly(target.storage.data)
            new = self.memory[target.storage] = Span(old.low.copy(), old.high.copy(), old.nan.copy())
            for flat, part in ((new.low, made[0].low), (new.high, made[0].high), (new.nan, made[0].nan)):
                target.over(flat)[...] = part
        self.state.imagine(call, oracle.values)
        self.calls.append(call)
        self.oracles.append(oracle)
        self.given.append(given)
        self.made.append(made)
        return oracle


class Fused(Answers):
    """Its outputs are those that the program returns, and then each written storage whole."""

    @np.errstate(all="ignore")
    def __init__(self, calls: Sequence[Call], rules: Rules = Rules()) -> None:
        carrier, self._calls = Carrier(replace(rules, tolerance=None)), calls
        self.steps = [carrier.add(call) for call in calls]
        self.owners: list[int] = []  # the call behind each output
        expected: list[Expected] = []
        for place in returned(calls):
            if place in carrier.state.stale:
                raise Invalid(f"the result of call {place} may view memory that is written")
            spans = carried(self.steps[place], carrier.given[place], unrounded=False)
            expected += [span.around(value) for span, value in zip(spans, self.steps[place].values, strict=True)]
            self.owners += [place] * len(spans)
        for storage, span in carrier.memory.items():
            expected.append(span.around(carrier.state.written[storage].data))
            writers = (p for p, call in enumerate(calls) if (target := destination(call)) and target.storage is storage)
            self.owners.append(max(writers))
        super().__init__(self.steps[-1].call, Context(rules, several=True), expected)

    def under(self, rules: Rules) -> Answers:
        return Fused(self._calls, rules)
