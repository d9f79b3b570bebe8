"""Runs a case on the reference, on torch and on a backend, and gives the verdict."""

import functools
import re
import traceback
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from opsieve.backends import eager
from opsieve.backends.kernel import Backend, Kernel, WrongReturn
from opsieve.errors import LaunchError, Unsupported
from opsieve.fuzz.conditions import Conditions
from opsieve.fuzz.text import show_ranges, show_value
from opsieve.fuzz.verdict import Failure, Side, Verdict
from opsieve.reference import disputes
from opsieve.reference.case import Call, Case, Tensor
from opsieve.reference.context import Rules
from opsieve.reference.dtypes import Array
from opsieve.reference.oracle import Oracle, resolved

MAX_LISTED = 64  # wrong elements whose positions a failure keeps


@functools.cache
def _torch_kernels() -> dict[str, Kernel]:
    warnings.filterwarnings("ignore", category=UserWarning, module="opsieve|torch")  # its advice on layouts
    return {kernel.op.name: kernel for kernel in eager.kernels()}


def judge(
    case: Case,
    backend: Backend,
    relaxed: bool = False,
    enter: Callable[[Side], None] = lambda side: None,
    conditions: Conditions = Conditions(),
) -> Verdict:
    """`enter` hears which side is about to run, so that a crash can be traced to it.

    A later call is judged on what the backend gave for the earlier ones, so no error carries over.
    """
    verdict, results = Verdict("passed"), list[Sequence[Array]]()
    for place, call in enumerate(case.calls):
        step, outputs = _judge_call(resolved(call, results), backend, relaxed, enter, conditions)
        verdict = verdict.then(step, place)
        if outputs is None:
            break
        results.append(outputs)
    return verdict


def judge_refusal(case: Case, reason: str, backend: Backend, enter: Callable[[Side], None]) -> Verdict:
    """For a call that the reference finds invalid. If torch raises, so must the backend."""
    call = case.calls[-1]
    enter(Side.TORCH_MAY_DIE)
    try:
        kernel = backend.kernel_for(call)
        _torch_kernels()[call.op].run(call)
        return Verdict("undecided", reason="torch answers, though the result is undefined")
    except Unsupported as declined:
        return Verdict("unsupported", reason=str(declined))
    except Exception as error:
        refusal = _headline(error).splitlines()[0]
    enter(Side.BACKEND)
    try:
        kernel.run(call)
    except Unsupported as declined:
        return Verdict("unsupported", reason=str(declined))
    except Exception:
        return Verdict("passed")
    rule = re.sub(r"-?\d+|\[.*?\]", "N", reason)
    return Verdict("failed", Failure("missed-error", f"the kernel answered, where torch raises {refusal}", rule))


def _judge_call(
    call: Call, backend: Backend, relaxed: bool, enter: Callable[[Side], None], conditions: Conditions
) -> tuple[Verdict, Sequence[Array] | None]:
    enter(Side.REFERENCE)
    try:
        kernel = backend.kernel_for(call)
    except Unsupported as reason:
        return Verdict("unsupported", reason=str(reason)), None
    verdict, oracle = Verdict("passed"), Oracle(call, Rules(relaxed, kernel.scope.tf32))
    fatal, buggy = (known(oracle.op, oracle.args) for known in (disputes.kills_torch, disputes.excuses_torch))
    contested: Sequence[Array] | None = None
    if fatal and kernel.is_eager_torch:
        return Verdict("undecided", disputed=True), None
    if fatal or buggy:  # the reference judges alone
        verdict.disputed = True
    else:
        enter(Side.TORCH)
        contested, verdict.unlisted = _consult_torch(oracle, verdict)
        if verdict.unlisted and contested is None:
            return Verdict("undecided", disputed=True, unlisted=verdict.unlisted), None

    # A kernel on torch tensors may well be calling torch, whose known bugs are not its own.
    excused = (fatal or buggy) and kernel.scope.arrays == "torch"

    def attempt() -> tuple[Failure | None, Sequence[Array]]:
        enter(Side.BACKEND_MAY_DIE if fatal or excused else Side.BACKEND)
        try:
            with np.errstate(all="ignore"):
                outputs, changed = kernel.run(call)
        except Unsupported:
            raise
        except BaseException as error:  # sys.exit in a kernel is its crash, not ours
            return _crash(error), ()
        enter(Side.JUDGING)
        return _compare(oracle, outputs, changed, contested), outputs

    try:
        failure, outputs = conditions.run(attempt) if kernel.scope.arrays == "opencl" else attempt()
    except Unsupported as reason:
        verdict.outcome, verdict.reason = "unsupported", str(reason)
        return verdict, None
    if failure and excused:
        return _judge_apart_from_torch(call, backend, relaxed, enter, conditions)
    if failure:
        return verdict.failing(failure), None

    verdict.elements = sum(value.size for value in oracle.values)
    verdict.unjudged = min(oracle.unjudged() + sum(int(mask.sum()) for mask in contested or ()), verdict.elements)
    if 0 < verdict.elements == verdict.unjudged:
        verdict.outcome = "undecided"
    return verdict, outputs


