"""opsieve on one fault: the command's own campaign, run in this process so that its CPU time can be told."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.detection.fault import Fault, forget
from opsieve.backends.arrays.numpy import NumpyArrays
from opsieve.backends.kernel import Backend
from opsieve.case import Array, Case
from opsieve.corpus.entry import Settings
from opsieve.defaults import DEFAULT_TIMEOUT
from opsieve.fuzz.campaign.plan import Plan
from opsieve.fuzz.campaign.run import Campaign
from opsieve.fuzz.execute.executor import Deadline, OutOfTime, Progress, Request
from opsieve.fuzz.execute.in_process import InProcess
from opsieve.fuzz.judge.verdict import Failure, Verdict
from tests.oracle.harness import kills_torch

MOST_CASES = 20_000
_AHEAD = 16  # cases


def is_deadly(case: Case) -> bool:
    """Whether torch would end this process."""
    return len(case.calls) == 1 and not case.is_huge and kills_torch(case)


def without_onednn() -> AbstractContextManager[None]:
    """Some of its convolutions end the process too."""
    return torch.backends.mkldnn.flags(enabled=False, deterministic=None, allow_tf32=None, fp32_precision=None)


class _Borrowing(NumpyArrays):
    """Spares a huge tensor its second copy."""

    def upload(self, flat: Array) -> Array:
        return flat


@dataclass(frozen=True)
class Detection:
    cases: int  # of the op that failed first
    seconds: float  # of CPU
    case: Case
    failure: Failure
    minimized: Case | None = None


class Timed(InProcess):
    """Notes the first failure, and leaves out the cases that this process would not survive."""

    def __init__(self, fault: Fault, bug: bool, goes_on: bool = True) -> None:
        backend = fault.backend(bug)
        if fault.overflows:
            backend = Backend([replace(kernel, arrays=_Borrowing()) for kernel in backend.kernels])
        super().__init__(backend, "fault.py", DEFAULT_TIMEOUT, Deadline())
        self._fault, self._goes_on, self._started = fault, goes_on, time.process_time()
        self.first: Detection | None = None
        forget()

    def stop(self) -> None:
        forget()

    def run(self, request: Request) -> Iterator[Progress]:
        for progress in self._survivable(request):
            if not self.first and progress.verdict and (failure := progress.verdict.failure):
                seconds = time.process_time() - self._started
                self.first = Detection(progress.index + 1, seconds, request.source.case(progress.index), failure)
            if self.first and not self._goes_on:
                yield Progress()  # the campaign hears of it without examining the failure, and is then ended
                return
            yield progress

    def _survivable(self, request: Request) -> Iterator[Progress]:
        """A few cases at a time, since the first failure may come long before the end of the request."""
        for start in request.indices[::_AHEAD]:
            yield from self._part(request._replace(indices=range(start, min(start + _AHEAD, request.indices.stop))))

    def _part(self, request: Request) -> Iterator[Progress]:
        began, start, stop = time.process_time(), request.indices.start, request.indices.stop
        left_out = [index for index in request.indices if not self._suits(request.source.case(index))]
        self._started += time.process_time() - began  # the command does not draw its cases twice
        for index in left_out:
            yield from super().run(request._replace(indices=range(start, index)))
            yield Progress(index=index, verdict=Verdict("skipped"))
            start = index + 1
        yield from super().run(request._replace(indices=range(start, stop)))

    def _suits(self, case: Case) -> bool:
        overflows = self._fault.overflows
        return overflows(case.calls[0]) if overflows and case.is_huge else not is_deadly(case)


def detect(
    fault: Fault, seed: int, most: int = MOST_CASES, *, bug: bool = True, minimize: bool = False
) -> Detection | None:
    """Runs a campaign until its first failure, or with `minimize` until its first finding."""
    executor = Timed(fault, bug, goes_on=minimize)

    def end_if_found() -> None:
        if campaign.report.findings or (executor.first and not minimize):
            raise OutOfTime

    with TemporaryDirectory() as corpus, without_onednn():
        plan = Plan([executor.backend], Path(corpus), seed, cases=most, size=fault.size, chain=fault.chain)
        campaign = Campaign(plan, end_if_found)
        campaign.run(lambda *_: executor)
    stored = [reported.stored.entry.case for reported in campaign.report.findings]
    return executor.first and replace(executor.first, minimized=next(iter(stored), None))


def false_alarms(fault: Fault, count: int, also: list[Case]) -> list[tuple[Case, Failure]]:
    """Of the control: those on `also`, and the first on this many new cases, none of them huge."""
    control = Timed(fault, bug=False)
    with without_onednn():
        alarms = [(case, failure) for case in also if (failure := control.judge(case, Settings()).failure)]
    found = detect(replace(fault, size="mixed"), 0, count, bug=False) if count else None
    return [*alarms, (found.case, found.failure)] if found else alarms
