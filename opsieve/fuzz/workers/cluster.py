"""Workers on a Dask cluster. A task drives an ordinary worker on its machine, so a crash never reaches Dask."""

import contextlib
import functools
import itertools
import pickle
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeVar

from opsieve.backends.kernel import Backend
from opsieve.backends.luggage import Luggage
from opsieve.corpus.entry import Settings
from opsieve.errors import UsageError
from opsieve.fuzz.workers.nursery import Nursery
from opsieve.fuzz.workers.worker import Deadline, Hello, OutOfTime, Progress, Source, Worker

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
        self._pack = functools.cache(functools.partial(Luggage.of, extra=sent))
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
                self._client.run(_opaque(), pickle.dumps(functools.partial(_dismiss, self._run)), on_error="ignore")
            self._client.close(timeout=5)

    def hire(self, backend: str, timeout: float, deadline: Deadline, cap: int) -> Worker:
        number = next(self._numbers)
        post = _Post(self._run, number, self._pack(backend), timeout, cap)
        return _Remote(self, self.threads[number % len(self.threads)], post, backend, deadline)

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
class _Post:
    """All that a machine needs to run a worker."""

    run: str
    number: int
    luggage: Luggage
    timeout: float
    cap: int
    sanitize: bool = False
    measures: bool = False
    generation: int = 0  # a new one asks for a new process


class _Remote(Worker):
    def __init__(self, cluster: Cluster, home: str, post: _Post, backend: str, deadline: Deadline) -> None:
        self.backend, self.timeout, self.deadline, self.scopes = backend, post.timeout, deadline, {}
        self._cluster, self._home, self._post, self.sources = cluster, home, post, {}

    def start(self, sanitize: bool = False) -> None:
        self._post = replace(self._post, sanitize=sanitize, measures=self.measures)
        self._greeted(self._call(_hello)._replace(sources={}))  # the files were packed once, so they cannot change

    def stop(self) -> int:
        self._post = replace(self._post, generation=self._post.generation + 1)
        return 0

    def ask(self, question: Callable[[Backend], T]) -> T:
        return self._call(functools.partial(Worker.ask, question=question))

    def run(
        self,
        source: Source,
        indices: range,
        settings: Settings,
        timeout: float | None = None,
        supposing: Mapping[str, Any] = {},
    ) -> Iterator[Progress]:
        self.deadline.check()
        made, is_whole = self._call(functools.partial(_run, (source, indices, settings, timeout, supposing)))
        yield from made
        if not is_whole:
            raise OutOfTime

    def _call(self, action: Callable[[Worker], T]) -> T:
        """The files go along only to a machine that lacks them."""
        for post in (replace(self._post, luggage=self._post.luggage.label), self._post):
            task = functools.partial(_at_post, post, self.deadline.at - time.monotonic(), action)
            if answer := self._cluster.call(task, self._home, self.deadline):
                return answer[0]
        raise AssertionError


# The rest runs in a Dask worker.


@dataclass
class _Hired:
    worker: Worker
    folder: tempfile.TemporaryDirectory[str]
    generation: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)
    used: float = field(default_factory=time.monotonic)


_hired: dict[tuple[str, int], _Hired] = {}
_hiring = threading.Lock()


@functools.cache
def _nursery() -> Nursery:
    threading.Thread(target=_dismiss_the_idle, daemon=True).start()
    return Nursery()


def _at_post(post: _Post, seconds: float, action: Callable[[Worker], T]) -> tuple[T] | None:
    with _hiring:
        if not (hired := _hired.get((post.run, post.number))):
            if post.luggage.files is None:
                return None
            post.luggage.unpack(Path((folder := tempfile.TemporaryDirectory(prefix="opsieve-")).name))
            worker = Worker(_nursery(), post.luggage.backend, post.timeout, Deadline(), post.cap, folder.name)
            hired = _hired[post.run, post.number] = _Hired(worker, folder)
    with hired.lock:
        if hired.generation != post.generation:
            hired.worker.stop()
        hired.generation, hired.worker.measures = post.generation, post.measures
        hired.worker.deadline.at = time.monotonic() + seconds
        try:
            hired.worker.start(post.sanitize)
            return (action(hired.worker),)
        finally:
            hired.used = time.monotonic()


def _hello(worker: Worker) -> Hello:
    return worker.hello


def _run(arguments: tuple[Any, ...], worker: Worker) -> tuple[list[Progress], bool]:
    made = list[Progress]()
    with contextlib.suppress(OutOfTime):
        for progress in worker.run(*arguments):
            made.append(progress)
        return made, True
    return made, False


def _dismiss(run: str = "") -> None:
    """The workers of a run, or else the idle ones."""
    with _hiring:
        idle = [key for key, h in _hired.items() if not h.lock.locked() and time.monotonic() - h.used > _IDLE]
        leaving = [_hired.pop(key) for key in ([key for key in _hired if key[0] == run] if run else idle)]
    for hired in leaving:
        hired.worker.deadline.at = 0
        with hired.lock:
            hired.worker.stop()
            hired.folder.cleanup()


def _dismiss_the_idle() -> None:
    while True:
        time.sleep(_IDLE / 4)
        _dismiss()
