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
from opsieve.fuzz.verdict import Failure, Side, Verdict
from opsieve.reference import disputes
from opsieve.reference.case import Call, Case, Tensor
from opsieve.reference.dtypes import Array
from opsieve.reference.long_rows import Pieced
from opsieve.reference.oracle import Oracle, numpy_args
from opsieve.reference.parts import parts

_Outputs = Sequence[Array]
_Run = Callable[[], tuple[list[Array], list[str]]]
_Check = Callable[[_Outputs, Sequence[str]], Failure | None]  # given the outputs, and the arguments that changed


@dataclass(frozen=True)
class CallJudge:
    backend: Backend
    relaxed: bool = False
    enter: Callable[[Side], None] = lambda side: None  # hears which side is next, so that a crash is traced to it
    conditions: Conditions | None = Conditions()  # None where a whole chain is already under them
    memory: float = math.inf  # bytes
    route: str = ""  # through a compiler
    measures: bool = False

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
        self.enter(Side.REFERENCE)
        kernel, is_large = self.backend.kernel_for(call, self.route), large.is_large(call)
        if is_large and (needed := large.memory_needed(call)) > self.memory:
            verdict.outcome, verdict.reason = "skipped", f"it needs {needed / 2**30:.1f} GiB, which is past --memory"
            return None
        oracle = None if is_large else Oracle(call, kernel.scope.rules(self.relaxed))
        fatal = buggy = False
        for args in [oracle.args] if oracle else (numpy_args(part) for _, part in parts(call)):
            fatal |= disputes.kills_torch(kernel.op, args)
            buggy |= disputes.excuses_torch(kernel.op, args)
        verdict.disputed = fatal or buggy  # then the reference judges alone
        if fatal and kernel.is_eager_torch:
            verdict.outcome = "undecided"
            return None
        # A kernel on torch tensors may well be calling torch, whose known bugs are not its own.
        excused = verdict.disputed and kernel.scope.arrays == "torch"
        side = Side.BACKEND_MAY_DIE if fatal or excused else Side.BACKEND
        asks_torch = kernel.op.is_in_torch and not verdict.disputed
        if oracle:
            failure, outputs = self._whole(kernel, oracle, side, asks_torch, verdict, live)
        else:
            failure, outputs = self._in_parts(kernel, call, side, asks_torch, verdict, live)
        if failure and excused:
            self._apart_from_torch(call, verdict, is_large)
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
                with np.errstate(all="ignore"):
                    outputs, changed = run()
            except (Unsupported, CompiledOnly):
                raise
            except BaseException as error:  # sys.exit in a kernel is its crash, not ours
                return compare.crash(error), ()
            self.enter(Side.JUDGING)
            return check(outputs, changed), outputs

        if not kernel.scope.is_opencl or not self.conditions:
            return attempt()
        before = Watch.launches
        result = self.conditions.run_large(attempt) if is_large else self.conditions.run(attempt)
        verdict.on_host = kernel.scope.launches and Watch.launches == before and any(o.size for o in result[1])
        return result

    def _whole(
        self, kernel: Kernel, oracle: Oracle, side: Side, asks_torch: bool, verdict: Verdict, live: Live | None
    ) -> tuple[Failure | None, _Outputs]:
        self.enter(Side.TORCH)
        contested = compare.consult_torch(oracle, oracle.call, verdict) if asks_torch else None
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
        self, kernel: Kernel, call: Call, side: Side, asks_torch: bool, verdict: Verdict, live: Live | None
    ) -> tuple[Failure | None, _Outputs]:
        """The backend gets the whole call, and its outputs are judged a part at a time."""
        rules = kernel.scope.rules(self.relaxed)
        _, first = next(large.oracles_in_parts(call, rules))  # an invalid call stops here, short of the backend
        shapes = large.output_shapes(call, first)

        def check(outputs: _Outputs, changed: Sequence[str]) -> Failure | None:
            if failure := compare.misfit(first, outputs, shapes) or compare.mutation(changed):
                return failure
            for place, oracle in large.oracles_in_parts(call, rules):
                self.enter(Side.TORCH)
                ask = asks_torch and not isinstance(oracle, Pieced)
                contested = compare.consult_torch(oracle, _compact(oracle.call), verdict) if ask else None
                self.enter(Side.JUDGING)
                if failure := compare.wrong_values(oracle, outputs, contested, place):
                    return failure
                count(verdict, oracle, contested)
            return None

        return self.run(kernel, lambda: kernel.run(call, live), side, check, verdict, is_large=True)


def _compact(call: Call) -> Call:
    return call.map(lambda leaf: Tensor.of(leaf.array) if isinstance(leaf, Tensor) else leaf)


def count(verdict: Verdict, oracle: Oracle, contested: Sequence[Array] | None) -> None:
    elements = sum(value.size for value in oracle.values)
    verdict.elements += elements
    verdict.unjudged += min(oracle.unjudged() + sum(int(mask.sum()) for mask in contested or ()), elements)
