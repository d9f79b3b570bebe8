"""The outside of a worker: sends it cases, and turns its death or silence into verdicts.

A worker is two processes. The judge draws and judges cases, and the host runs the backend.
"""

import socket
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from multiprocessing import Pipe
from typing import Any, TypeVar

from opsieve.backends.instrumentation import FULL_ALIGNMENT, MISALIGNED
from opsieve.backends.kernel import Backend
from opsieve.errors import UsageError
from opsieve.fuzz.execute import heartbeat, memory
from opsieve.fuzz.execute.combinations import UNKNOWN, combination
from opsieve.fuzz.execute.executor import Deadline, Executor, Listed, OutOfTime, Progress, Request, Source
from opsieve.fuzz.execute.forked.blame import Lost, blame
from opsieve.fuzz.execute.forked.fork_server import ForkServer
from opsieve.fuzz.execute.forked.host import Start
from opsieve.fuzz.execute.forked.serve import Hello, declare_ops
from opsieve.fuzz.execute.judging import Options
from opsieve.fuzz.judge.verdict import EXHAUSTED, Failure, Side, Verdict

T = TypeVar("T")

_PATIENCE = 120.0  # seconds for an import, a compile, the reference or torch
_REMEMBERED = 512  # runs of cases
_POLL = 0.05
_LEAST_GROWTH = 2 * 2**30  # bytes; libraries and compilers that load late take this much
_RECYCLED = 2**29  # bytes of growth, at which a worker is taken to leak
_TIMED_ELEMENTS = 2**22  # a large case gets the timeout once for each this many


