"""Gives the verdict on a whole case: call by call, or on a compiler, program by program."""

import functools
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from signal import Signals
from typing import Any

from opsieve.backends.buffers import DeviceBuffers
from opsieve.backends.declaration import amended
from opsieve.backends.instrumentation import Instrumentation, Seen, Trial
from opsieve.backends.kernel import Backend
from opsieve.backends.offers import Offer
from opsieve.case import Array, Call, Case
from opsieve.errors import CompiledOnly, Invalid, OutOfScope, TooLarge, Unsupported
from opsieve.fuzz.judge import compare
from opsieve.fuzz.judge.assess import Assessment, bound_used
from opsieve.fuzz.judge.opinion import torch_kernel
from opsieve.fuzz.judge.prepared import Prepared, PreparedLarge, PreparedWhole
from opsieve.fuzz.judge.runner import Answer, Job, LocalRunner, Runner, next_step
from opsieve.fuzz.judge.trials import Attempt, Conditions
from opsieve.fuzz.judge.verdict import Failure, Side, Verdict
from opsieve.reference import large, ops
from opsieve.reference.context import Rules
from opsieve.reference.gradients.calls import has_backward
from opsieve.reference.oracle import Oracle
from opsieve.reference.programs.fused import Fused
from opsieve.reference.programs.spans import Opaque
from opsieve.reference.state import State, programs


def judge(case: Case, backend: Backend, accuracy: str = "strict") -> Verdict:
    """In this process, which suits only a backend that is known to leave it as it is."""
    return Judge(LocalRunner(backend), accuracy, route=backend.offers.routes_for(case.calls[0].op, "")[0]).verdict(case)


