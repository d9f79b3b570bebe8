"""A fuzzing run: shares ops among workers, and takes their results in a fixed order.

A case depends only on (seed, op, index), and failures are examined in the order of their units,
so the number of jobs changes neither the cases nor the findings.
"""

import contextlib
import itertools
import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from opsieve.backends.scope import Scope
from opsieve.corpus.entry import Settings
from opsieve.corpus.store import Corpus
from opsieve.errors import UsageError
from opsieve.fuzz.generate import Stream
from opsieve.fuzz.report import Report
from opsieve.fuzz.schedule import Lane, Unit, adaptive_units, fixed_units
from opsieve.fuzz.triage import Triage
from opsieve.fuzz.verdict import Verdict
from opsieve.fuzz.workers import memory
from opsieve.fuzz.workers.nursery import Nursery
from opsieve.fuzz.workers.worker import DEFAULT_TIMEOUT, Deadline, OutOfTime, Progress, Worker
from opsieve.reference import ops
from opsieve.reference.dtypes import DType

_FAMILY = 48  # cases that share a compile
_UNITS_AHEAD = 4  # per job
_MOST_LOST = 60.0  # seconds that hangs may cost an op, or three timeouts if that is more
MOST_LINES = 40  # of what kernels print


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
    minimize: float = 0  # seconds for minimizing one case; zero for the default
    memory: int = 0  # bytes for all jobs together; zero for the default


_Results = queue.SimpleQueue[Progress | Exception | None]


