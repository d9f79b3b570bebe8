"""The outside of a worker: sends it cases, and turns its death or silence into verdicts."""

import math
import pickle
import signal
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from multiprocessing import Pipe
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from opsieve.backends.kernel import Backend
from opsieve.backends.opencl.trials import FULL_ALIGNMENT, MISALIGNED
from opsieve.backends.scope import Scope
from opsieve.corpus.entry import Settings
from opsieve.errors import UsageError
from opsieve.fuzz.combinations import UNKNOWN, Combination, combination
from opsieve.fuzz.verdict import EXHAUSTED, Failure, Side, Verdict
from opsieve.fuzz.workers import board, memory
from opsieve.fuzz.workers.nursery import Nursery
from opsieve.reference.case import Case
from opsieve.reference.ops import OPS

T = TypeVar("T")

_PATIENCE = 120.0  # seconds for an import, a compile, the reference or torch
_REMEMBERED = 512  # runs of cases
_POLL = 0.05
_LEAST_GROWTH = 2 * 2**30  # bytes; libraries and compilers that load late take this much
_RECYCLED = 2**29  # bytes of growth, at which a worker is taken to leak
_TIMED_ELEMENTS = 2**22  # a large case gets the timeout once for each this many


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

    def kin(self, index: int) -> range: ...


Ran = Sequence[tuple[Source, range]]


@dataclass(frozen=True)
class _Listed:
    cases: Sequence[Case]
    only_route: str

    @property
    def op(self) -> str:
        return self.cases[-1].calls[-1].op

    def case(self, index: int) -> Case:
        return self.cases[index]

    def route(self, index: int) -> str:
        return self.only_route

    def kin(self, index: int) -> range:
        return range(index, index + 1)


@dataclass
class Progress:
    """Some cases that plainly passed, then perhaps one with more to say."""

    passed: int = 0
    index: int = 0
    verdict: Verdict | None = None
    elements: int = 0  # output elements of all these cases, and those left unjudged
    unjudged: int = 0
    tried: Counter[Combination] = field(default_factory=Counter)  # the plain passes
    bound_used: float | None = None  # the most, if it was measured
    before: Ran = ()  # with a failure, what the process had lately run

    def counting(self, verdict: Verdict) -> Self:
        self.elements += verdict.elements
        self.unjudged += verdict.unjudged
        if verdict.bound_used is not None:
            self.bound_used = max(self.bound_used or 0, verdict.bound_used)
        return self


class Request(NamedTuple):
    source: Source
    indices: range
    settings: Settings
    alignment: int
    memory: int
    measures: bool


