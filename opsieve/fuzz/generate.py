"""Draws the cases of a run, each inside what its kernel declares."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opsieve.backends.scope import Scope
from opsieve.errors import Unsupported, UsageError
from opsieve.fuzz.draws import Draws, Odds, RandomDraws
from opsieve.fuzz.generator import Generator
from opsieve.fuzz.spoil import spoil
from opsieve.reference import ops
from opsieve.reference.case import Call, Case
from opsieve.reference.op import Op
from opsieve.reference.oracle import invalidity

_ATTEMPTS = 3000
_GIANT_ATTEMPTS = 100  # after which an op that has no large tensors gets an ordinary case
_SPOILED = Odds((False, 3), (True, 1))


@dataclass(frozen=True)
class Stream:
    """An endless, numbered supply of cases for one op. Any process can make any of them."""

    op: str
    scopes: Sequence[Scope] = (Scope(),)
    size: str = "mixed"
    seed: int = 0
    invalid: bool = False  # whether some calls are spoiled

    def draws(self, index: int) -> RandomDraws:
        return RandomDraws(f"{self.seed} {self.op} {index}")

    def case(self, index: int) -> Case:
        return self.draw(self.draws(index))

    def check_drawable(self) -> None:
        """Refuses a declaration that no call fits."""
        try:
            for scope in self.scopes:
                if scope.is_narrow:
                    replace(self, scopes=[scope], size="mixed", seed=0).case(0)
        except Unsupported as error:
            raise UsageError(str(error)) from None

    def draw(self, draws: Draws) -> Case:
        op = ops.named(self.op)
        scope = self.scopes[draws.integer(0, len(self.scopes) - 1)]
        if scope.is_narrow or self.size == "huge":
            call = self._fitting(draws, op, scope)
        else:
            call = Generator(draws, op, scope, self.size).call()
        return Case((spoil(draws, op, scope, call) if self.invalid and _SPOILED(draws) else call,))

    def _fitting(self, draws: Draws, op: Op, scope: Scope) -> Call:
        """The generator steers the sampler into the scope. What a sampler derives can still miss, and is redrawn."""
        misses = Counter[str]()
        for attempt in range(_ATTEMPTS):
            size = "small" if self.size == "huge" and attempt >= _GIANT_ATTEMPTS else self.size
            generator = Generator(draws, op, scope, size, attempt)
            try:
                case = Case((scope.with_fixed(op, generator.call()),))
            except Exception as error:  # a sampler need not expect a fixed value, or a giant
                misses[f"drawing raised {error!r}"] += 1
                continue
            missed = list(scope.broken(op, case.calls[0]))
            if size == "huge" and not generator.is_giant(case):
                missed.append("--size huge")
            if not missed and scope.fixed and (reason := invalidity(case)):
                missed.append(reason)
            if not missed:
                return case.calls[0]
            misses.update(missed)
        raise Unsupported(f"no valid call of {op.name} fits what the kernel declares ({misses.most_common(1)[0][0]})")