class Campaign:
    def __init__(self, plan: Plan, on_change: Callable[[], None] = lambda: None) -> None:
        self.plan, self.report, self._on_change = plan, Report(plan.seed), on_change
        self.remarks: list[str] = []  # for the user, who takes them off the list
        self._planned = math.inf  # cases in all
        self._deadline = Deadline(self.report.started + (plan.seconds or math.inf))
        self._generating = replace(self._deadline)
        self._local, self._workers = threading.local(), list[Worker]()
        self._cap = (plan.memory or memory.default_cap()) // plan.jobs
        self._most_lost = max(_MOST_LOST, 2.5 * plan.timeout)

    @property
    def fraction_done(self) -> float:
        return max(self.report.total() / self._planned, self.report.seconds / (self.plan.seconds or math.inf))

    def run(self, nursery: Nursery) -> None:
        """Fills `report`. It stays valid if this raises."""
        corpus, self._nursery = Corpus(self.plan.corpus), nursery
        corpus.check_writable()
        try:
            with contextlib.ExitStack() as stack:
                stack.callback(lambda: [worker.stop() for worker in self._workers])
                pool = stack.enter_context(ThreadPoolExecutor(self.plan.jobs))
                stack.callback(setattr, self._generating, "at", 0)
                lanes = self._lanes(corpus)
                self._drive(pool, lanes)
                for lane in lanes:
                    with self._reporting(lane):
                        lane.triage.look_for_spread()
        except OutOfTime:  # outside of generating and minimizing, which end by themselves
            pass
        except KeyboardInterrupt:
            self.report.interrupted = True

    def _worker(self, backend: str, deadline: Deadline) -> Worker:
        self._workers.append(worker := Worker(self._nursery, backend, self.plan.timeout, deadline, self._cap))
        return worker

    def _lanes(self, corpus: Corpus) -> list[Lane]:
        plan, lanes, lacking = self.plan, [], []
        stored, self.report.problems = corpus.read()
        examiners = [self._worker(backend, self._deadline) for backend in dict.fromkeys(plan.backends)]
        for examiner in examiners:
            examiner.start(plan.settings.sanitize)
        for name in plan.ops:  # only now, since a backend may declare it
            ops.named(name)
        for examiner in examiners:
            backend = examiner.backend
            self.remarks.append(f"Fuzzing {backend} on {examiner.device}, seed {plan.seed}")
            if plan.settings.sanitize and not any(s.is_opencl for ss in examiner.scopes.values() for s in ss):
                raise UsageError(f"--sanitize is for OpenCL kernels, and {backend} has none")
            for name in dict.fromkeys(plan.ops or examiner.scopes):
                op, wanted = ops.named(name), frozenset(plan.dtypes)
                scopes = [replace(s, dtypes=s.dtypes & (wanted or s.dtypes)) for s in examiner.scopes.get(name, ())]
                if scopes := [scope for scope in scopes if not scope.dtypes.isdisjoint(op.dtypes)]:
                    stream = Stream(name, scopes, plan.size, plan.seed, plan.settings.invalid, self._family(scopes))
                    stream.check_drawable()
                    lanes.append(
                        Lane(
                            backend,
                            stream,
                            Triage(examiner, stream, plan.settings, corpus, stored, plan.minimize),
                            end=plan.cases or math.inf,
                        )
                    )
                    if absent := sorted(frozenset.intersection(*(scope.absent for scope in scopes))):
                        self.report.not_sent[name] = absent
                        self.remarks.append(f"{name}: not sending {', '.join(absent)}, which {backend} lacks")
                elif plan.ops:
                    lacking.append(f"{backend} does not offer {name}{' for these dtypes' * (name in examiner.scopes)}")
        if not lanes:
            raise UsageError("; ".join(lacking) or "no op is offered for these dtypes")
        self.remarks += lacking
        self._planned = (plan.cases or math.inf) * len(lanes)
        self._on_change()
        return lanes

    def _family(self, scopes: Sequence[Scope]) -> int:
        """A short run has small families, so that it still tries several forms."""
        if not scopes[0].route or self.plan.size == "huge":
            return 1
        return max(min(self.plan.cases // 10, _FAMILY), 1) if self.plan.cases else _FAMILY

    def _drive(self, pool: ThreadPoolExecutor, lanes: Sequence[Lane]) -> None:
        scheduled = (fixed_units if self.plan.cases else adaptive_units)(lanes)
        units = itertools.takewhile(lambda _: not self._generating.passed, scheduled)
        running: deque[tuple[Unit, _Results]] = deque()
        # A huge failure is minimized in the memory of the job that found it, so that one must wait.
        ahead = self.plan.jobs * (1 if self.plan.size == "huge" else _UNITS_AHEAD)
        while True:
            for unit in itertools.islice(units, ahead - len(running)):
                running.append((unit, results := _Results()))
                pool.submit(self._work, unit, results)
            if not running:
                return
            unit, results = running.popleft()
            while result := results.get():
                if isinstance(result, Exception):
                    raise result
                since = time.monotonic()
                self._take(unit, result)
                unit.lane.clock += time.monotonic() - since
            unit.settle()

    def _work(self, unit: Unit, results: _Results) -> None:
        lane, workers = unit.lane, self._local.__dict__
        try:
            self._generating.check()
            if lane.backend not in workers:
                workers[lane.backend] = self._worker(lane.backend, self._generating)
                workers[lane.backend].start(self.plan.settings.sanitize)
            began = since = time.monotonic()
            for progress in (
                workers[lane.backend].run(lane.stream, unit.indices, self.plan.settings) if not lane.is_given_up else ()
            ):
                results.put(progress)
                if progress.verdict and self._gives_up(lane, progress.verdict, time.monotonic() - since):
                    break
                since = time.monotonic() if progress.verdict else since
            unit.seconds = time.monotonic() - began
        except OutOfTime:
            pass
        except Exception as error:
            results.put(error)
        results.put(None)

    def _gives_up(self, lane: Lane, verdict: Verdict, waited: float) -> bool:
        if not verdict.failure or not verdict.failure.is_slow:
            return False
        lane.lost += waited
        if lane.lost > self._most_lost and not lane.is_given_up:
            lane.is_given_up = True
            self.remarks.append(
                f"{lane.stream.op}: stopping early, with {lane.lost:.0f} s lost to runs that did not end"
            )
        return lane.is_given_up

    @contextlib.contextmanager
    def _reporting(self, lane: Lane) -> Iterator[None]:
        known = len(lane.triage.findings)
        try:
            yield
        finally:
            self.report.findings += lane.triage.findings[known:]
            self._on_change()

    def _take(self, unit: Unit, progress: Progress) -> None:
        lane, verdict = unit.lane, progress.verdict
        op, known = lane.stream.op, len(lane.tried)
        lane.tried |= progress.tried.keys()
        unit.novel += len(lane.tried) - known
        unit.cases += progress.passed + bool(verdict)
        unit.passed += progress.passed + bool(verdict and verdict.outcome in ("passed", "compiled"))
        self.report.counts[op].update(passed=progress.passed, elements=progress.elements, unjudged=progress.unjudged)
        if verdict:
            self.report.count(op, verdict, f"seed {self.plan.seed}, case {progress.index}")
        with self._reporting(lane):
            if verdict and (failure := verdict.failure):
                if self.plan.seconds:  # leave time to minimize the last failures
                    reserve = min(self.plan.seconds / 10, 10)
                    self._generating.at = min(self._generating.at, self._deadline.at - reserve)
                if failure.is_slow and self.report.counts[op]["failed"] == 1:
                    self.remarks.append(f"{op}: {failure.message}; confirming and minimizing that takes a while")
                    self._on_change()
                if not lane.triage.examine(progress.index, failure):
                    self.report.counts[op].update(failed=-1, undecided=1)
