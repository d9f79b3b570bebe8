"""Gives the verdict on a whole case: call by call, or on a compiler, program by program."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opsieve.backends.arrays import Arrays
from opsieve.backends.kernel import Backend, Compiled
from opsieve.backends.live import Live
from opsieve.errors import CompiledOnly, Invalid, Unsupported
from opsieve.fuzz import compare
from opsieve.fuzz.call_judge import CallJudge, count
from opsieve.fuzz.verdict import Failure, Side, Verdict
from opsieve.reference import disputes
from opsieve.reference.bounds.spans import Opaque
from opsieve.reference.case import Call, Case
from opsieve.reference.dtypes import Array
from opsieve.reference.fused import Fused
from opsieve.reference.state import State, destination, programs


def judge(case: Case, backend: Backend, relaxed: bool = False) -> Verdict:
    return Judge(backend, relaxed, route=backend.routes_for(case.calls[0].op, "")[0]).verdict(case)


class Judge(CallJudge):
    def verdict(self, case: Case) -> Verdict:
        verdict = Verdict("passed")
        try:
            if len(case.calls) == 1:
                self.call(case.calls[0], verdict)
            elif self.route:
                self._by_program(case, verdict)
            else:
                self._under_one_trial(case, verdict)
        except Unsupported as reason:
            verdict.outcome, verdict.reason = "unsupported", str(reason)
        except CompiledOnly:
            verdict.outcome = "compiled"
        if verdict.outcome == "passed" and 0 < verdict.elements == verdict.unjudged:
            verdict.outcome = "undecided"
        return verdict

    def _under_one_trial(self, case: Case, verdict: Verdict) -> None:
        """Buffers live through the whole chain, so it is the chain that is run under each of a device's trials."""
        inner, last = replace(self, conditions=None), verdict

        def attempt() -> tuple[Failure | None, Sequence[Array]]:
            nonlocal last
            inner._by_call(case, last := Verdict("passed"))
            return last.failure, ()

        is_opencl = any(scope.is_opencl for call in case.calls for scope in self.backend.scopes_of(call.op))
        failure, _ = self.conditions.run(attempt) if is_opencl and self.conditions else attempt()
        verdict.add(replace(last, outcome="failed", failure=failure) if failure else last, 0)

    def _by_call(self, case: Case, verdict: Verdict) -> None:
        """A later call is judged on what the backend gave for the earlier ones, so no error carries over."""
        state, lives = State(), dict[Arrays, Live]()
        for place, call in enumerate(case.calls):
            step = Verdict("passed")
            try:
                plain = any(scope.contiguous for scope in self.backend.scopes_of(call.op))
                resolved = state.resolved(call, plain)
                arrays = self.backend.kernel_for(resolved).arrays
                live = lives.setdefault(arrays, Live(arrays))
                outputs = self.call(resolved, step, live)
            except Invalid as error:
                if not place:
                    raise
                step.outcome, step.reason, outputs = "undecided", f"on what the backend gave, {error}", None
            verdict.add(step, place)
            if outputs is None:
                return
            state.advance(call, outputs)
            if target := destination(call):
                live.copies[state.written[target.storage]] = live.flat(destination(resolved).storage)
            else:
                live.keep(state.results[-1])

    def _by_program(self, case: Case, verdict: Verdict) -> None:
        for start, program in programs(case):
            step = Verdict("passed")
            if len(program.calls) == 1:
                self.call(program.calls[0], step)
            else:
                self._fused(program.calls, step)
            verdict.add(step, start)
            if step.outcome != "passed":
                return

    def _fused(self, calls: Sequence[Call], verdict: Verdict) -> None:
        self.enter(Side.REFERENCE)
        scopes = [scope for scope in self.backend.scopes_of(calls[0].op) if scope.route == self.route]
        try:
            fused = Fused(calls, scopes[0].rules(self.relaxed))
        except (Opaque, Invalid) as reason:
            verdict.outcome, verdict.reason = "undecided", f"no bound holds for the whole program: {reason}"
            return
        kernel, *_ = (self.backend.kernel_for(step.call, self.route) for step in fused.steps)
        assert isinstance(kernel, Compiled)
        self.enter(Side.TORCH)
        buggy = [s for s in fused.steps if disputes.kills_torch(s.op, s.args) or disputes.excuses_torch(s.op, s.args)]
        for step in fused.steps:
            if step not in buggy:
                compare.consult_torch(step, step.call, verdict)
        verdict.disputed |= bool(buggy)
        excused = bool(buggy) and kernel.scope.arrays == "torch"

        def check(outputs: Sequence[Array], changed: Sequence[str]) -> Failure | None:
            with np.errstate(all="ignore"):
                return compare.compare(fused, outputs, changed)

        side = Side.BACKEND_MAY_DIE if excused else Side.BACKEND
        failure = (
            None if verdict.unlisted else self.run(kernel, lambda: kernel.run_whole(calls), side, check, verdict)[0]
        )
        if verdict.unlisted or (failure and excused):
            verdict.outcome = "undecided"
        elif failure:
            place = fused.owners[failure.wrong.output] if failure.wrong else len(calls) - 1
            verdict.outcome, verdict.failure = "failed", replace(failure, call=place)
        else:
            count(verdict, fused, None)
