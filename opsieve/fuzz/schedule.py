"""Which cases a run tries next.

With `--cases`, all of them in fixed rounds. With `--time` alone it adapts: ops share the time, and
where a case is dear, one is picked from several.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from opsieve.errors import Unsupported
from opsieve.fuzz.combinations import Combination, combination
from opsieve.fuzz.generate import Stream
from opsieve.fuzz.triage import features
from opsieve.fuzz.triage.examine import Triage
from opsieve.fuzz.workers.worker import Progress

_FIRST_UNIT, _LARGEST_UNIT = 1, 512  # cases; units double, so that a slow backend still reaches every op
_TURNS_TO_TEST = 8  # for which an op goes before the others, while none of its cases has told anything
_UNIT_SECONDS = 0.2
_DEAR = 0.02  # seconds a case, from where picking one costs little beside running it
_CANDIDATES = 8
_UNPICKED_ONE_IN = 4  # so that no kind of case is left out for good
_LEAST_SHARE = 0.25  # of an op whose cases all fail or are declined


@dataclass
class Lane:
    """One op on one backend."""

    backend: str
    stream: Stream
    triage: Triage
    done: int = 0  # the index up to which results have been taken
    end: float = math.inf
    clock: float = 0.0  # seconds that it has had, weighted against it
    lost: float = 0.0  # seconds spent waiting for hangs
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
        return bool(self.stream.scopes[0].route)


@dataclass
class Unit:
    lane: Lane
    indices: range
    advance: float = 0.0  # put on the lane's clock until the real time is known
    seconds: float = 0.0
    cases: int = 0
    passed: int = 0
    novel: int = 0  # combinations tried for the first time

    def take(self, progress: Progress) -> None:
        tried, known, verdict = self.lane.tried, len(self.lane.tried), progress.verdict
        tried |= progress.tried.keys()
        is_telling = verdict and verdict.outcome in ("failed", "compiled")
        self.lane.is_tested |= bool(progress.elements > progress.unjudged or is_telling)
        self.novel += len(tried) - known
        self.cases += progress.passed + bool(verdict)
        self.passed += progress.passed + bool(verdict and verdict.outcome in ("passed", "compiled"))

    def settle(self) -> None:
        """An op gets more time while its cases are new in kind, and less while they tell nothing."""
        lane, forms = self.lane, math.ceil(self.cases / self.lane.stream.family) or 1
        usable = self.passed / (self.cases or 1)
        share = (_LEAST_SHARE + (1 - _LEAST_SHARE) * usable) * (1 + min(self.novel / forms, 1))
        lane.clock += self.seconds / share - self.advance
        lane.cost = self.seconds / (self.cases or 1)


def fixed_units(lanes: Sequence[Lane]) -> Iterator[Unit]:
    while lanes := [lane for lane in lanes if not lane.is_given_up and lane.handed < lane.end]:
        # A chain may fail in another lane's op, so there the order across lanes must not depend on time.
        yield from (_next_unit(lane, _UNIT_SECONDS if lane.stream.chain == 1 else math.inf) for lane in lanes)


def adaptive_units(lanes: Sequence[Lane]) -> Iterator[Unit]:
    while lanes := [lane for lane in lanes if not lane.is_given_up]:
        # Every op has a first turn before any has a second.
        lane = min(lanes, key=lambda x: (_TURNS_TO_TEST if x.is_tested else min(x.turns, _TURNS_TO_TEST), x.clock))
        lane.turns += 1
        unit = _picked_unit(lane) if lane.is_compiled or lane.cost > _DEAR else _next_unit(lane, _UNIT_SECONDS)
        unit.advance = max(lane.cost * len(unit.indices), 1e-3)
        lane.clock += unit.advance
        yield unit


def _next_unit(lane: Lane, seconds: float) -> Unit:
    start, length = lane.handed, max(int(min(lane.length, _LARGEST_UNIT, seconds / (lane.cost or 1e-9))), 1)
    lane.length = 2 * length
    stop = lane.stream.kin(start).stop if lane.is_compiled or lane.stream.size == "huge" else start + length
    lane.handed = int(min(stop, lane.end))
    return Unit(lane, range(start, lane.handed))


def _picked_unit(lane: Lane) -> Unit:
    """Of the next few families, one that no known cause foredooms, with the most pairs of features untried."""
    stream, start = lane.stream, lane.stream.kin(lane.handed - 1).stop
    starts = range(start, start + _CANDIDATES * stream.family, stream.family)
    lane.handed = starts.stop
    if starts.stop // stream.family // _CANDIDATES % _UNPICKED_ONE_IN == 0:
        return Unit(lane, stream.kin(start))
    # Values change within a family, so a cause that needs some does not doom it.
    doomed = [
        needs for needs in lane.triage.ledger.needs if features.is_distinctive(needs) and not needs & features.OF_VALUES
    ]

    def rated(index: int) -> tuple[bool, int, int, set[tuple[object, object]]]:
        try:
            case, route = stream.case(index), stream.route(index)
        except Unsupported:
            return False, 0, index, set()
        found = features.of_case(case) | features.of_route(route) if doomed else frozenset()
        pairs: set[tuple[object, object]] = set(combinations(enumerate([route, *combination(case)]), 2))
        return not any(needs <= found for needs in doomed), len(pairs - lane.pairs), index, pairs

    *_, index, pairs = max(map(rated, starts))
    lane.pairs |= pairs
    return Unit(lane, stream.kin(index))