class _Lost(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Worker:
    """One backend in a process that is started when needed, and again after each crash."""

    measures = False  # whether to measure how much of their bounds the answers use

    def __init__(
        self, nursery: Nursery, backend: str, timeout: float, deadline: Deadline, cap: int = 0, folder: str = ""
    ) -> None:
        """`cap` is the memory, in bytes, that it may take beyond what it starts with. It starts in `folder`."""
        self._folder = folder
        self.cap, self._resident = cap or memory.default_cap(), math.inf
        self.backend, self.timeout, self.deadline, self._nursery = backend, timeout, deadline, nursery
        self.scopes: dict[str, list[Scope]] = {}
        self.device = ""
        self._pid: int | None = None
        self._sanitize = False
        self._alignments: dict[str, int] = {}  # by op, what its OpenCL kernels have turned out to need

    def start(self, sanitize: bool = False) -> None:
        """Raises UsageError if the backend cannot start."""
        if self._pid is not None and sanitize == self._sanitize:
            return
        self.stop()
        self._sanitize, self._resident = sanitize, math.inf
        self._recent = deque[tuple[Source, range]](maxlen=_REMEMBERED)
        self._connection, theirs = Pipe()
        with theirs, board.backing() as shared:
            self._board = board.Board(shared.fileno())
            self._pid = self._nursery.spawn(self.backend, theirs.fileno(), shared.fileno())
        try:
            self._send((self.backend, sanitize, self._folder))
            hello = self._receive(self.timeout)
        except _Lost as lost:
            raise UsageError(f"backend {self.backend} cannot start: {lost.failure.message}") from None
        if isinstance(hello, UsageError):
            self.stop()
            raise hello
        self._resident = memory.resident(self._pid)
        self._greeted(hello)

    def _greeted(self, hello: tuple[dict[str, list[Scope]], str, bytes]) -> None:
        self.scopes, self.device, declared = self.hello = hello
        try:
            OPS.update(pickle.loads(declared))
        except Exception as error:
            raise UsageError(f"the ops that {self.backend} declares cannot be loaded: {error!r}") from None

    def stop(self) -> int:
        if self._pid is None:
            return 0
        pid, self._pid = self._pid, None
        code = self._nursery.end(self.backend, pid)
        self._connection.close()
        return code

    def judge(self, case: Case, settings: Settings, timeout: float | None = None) -> Verdict:
        return self._last([case], settings, timeout)

    def judge_afresh(self, cases: Sequence[Case], settings: Settings, timeout: float | None = None) -> Verdict:
        """The verdict on the last, in a process that has run only these."""
        self.stop()
        return self._last(cases, settings, timeout)

    def _last(self, cases: Sequence[Case], settings: Settings, timeout: float | None) -> Verdict:
        run = list(self.run(_Listed(cases, settings.route), range(len(cases)), settings, timeout))
        plain = Verdict("passed", bound_used=run[-1].bound_used)
        return next((p.verdict for p in run if p.verdict and p.index == len(cases) - 1), plain)

    def ask(self, question: Callable[[Backend], T]) -> T:
        """Calls a function on the loaded backend."""
        self.start(self._sanitize)
        try:
            self._send(question)
            answer: T | UsageError = self._receive(self.timeout)
        except _Lost as lost:
            answer = UsageError(f"backend {self.backend}: {lost.failure.message}")
        if isinstance(answer, UsageError):
            raise answer
        return answer

    def run(
        self, source: Source, indices: range, settings: Settings, timeout: float | None = None
    ) -> Iterator[Progress]:
        done, retried = indices.start, None
        while done < indices.stop:
            self.deadline.check()
            if self._growth() > _RECYCLED:
                self.stop()
            fresh = self._pid is None
            self.start(settings.sanitize)
            self._board.begin(began := done)
            alignment = self._alignments.get(source.op, 1)
            try:
                self._send(Request(source, range(done, indices.stop), settings, alignment, self.cap, self.measures))
                while (progress := self._receive(timeout or self.timeout)).verdict:
                    if progress.verdict.failure:
                        progress.before = (*self._recent, (source, range(began, progress.index)))
                    yield progress
                    done = progress.index + 1
                if not isinstance(source, _Listed):
                    self._recent.append((source, range(began, indices.stop)))
                yield progress
                return
            except OutOfTime:
                yield _passes(source, range(done, self._board.index))
                raise
            except _Lost as lost:
                index, side = max(self._board.index, done), self._board.side
                yield _passes(source, range(done, index))
                # Outside the backend, only a second death in a new process shows whose fault it is.
                alone = retried == index or (fresh and index == began)
                if lost.failure == _death(MISALIGNED) and alignment < FULL_ALIGNMENT:
                    self._alignments[source.op] = max(2 * alignment, 16)
                elif lost.failure.detail in (EXHAUSTED, "SIGKILL") and (
                    self._board.large or (alone and side < Side.BACKEND)
                ):
                    yield Progress(0, index, Verdict("skipped", reason="it needs more than --memory"))
                    index += 1
                elif lost.failure.kind == "timeout" and settings.sanitize:
                    yield Progress(0, index, Verdict("undecided", reason="too slow under the sanitizer"))
                    index += 1
                elif lost.failure.kind == "crash" and self._is_building and retried != index:
                    pass  # tried again: PoCL can die reading its cache while another process builds the same kernel
                elif side >= Side.BACKEND or alone:
                    before = (*self._recent, (source, range(began, index)))
                    verdict = _verdict_on(self._placed(lost.failure), side)
                    yield Progress(0, index, replace(verdict, combination=_kind(source, index, side)), before=before)
                    # Its kin would each pay for a new process and the same compile.
                    for spared in range(index + 1, index := min(source.kin(index).stop, indices.stop)):
                        yield Progress(0, spared, Verdict("skipped", reason="a case like it ended the process"))
                done = retried = index

    def _placed(self, failure: Failure) -> Failure:
        """Adds the route and the stage that a compiler was in. Minimizing makes the fatal call the last."""
        route, stage = self._board.route, self._board.stage
        return replace(failure, message=f"in {stage}, " * bool(route and stage) + failure.message, route=route, call=-1)

    @property
    def _is_building(self) -> bool:
        """Whether an OpenCL driver is compiling. For a built-in kernel, that takes in its first launch."""
        return self._board.stage == "compile" and not self._board.route

    def _growth(self) -> float:
        return memory.resident(self._pid) - self._resident if self._pid else 0

    @property
    def _ordinary_growth(self) -> int:
        """For a backend on a case that is not large. Half of the cap, since another worker may be minimizing."""
        return max(self.cap // 2, _LEAST_GROWTH)

    def _send(self, message: object) -> None:
        try:
            self._connection.send(message)
        except ConnectionError:
            raise _Lost(_death(self.stop())) from None

    def _receive(self, timeout: float) -> Any:
        steps, since = -1, 0.0
        try:
            while not self._connection.poll(_POLL):
                self.deadline.check()
                if steps != self._board.steps:
                    steps, since = self._board.steps, time.monotonic()
                running = self._board.side >= Side.BACKEND and self._board.stage in ("", "run")
                allowed = (timeout if running else max(timeout, _PATIENCE)) * (1 + self._board.large // _TIMED_ELEMENTS)
                room = self.cap if self._board.large else self._ordinary_growth * (1 if running else 2)
                if self._growth() > room:
                    self.stop()
                    message = f"the process grew by more than {room / 2**30:.3g} GiB; --memory raises that limit"
                    raise _Lost(Failure("memory", message, EXHAUSTED))
                if time.monotonic() - since > allowed:
                    self.stop()
                    raise _Lost(Failure("timeout", f"no answer within {allowed:g} s"))
            return self._connection.recv()
        except (EOFError, ConnectionError):
            raise _Lost(_death(self.stop())) from None
        except (OutOfTime, KeyboardInterrupt):
            self.stop()  # its answer would be taken for the next one's
            raise


Hire = Callable[[str, float, Deadline, int], Worker]  # from a backend, a timeout, a deadline and a cap on memory


def _passes(source: Source, indices: range) -> Progress:
    """Of cases whose worker ended before it told of them."""
    return Progress(len(indices), tried=Counter(combination(source.case(index)) for index in indices))


def _kind(source: Source, index: int, side: Side) -> Combination:
    return UNKNOWN if side == Side.REFERENCE else combination(source.case(index))  # drawing may be what was fatal


def _death(code: int) -> Failure:
    if code >= 0:
        return Failure("crash", f"the process exited with status {code}", "exit")
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    return Failure("crash", f"the process was killed by {name}", name)


def _verdict_on(failure: Failure, side: Side) -> Verdict:
    if side == Side.BACKEND_MAY_DIE and failure.kind == "crash":
        return Verdict("undecided", disputed=True)
    if side >= Side.BACKEND or (side == Side.JUDGING and failure.detail not in ("", "SIGKILL", EXHAUSTED)):
        return Verdict("failed", failure)
    if side == Side.TORCH_MAY_DIE:
        return Verdict("undecided", reason="torch dies on this invalid call")
    return Verdict("undecided", disputed=True, unlisted=f"in {side.name.lower()}, {failure.message}")
