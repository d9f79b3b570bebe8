"""Runs one call on the reference, on torch and on a backend, and gives the verdict."""

import functools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from opsieve.backends.kernel import Backend, Kernel
from opsieve.backends.live import Live
from opsieve.backends.opencl.trials import Watch
from opsieve.errors import CompiledOnly, Unsupported
from opsieve.fuzz import compare, large
from opsieve.fuzz.conditions import Conditions
from opsieve.fuzz.groundwork import Groundwork
from opsieve.fuzz.verdict import Failure, Side, Verdict
from opsieve.reference.case import Call, Case, Tensor
from opsieve.reference.dtypes import Array
from opsieve.reference.long_rows import Pieced
from opsieve.reference.oracle import Oracle

_Outputs = Sequence[Array]
_Run = Callable[[], tuple[list[Array], list[str]]]
_Check = Callable[[_Outputs, Sequence[str]], Failure | None]  # given the outputs, and the arguments that changed


@dataclass
class CallJudge:
    backend: Backend
    relaxed: bool = False
    enter: Callable[[Side], None] = lambda side: None  # hears which side is next, so that a crash is traced to it
    conditions: Conditions | None = Conditions()  # None where a whole chain is already under them
    memory: float = math.inf  # bytes
    route: str = ""  # through a compiler
    measures: bool = False
    laid: Groundwork | None = None  # ahead of time, for the one call of its case

    def refusal(self, case: Case, reason: str) -> Verdict:
        """For a call that the reference finds invalid. If torch raises, so must the backend."""
        call = case.calls[-1]
        self.enter(Side.TORCH_MAY_DIE)
        try:
            kernel = self.backend.kernel_for(call, self.route)
            refusal = f"the reference refuses it ({reason})"
            if kernel.op.is_in_torch:
                compare.torch_kernel(call.op).run(call)
                return Verdict("undecided", reason="torch answers, though the result is undefined")
        except Unsupported as declined:
            return Verdict("unsupported", reason=str(declined))
        except Exception as error:
            refusal = f"torch raises {compare.headline(error).splitlines()[0]}"
        self.enter(Side.BACKEND)
        try:
            kernel.run(call)
        except Unsupported as declined:
            return Verdict("unsupported", reason=str(declined))
        except CompiledOnly:
            return Verdict("compiled")
        except Exception:
            return Verdict("passed")
        rule = re.sub(r"-?\d+|\[.*?\]", "N", reason)
        return Verdict("failed", Failure("missed-error", f"the kernel answered, where {refusal}", rule))

    def call(self, call: Call, verdict: Verdict, live: Live | None = None) -> _Outputs | None:
        """Fills in the verdict. Gives the backend's outputs, if later calls can go on from them."""
        if not (work := self.laid) or work.call is not call:
            self.enter(Side.REFERENCE)
            kernel, is_large = self.backend.kernel_for(call, self.route), large.is_large(call)
            if is_large and (needed := large.memory_needed(call)) > self.memory:
                verdict.outcome, verdict.reason = (
                    "skipped",
                    f"it needs {needed / 2**30:.1f} GiB, which is past --memory",
                )
                return None
            work = Groundwork(call, kernel, self.relaxed, is_large)
        verdict.disputed = work.is_fatal or work.is_buggy
        if work.is_fatal and work.kernel.is_eager_torch:
            verdict.outcome = "undecided"
            return None
        # A kernel on torch tensors may well be calling torch, whose known bugs are not its own.
        excused = verdict.disputed and work.kernel.scope.arrays == "torch"
        side = Side.BACKEND_MAY_DIE if work.is_fatal or excused else Side.BACKEND
        if work.oracle:
            failure, outputs = self._whole(work, work.oracle, side, verdict, live)
        else:
            failure, outputs = self._in_parts(work, side, verdict, live)
        if failure and excused:
            self._apart_from_torch(call, verdict, is_large=not work.oracle)
            return None
        if failure:
            verdict.outcome, verdict.failure, verdict.elements, verdict.unjudged = "failed", failure, 0, 0
        return outputs if verdict.outcome == "passed" else None

    def _apart_from_torch(self, call: Call, verdict: Verdict, is_large: bool) -> None:
        """Many of torch's bugs need a layout, so the same values can be judged in contiguous tensors."""
        verdict.elements, verdict.unjudged = 0, 0
        if is_large or all(tensor.is_plain for tensor in call.tensors):
            verdict.outcome = "undecided"
        else:
            self.call(_compact(call), verdict)
        verdict.disputed = True

    def run(
        self, kernel: Kernel, run: _Run, side: Side, check: _Check, verdict: Verdict, is_large: bool = False
    ) -> tuple[Failure | None, _Outputs]:
        def attempt() -> tuple[Failure | None, _Outputs]:
            self.enter(side)
            try:
                outputs, changed = _quietly(run)
            except (Unsupported, CompiledOnly):
                raise
            except BaseException as error:  # sys.exit in a kernel is its crash, not ours
                return compare.crash(error), ()
            self.enter(Side.JUDGING)
            return check(outputs, changed), outputs

        scope, before = kernel.scope, Watch.launches
        if scope.is_opencl and self.conditions:
            result = self.conditions.run_large(attempt) if is_large else self.conditions.run(attempt)
        else:
            result = attempt()
        if (scope.launches and self.conditions) or scope.counts_launches:
            verdict.on_host = Watch.launches == before and any(output.size for output in result[1])
        return result

    def _whole(
        self, work: Groundwork, oracle: Oracle, side: Side, verdict: Verdict, live: Live | None
    ) -> tuple[Failure | None, _Outputs]:
        self.enter(Side.TORCH)
        kernel, (said, contested) = work.kernel, work.second_opinion()
        verdict.disputed, verdict.unlisted = verdict.disputed or said.disputed, verdict.unlisted or said.unlisted
        if verdict.unlisted and contested is None:
            verdict.outcome, verdict.disputed = "undecided", True
            return None, ()
        check = functools.partial(compare.compare, oracle, contested=contested)
        result = self.run(kernel, lambda: kernel.run(oracle.call, live), side, check, verdict)
        count(verdict, oracle, contested)
        if self.measures and not result[0]:
            verdict.bound_used = oracle.bound_used(result[1])
        return result

    def _in_parts(
        self, work: Groundwork, side: Side, verdict: Verdict, live: Live | None
    ) -> tuple[Failure | None, _Outputs]:
        """The backend gets the whole call, and its outputs are judged a part at a time."""
        kernel, call = work.kernel, work.call
        rules = kernel.scope.rules(self.relaxed)
        _, first = next(large.oracles_in_parts(call, rules))  # an invalid call stops here, short of the backend
        shapes = large.output_shapes(call, first)

        def check(outputs: _Outputs, changed: Sequence[str]) -> Failure | None:
            if failure := compare.misfit(first, outputs, shapes) or compare.mutation(changed):
                return failure
            for place, oracle in large.oracles_in_parts(call, rules):
                self.enter(Side.TORCH)
                ask = work.asks_torch and not isinstance(oracle, Pieced)
                contested = compare.consult_torch(oracle, _compact(oracle.call), verdict) if ask else None
                self.enter(Side.JUDGING)
                if failure := compare.wrong_values(oracle, outputs, contested, place):
                    return failure
                count(verdict, oracle, contested)
            return None

        return self.run(kernel, lambda: kernel.run(call, live), side, check, verdict, is_large=True)


@np.errstate(all="ignore")
def _quietly(run: _Run) -> tuple[list[Array], list[str]]:
    return run()


def _compact(call: Call) -> Call:
    return call.map(lambda leaf: Tensor.of(leaf.array) if isinstance(leaf, Tensor) else leaf)


def count(verdict: Verdict, oracle: Oracle, contested: Sequence[Array] | None) -> None:
    elements = sum([value.size for value in oracle.values])
    verdict.elements += elements
    verdict.unjudged += min(oracle.unjudged() + sum([int(mask.sum()) for mask in contested or ()]), elements)