@dataclass
class Judge:
    runner: Runner
    accuracy: str = "strict"
    enter: Callable[[Side], None] = lambda side: None  # hears which side is next, so that a crash is traced to it
    excuse: Callable[[Collection[Signals]], None] = lambda signals: None  # and of what torch would die there
    conditions: Conditions = Conditions()
    memory: float = math.inf  # bytes
    route: str = ""  # through a compiler
    measures: bool = False
    supposing: Mapping[str, Any] = field(default_factory=dict)  # declarations to try, in place of the kernel's own

    def verdict(self, case: Case, ready: Prepared | None = None) -> Verdict:
        """`ready` is its one call, if that was prepared ahead of time."""
        try:
            if len(case.calls) == 1:
                verdict = self._alone(ready or self.prepare(case.calls[0]))
            elif self.route:
                verdict = self._by_program(case)
            else:  # buffers live through the whole chain, so it is the chain that is run under each trial
                verdict = self._under_trials(case.calls, functools.partial(self._by_call, case))
        except Unsupported as reason:
            return _declined(reason)
        except CompiledOnly:
            return Verdict("compiled")
        except TooLarge as reason:
            return Verdict("skipped", reason=str(reason))
        if verdict.outcome == "passed" and 0 < verdict.elements == verdict.unjudged:
            return verdict._replace(outcome="undecided", reason=verdict.reason or "every bound is too wide to say much")
        return verdict

    def refusal(self, case: Case, reason: str) -> Verdict:
        """For a call that the reference finds invalid. If torch raises, so must the backend."""
        call, refusal = case.calls[-1], f"the reference refuses it ({reason})"
        try:
            offer = self.runner.offers.taking(call, self.route)
            if ops.named(call.op).is_in_torch:
                self.enter(Side.TORCH_MAY_DIE)
                if not (error := _raised_by_torch(call)):
                    return Verdict("undecided", reason="torch answers, though the result is undefined")
                refusal = f"torch raises {error}"
            self.enter(Side.BACKEND)
            if self.runner.run(Job(offer.number, [call])).crash:
                return Verdict("passed")
        except Unsupported as declined:
            return _declined(declined)
        except CompiledOnly:
            return Verdict("compiled")
        rule = re.sub(r"-?\d+|\[.*?\]", "N", reason)
        return Verdict("failed", Failure("missed-error", f"the kernel answered, where {refusal}", rule))

    def prepare(self, call: Call) -> Prepared:
        self.enter(Side.REFERENCE)
        offer = self.runner.offers.taking(call, self.route)
        if not large.is_large(call):
            return PreparedWhole([call], Oracle(call, self._rules(offer)), offer)
        if has_backward(call):
            raise TooLarge("it is too large for its gradients to be judged")
        if (needed := large.memory_needed(call)) > self.memory:
            raise TooLarge(f"it needs {needed / 2**30:.1f} GiB, which is past --memory")
        return PreparedLarge(call, self._rules(offer), offer)

    def first_job(self, work: Prepared, turn: int) -> Job | None:
        """What the backend will be asked first, if that is certain and a death in it would be the backend's own."""
        if work.opinion.unlisted or work.unanswered:
            return None
        instrumented = self._instrumentation(work.calls)
        return self._job(work, self.conditions.aligned(instrumented.in_turn(turn)) if instrumented else None)

    def _job(self, work: Prepared, trial: Trial | None) -> Job:
        return Job(work.offer.number, work.calls, trial, None, self.supposing.get("overwrites", ()))

    def _instrumentation(self, calls: Sequence[Call]) -> Instrumentation | None:
        for call in calls:
            for contract in self.runner.offers.contracts_of(call.op):
                if contract.called.instrumentation:
                    return contract.called.instrumentation
        return None

    def _rules(self, offer: Offer) -> Rules:
        rules = offer.contract.rules(self.accuracy)
        return amended(rules, self.supposing) if self.supposing else rules

    def _alone(self, work: Prepared) -> Verdict:
        def attempt(trial: Trial | None) -> Verdict:
            return self._run(work, self._job(work, trial))[0]

        return self._under_trials(work.calls, attempt, isinstance(work, PreparedLarge))

    def _under_trials(self, calls: Sequence[Call], attempt: Attempt, is_large: bool = False) -> Verdict:
        if not (instrumented := self._instrumentation(calls)):
            return attempt(None)
        conditions = self.conditions._replace(config=self.supposing.get("config"))
        return (conditions.run_large if is_large else conditions.run)(instrumented, attempt)

    def _run(self, work: Prepared, job: Job) -> tuple[Verdict, Sequence[Array]]:
        """Also gives the backend's outputs."""
        self.enter(Side.TORCH)
        opinion, offer = work.opinion, work.offer
        if opinion.unlisted and opinion.contested is None:
            return Verdict("undecided", disputed=True, unlisted=opinion.unlisted), ()
        deaths = [signal for dispute in work.unanswered for signal in dispute.dies_of]
        if deaths and offer.is_eager_torch:
            return Verdict("undecided", reason="torch may die on this call", disputed=True), ()
        self.enter(Side.BACKEND)
        if work.unanswered and offer.is_eager_torch:
            self.excuse(list(Signals))
        elif deaths and offer.contract.called.device in ("", "cpu"):  # the table says how torch dies on a CPU
            self.excuse(deaths)
        answer = self.runner.run(job)
        self.enter(Side.JUDGING)
        if offer.contract.called.has_narrow_integers:
            answer = answer._replace(outputs=compare.with_int64(next(work.parts())[1], answer.outputs))
        verdict = Assessment(work, answer, self.enter).verdict()
        if answer.seen:
            verdict = self._with_launches(verdict, work, answer, answer.seen)
        on_host = offer.contract.called.offloads and not answer.launched and any(x.size for x in answer.outputs)
        used = bound_used(work, answer) if self.measures and verdict.outcome == "passed" else None
        if answer.groups or on_host or used is not None:
            verdict = verdict._replace(groups=answer.groups, on_host=on_host, bound_used=used)
        return verdict, answer.outputs

    def _with_launches(self, verdict: Verdict, work: Prepared, answer: Answer, seen: Seen) -> Verdict:
        """A call that launched Triton is held to Triton's accuracy, unless the kernel declares one."""
        is_strict = self._rules(work.offer).accuracy == "strict" and not work.offer.contract.called.has_accuracy
        if verdict.failure and verdict.failure.wrong and is_strict:
            looser = replace(self, accuracy=seen.accuracy).prepare(work.calls[0])
            verdict = Assessment(looser, answer, self.enter).verdict()
        if failure := verdict.failure:
            failure = replace(failure, message="\n".join([failure.message, *sorted(seen.choices)]))
        return verdict._replace(failure=failure, seen=seen)

    def _by_call(self, case: Case, trial: Trial | None) -> Verdict:
        """A later call is judged on what the backend gave for the earlier ones, so no error carries over."""
        verdict, state = Verdict("passed"), State()
        for place, call in enumerate(case.calls):
            try:
                work = self.prepare(next_step(state, call, self.runner.offers.contracts_of(call.op)))
            except Invalid as error:
                if not place:
                    raise
                return verdict.then(Verdict("undecided", reason=f"on what the backend gave, {error}"), place)
            step, outputs = self._run(work, Job(work.offer.number, () if place else case.calls, trial, place))
            verdict = verdict.then(step, place)
            if step.outcome != "passed":
                break
            state.advance(call, outputs)
        return verdict

    def _by_program(self, case: Case) -> Verdict:
        verdict = Verdict("passed")
        for start, program in programs(case):
            calls = program.calls
            verdict = verdict.then(self._fused(calls) if calls[1:] else self._alone(self.prepare(*calls)), start)
            if verdict.outcome != "passed":
                break
        return verdict

    def _fused(self, calls: Sequence[Call]) -> Verdict:
        self.enter(Side.REFERENCE)
        offers = self.runner.offers
        try:
            fused = Fused(calls, self._rules(offers.taking(calls[0], self.route)))
        except (Opaque, Invalid) as reason:
            return Verdict("undecided", reason=f"no bound holds for the whole program: {reason}")
        offer, *_ = (offers.taking(step.call, self.route) for step in fused.steps)
        verdict = self._alone(PreparedWhole(calls, fused, offer))
        if failure := verdict.failure:
            place = fused.owners[failure.wrong.output] if failure.wrong else len(calls) - 1
            return verdict._replace(failure=replace(failure, call=place))
        return verdict


def _declined(reason: Unsupported) -> Verdict:
    return Verdict("unsupported", reason=str(reason), out_of_scope=isinstance(reason, OutOfScope))


def _raised_by_torch(call: Call) -> str:
    kernel = torch_kernel(call.op)
    try:
        kernel.run([call], DeviceBuffers(kernel.arrays))
    except Exception as error:
        return compare.headline(error).splitlines()[0]
    return ""