def _judge_apart_from_torch(
    call: Call, backend: Backend, relaxed: bool, enter: Callable[[Side], None], conditions: Conditions
) -> tuple[Verdict, Sequence[Array] | None]:
    """Many of torch's bugs need a layout, so the same values can be judged in contiguous tensors."""
    if all(leaf.is_plain for _, leaf in call.leaves() if isinstance(leaf, Tensor)):
        return Verdict("undecided", disputed=True), None
    plain = call.map(lambda leaf: Tensor.of(leaf.array) if isinstance(leaf, Tensor) else leaf)
    verdict, outputs = _judge_call(plain, backend, relaxed, enter, conditions)
    verdict.disputed = True
    return verdict, outputs


def _compare(
    oracle: Oracle, outputs: Sequence[Array], changed: Sequence[str], contested: Sequence[Array] | None
) -> Failure | None:
    if misfit := _misfit(oracle, outputs):
        return misfit
    if changed:
        return Failure("mutation", f"the call changed its argument {changed[0]!r}")
    wrong, _ = oracle.wrong(outputs)
    if wrong and contested:
        wrong = [mask & ~disputed for mask, disputed in zip(wrong, contested, strict=True)]
    return _value_failure(oracle, outputs, wrong) if wrong else None


def _consult_torch(oracle: Oracle, verdict: Verdict) -> tuple[Sequence[Array] | None, str]:
    """The elements on which torch disagrees for no listed reason, and how. Without elements, on all."""
    try:
        outputs, _ = _torch_kernels()[oracle.op.name].run(oracle.call)
    except Exception as error:
        return None, f"torch raised {_headline(error)}"
    if misfit := _misfit(oracle, outputs):
        return None, f"torch's {misfit.message}"
    wrong, verdict.disputed = oracle.wrong(outputs)
    failure = wrong and _value_failure(oracle, outputs, wrong)
    return wrong, f"torch's {failure.message}" if failure else ""


def _output_name(oracle: Oracle, place: int) -> str:
    return f"outputs[{place}]" if oracle.context.several else "output"


def _misfit(oracle: Oracle, outputs: Sequence[Array]) -> Failure | None:
    if len(outputs) != len(oracle.expected):
        return Failure("shape", f"outputs: expected {len(oracle.expected)}, got {len(outputs)}", "outputs")
    for place, (got, expected) in enumerate(zip(outputs, oracle.values, strict=True)):
        if got.shape != expected.shape:
            return Failure(
                "shape",
                f"{_output_name(oracle, place)}: expected shape {list(expected.shape)}, got {list(got.shape)}",
            )
        if got.dtype != expected.dtype:
            return Failure("dtype", f"{_output_name(oracle, place)}: expected dtype {expected.dtype}, got {got.dtype}")
    return None


def _value_failure(oracle: Oracle, outputs: Sequence[Array], wrong: Sequence[Array]) -> Failure | None:
    for place, (got, expected, mask) in enumerate(zip(outputs, oracle.values, wrong, strict=True)):
        if positions := np.flatnonzero(mask)[:MAX_LISTED].tolist():
            index = tuple(int(i) for i in np.unravel_index(positions[0], got.shape))
            element = got.reshape(-1)[positions[0] :][:1].reshape(())  # a view, in case it is no valid bool
            message = (
                f"{_output_name(oracle, place)}{list(index) or ''}: expected {show_value(expected[index])}, "
                f"got {show_value(element)}; bound: {show_ranges(oracle.ranges(place, index), got.dtype)} "
                f"({np.count_nonzero(mask):,} of {got.size:,} wrong)"
            )
            shown = (expected, got.copy()) if 1 < got.size <= MAX_LISTED else None
            return Failure("value", message, output=place, positions=positions, shown=shown)
    return None


def _headline(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip()[:2000]}".removesuffix(": ")


def _crash(error: BaseException) -> Failure:
    if isinstance(error, LaunchError):
        return Failure("launch", str(error), error.limit)
    if isinstance(error, WrongReturn):
        return Failure("crash", f"the kernel {error}", "wrong return")
    package = Path(__file__).parents[1]
    frames = traceback.extract_tb(error.__traceback__)
    foreign = [frame for frame in frames if not Path(frame.filename).is_relative_to(package)]
    own = [frame for frame in foreign if frame.filename == foreign[0].filename] or frames
    message = f"{_headline(error)} ({Path(own[-1].filename).name}, line {own[-1].lineno})"
    # The function and not the line, so that an accepted finding outlives an edit above it.
    return Failure("crash", message, f"{type(error).__name__} in {own[-1].name}")
