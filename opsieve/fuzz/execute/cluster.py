"""Workers on a Dask cluster. A task drives an ordinary worker on its machine, so a crash never reaches Dask."""

import contextlib
import functools
import itertools
import pickle
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeVar

from opsieve.backends.kernel import Backend
from opsieve.errors import UsageError
from opsieve.fuzz.execute.bundle import SourceBundle
from opsieve.fuzz.execute.executor import Deadline, Executor, OutOfTime, Progress, Request
from opsieve.fuzz.execute.forked.fork_server import ForkServer
from opsieve.fuzz.execute.forked.serve import Hello
from opsieve.fuzz.execute.forked.worker import Worker, greet

T = TypeVar("T")

_CONNECTING, _WAITING = 15, 120  # seconds for the scheduler to answer, and for it to have a worker
_IDLE = 120.0  # seconds after which a process is ended, in case its run was killed
_POLL = 0.1
_ATTEMPTS = 3


class Cluster:
    def __init__(self, address: str, sent: Sequence[Path] = ()) -> None:
        try:
            import distributed
        except ImportError:
            raise UsageError("--scheduler needs Dask: `pip install distributed`, or opsieve's extra `dask`") from None
        self._distributed, self._address = distributed, address
        self._pack = functools.cache(functools.partial(SourceBundle.of, extra=sent))
        self._run, self._numbers = uuid.uuid4().hex, itertools.count()
        try:
            self._client = distributed.Client(address, timeout=_CONNECTING, set_as_default=False)
            self._client.wait_for_workers(1, _WAITING)
        except (OSError, ValueError, RuntimeError) as error:
            raise UsageError(f"no Dask scheduler with workers at {address}: {error}") from None
        self.threads = [worker for worker, count in self._client.nthreads().items() for _ in range(count)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(Exception):  # the scheduler may be what failed
            if self._client.status == "running":
                self._client.run(_opaque(), pickle.dumps(functools.partial(_end_workers, self._run)), on_error="ignore")
            self._client.close(timeout=5)

    def executor(self, backend: str, timeout: float, deadline: Deadline, cap: int) -> Executor:
        number = next(self._numbers)
        assignment = _Assignment(self._run, number, self._pack(backend), timeout, cap)
        return _Remote(self, self.threads[number % len(self.threads)], assignment, backend, deadline)

    def call(self, task: Callable[[], T], home: str, deadline: Deadline) -> T:
        """Preferably on the Dask worker `home`, which has the process. If that dies, Dask moves the task."""
        for _ in range(_ATTEMPTS):
            try:
                future = self._client.submit(
                    _opaque(), pickle.dumps(task), workers=[home], allow_other_workers=True, pure=False
                )
                answer: T = pickle.loads(self._result(future, deadline))
                return answer
            except self._distributed.KilledWorker:
                continue
            except (OutOfTime, UsageError):
                raise
            except (Exception, self._distributed.CancelledError) as error:
                hint = "; is this opsieve installed on its workers?" * isinstance(error, ImportError | AttributeError)
                raise UsageError(f"the Dask cluster at {self._address} failed: {error!r}{hint}") from None
        raise UsageError(f"the workers of {self._address} keep dying")

    def _result(self, future: Any, deadline: Deadline) -> Any:
        """Dask's own timeout can raise a stray error just as the result arrives, so the waiting is done here."""
        is_done = threading.Event()
        future.add_done_callback(lambda _: is_done.set())
        while not is_done.wait(_POLL):
            Deadline(deadline.at + 10 * _POLL).check()  # a task ends by itself at the deadline, with what it has
        return future.result()


def _opaque() -> Callable[[bytes], bytes]:
    """It travels by value and the rest as bytes, so that the scheduler needs no opsieve."""
    return lambda payload: pickle.dumps(pickle.loads(payload)())


@dataclass(frozen=True)
class _Assignment:
    """All that a machine needs to run a worker."""

    run: str
    number: int
    bundle: SourceBundle
    timeout: float
    cap: int
    sanitize: bool = False
    measures: bool = False
    generation: int = 0  # a new one asks for a new process


class _Remote(Executor):
    def __init__(self, cluster: Cluster, home: str, assignment: _Assignment, backend: str, deadline: Deadline) -> None:
        self.backend, self.timeout, self.deadline = backend, assignment.timeout, deadline
        self._cluster, self._home, self._assignment, self.sources = cluster, home, assignment, {}

    def start(self, sanitize: bool = False) -> None:
        self._assignment = replace(self._assignment, sanitize=sanitize, measures=self.measures)
        greet(self, self._call(_hello)._replace(sources={}))  # the files were packed once, so they cannot change

    def stop(self) -> None:
        self._assignment = replace(self._assignment, generation=self._assignment.generation + 1)

    def ask(self, question: Callable[[Backend], T]) -> T:
        return self._call(functools.partial(Worker.ask, question=question))

    def run(self, request: Request) -> Iterator[Progress]:
        self.deadline.check()
        made, is_whole = self._call(functools.partial(_run, request))
        yield from made
        if not is_whole:
            raise OutOfTime

    def _call(self, action: Callable[[Worker], T]) -> T:
        """The files go along only to a machine that lacks them."""
        for assignment in (replace(self._assignment, bundle=self._assignment.bundle.without_files), self._assignment):
            task = functools.partial(_on_worker, assignment, self.deadline.at - time.monotonic(), action)
            if answer := self._cluster.call(task, self._home, self.deadline):
                return answer[0]
        raise AssertionError


# The rest runs in a Dask worker.


@dataclass
class _Running:
    worker: Worker
    folder: tempfile.TemporaryDirectory[str]
    generation: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)
    used: float = field(default_factory=time.monotonic)