class Worker(Executor):
    """One backend in processes that are started when needed, and again after each crash."""

    def __init__(
        self, fork_server: ForkServer, backend: str, timeout: float, deadline: Deadline, cap: int = 0, folder: str = ""
    ) -> None:
        """`cap` is the memory, in bytes, that it may take beyond what it starts with. It starts in `folder`."""
        self._folder = folder
        self.cap = cap or memory.default_cap()
        self.backend, self.timeout, self.deadline, self._fork_server = backend, timeout, deadline, fork_server
        self.sources = {}
        self._pids: list[int] = []  # of the judge and the host
        self._resident: list[int] = []  # their memory once they had started
        self._sanitize = False
        self._stalled = 0.0
        self._alignments: dict[str, int] = {}  # by op, what its kernels have turned out to need

    def start(self, sanitize: bool = False) -> None:
        if self._pids and sanitize == self._sanitize:
            return
        self.stop()
        self._sanitize, self._resident = sanitize, []
        self._recent = deque[tuple[Source, range]](maxlen=_REMEMBERED)
        (self._connection, theirs), (to_host, to_judge) = Pipe(), socket.socketpair()
        with theirs, to_host, to_judge, heartbeat.backing() as shared:
            self._heartbeat = heartbeat.Heartbeat(shared.fileno())
            self._pids = [
                self._fork_server.spawn_judge(theirs.fileno(), shared.fileno(), to_host.fileno()),
                self._fork_server.spawn_host(self.backend, to_judge.fileno(), shared.fileno()),
            ]
        try:
            self._send(Start(self.backend, sanitize, self._folder))
            if isinstance(hello := self._receive(self.timeout), UsageError):
                raise hello
            self.hello: Hello = hello
            greet(self, hello)
        except Lost as lost:
            raise UsageError(f"backend {self.backend} cannot start: {lost.failure.message}") from None
        except UsageError:
            self.stop()
            raise
        self._resident = list(map(memory.resident, self._pids))

    def stop(self) -> None:
        if self._pids:
            self._end()

    def _end(self) -> int:
        """Gives the exit code of the process whose turn it was."""
        (judge, host), self._pids, is_hosts_turn = self._pids, [], self._heartbeat.side >= Side.LOADING
        codes = self._fork_server.end(judge), self._fork_server.end(host, self.backend)
        self._connection.close()
        return codes[is_hosts_turn]

    def ask(self, question: Callable[[Backend], T]) -> T:
        self.start(self._sanitize)
        try:
            self._send(question)
            answer: T | UsageError = self._receive(self.timeout)
        except Lost as lost:
            answer = UsageError(f"backend {self.backend}: {lost.failure.message}")
        if isinstance(answer, UsageError):
            raise answer
        return answer

    def run(self, request: Request) -> Iterator[Progress]:
        source, end, done, retried = request.source, request.indices.stop, request.indices.start, None
        while done < end:
            self.deadline.check()
            if self._growth() > _RECYCLED:
                self.stop()
            is_new, began = not self._pids, done
            self.start(request.settings.sanitize)
            self._heartbeat.begin()
            self._heartbeat.set_untold(0, done, 0, 0)
            options = Options(self.measures, self.cap, self._alignments.get(source.op, 1))
            try:
                self._send((request._replace(indices=range(done, end)), options))
                while (progress := self._receive(request.timeout or self.timeout)).verdict:
                    if progress.verdict.failure:
                        progress.before = (*self._recent, (source, range(began, progress.index)))
                    yield progress
                    done = progress.index + 1
                self._recent += [] if isinstance(source, Listed) else [(source, range(began, end))]
                yield progress
                return
            except OutOfTime:
                yield replace(self._untold(source, done), stalled=self._stalled)
                raise
            except Lost as lost:
                yield (untold := self._untold(source, done))
                if (done := done + untold.passed) == end:
                    return
                if lost.code == MISALIGNED and options.alignment < FULL_ALIGNMENT:
                    self._alignments[source.op] = max(2 * options.alignment, 16)
                elif verdict := blame(lost, self._heartbeat, retried == done, is_new and done == began, self._sanitize):
                    fatal = max(self._heartbeat.ahead, done) if self._heartbeat.side == Side.BACKEND else done
                    before = (*self._recent, (source, range(began, fatal)))
                    # Drawing the case may be what was fatal.
                    kind = UNKNOWN if self._heartbeat.side == Side.REFERENCE else combination(source.case(fatal))
                    # The backend may have been ahead of the judge. Then the cases in between still need their verdicts.
                    yield from self.run(request._replace(indices=range(done, done := fatal)))
                    yield Progress(0, done, verdict, kind, before=before)
                    # The rest of its compile group would each pay for a new process and the same compile.
                    for spared in range(done + 1, done := min(source.compile_group(done).stop, end)):
                        yield Progress(0, spared, Verdict("skipped", reason="a case like it ended the process"))
                    continue
                retried = done

    def _untold(self, source: Source, done: int) -> Progress:
        """The cases that passed, and whose worker ended before it told of them."""
        indices, elements, unjudged = self._heartbeat.untold
        if indices.start != done:
            return Progress()
        tried = Counter(combination(source.case(index)) for index in indices)
        return Progress(len(indices), elements=elements, unjudged=unjudged, tried=tried)

    def _growth(self) -> float:
        """Of the process that has grown more. They take turns, so their peaks do not add up."""
        pairs = zip(self._pids, self._resident, strict=False)
        return max((memory.resident(pid) - at_first for pid, at_first in pairs), default=0)

    @property
    def _host_is_dead(self) -> bool:
        """A child that a kernel forked keeps the link open, so that the judge would wait on."""
        return self._heartbeat.side == Side.BACKEND and any(self._resident) and not memory.resident(self._pids[1])

    @property
    def _ordinary_growth(self) -> int:
        """For a backend on a case that is not large. Half of the cap, since another worker may be minimizing."""
        return max(self.cap // 2, _LEAST_GROWTH)

    def _send(self, message: object) -> None:
        try:
            self._connection.send(message)
        except ConnectionError:
            raise Lost.by_exit(self._end()) from None

    def _receive(self, timeout: float) -> Any:
        steps, since, running = -1, 0.0, False
        try:
            while not self._connection.poll(_POLL):
                if steps != self._heartbeat.steps:
                    steps, since = self._heartbeat.steps, time.monotonic()
                elif self._host_is_dead:
                    raise EOFError
                running = self._heartbeat.side == Side.BACKEND and self._heartbeat.stage in ("", "run")
                self.deadline.check()
                allowed = timeout if running else max(timeout, _PATIENCE)
                allowed *= 1 + self._heartbeat.large // _TIMED_ELEMENTS
                room = self.cap if self._heartbeat.large else self._ordinary_growth * (1 if running else 2)
                if self._growth() > room:
                    self.stop()
                    message = f"the process grew by more than {room / 2**30:.3g} GiB; --memory raises that limit"
                    raise Lost(Failure("memory", message, EXHAUSTED))
                if time.monotonic() - since > allowed:
                    self.stop()
                    raise Lost(Failure("timeout", f"no answer within {allowed:g} s"))
            return self._connection.recv()
        except (EOFError, ConnectionError):
            raise Lost.by_exit(self._end()) from None
        except (OutOfTime, KeyboardInterrupt):
            self._stalled = time.monotonic() - since if running else 0.0
            self.stop()  # its answer would be taken for the next one's
            raise


def greet(executor: Executor, hello: Hello) -> None:
    """Takes in what a new worker says of its backend."""
    executor.contracts, executor.device = hello.contracts, hello.device
    for name, digest in hello.sources.items():
        if executor.sources.setdefault(name, digest) != digest:
            raise UsageError(f"{name} changed during the run, and two versions of {executor.backend} are not mixed")
    declare_ops(executor.backend, hello.declared_ops)
