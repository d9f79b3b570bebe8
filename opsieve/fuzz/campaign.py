"""A fuzzing run: shares ops among workers, and takes their results in a fixed order.

A case depends only on (seed, op, index), and failures are examined in the order of their units,
so the number of jobs changes neither the cases nor the findings.
"""

import itertools
import math
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from opsieve.corpus.entry import Settings
from opsieve.corpus.store import Corpus
from opsieve.errors import UsageError
from opsieve.fuzz.generate import Stream
from opsieve.fuzz.report import Report
from opsieve.fuzz.triage import Triage
from opsieve.fuzz.verdict import Verdict
from opsieve.fuzz.workers.nursery import Nursery
from opsieve.fuzz.workers.worker import DEFAULT_TIMEOUT, Deadline, OutOfTime, Progress, Worker
from opsieve.reference import ops
from opsieve.reference.dtypes import DType

_FIRST_UNIT, _LARGEST_UNIT = 4, 256  # cases; units double, so that a slow backend still reaches every op
_UNITS_AHEAD = 4  # per job


@dataclass(frozen=True)
class Plan:
    backends: Sequence[str]
    corpus: Path
    seed: int
    ops: Sequence[str] = ()  # empty for all that each backend offers
    dtypes: Sequence[DType] = ()
    cases: int | None = None  # per op and backend
    seconds: float | None = None
    jobs: int = 1
    size: str = "mixed"
    timeout: float = DEFAULT_TIMEOUT
    settings: Settings = Settings()


@dataclass(frozen=True)
class _Lane:
    """One op on one backend."""

    backend: str
    stream: Stream
    triage: Triage


_Results = queue.SimpleQueue[Progress | Exception | None]


class Campaign:
    def __init__(self, plan: Plan, on_change: Callable[[], None] = lambda: None) -> None:
        self.plan, self.report, self._on_change = plan, Report(plan.seed), on_change
        self.remarks: list[str] = []  # for the user, who takes them off the list
        self._planned = math.inf  # cases in all
        self._deadline = Deadline(self.report.started + (plan.seconds or math.inf))
        self._generating = replace(self._deadline)
        self._local = threading.local()

    @property
    def fraction_done(self) -> float:
        return max(self.report.total() / self._planned, self.report.seconds / (self.plan.seconds or math.inf))

    def run(self) -> None:
        """Fills `report`. It stays valid if this raises."""
        corpus = Corpus(self.plan.corpus)
        corpus.check_writable()
        try:
            with Nursery() as self._nursery, ThreadPoolExecutor(self.plan.jobs) as pool:
                try:
                    self._drive(pool, self._lanes(corpus))
                finally:
                    self._generating.at = 0
        except OutOfTime:  # while the backends were starting
            pass
        except KeyboardInterrupt:
            self.report.interrupted = True

    def _lanes(self, corpus: Corpus) -> list[_Lane]:
        plan, lanes, lacking = self.plan, [], []
        stored, self.report.problems = corpus.read()
        for backend in dict.fromkeys(plan.backends):
            examiner = Worker(self._nursery, backend, plan.timeout, self._deadline)
            examiner.start(plan.settings.sanitize)
            self.remarks.append(f"Fuzzing {backend} on {examiner.device}, seed {plan.seed}")
            for name in dict.fromkeys(plan.ops or examiner.scopes):
                op, wanted = ops.named(name), frozenset(plan.dtypes)
                scopes = [replace(s, dtypes=s.dtypes & (wanted or s.dtypes)) for s in examiner.scopes.get(name, ())]
                if scopes := [scope for scope in scopes if not scope.dtypes.isdisjoint(op.dtypes)]:
                    stream = Stream(name, scopes, plan.size, plan.seed, plan.settings.invalid)
                    lanes.append(_Lane(backend, stream, Triage(examiner, stream, plan.settings, corpus, stored)))
                    if absent := frozenset.intersection(*(scope.absent for scope in scopes)):
                        self.remarks.append(f"{name}: not sending {', '.join(sorted(absent))}, which {backend} lacks")
                elif plan.ops:
                    lacking.append(f"{backend} does not offer {name}{' for these dtypes' * (name in examiner.scopes)}")
        if not lanes:
            raise UsageError("; ".join(lacking) or "no op is offered for these dtypes")
        self.remarks += lacking
        self._planned = (plan.cases or math.inf) * len(lanes)
        self._on_change()
        return lanes

    def _units(self, lanes: Sequence[_Lane]) -> Iterator[tuple[_Lane, range]]:
        start, size, end = 0, _FIRST_UNIT, self.plan.cases or math.inf
        while start < end:
            stop = int(min(start + size, end))
            yield from ((lane, range(start, stop)) for lane in lanes)
            start, size = stop, min(2 * size, _LARGEST_UNIT)

    def _drive(self, pool: ThreadPoolExecutor, lanes: Sequence[_Lane]) -> None:
        units = itertools.takewhile(lambda _: not self._generating.passed, self._units(lanes))
        running: deque[tuple[_Lane, _Results]] = deque()
        while True:
            for lane, indices in itertools.islice(units, _UNITS_AHEAD * self.plan.jobs - len(running)):
                running.append((lane, results := _Results()))
                pool.submit(self._work, lane, indices, results)
            if not running:
                return
            lane, results = running.popleft()
            while result := results.get():
                if isinstance(result, Exception):
                    raise result
                self._take(lane, result)

    def _work(self, lane: _Lane, indices: range, results: _Results) -> None:
        workers = self._local.__dict__
        try:
            if lane.backend not in workers:
                workers[lane.backend] = Worker(self._nursery, lane.backend, self.plan.timeout, self._generating)
            for progress in workers[lane.backend].run(lane.stream, indices, self.plan.settings):
                results.put(progress)
        except OutOfTime:
            pass
        except Exception as error:
            results.put(error)
        results.put(None)

    def _take(self, lane: _Lane, progress: Progress) -> None:
        op, verdict, findings = lane.stream.op, progress.verdict, lane.triage.findings
        self.report.counts[op].update(passed=progress.passed, elements=progress.elements, unjudged=progress.unjudged)
        known = len(findings)
        try:
            if verdict and verdict.failure:
                if self.plan.seconds:  # leave time to minimize the last failures
                    self._generating.at = min(self._generating.at, self._deadline.at - min(self.plan.seconds / 10, 10))
                if not lane.triage.examine(progress.index, verdict.failure):
                    verdict = Verdict("undecided")
        finally:
            self.report.findings += findings[known:]
            if verdict:
                self.report.count(op, verdict, f"seed {self.plan.seed}, case {progress.index}")
            self._on_change()
