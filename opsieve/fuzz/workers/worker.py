"""The outside of a worker: sends it cases, and turns its death or silence into verdicts.

A worker is two processes. The judge draws and judges cases, and the host runs the backend.
"""

import math
import pickle
import signal
import socket
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from opsieve.fuzz.workers.host import Start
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
    stalled: float = 0.0  # seconds for which a call had not returned when the deadline came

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
    supposing: Mapping[str, Any]


class Hello(NamedTuple):
    scopes: dict[str, list[Scope]]
    device: str
    declared_ops: bytes
    sources: Mapping[str, str]


class _Lost(Exception):
    def __init__(self, failure: Failure, signal: int = 0) -> None:
        self.failure, self.signal = failure, signal


class Worker:
    """One backend in processes that are started when needed, and again after each crash."""

    measures = False  # whether to measure how much of their bounds the answers use

    def __init__(
        self, nursery: Nursery, backend: str, timeout: float, deadline: Deadline, cap: int = 0, folder: str = ""
    ) -> None:
        """`cap` is the memory, in bytes, that it may take beyond what it starts with. It starts in `folder`."""
        self._folder = folder
        self.cap = cap or memory.default_cap()
        self.backend, self.timeout, self.deadline, self._nursery = backend, timeout, deadline, nursery
        self.scopes: dict[str, list[Scope]] = {}
        self.device = ""
        self.sources: dict[str, str] = {}  # the digests of the backend's files; the workers of a run share them
        self._pids: list[int] = []  # of the judge and the host
        self._resident: list[int] = []  # their memory once they had started
        self._sanitize = False
        self._stalled = 0.0
        self._alignments: dict[str, int] = {}  # by op, what its OpenCL kernels have turned out to need

    def start(self, sanitize: bool = False) -> None:
        """Raises UsageError if the backend cannot start."""
        if self._pids and sanitize == self._sanitize:
            return
        self.stop()
        self._sanitize, self._resident = sanitize, []
        self._recent = deque[tuple[Source, range]](maxlen=_REMEMBERED)
        (self._connection, theirs), (to_host, to_judge) = Pipe(), socket.socketpair()
        with theirs, to_host, to_judge, board.backing() as shared:
            self._board = board.Board(shared.fileno())
            self._pids = [
                self._nursery.spawn_judge(theirs.fileno(), shared.fileno(), to_host.fileno()),
                self._nursery.spawn_host(self.backend, to_judge.fileno(), shared.fileno()),
            ]
        try:
            self._send(Start(self.backend, sanitize, self._folder))
            if isinstance(hello := self._receive(self.timeout), UsageError):
                raise hello
            self._greeted(hello)
        except _Lost as lost:
            raise UsageError(f"backend {self.backend} cannot start: {lost.failure.message}") from None
        except UsageError:
            self.stop()
            raise
        self._resident = list(map(memory.resident, self._pids))

    def _greeted(self, hello: Hello) -> None:
        self.hello, self.scopes, self.device = hello, hello.scopes, hello.device
        for name, digest in hello.sources.items():
            if self.sources.setdefault(name, digest) != digest:
                raise UsageError(f"{name} changed during the run, and two versions of {self.backend} are not mixed")
        declare_ops(self.backend, hello.declared_ops)

    def stop(self) -> int:
        """Gives the exit code of the process whose turn it was."""
        if not self._pids:
            return 0
        (judge, host), self._pids, is_hosts_turn = self._pids, [], self._board.side >= Side.LOADING
        codes = self._nursery.end(judge), self._nursery.end(host, self.backend)
        self._connection.close()
        return codes[is_hosts_turn]

    def judge(
        self, case: Case, settings: Settings, timeout: float | None = None, supposing: Mapping[str, Any] = {}
    ) -> Verdict:
        """`supposing` are declarations to try in place of the kernel's own, as fields of its scope."""
        return self._last([case], settings, timeout, supposing)

    def judge_afresh(self, cases: Sequence[Case], settings: Settings, timeout: float | None = None) -> Verdict:
        """The verdict on the last, in a process that has run only these."""
        self.stop()
        return self._last(cases, settings, timeout)

    def _last(
        self, cases: Sequence[Case], settings: Settings, timeout: float | None, supposing: Mapping[str, Any] = {}
    ) -> Verdict:
        run = list(self.run(_Listed(cases, settings.route), range(len(cases)), settings, timeout, supposing))
        plain = Verdict("passed", elements=run[-1].elements, unjudged=run[-1].unjudged, bound_used=run[-1].bound_used)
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
        self,
        source: Source,
        indices: range,
        settings: Settings,
        timeout: float | None = None,
        supposing: Mapping[str, Any] = {},
    ) -> Iterator[Progress]:
        done, retried = indices.start, None
        while done < indices.stop:
            self.deadline.check()
            if self._growth() > _RECYCLED:
                self.stop()
            fresh = not self._pids
            self.start(settings.sanitize)
            self._board.begin(began := done)
            self._board.set_untold(0, done, 0, 0)
            alignment, left = self._alignments.get(source.op, 1), range(done, indices.stop)
            try:
                self._send(Request(source, left, settings, alignment, self.cap, self.measures, supposing))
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
                yield replace(self._untold(source, done), stalled=self._stalled)
                raise
            except _Lost as lost:
                yield (untold := self._untold(source, done))
                index, side = done + untold.passed, self._board.side
                if index == indices.stop:
                    return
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
                elif side == Side.BACKEND or alone:
                    before = (*self._recent, (source, range(began, index)))
                    verdict = _verdict_on(self._placed(lost.failure), side, self._board.excuses(lost.signal))
                    yield Progress(0, index, replace(verdict, combination=_kind(source, index, side)), before=before)
                    # Its kin would each pay for a new process and the same compile.
                    for spared in range(index + 1, index := min(source.kin(index).stop, indices.stop)):
                        yield Progress(0, spared, Verdict("skipped", reason="a case like it ended the process"))
                done = retried = index

    def _untold(self, source: Source, done: int) -> Progress:
        """The cases that passed, and whose worker ended before it told of them."""
        indices, elements, unjudged = self._board.untold
        if indices.start != done:
            return Progress()
        tried = Counter(combination(source.case(index)) for index in indices)
        return Progress(len(indices), elements=elements, unjudged=unjudged, tried=tried)

    def _placed(self, failure: Failure) -> Failure:
        """Adds the route and the stage that a compiler was in. Minimizing makes the fatal call the last."""
        route, stage = self._board.route, self._board.stage
        return replace(failure, message=f"in {stage}, " * bool(route and stage) + failure.message, route=route, call=-1)

    @property
    def _is_building(self) -> bool:
        """Whether an OpenCL driver is compiling. For a built-in kernel, that takes in its first launch."""
        return self._board.stage == "compile" and not self._board.route

    def _growth(self) -> float:
        """Of the process that has grown more. They take turns, so their peaks do not add up."""
        pairs = zip(self._pids, self._resident, strict=False)
        return max((memory.resident(pid) - at_first for pid, at_first in pairs), default=0)

    @property
    def _host_is_dead(self) -> bool:
        """A child that a kernel forked keeps the link open, so that the judge would wait on."""
        return self._board.side == Side.BACKEND and any(self._resident) and not memory.resident(self._pids[1])

    @property
    def _ordinary_growth(self) -> int:
        """For a backend on a case that is not large. Half of the cap, since another worker may be minimizing."""
        return max(self.cap // 2, _LEAST_GROWTH)

    def _send(self, message: object) -> None:
        try:
            self._connection.send(message)
        except ConnectionError:
            raise self._ended() from None

    def _ended(self) -> _Lost:
        code = self.stop()
        return _Lost(_death(code), -code)

    def _receive(self, timeout: float) -> Any:
        steps, since, running = -1, 0.0, False
        try:
            while not self._connection.poll(_POLL):
                if steps != self._board.steps:
                    steps, since = self._board.steps, time.monotonic()
                elif self._host_is_dead:
                    raise EOFError
                running = self._board.side == Side.BACKEND and self._board.stage in ("", "run")
                self.deadline.check()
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
            raise self._ended() from None
        except (OutOfTime, KeyboardInterrupt):
            self._stalled = time.monotonic() - since if running else 0.0
            self.stop()  # its answer would be taken for the next one's
            raise


Hire = Callable[[str, float, Deadline, int], Worker]  # from a backend, a timeout, a deadline and a cap on memory


def declare_ops(backend: str, pickled: bytes) -> None:
    try:
        OPS.update(pickle.loads(pickled))
    except Exception as error:
        raise UsageError(f"the ops that {backend} declares cannot be loaded: {error!r}") from None


def _kind(source: Source, index: int, side: Side) -> Combination:
    return UNKNOWN if side == Side.REFERENCE else combination(source.case(index))  # drawing may be what was fatal


def _death(code: int) -> Failure:
    if code >= 0:
        return Failure("crash", f"the process exited with status {code}", "exit")
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    return Failure("crash", f"the process was killed by {name}", name)


def _verdict_on(failure: Failure, side: Side, is_excused: bool) -> Verdict:
    if is_excused:
        return Verdict("undecided", reason="torch dies the same way, by a listed dispute", disputed=True, excused=True)
    if side == Side.BACKEND:
        return Verdict("failed", failure)
    if side == Side.TORCH_MAY_DIE:
        return Verdict("undecided", reason="torch dies on this invalid call")
    return Verdict("undecided", disputed=True, unlisted=f"in {side.name.lower()}, {failure.message}")
