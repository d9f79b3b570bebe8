"""The backend's process, and the judge's stand-in for it.

A backend may patch torch or NumPy, or change how floats are rounded, and its kernels must run in the state
that it set. So it gets a process of its own, in which nothing is drawn, evaluated or compared.
"""

import contextlib
import os
import pickle
import signal
import sys
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from opsieve.backends.arrays import libraries
from opsieve.backends.instrumentation import listeners
from opsieve.backends.kernel import Backend
from opsieve.backends.loading import load
from opsieve.backends.offers import Offers
from opsieve.backends.pickled import by_value
from opsieve.backends.sources import recording
from opsieve.case import Case
from opsieve.case.storage import HUGE
from opsieve.errors import CompiledOnly, TooLarge, Unsupported, UsageError
from opsieve.fuzz.execute.forked.link import Link
from opsieve.fuzz.execute.heartbeat import Heartbeat
from opsieve.fuzz.judge.runner import Answer, Job, LocalRunner
from opsieve.reference.op import OPS

Question = Callable[[Backend], object]
Reply = tuple[Answer | Exception, int, bool]  # with the compiles so far, and whether the process is spent


class Start(NamedTuple):
    backend: str
    sanitize: bool
    folder: str


class Loaded(NamedTuple):
    offers: bytes  # pickled, like the ops
    declared_ops: bytes
    device: str
    sources: Mapping[str, str]  # the user's files that it was made from, with their digests
    import_path: list[str]


def host(link_descriptor: int, heartbeat_descriptor: int) -> None:
    with contextlib.suppress(EOFError, ConnectionError):
        _host(Link(link_descriptor), Heartbeat(heartbeat_descriptor))
    signal.pause()  # until it is killed, so that an exit status of this process is always the backend's doing


def _host(link: Link, heartbeat: Heartbeat) -> None:
    listeners.append(heartbeat.set_stage)
    np.seterr(all="ignore")  # before the backend has its say
    start, pid = link.receive(), os.getpid()
    os.chdir(start.folder or ".")
    try:
        backend, loaded = _loaded(start)
    except UsageError as error:
        link.send(error)
        return
    if os.getpid() != pid:  # a child that the backend forked as it was imported
        os._exit(0)
    link.send(loaded)
    runner = LocalRunner(backend)
    while True:
        if callable(request := link.receive()):
            link.send(_answer_to(request, backend))
            continue
        jobs, runner.limits = request
        for index in list(jobs):
            heartbeat.set_ahead(index)
            link.send(_reply(jobs.pop(index), runner))  # the inputs are freed before the outputs are sent
        heartbeat.set_ahead(0)


def _loaded(start: Start) -> tuple[Backend, Loaded]:
    for library in libraries().values() if start.sanitize else ():
        if library.instrumentation:
            library.instrumentation.sanitize()
    with recording() as sources:
        backend, device = load(start.backend)
    return backend, Loaded(cloudpickle.dumps(backend.offers), _declared_ops(), device, sources, sys.path)


def _declared_ops() -> bytes:
    """Their cases are drawn, judged and minimized in processes that never import a backend."""
    declared = {name: op for name, op in OPS.items() if not op.is_built_in}
    try:
        return by_value(declared)
    except Exception as error:
        raise UsageError(f"the sampler or reference of {', '.join(declared)} cannot be pickled: {error}") from None


def _answer_to(question: Question, backend: Backend) -> object:
    try:
        return question(backend)
    except (UsageError, Unsupported) as error:
        return UsageError(str(error))


def _reply(job: Job, runner: LocalRunner) -> Reply:
    answer: Answer | Exception
    try:
        answer = runner.run(job)
    except Unsupported as reason:
        answer = Unsupported(str(reason))
    except (CompiledOnly, TooLarge) as reason:
        answer = type(reason)(str(reason))
    return answer, runner.compiles, runner.is_spent


class HostEnded(BaseException):
    """The backend's process has ended. It is no Exception, so that the judge does not take it for its own."""


class RemoteRunner:
    def __init__(self, link: Link, start: Start, heartbeat: Heartbeat) -> None:
        """Raises UsageError if the backend cannot start."""
        self._link, self._heartbeat = link, heartbeat
        self.limits: str | None = None
        self.compiles, self.is_spent = 0, False  # in that process so far, and whether it must be replaced
        self._expected = deque[Job]()  # sent, and not yet asked for
        self._replies = deque[Reply]()  # to the first of those
        if isinstance(loaded := self.exchange(start), UsageError):
            raise loaded
        self.loaded: Loaded = loaded
        sys.path += [folder for folder in loaded.import_path if folder not in sys.path]  # for what declared ops use
        self.offers: Offers = pickle.loads(loaded.offers)

    def expect(self, jobs: Mapping[int, Job]) -> None:
        if jobs and not self.is_spent:
            self._catch_up()
            with contextlib.suppress(HostEnded):  # that shows again when the first reply is due, and is blamed then
                self._send((jobs, self.limits))
            self._expected, self._replies = deque(jobs.values()), deque()

    def run(self, job: Job) -> Answer:
        if self._expected and job == self._expected[0]:
            self._expected.popleft()
            reply = self._replies.popleft() if self._replies else self._receive()
        else:
            self._catch_up()
            self._send(({0: job}, self.limits))
            for tensor in Case(tuple(job.calls)).tensors:  # one copy fewer, while the backend has two
                if tensor.storage.size > HUGE:
                    tensor.storage.release()
            reply = self._receive()
        answer, self.compiles, self.is_spent = reply
        if isinstance(answer, Exception):
            raise answer
        assert isinstance(answer, Answer)
        return answer

    def exchange(self, message: Start | Question) -> Any:
        self._catch_up()
        self._send(message)
        return self._receive()

    def _catch_up(self) -> None:
        """Waits for the jobs that were sent ahead, and keeps their replies."""
        while len(self._replies) < len(self._expected):
            self._replies.append(reply := self._receive())
            *_, is_spent = reply
            if is_spent:  # a later case has broken the process, so the present one must go to a new worker unblamed
                self._heartbeat.begin()
                raise HostEnded

    def _send(self, message: object) -> None:
        try:
            self._link.send(message)
        except ConnectionError:
            raise HostEnded from None

    def _receive(self) -> Any:
        try:
            return self._link.receive()
        except (EOFError, ConnectionError):
            raise HostEnded from None
