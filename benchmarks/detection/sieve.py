"""opsieve on one fault: the command's own streams, judge and minimizer, in this process so that they can be timed."""

import functools
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from benchmarks.detection.fault import Fault, forget
from opsieve.backends.arrays import NumpyArrays
from opsieve.backends.kernel import Backend
from opsieve.corpus.entry import Settings
from opsieve.defaults import DEFAULT_TIMEOUT
from opsieve.fuzz.generate import Stream
from opsieve.fuzz.judge import judge
from opsieve.fuzz.minimize.calls import isolated
from opsieve.fuzz.minimize.shrink import shrink
from opsieve.fuzz.plan import Plan
from opsieve.fuzz.triage.diagnose import Diagnoser, Diagnosis
from opsieve.fuzz.verdict import Failure, Verdict
from opsieve.fuzz.workers.worker import Deadline
from opsieve.reference.case import Case
from opsieve.reference.dtypes import Array
from tests.oracle.harness import kills_torch

MOST_CASES = 20_000


def is_deadly(case: Case) -> bool:
    """Whether torch would end this process."""
    return len(case.calls) == 1 and not case.is_huge and kills_torch(case)


def without_onednn() -> AbstractContextManager[None]:
    """Some of its convolutions end the process too."""
    return torch.backends.mkldnn.flags(enabled=False, deterministic=None, allow_tf32=None, fp32_precision=None)


class _Borrowing(NumpyArrays):
    """Spares a giant its second copy."""

    def upload(self, flat: Array) -> Array:
        return flat


class Runner:
    """Stands in for a worker process. Each case starts with empty caches, so it must show a fault by itself."""

    timeout, deadline = DEFAULT_TIMEOUT, Deadline()

    def __init__(self, fault: Fault, bug: bool) -> None:
        self.backend = fault.backend(bug)
        if fault.overflows:
            self.backend = Backend([replace(kernel, arrays=_Borrowing()) for kernel in self.backend.kernels])
        self.scopes = self.backend.scopes

    def judge(self, case: Case, *_: object, **__: object) -> Verdict:
        forget()
        with without_onednn():
            verdict = Verdict("undecided") if is_deadly(case) else judge(case, self.backend)
        route = self.scopes[case.calls[0].op][0].route
        return replace(verdict, failure=verdict.failure and replace(verdict.failure, route=route))

    def judge_afresh(self, cases: list[Case], *_: object) -> Verdict:
        return self.judge(cases[-1])


@dataclass(frozen=True)
class Detection:
    stream: Stream
    cases: int
    seconds: float  # of CPU
    failure: Failure

    @property
    def case(self) -> Case:
        return self.stream.case(self.cases - 1)


def stream_of(fault: Fault, runner: Runner, seed: int) -> Stream:
    plan = Plan([], Path(), seed, cases=MOST_CASES, size=fault.size, chain=fault.chain)
    return next(stream for stream in plan.streams(runner.scopes) if stream.op == fault.op)


def detect(fault: Fault, seed: int, most: int = MOST_CASES) -> Detection | None:
    runner = Runner(fault, bug=True)
    stream, started = stream_of(fault, runner, seed), time.process_time()
    for index in range(most):
        case = stream.case(index)
        if (not fault.overflows or fault.overflows(case.calls[0])) and (failure := runner.judge(case).failure):
            return Detection(stream, index + 1, time.process_time() - started, failure)
    return None


def minimized(fault: Fault, found: Detection) -> Diagnosis:
    runner, case, failure, stream = Runner(fault, bug=True), found.case, found.failure, found.stream
    if len(case.calls) > 1:
        case, failure = isolated(case, failure, lambda shorter: runner.judge(shorter).failure)
    diagnoser = Diagnoser(runner, Settings(), case, failure)
    diagnoser.reproduces()
    is_dear = fault.flags or stream.scopes[0].is_narrow
    return diagnoser.minimize(None if is_dear else functools.partial(shrink, stream=stream, index=found.cases - 1))


def false_alarms(fault: Fault, count: int, also: list[Case]) -> list[tuple[Case, Failure]]:
    """Of the control, on `also` and on this many new cases, none of them huge."""
    runner = Runner(fault, bug=False)
    stream = stream_of(replace(fault, size="mixed"), runner, seed=0)
    cases = (also[index] if index < 0 else stream.case(index) for index in range(-len(also), count))
    return [(case, failure) for case in cases if (failure := runner.judge(case).failure)]
