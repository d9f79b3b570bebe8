"""What campaigns and triage ask of whatever runs a backend."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeVar

from opsieve.backends.contract import Contract
from opsieve.backends.kernel import Backend
from opsieve.case import Case
from opsieve.corpus.entry import Settings
from opsieve.fuzz.execute.combinations import UNKNOWN, Combination
from opsieve.fuzz.judge.verdict import Verdict

T = TypeVar("T")


class OutOfTime(Exception):
    """The deadline has passed."""


@dataclass
class Deadline:
    at: float = math.inf  # by time.monotonic

    @property
    def passed(self) -> bool:
        return time.monotonic() >= self.at

    def check(self) -> None:
        if self.passed:
            raise OutOfTime


class Source(Protocol):
    @property
    def op(self) -> str: ...

    def case(self, index: int) -> Case: ...

    def route(self, index: int) -> str: ...

    def compile_group(self, index: int) -> range: ...


Ran = Sequence[tuple[Source, range]]


@dataclass(frozen=True)
class Listed:
    cases: Sequence[Case]
    only_route: str

    @property
    def op(self) -> str:
        return self.cases[-1].calls[-1].op

    def case(self, index: int) -> Case:
        return self.cases[index]

    def route(self, index: int) -> str:
        return self.only_route

    def compile_group(self, index: int) -> range:
        return range(index, index + 1)


@dataclass
class Progress:
    """Some cases that plainly passed, then perhaps one with more to say."""

    passed: int = 0
    index: int = 0
    verdict: Verdict | None = None
    combination: Combination = UNKNOWN  # of the case with the verdict
    elements: int = 0  # output elements of all these cases, and those left unjudged
    unjudged: int = 0
    tried: Counter[Combination] = field(default_factory=Counter)  # the plain passes
    axes: dict[str | int, tuple[int, int]] = field(default_factory=dict)  # the least and the greatest length judged
    bound_used: float | None = None  # the most, if it was measured
    tiles: set[int] = field(default_factory=set)  # the block sizes of their launches
    launched: bool = False  # whether any launched Triton
    before: Ran = ()  # with a failure, what the process had lately run
    stalled: float = 0.0  # seconds for which a call had not returned when the deadline came

    def counting(self, verdict: Verdict) -> Self:
        self.elements += verdict.elements
        self.unjudged += verdict.unjudged
        if verdict.seen:
            self.tiles, self.launched = self.tiles | verdict.seen.tiles, True
        if verdict.bound_used is not None:
            self.bound_used = max(self.bound_used or 0, verdict.bound_used)
        return self


class Request(NamedTuple):
    source: Source
    indices: range
    settings: Settings
    timeout: float | None = None  # in place of the executor's own
    supposing: Mapping[str, Any] = {}  # keywords of a declaration, to try in place of the kernel's own


class Executor(Protocol):
    """Runs and judges cases on one backend."""

    backend: str
    timeout: float
    deadline: Deadline
    # Known once it has started.
    contracts: Mapping[str, Sequence[Contract]] = {}
    device: str = ""
    # Set before it starts.
    measures: bool = False  # whether to measure how much of their bounds the answers use
    sources: dict[str, str]  # the digests of the backend's files, which the executors of a run share
    is_isolated: ClassVar[bool] = True  # whether it can run while another thread of this process does

    def start(self, sanitize: bool = False) -> None:
        """Raises UsageError if the backend cannot start."""

    def stop(self) -> None:
        """The next case meets the backend as new."""

    def ask(self, question: Callable[[Backend], T]) -> T:
        """Calls a function on the loaded backend."""

    def run(self, request: Request) -> Iterator[Progress]:
        """Raises OutOfTime at the deadline."""

    def judge(self, case: Case, settings: Settings, timeout: float | None = None, **supposing: Any) -> Verdict:
        return self._last(Request(Listed([case], settings.route), range(1), settings, timeout, supposing))

    def judge_afresh(self, cases: Sequence[Case], settings: Settings, timeout: float | None = None) -> Verdict:
        """The verdict on the last, from a backend that has run only these."""
        self.stop()
        return self._last(Request(Listed(cases, settings.route), range(len(cases)), settings, timeout))

    def _last(self, request: Request) -> Verdict:
        *earlier, last = self.run(request)
        plain = Verdict("passed", elements=last.elements, unjudged=last.unjudged, bound_used=last.bound_used)
        return next((p.verdict for p in (*earlier, last) if p.verdict and p.index == request.indices[-1]), plain)


# From a backend, a timeout, a deadline and a cap on memory.
ExecutorFactory = Callable[[str, float, Deadline, int], Executor]
