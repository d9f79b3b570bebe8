"""An executor for a backend that is known to neither die, hang nor change its process, such as a benchmark's."""

import math
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from opsieve.backends.kernel import Backend
from opsieve.errors import UsageError
from opsieve.fuzz.execute.executor import Deadline, Executor, Progress, Request
from opsieve.fuzz.execute.heartbeat import Heartbeat
from opsieve.fuzz.execute.judging import Options, progress_on
from opsieve.fuzz.judge.runner import LocalRunner

T = TypeVar("T")


class InProcess(Executor):
    is_isolated = False

    def __init__(self, loaded: Backend, backend: str, timeout: float, deadline: Deadline, cap: int = 0) -> None:
        """`backend` is the name of the `loaded` one."""
        self.backend, self.timeout, self.deadline, self.sources = backend, timeout, deadline, {}
        self.contracts, self.device = loaded.contracts, "cpu"
        self._loaded, self._cap, self._heartbeat = loaded, cap or math.inf, Heartbeat()
        self.runner = LocalRunner(loaded)

    def start(self, sanitize: bool = False) -> None:
        if sanitize:
            raise UsageError("the sanitizer needs a process of its own")

    def stop(self) -> None:
        """What the backend itself remembers cannot be undone."""

    def ask(self, question: Callable[[Backend], T]) -> T:
        return question(self._loaded)

    def run(self, request: Request) -> Iterator[Progress]:
        self.deadline.check()
        steps = progress_on(request, Options(self.measures, self._cap), self.runner, self._heartbeat)
        return iter(np.errstate(all="ignore")(lambda: next(steps, None)), None)
