"""Draws the cases of a run, each inside what its kernel declares."""

import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from opsieve.backends.scope import Scope
from opsieve.errors import Invalid, Unsupported, UsageError
from opsieve.fuzz.chains import Chain, Pool
from opsieve.fuzz.destinations import with_destination
from opsieve.fuzz.draws import Draws, Odds, RandomDraws
from opsieve.fuzz.generator import Generator
from opsieve.fuzz.sequences import reseeded, sequence
from opsieve.fuzz.sizes import MOST
from opsieve.fuzz.spoil import spoil
from opsieve.fuzz.steering import Steering, pinned_arguments
from opsieve.reference import ops
from opsieve.reference.case import Call, Case, Tensor
from opsieve.reference.op import Op
from opsieve.reference.oracle import invalidity

_ATTEMPTS = 3000
_GIANT_ATTEMPTS = 100  # after which an op that has no large tensors gets an ordinary case
_RESIZINGS = 2  # tries at other extents that leave the other arguments as they are
_WITH_OUT = Odds((False, 7), (True, 1))
_SEQUENCE = Odds((False, 5), (True, 1))
_SPOILED = Odds((False, 3), (True, 1))


@dataclass(frozen=True)
class Stream:
    """An endless, numbered supply of cases for one op. Any process can make any of them."""

    op: str
    scopes: Sequence[Scope] = (Scope(),)
    size: str = "mixed"
    seed: int = 0
    invalid: bool = False  # whether some calls are spoiled
    family: int = 1  # cases in a row that one compile serves
    chain: int = 1  # the most calls in a case
    pool: Pool = field(default_factory=dict)

    def kin(self, index: int) -> range:
        start = index - index % self.family
        return range(start, start + self.family)

    def draws(self, index: int) -> RandomDraws:
        return RandomDraws(f"{self.seed} {self.op} {index // self.family}")

    def route(self, index: int) -> str:
        return self._scope(self.draws(index)).route if self.scopes[0].route else ""

    def case(self, index: int) -> Case:
        """A family differs in values. Where shapes are symbolic, its second half differs in extents too."""
        if self.family == 1:
            return self.draw(self.draws(index))
        own, scope = RandomDraws(f"{self.seed} {self.op} {index} own"), self._scope(self.draws(index))
        if self.chain > 1:  # how a chain grows depends on its values, so those of the first are refilled
            first = self.draw(self.draws(index))
            return first if index % self.family == 0 or invalidity(other := reseeded(own, first)) else other
        case = self.draw(self.draws(index), own)
        for _ in range(_RESIZINGS * (scope.symbolic and index % self.family >= self.family / 2)):
            with contextlib.suppress(Unsupported):
                other = self.draw(self.draws(index), own, resize=True)
                is_within = all(tensor.size <= MOST[self.size] for tensor in other.tensors)
                if is_within and _form(other, scope) == _form(case, scope):
                    return other
        return case

    def check_drawable(self) -> None:
        """Refuses a declaration that no call fits, or only those without an argument whose extents it gives."""
        try:
            for scope in self.scopes:
                if scope.is_narrow:
                    Stream(self.op, [scope]).case(0)
                for name in pinned_arguments(scope):
                    Stream(self.op, [replace(scope, present=scope.present | {name})]).case(0)
        except Unsupported as error:
            raise UsageError(str(error)) from None

    def draw(self, draws: Draws, own: Draws | None = None, resize: bool = False) -> Case:
        op, scope = ops.named(self.op), self._scope(draws)
        options: dict[str, Any] = {"own": own, "exact": self.chain > 1 and bool(scope.route), "resize": resize}
        is_free = not scope.is_narrow and self.size != "huge" and not op.in_place_of and scope.out != "always"
        call = (
            Generator(draws, op, scope, self.size, **options).call()
            if is_free
            else self._fitting(draws, op, scope, options)
        )
        if scope.out == "optionally" and op.takes_out and self.size != "huge" and _WITH_OUT(draws):
            with contextlib.suppress(Invalid):
                other = with_destination(draws, op, call, scope.contiguous)
                call = other if scope.holds(op, other) and other.args["out"].size <= MOST[self.size] else call
        if self.invalid and _SPOILED(draws):
            return Case((spoil(draws, op, scope, call),))
        if self.chain == 1:
            return Case((call,))
        length = max(draws.integer(2, self.chain), draws.integer(2, self.chain))
        if _SEQUENCE(draws):
            return sequence(draws, call, scope, min(length, 3))
        return Chain(draws, self.pool or {self.op: self.scopes}, scope.route, self.size).grown(call, length)

    def _scope(self, draws: Draws) -> Scope:
        return self.scopes[draws.integer(0, len(self.scopes) - 1)]

    def _fitting(self, draws: Draws, op: Op, scope: Scope, options: Mapping[str, Any]) -> Call:
        """The generator steers the sampler into the scope. What a sampler derives can still miss, and is redrawn."""
        misses = Counter[str]()
        steering = Steering(draws, op, scope, options) if any(pin.argument for pin in scope.extents) else None
        for attempt in range(_ATTEMPTS):
            size = "small" if self.size == "huge" and attempt >= _GIANT_ATTEMPTS else self.size
            if steering and steering.is_spent:
                break
            try:
                if steering and size != "huge":
                    call = steering.call(size, attempt)
                else:
                    generator = Generator(draws, op, scope, size, attempt, **options)
                    call = scope.with_fixed(op, generator.call())
                writes = op.in_place_of or (scope.out == "always" and op.takes_out)
                case = Case((with_destination(draws, op, call, scope.contiguous) if writes else call,))
            except Unsupported as part:
                misses[str(part)] += 1
                continue
            except Exception as error:  # a sampler need not expect a fixed value, or a giant
                misses[f"drawing raised {error!r}"] += 1
                continue
            missed = list(dict.fromkeys(scope.broken(op, case.calls[0])))
            if size == "huge" and not generator.is_giant(case):
                missed.append("--size huge")
            if not missed and scope.fixed and (reason := invalidity(case)):
                missed.append(reason)
            if not missed:
                return case.calls[0]
            misses.update(missed)
        raise Unsupported(f"no valid call of {op.name} fits what the kernel declares ({misses.most_common(1)[0][0]})")


def _form(case: Case, scope: Scope) -> object:
    return repr(case.map(lambda leaf: None if isinstance(leaf, Tensor) else leaf)), scope.form(case.tensors)
