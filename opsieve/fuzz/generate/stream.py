"""Draws the cases of a run, each inside what its kernel declares."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from opsieve.backends.contract import Constraints, Contract, is_taken
from opsieve.case import Call, Case, Tensor
from opsieve.case.dtypes import FLOATS, RARE, is_float
from opsieve.errors import Invalid, TooLarge, Unsupported, UsageError
from opsieve.fuzz.generate.aims import Aim, aim_of
from opsieve.fuzz.generate.chains import Chain, Pool
from opsieve.fuzz.generate.destinations import with_destination
from opsieve.fuzz.generate.draws import Draws, RandomDraws, WeightedChoice
from opsieve.fuzz.generate.generator import Generator
from opsieve.fuzz.generate.gradients import with_gradients
from opsieve.fuzz.generate.invalid import invalidate
from opsieve.fuzz.generate.likeness import like
from opsieve.fuzz.generate.sequences import reseeded, sequence
from opsieve.fuzz.generate.sizes import MOST
from opsieve.fuzz.generate.steering import Steering, pinned_arguments
from opsieve.reference import ops
from opsieve.reference.gradients.calls import float_tensors
from opsieve.reference.op import Op
from opsieve.reference.oracle import Oracle, invalidity

_ATTEMPTS = 3000
_HUGE_SHAPE_ATTEMPTS = 100  # after which an op that has no large tensors gets an ordinary case
_AIMED_ATTEMPTS = 12  # after which an aim is taken to lie outside the declaration
_EXACT_ATTEMPTS = 8  # at a recorded call, whose indices must be guessed into range
_SAMPLED = 3
_RESIZINGS = 2  # tries at other extents that leave the other arguments as they are
_WITH_OUT = WeightedChoice((False, 7), (True, 1))
_SEQUENCE = WeightedChoice((False, 5), (True, 1))
_BACKWARD = {False: WeightedChoice((False, 1), (True, 9)), True: WeightedChoice((False, 2), (True, 1))}  # by chains
_FLOATS_ONLY = WeightedChoice((False, 1), (True, 7))
_INVALID = WeightedChoice((False, 3), (True, 1))


@dataclass(frozen=True)
class Stream:
    """An endless, numbered supply of cases for one op. Any process can make any of them."""

    op: str
    contracts: Sequence[Contract] = (Contract(),)
    size: str = "mixed"
    seed: int = 0
    invalid: bool = False  # whether some calls are invalid
    group: int = 1  # cases in a row that one compile serves
    chain: int = 1  # the most calls in a case
    pool: Pool = field(default_factory=dict)
    grad: bool = False  # whether gradients are judged even where a kernel does not declare them
    like: Sequence[Call] = ()  # a model's calls of the op, to draw at and around in place of its sampler
    aims: bool = False  # whether some cases are aimed, and not left to chance

    @property
    def has_gradients(self) -> bool:
        return any(contract.takes.differentiated(ops.named(self.op), self.grad) for contract in self.contracts)

    @property
    def could_have_gradients(self) -> bool:
        """Whether --grad would apply, and a few small calls show floats that give floats."""
        if self.size == "huge" or not replace(self, grad=True).has_gradients:
            return False
        floats = [each.asked_for(FLOATS) for each in self.contracts]
        small = Stream(self.op, [x for x in floats if x.takes.suits(ops.named(self.op))], "small")
        for index in range(_SAMPLED if small.contracts else 0):
            with contextlib.suppress(Exception):  # the run itself reports what is wrong with a reference
                call = small.case(index).calls[0]
                if float_tensors(call, call.args) and any(is_float(x.dtype) for x in Oracle(call).values):
                    return True
        return False

    def compile_group(self, index: int) -> range:
        start = index - index % self.group
        return range(start, start + self.group)

    def draws(self, index: int) -> RandomDraws:
        return RandomDraws(f"{self.seed} {self.op} {index // self.group}")

    def aim(self, index: int) -> Aim | None:
        return aim_of(f"{self.seed} {self.op}", index // self.group) if self.aims else None

    def route(self, index: int) -> str:
        return self._contract(self.draws(index)).called.route if self.contracts[0].called.route else ""

    def case(self, index: int) -> Case:
        """Within a compile group the values differ. With symbolic shapes, so do the extents in its second half."""
        if example := self._example(index):
            return example
        aim = self.aim(index)
        if self.group == 1:
            return self.draw(self.draws(index), aim=aim)
        own, contract = RandomDraws(f"{self.seed} {self.op} {index} own"), self._contract(self.draws(index))
        if self.chain > 1:  # how a chain grows depends on its values, so those of the first are refilled
            first = self.draw(self.draws(index))
            return first if index % self.group == 0 or invalidity(other := reseeded(own, first)) else other
        case = self.draw(self.draws(index), own, aim=aim)
        for _ in range(_RESIZINGS * (contract.called.symbolic and index % self.group >= self.group / 2)):
            with contextlib.suppress(Unsupported):
                other = self.draw(self.draws(index), own, resize=True, aim=aim)
                is_within = all(tensor.size <= MOST[self.size] for tensor in other.tensors)
                if is_within and _form(other, contract) == _form(case, contract):
                    return other
        return case

    def _example(self, index: int) -> Case | None:
        """A reference's own examples come first, where a kernel takes them. So do a model's calls as they were."""
        op, call = ops.named(self.op), None
        if index < len(self.like):
            with contextlib.suppress(Unsupported):
                draws = self.draws(index)
                call = self._like(draws, op, self._contract(draws).takes, {}, self.like[index])
        elif index < len(op.examples):
            call = op.examples[index]
        if not call or not is_taken(call, self.contracts):
            return None
        takes = next(contract.takes for contract in self.contracts if contract.takes.holds(op, call))
        with contextlib.suppress(Invalid):
            call = self._with_gradients(self.draws(index), op, takes, call, {})
        return Case((call,))

    def _with_gradients(self, draws: Draws, op: Op, takes: Constraints, call: Call, options: Mapping[str, Any]) -> Call:
        """Raises Invalid if the call has none."""
        generator = Generator(draws, op, replace(takes, contiguous=False), self.size, **options)
        other = with_gradients(draws, options.get("own") or draws, generator, call, takes.differentiated(op, self.grad))
        return other if takes.holds(op, other) else call

    def check_drawable(self) -> None:
        """Refuses a declaration that no call fits, or only those without an argument whose extents it gives."""
        try:
            if self.like:
                replace(self, chain=1).draw(self.draws(0))
            for contract in self.contracts:
                if contract.takes.is_narrow or ops.named(self.op).traced:
                    Stream(self.op, [contract]).draw(Stream(self.op).draws(0))
                for name in pinned_arguments(contract.takes):
                    Stream(self.op, [contract.taking(present=contract.takes.present | {name})]).case(0)
        except Unsupported as error:
            raise UsageError(str(error)) from None
        op = ops.named(self.op)
        for call, contract in itertools.product(op.examples[:1], self.contracts):
            if contract.takes.grad and contract.takes.holds(op, call):
                try:
                    Oracle(self._with_gradients(self.draws(0), op, contract.takes, call, {}))
                except TooLarge:
                    pass
                except UsageError as error:
                    raise UsageError(f"the reference {self.op} has no gradient to judge by: {error}") from None

    def draw(self, draws: Draws, own: Draws | None = None, resize: bool = False, aim: Aim | None = None) -> Case:
        op, contract = ops.named(self.op), self._contract(draws)
        takes, route = contract.takes, contract.called.route
        options: dict[str, Any] = {"own": own, "exact": self.chain > 1 and bool(route), "resize": resize}
        is_backward = self.size != "huge" and takes.differentiated(op, self.grad) and _BACKWARD[self.chain > 1](draws)
        floats = takes.dtypes.intersection(FLOATS, op.dtypes)
        # An integer has no gradient, though a float that it meets has.
        drawn = replace(takes, dtypes=floats) if is_backward and floats and _FLOATS_ONLY(draws) else takes
        is_special = self.size == "huge" or op.in_place_of or op.traced or takes.out == "always"
        if self.like:
            call = self._like(draws, op, drawn, options)
        elif takes.is_narrow or is_special or _is_rare(op, takes):
            call = self._fitting(draws, op, drawn, options, aim)
        else:
            call = Generator(draws, op, drawn, self.size, aim=aim, **options).call()
        with contextlib.suppress(Invalid):
            if is_backward and not (self.invalid and draws.integer(0, 1)):
                return Case((self._with_gradients(draws, op, takes, call, options),))
        if takes.out == "optionally" and op.takes_out and self.size != "huge" and _WITH_OUT(draws):
            with contextlib.suppress(Invalid):
                other = with_destination(draws, op, call, takes.contiguous)
                call = other if takes.holds(op, other) and other.args["out"].size <= MOST[self.size] else call
        if self.invalid and not op.traced and _INVALID(draws):
            return Case((invalidate(draws, op, takes, call),))
        if self.chain == 1:
            return Case((call,))
        length = max(draws.integer(2, self.chain), draws.integer(2, self.chain))
        if _SEQUENCE(draws):
            return sequence(draws, call, takes, min(length, 3))
        return Chain(draws, self.pool or {self.op: self.contracts}, route, self.size).grown(call, length)

    def _contract(self, draws: Draws) -> Contract:
        return self.contracts[draws.integer(0, len(self.contracts) - 1)]

    def _like(
        self, draws: Draws, op: Op, takes: Constraints, options: Mapping[str, Any], exactly: Call | None = None
    ) -> Call:
        for _ in range(_EXACT_ATTEMPTS if exactly else _ATTEMPTS // 10):
            recorded = exactly or self.like[draws.integer(0, len(self.like) - 1)]
            call = takes.with_fixed(op, like(draws, op, takes, recorded, self.size, bool(exactly), **options))
            if not (missed := ", ".join(takes.broken(op, call)) or invalidity(Case((call,)))):
                return call
        raise Unsupported(f"no recorded call of {op.name} fits what the kernel declares ({missed})")

    def _fitting(self, draws: Draws, op: Op, takes: Constraints, options: Mapping[str, Any], aim: Aim | None) -> Call:
        """The generator steers the sampler into the constraints. A call that still misses them is redrawn."""
        misses = Counter[str]()
        steering = Steering(draws, op, takes, options) if any(pin.argument for pin in takes.extents) else None
        for attempt in range(_ATTEMPTS):
            size = "small" if self.size == "huge" and attempt >= _HUGE_SHAPE_ATTEMPTS else self.size
            aim = aim if attempt < _AIMED_ATTEMPTS else None
            if steering and steering.is_spent:
                break
            try:
                if steering and size != "huge":
                    call = steering.call(size, attempt)
                else:
                    generator = Generator(draws, op, takes, size, attempt, aim=aim, **options)
                    call = takes.with_fixed(op, generator.call())
                writes = op.in_place_of or (takes.out == "always" and op.takes_out)
                case = Case((with_destination(draws, op, call, takes.contiguous) if writes else call,))
            except Unsupported as part:
                misses[str(part)] += 1
                continue
            except Exception as error:  # a sampler need not expect a fixed value, or a huge shape
                misses[f"drawing raised {error!r}"] += 1
                continue
            missed = list(dict.fromkeys(takes.broken(op, case.calls[0])))
            if size == "huge" and not generator.has_huge_input(case):
                missed.append("--size huge")
            may_be_invalid = takes.fixed or _is_rare(op, takes)
            if not missed and (reason := _refusal(op, case) if op.traced else may_be_invalid and invalidity(case)):
                missed.append(str(reason))
            if not missed and op.traced:
                other = Call(op.name, op.traced.planted(Generator(draws, op, takes, size, **options), dict(call.args)))
                return other if takes.holds(op, other) else call
            if not missed:
                return case.calls[0]
            misses.update(missed)
        raise Unsupported(f"no valid call of {op.name} fits what the kernel declares ({misses.most_common(1)[0][0]})")


def _is_rare(op: Op, takes: Constraints) -> bool:
    """Whether rare dtypes were asked for. A sampler does not know which of their mixtures torch refuses."""
    return not RARE.isdisjoint(takes.drawn(op).difference(op.dtypes))


def _refusal(op: Op, case: Case) -> str:
    """Quicker than `invalidity`, since it records nothing."""
    try:
        assert op.traced
        op.traced.check(case.calls[0].args)
    except UsageError as error:
        return str(error)
    return ""


def _form(case: Case, contract: Contract) -> object:
    return repr(case.map(lambda leaf: None if isinstance(leaf, Tensor) else leaf)), contract.form(case.tensors)
