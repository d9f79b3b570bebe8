"""What can be known before the backend has a call: the reference's answer, and torch's opinion of it."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from opsieve.backends.offers import Offer
from opsieve.case import Array, Call, Tensor
from opsieve.fuzz.judge import compare
from opsieve.fuzz.judge.opinion import Opinion, opinion
from opsieve.fuzz.judge.verdict import Failure
from opsieve.reference import disputes, large, ops
from opsieve.reference.context import Rules
from opsieve.reference.disputes.table import Dispute
from opsieve.reference.large.parts import Place, parts
from opsieve.reference.oracle import Answers, Oracle
from opsieve.reference.programs.fused import Fused


class Prepared:
    """What the judge holds a backend's answer against. A subclass says how the reference is evaluated."""

    def __init__(self, calls: Sequence[Call], offer: Offer) -> None:
        self.calls, self.offer = calls, offer
        self.is_in_torch = ops.named(calls[0].op).is_in_torch
        self.unanswered = disputes.applying(self.evaluated(), has_answer=False)  # torch dies or strays in these

    @cached_property
    def disputes(self) -> list[Dispute]:
        """All that apply. Few calls need to know."""
        return self.unanswered + disputes.applying(self.evaluated(), has_answer=True)

    @cached_property
    def opinion(self) -> Opinion:
        """As far as it can be had before the backend runs."""
        return Opinion()

    def evaluated(self) -> Iterable[Call]:
        """The calls as the reference takes them."""
        raise NotImplementedError

    def misfit(self, outputs: Sequence[Array]) -> Failure | None:
        raise NotImplementedError

    def parts(self) -> Iterator[tuple[Place, Answers, Opinion]]:
        """The oracle for each part of the outputs, with torch's opinion of that part."""
        raise NotImplementedError

    def _ask_torch(self, oracle: Answers, call: Call) -> Opinion:
        return opinion(oracle, call) if self.is_in_torch and not self.unanswered else Opinion()


class PreparedWhole(Prepared):
    """One call, or several that a compiler gets at once."""

    def __init__(self, calls: Sequence[Call], answers: Answers, offer: Offer) -> None:
        self.answers, self._steps = answers, answers.steps if isinstance(answers, Fused) else [answers]
        super().__init__(calls, offer)

    @cached_property
    def opinion(self) -> Opinion:
        first, *rest = opinions = [self._ask_torch(step, step.call) for step in self._steps]
        # Where torch contests one step of several, there is no telling which outputs that reaches.
        return Opinion(any(x.differs for x in opinions), max(x.unlisted for x in opinions)) if rest else first

    def evaluated(self) -> Iterable[Call]:
        return [step.call for step in self._steps]

    def misfit(self, outputs: Sequence[Array]) -> Failure | None:
        return compare.misfit(self.answers, outputs)

    def parts(self) -> Iterator[tuple[Place, Answers, Opinion]]:
        yield (), self.answers, self.opinion


class PreparedLarge(Prepared):
    """The backend gets the whole call, and its outputs are judged a part at a time."""

    def __init__(self, call: Call, rules: Rules, offer: Offer) -> None:
        self._rules = rules
        next(large.oracles_in_parts(call, rules))  # an invalid call stops here, short of the backend
        super().__init__([call], offer)

    def evaluated(self) -> Iterable[Call]:
        return (part for _, part in parts(self.calls[0]))

    def misfit(self, outputs: Sequence[Array]) -> Failure | None:
        _, first = next(large.oracles_in_parts(self.calls[0], self._rules))
        return compare.misfit(first, outputs, large.output_shapes(self.calls[0], first))

    def parts(self) -> Iterator[tuple[Place, Answers, Opinion]]:
        for place, oracle in large.oracles_in_parts(self.calls[0], self._rules):
            if not isinstance(oracle, Oracle):  # put together from pieces
                yield place, oracle, Opinion()
            else:  # a part's views would take their whole storages along to torch
                compact = oracle.call.map(lambda leaf: Tensor.of(leaf.array) if isinstance(leaf, Tensor) else leaf)
                is_safe = not disputes.applying([compact], has_answer=False)
                yield place, oracle, self._ask_torch(oracle, compact) if is_safe else Opinion()
