"""Which cases a run tries next.

With `--cases`, all of them in fixed rounds. With `--time` alone it adapts: ops share the time, and
where a case is expensive, one is picked from several.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from opsieve.corpus.causes import OF_VALUES
from opsieve.errors import Unsupported
from opsieve.fuzz.execute.combinations import Combination, combination
from opsieve.fuzz.execute.executor import Progress
from opsieve.fuzz.generate.stream import Stream
from opsieve.fuzz.triage import features
from opsieve.fuzz.triage.examine import Triage

_FIRST_UNIT, _LARGEST_UNIT = 1, 512  # cases; units double, so that a slow backend still reaches every op
_TURNS_TO_TEST = 8  # for which an op goes before the others, while none of its cases has told anything
_UNIT_SECONDS = 0.2
_EXPENSIVE = 0.02  # seconds a case, from where picking one costs little beside running it
_CANDIDATES = 8
_UNPICKED_ONE_IN = 4  # so that no kind of case is left out for good
_LEAST_SHARE = 0.25  # of an op whose cases all fail or are declined


@dataclass
class Target:
    """One op on one backend."""

    backend: str
    stream: Stream
    triage: Triage
    done: int = 0  # the index up to which results have been taken
    end: float = math.inf
    clock: float = 0.0  # seconds that it has had, weighted against it
    lost: float = 0.0  # seconds spent waiting for hangs
    has_begun: bool = False  # in this process
    is_given_up: bool = False
    turns: int = 0  # units handed out
    is_tested: bool = False
    tried: set[Combination] = field(default_factory=set)
    handed: int = 0  # the index up to which units have been handed out
    length: int = _FIRST_UNIT  # of its next unit
    cost: float = 0.0  # seconds a case, lately
    pairs: set[tuple[object, object]] = field(default_factory=set)  # of features, in the cases that were picked

    def __post_init__(self) -> None:
        self.handed = self.done

    @property
    def is_compiled(self) -> bool:
        return bool(self.stream.contracts[0].called.route)


@dataclass
class Unit:
    target: Target
    indices: range
    advance: float = 0.0  # put on the target's clock until the real time is known
    seconds: float = 0.0
    cases: int = 0
    passed: int = 0
    novel: int = 0  # combinations tried for the first time

    def take(self, progress: Progress) -> None:
        tried, known, verdict = self.target.tried, len(self.target.tried), progress.verdict
        tried |= progress.tried.keys()
        is_telling = verdict and verdict.outcome in ("failed", "compiled")
        self.target.is_tested |= bool(progress.elements > progress.unjudged or is_telling)
        self.novel += len(tried) - known
        self.cases += progress.passed + bool(verdict)
        self.passed += progress.passed + bool(verdict and verdict.outcome in ("passed", "compiled"))

    def settle(self) -> None:
        """An op gets more time while its cases are new in kind, and less while they tell nothing."""
        target, forms = self.target, math.ceil(self.cases / self.target.stream.group) or 1
        usable = self.passed / (self.cases or 1)
        share = (_LEAST_SHARE + (1 - _LEAST_SHARE) * usable) * (1 + min(self.novel / forms, 1))
        target.clock += self.seconds / share - self.advance
        target.cost = self.seconds / (self.cases or 1)


def fixed_units(targets: Sequence[Target]) -> Iterator[Unit]:
    while targets := [target for target in targets if not target.is_given_up and target.handed < target.end]:
        # A chain may fail in another target's op, so there the order across targets must not depend on time.
        yield from (_next_unit(target, _UNIT_SECONDS if target.stream.chain == 1 else math.inf) for target in targets)


def adaptive_units(targets: Sequence[Target]) -> Iterator[Unit]:
    while targets := [target for target in targets if not target.is_given_up]:
        # Every op has a first turn before any has a second.
        target = min(targets, key=lambda x: (_TURNS_TO_TEST if x.is_tested else min(x.turns, _TURNS_TO_TEST), x.clock))
        target.turns += 1
        is_expensive = target.is_compiled or target.cost > _EXPENSIVE
        unit = _picked_unit(target) if is_expensive else _next_unit(target, _UNIT_SECONDS)
        unit.advance = max(target.cost * len(unit.indices), 1e-3)
        target.clock += unit.advance
        yield unit


def _next_unit(target: Target, seconds: float) -> Unit:
    start, length = target.handed, max(int(min(target.length, _LARGEST_UNIT, seconds / (target.cost or 1e-9))), 1)
    target.length = 2 * length
    goes_by_group = target.is_compiled or target.stream.size == "huge"
    stop = target.stream.compile_group(start).stop if goes_by_group else start + length
    target.handed = int(min(stop, target.end))
    return Unit(target, range(start, target.handed))


def _picked_unit(target: Target) -> Unit:
    """Of the next few compile groups, one that no known fault would fail, with the most untried pairs of features."""
    stream, start = target.stream, target.stream.compile_group(target.handed - 1).stop
    starts = range(start, start + _CANDIDATES * stream.group, stream.group)
    target.handed = starts.stop
    if starts.stop // stream.group // _CANDIDATES % _UNPICKED_ONE_IN == 0:
        return Unit(target, stream.compile_group(start))
    # Values change within a group, so a fault that needs certain values does not fail all of it.
    known = [needs for needs in target.triage.ledger.needs if features.is_distinctive(needs) and not needs & OF_VALUES]

    def rated(index: int) -> tuple[bool, int, int, set[tuple[object, object]]]:
        try:
            case, route = stream.case(index), stream.route(index)
        except Unsupported:
            return False, 0, index, set()
        found = features.of_case(case) | features.of_route(route) if known else frozenset()
        pairs: set[tuple[object, object]] = set(combinations(enumerate([route, *combination(case)]), 2))
        return not any(needs <= found for needs in known), len(pairs - target.pairs), index, pairs

    *_, index, pairs = max(map(rated, starts))
    target.pairs |= pairs
    return Unit(target, stream.compile_group(index))
