"""A fuzzing run: shares ops among workers, and takes their results in the order in which they were handed out.

A case depends only on (seed, op, index), and an op's failures are examined in the order of their
indices, so the number of jobs changes neither the cases nor the findings.
"""

import contextlib
import functools
import itertools
import math
import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

from opsieve.backends.loading import is_built_in, label
from opsieve.case import Case
from opsieve.corpus.store import Corpus, Stored
from opsieve.errors import UsageError
from opsieve.fuzz.campaign.checkpoint import Checkpoint
from opsieve.fuzz.campaign.plan import Plan
from opsieve.fuzz.campaign.report import Enrich, Report, Tally
from opsieve.fuzz.campaign.schedule import Target, Unit, adaptive_units, fixed_units
from opsieve.fuzz.execute import memory
from opsieve.fuzz.execute.executor import Deadline, Executor, ExecutorFactory, OutOfTime, Progress, Request
from opsieve.fuzz.generate.stream import Stream
from opsieve.fuzz.judge.verdict import Failure, Verdict
from opsieve.fuzz.minimize.calls import isolated, out_of_place
from opsieve.fuzz.triage.causes import Symptom
from opsieve.fuzz.triage.examine import Triage
from opsieve.fuzz.triage.filing import Filing
from opsieve.fuzz.triage.reported import Reported
from opsieve.fuzz.triage.survey import Origin
from opsieve.reference import ops
from opsieve.reference.op import CATALOGUE

_UNITS_AHEAD = 4  # per job
_MOST_LOST = 60.0  # seconds that hangs may cost an op, or three timeouts if that is more
_PROBES = 12  # calls that are to show a Triton kernel's block sizes
_JOBS_ON_A_GPU = 2  # by default, since each worker holds a context of hundreds of MiB there
MOST_LINES = 40  # of what kernels print

_Results = queue.SimpleQueue[Progress | Exception | None]


def _is_on_a_gpu(executor: Executor) -> bool:
    return any(each.called.device not in ("", "cpu") for each in itertools.chain(*executor.contracts.values()))