_running: dict[tuple[str, int], _Running] = {}
_starting = threading.Lock()


@functools.cache
def _fork_server() -> ForkServer:
    threading.Thread(target=_end_the_idle, daemon=True).start()
    return ForkServer()


def _on_worker(assignment: _Assignment, seconds: float, action: Callable[[Worker], T]) -> tuple[T] | None:
    with _starting:
        if not (running := _running.get((assignment.run, assignment.number))):
            if assignment.bundle.files is None:
                return None
            bundle, folder = assignment.bundle, tempfile.TemporaryDirectory(prefix="opsieve-")
            bundle.unpack(Path(folder.name))
            worker = Worker(_fork_server(), bundle.backend, assignment.timeout, Deadline(), assignment.cap, folder.name)
            running = _running[assignment.run, assignment.number] = _Running(worker, folder)
    with running.lock:
        if running.generation != assignment.generation:
            running.worker.stop()
        running.generation, running.worker.measures = assignment.generation, assignment.measures
        running.worker.deadline.at = time.monotonic() + seconds
        try:
            running.worker.start(assignment.sanitize)
            return (action(running.worker),)
        finally:
            running.used = time.monotonic()


def _hello(worker: Worker) -> Hello:
    return worker.hello


def _run(request: Request, worker: Worker) -> tuple[list[Progress], bool]:
    made = list[Progress]()
    with contextlib.suppress(OutOfTime):
        for progress in worker.run(request):
            made.append(progress)
        return made, True
    return made, False


def _end_workers(run: str = "") -> None:
    """The workers of a run, or else the idle ones."""
    with _starting:
        idle = [key for key, h in _running.items() if not h.lock.locked() and time.monotonic() - h.used > _IDLE]
        leaving = [_running.pop(key) for key in ([key for key in _running if key[0] == run] if run else idle)]
    for running in leaving:
        running.worker.deadline.at = 0
        with running.lock:
            running.worker.stop()
            running.folder.cleanup()


def _end_the_idle() -> None:
    while True:
        time.sleep(_IDLE / 4)
        _end_workers()