class Campaign:
    def __init__(
        self, plan: Plan, on_change: Callable[[], None] = lambda: None, checkpoint: Checkpoint | None = None
    ) -> None:
        self.plan, self.report = plan, Report(plan.seed, plan.fail_on)
        self._on_change, self._checkpoint = on_change, checkpoint
        self.report.started -= checkpoint.seconds if checkpoint else 0
        self.remarks: list[str] = []  # for the user, who takes them off the list
        self._targets: dict[tuple[str, str], Target] = {}  # by backend and op
        self._told = Counter[Triage]()  # how many of its findings are in the report
        self._planned = math.inf  # cases in all
        self._deadline = Deadline(self.report.started + (plan.seconds or math.inf))
        self._generating = replace(self._deadline)
        self._local, self._executors = threading.local(), list[Executor]()
        self._sources = checkpoint.sources if checkpoint else {}
        self._cap = (plan.memory or memory.default_cap()) // plan.jobs
        self._most_lost = max(_MOST_LOST, 2.5 * plan.timeout)
        self._is_between_cases = False  # whether the counts agree with how far each target has come

    @property
    def fraction_done(self) -> float:
        return max(self.report.total() / self._planned, self.report.seconds / (self.plan.seconds or math.inf))

    def run(self, factory: ExecutorFactory, enrich: Enrich = lambda reported, executor: reported) -> None:
        """Fills `report`. It stays valid if this raises."""
        self._enrich = enrich
        corpus, self._factory = Corpus(self.plan.corpus), factory
        corpus.check_writable()
        try:
            with contextlib.ExitStack() as stack:
                stack.callback(self._stop_executors)
                self._set_up(corpus)
                pool = stack.enter_context(ThreadPoolExecutor(self.plan.jobs))
                stack.callback(setattr, self._generating, "at", 0)
                self._drive(pool)
                for target in self._targets.values():
                    if target.is_given_up:
                        with self._reporting(target):
                            target.triage.blame_stalls()
        except OutOfTime:  # outside of generating and minimizing, which end by themselves
            pass
        except KeyboardInterrupt:
            self.report.interrupted = True
            self._save()

    def _executor(self, backend: str, deadline: Deadline) -> Executor:
        self._executors.append(executor := self._factory(backend, self.plan.timeout, deadline, self._cap))
        executor.measures, executor.sources = self.plan.detailed, self._sources
        executor.start(self.plan.settings.sanitize)
        return executor

    def _stop_executors(self) -> None:
        for executor in self._executors:
            executor.stop()

    def _set_up(self, corpus: Corpus) -> None:
        stored, self.report.problems = corpus.read()
        if self._checkpoint:
            self._checkpoint.restore_counts(self.report)
        # Ops are looked up only after this, since a backend may declare them.
        examiners = [self._executor(backend, self._deadline) for backend in dict.fromkeys(self.plan.backends)]
        if self.plan.has_default_jobs and any(map(_is_on_a_gpu, examiners)):
            self.plan = replace(self.plan, jobs=min(self.plan.jobs, _JOBS_ON_A_GPU))
        for examiner in examiners:
            self._add_targets(examiner, corpus, stored)
        self._note_missing_targets(examiners)
        if not self._targets:
            reasons = dict.fromkeys(tally.reason for tally in self.report.tallies.values())
            raise UsageError(
                "; ".join(reasons) or f"no op is offered for these {'calls' if self.plan.like else 'dtypes'}"
            )
        self._planned = sum(target.end - target.done for target in self._targets.values()) or 1
        self._on_change()
        for target in self._targets.values():
            with self._reporting(target):
                if self._checkpoint:
                    self._checkpoint.restore_target(self.report, target, stored)
            if self.plan.detailed:
                self.report.now_passing += [(item, target.backend) for item in target.triage.ledger.now_passing()]
        self._is_between_cases = True

    def _add_targets(self, examiner: Executor, corpus: Corpus, stored: Sequence[Stored]) -> None:
        plan, backend = self.plan, examiner.backend
        offered = [contract.called for contract in itertools.chain(*examiner.contracts.values())]
        has_sanitizer = any(each.has_triton if each.arrays == "torch" else each.instrumentation for each in offered)
        if plan.settings.sanitize and not has_sanitizer:
            raise UsageError(f"--sanitize is for OpenCL and Triton kernels, and {backend} has none")
        streams = list(plan.streams(examiner.contracts))
        if plan.settings.grad and streams and not any(stream.has_gradients for stream in streams):
            raise UsageError(f"--grad needs autograd, and {backend} has no kernel on torch tensors that it applies to")
        self.remarks.append(f"Fuzzing {backend} on {examiner.device}, seed {plan.seed}")
        self.report.devices[backend] = examiner.device
        for place, stream in enumerate(streams):
            tally = self._tally(backend, stream.op)
            try:
                stream.check_drawable()
            except UsageError as error:
                tally.reason = str(error)
                continue
            triage = Triage(
                examiner, stream, plan.settings, Filing(corpus, stored, stream.op, label(backend)), plan.minimize
            )
            triage.on_finding = functools.partial(self._report_findings, triage)
            self.report.note_declarations(stream.op, stream.contracts)
            self._targets[backend, stream.op] = target = Target(backend, stream, triage, *plan.span(stream, place))
            tally.is_asked = target.done < target.end  # a shard's share of a few cases may be none
            tally.may_lack = is_built_in(backend) and not plan.ops
            if stream.has_gradients:
                self.report.with_gradients.add(stream.op)
            elif stream.could_have_gradients and stream.op not in self.report.without_gradients:
                self.report.without_gradients.append(stream.op)
            if (traced := ops.named(stream.op).traced) and traced.description:
                self.remarks.append(f"{stream.op}: {traced.description}")
            optional = frozenset(ops.named(stream.op).defaults)
            if absent := sorted(optional.intersection(*(contract.takes.absent for contract in stream.contracts))):
                self.report.not_sent[stream.op] = absent
                self.remarks.append(f"{stream.op}: not testing {', '.join(absent)}, which {backend} does not take")

    def _before_first_turn(self, target: Target) -> None:
        """Not when the run is set up, or no op would be fuzzed until the kernels of all had been compiled."""
        if not target.has_begun and any(contract.called.has_triton for contract in target.stream.contracts):
            with contextlib.suppress(OutOfTime):
                target.stream = self._with_tiles(target.stream, target.triage.executor)
        target.has_begun = True

    def _with_tiles(self, stream: Stream, examiner: Executor) -> Stream:
        """Adds the block sizes that a few fixed calls launch. They do not depend on the seed, the shard or the jobs."""
        probe, tiles, launched = replace(stream, seed=0, size="small", chain=1, aims=False), set[int](), False
        for progress in examiner.run(Request(probe, range(_PROBES), self.plan.settings)):
            tiles, launched = tiles | progress.tiles, launched or progress.launched
            if progress.verdict and progress.verdict.failure and progress.verdict.failure.is_slow:
                break
        else:
            self.remarks += [f"{stream.op}: its first {_PROBES} calls launched no Triton kernel"] * (not launched)
        self.remarks += [f"{stream.op}: tiles={sorted(tiles)}"] * bool(tiles)
        contracts = [each.taking(tiles=tuple(sorted(tiles.union(each.takes.tiles)))) for each in stream.contracts]
        return replace(stream, contracts=contracts)

    def _note_missing_targets(self, examiners: Sequence[Executor]) -> None:
        """Of several backends, one is enough for an op that was named. Any other op without cases is untested."""
        plan, offered = self.plan, {op for _, op in self.report.tallies}
        for examiner in examiners:
            backend, contracts = examiner.backend, examiner.contracts
            if is_built_in(backend) and not plan.ops:
                self.report.not_offered[backend] = sorted(
                    filter(plan.has_calls_of, CATALOGUE.keys() - contracts.keys())
                )
            for name in plan.ops or (() if plan.dtypes or is_built_in(backend) else contracts):
                if (backend, name) in self.report.tallies:
                    continue
                is_too_large = ops.named(name).in_place_of and plan.size == "huge"
                why = " at --size huge" if is_too_large else " for these dtypes"
                reason = f"{backend} does not offer {name}{why * (name in contracts)}"
                if not plan.has_calls_of(name):
                    reason = f"the file of --like has no call of {name}"
                if name in offered or ((is_too_large or not plan.has_calls_of(name)) and not plan.ops):
                    self.remarks.append(reason)
                else:
                    self._tally(backend, name).reason = reason

    def _tally(self, backend: str, op: str) -> Tally:
        self.report.counts[op].update()  # so that it is listed, whatever becomes of it
        return self.report.tally(backend, op)

    def _drive(self, pool: ThreadPoolExecutor) -> None:
        self._driven_since = time.monotonic()
        scheduled = (fixed_units if self.plan.cases else adaptive_units)(list(self._targets.values()))
        units = itertools.takewhile(lambda _: not self._generating.passed, scheduled)
        running: deque[tuple[Unit, _Results]] = deque()
        # A huge failure is minimized in the memory of the job that found it, so that one must wait.
        most_ahead = self.plan.jobs * (1 if self.plan.size == "huge" else _UNITS_AHEAD)
        is_isolated = self._executors[0].is_isolated
        for taken in itertools.count():
            # Few at first: most faults show at once, and cases run ahead would take the cores from minimizing.
            ahead = min(max(taken, self.plan.jobs), most_ahead)
            for unit in itertools.islice(units, (ahead if is_isolated else 1) - len(running)):
                self._before_first_turn(unit.target)
                running.append((unit, results := _Results()))
                wait([pool.submit(self._work, unit, results)], 0 if is_isolated else None)
            if not running:
                return
            unit, results = running.popleft()
            while result := results.get():
                if isinstance(result, Exception):
                    raise result
                self._take(unit, result)
            unit.settle()

    def _work(self, unit: Unit, results: _Results) -> None:
        target, workers = unit.target, self._local.__dict__
        try:
            self._generating.check()
            if target.backend not in workers:
                workers[target.backend] = self._executor(target.backend, self._generating)
            began = since = time.monotonic()
            indices = range(0) if target.is_given_up else unit.indices
            for progress in workers[target.backend].run(Request(target.stream, indices, self.plan.settings)):
                results.put(progress)
                if progress.verdict and self._gives_up(target, progress.verdict, time.monotonic() - since):
                    break
                since = time.monotonic() if progress.verdict else since
            unit.seconds = time.monotonic() - began
        except OutOfTime:
            pass
        except Exception as error:
            results.put(error)
        results.put(None)

    def _gives_up(self, target: Target, verdict: Verdict, waited: float) -> bool:
        if not verdict.failure or not verdict.failure.is_slow:
            return False
        target.lost += waited
        if target.lost > self._most_lost and not target.is_given_up:
            target.is_given_up = True
            self.remarks.append(
                f"{target.stream.op}: stopping early, with {target.lost:.0f} s lost to runs that did not end"
            )
        return target.is_given_up

    def _take(self, unit: Unit, progress: Progress) -> None:
        target, verdict, self._is_between_cases = unit.target, progress.verdict, False
        unit.take(progress)
        if 2 * progress.stalled > self._deadline.at - self._driven_since:
            self.report.tally(target.backend, target.stream.op).stalled = progress.stalled
        try:
            if verdict and verdict.failure:
                since = time.monotonic()
                if reported := self._examine(target, progress, verdict.failure):
                    self.report.spoiled[reported.key] += 1
                else:
                    progress = replace(progress, verdict=Verdict("undecided", reason="it did not fail a second time"))
                target.clock += time.monotonic() - since
        finally:
            where = f"seed {self.plan.seed}, case {progress.index}"
            self.report.take(target.backend, target.stream.op, progress, where)
        target.done, self._is_between_cases = unit.indices.start + unit.cases, True
        if self._checkpoint and self._checkpoint.is_due:
            self._save()
        self._on_change()

    def _examine(self, target: Target, progress: Progress, failure: Failure) -> Reported | None:
        """Gives the finding that it belongs to. None if the failure was the machine's doing."""
        op, case = target.stream.op, target.stream.case(progress.index)
        origin = Origin(case, failure, target.stream, progress.index, progress.before)
        if self.plan.seconds:  # leave time to minimize the last failures
            self._generating.at = min(self._generating.at, self._deadline.at - min(self.plan.seconds / 10, 10))
        if failure.is_slow and self.report.counts[op]["failed"] == 0:
            self.remarks.append(f"{op}: {failure.message}; confirming and minimizing that takes a while")
            self._on_change()
        targets = [self._targets.get((target.backend, call.op), target) for call in case.calls]
        for place, each in enumerate(targets if len(targets) > 1 else ()):
            if reported := each.triage.explaining_call(case, place, failure):
                return reported
        settings = replace(self.plan.settings, route=failure.route)

        def judge(other: Case) -> Failure | None:
            is_ours = (target.backend, other.calls[-1].op) in self._targets
            return target.triage.executor.judge(other, settings).failure if is_ours else None

        with contextlib.suppress(OutOfTime):
            if len(case.calls) > 1:
                case, failure = isolated(case, failure, judge)
            if failure.route:  # a compiler lowers both forms alike, whereas kernels are written apart
                case, failure = out_of_place(case, failure, judge)
        blamed = self._targets.get((target.backend, case.calls[failure.call].op), target)
        with self._reporting(blamed):
            return blamed.triage.examine(origin if case is origin.case else Symptom(case, failure), origin)

    @contextlib.contextmanager
    def _reporting(self, target: Target) -> Iterator[None]:
        try:
            yield
        finally:
            self._report_findings(target.triage)

    def _report_findings(self, triage: Triage) -> None:
        """A finding is in the checkpoint before anyone sees it."""
        self.report.notes += [note for note in triage.ledger.notes if note not in self.report.notes]
        if new := triage.ledger.findings[self._told[triage] :]:
            try:
                self._save()
            finally:
                self.report.findings += [self._enrich(reported, triage.executor) for reported in new]
                self._told[triage] += len(new)
            self._on_change()

    def _save(self) -> None:
        if self._checkpoint:
            self._checkpoint.save(self.report, list(self._targets.values()), self._is_between_cases)
