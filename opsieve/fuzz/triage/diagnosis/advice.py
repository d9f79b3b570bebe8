"""The narrowest declaration under which a failure would be no finding. Each is tried before it is named."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, cast

from opsieve.backends.declaration import Declaration, contract_of
from opsieve.case import Call, Case, Tensor, dtypes
from opsieve.corpus.causes import Severity
from opsieve.corpus.entry import Settings
from opsieve.errors import UsageError
from opsieve.fuzz.execute.executor import Executor
from opsieve.fuzz.judge.verdict import Failure
from opsieve.fuzz.triage import variations
from opsieve.fuzz.triage.causes import Symptom
from opsieve.fuzz.triage.survey import PASSED, Surveyed
from opsieve.reference import ops
from opsieve.reference.context import HOPPER_BITS
from opsieve.reference.op import Op

Keywords = dict[str, Any]

_FAST: list[Keywords] = [{"accuracy": "cuda"}, {"accuracy": "relaxed"}]
_NARROW: list[Keywords] = [{"tf32": True}, {"arithmetic": "input"}, {"accumulate": "input"}]
_COMPUTING = [_FAST[0], *_NARROW, _FAST[1], *(narrow | fast for fast in _FAST for narrow in _NARROW)]
_OF_FLOAT8: list[Keywords] = [{"saturate": True}, {"accumulate": HOPPER_BITS}]
_DECADES = [float(f"1e-{digits}") for digits in range(14, 0, -1)]
_TOLERANCES = [pair for size in _DECADES for pair in ((size, 0), (0, size), (size, size))]
_MOST_TRIED = 60  # of the survey's failures
_LEAST_FIT = 0.55  # a limit that leaves out every call scores a half


def declaration(
    executor: Executor, settings: Settings, symptom: Symptom, alike: Sequence[Symptom], taken: Surveyed | None
) -> str:
    """`symptom` is minimized, and `alike` are the survey's failures of the same cause."""
    failure, found = symptom.failure, None
    cases = [symptom.case, *(each.case for each in alike[:_MOST_TRIED])]
    if failure.kind in ("mutation", "aliasing"):
        found = _first_passing(executor, settings, cases[:1], _overwriting(symptom.case.calls[failure.call]))
    elif symptom.severity == Severity.INEXACT:
        found = _first_passing(executor, settings, cases, [*_COMPUTING, *({"tolerance": t} for t in _TOLERANCES)])
    elif symptom.severity == Severity.EDGE and failure.kind != "missed-error":
        if failure.kind == "value":
            found = _first_passing(executor, settings, cases[:1], [{"subnormals": False}, *_COMPUTING])
        found = found or _best_limit(symptom, alike, taken)
    if failure.kind == "value" and _has_float8(symptom):  # these conventions say more than a tolerance or a limit does
        found = _first_passing(executor, settings, cases[:1], _OF_FLOAT8) or found
    return ", ".join(f"{key}={value!r}".replace("'", '"') for key, value in (found or {}).items())


def _has_float8(symptom: Symptom) -> bool:
    result = symptom.failure.wrong and dtypes.BY_NAME[symptom.failure.wrong.dtype]
    return any(dtype in dtypes.FLOAT8S for dtype in (result, *(tensor.dtype for tensor in symptom.case.tensors)))


def _first_passing(
    executor: Executor, settings: Settings, cases: list[Case], candidates: Sequence[Keywords]
) -> Keywords | None:
    for keywords in candidates:
        failing = next((case for case in cases if executor.judge(case, settings, **keywords).failure), None)
        if failing is None:
            return keywords
        cases.sort(key=lambda case: case is not failing)  # it is likely to fail the next one too
    return None


def _overwriting(call: Call) -> list[Keywords]:
    names = list(dict.fromkeys(name for name, leaf in call.leaves() if isinstance(leaf, Tensor) and name != "out"))
    return [{"overwrites": chosen} for chosen in [*([name] for name in names), names]]


def _best_limit(symptom: Symptom, alike: Sequence[Symptom], taken: Surveyed | None) -> Keywords | None:
    """Of the limits that leave the case out, the one that best parts the survey's failures from its passes."""
    call = symptom.case.calls[symptom.failure.call]
    if call.results or symptom.case.is_huge:
        return None
    op, failing = ops.named(call.op), [call, *(each.case.calls[0] for each in alike)]
    passing = [taken.stream.case(i).calls[0] for i, mark in enumerate(taken.marks) if mark == PASSED] if taken else []
    scored = []
    for keywords in _limits(op, call, passing, symptom.failure):
        try:
            contract = contract_of(op, cast(Declaration, keywords)).taking(out="optionally", grad=None)
        except UsageError:
            continue
        if not contract.takes.holds(op, call):
            removed, lost = (
                fmean([not contract.takes.holds(op, each) for each in calls] or [0]) for calls in (failing, passing)
            )
            scored.append((removed - lost / 2, keywords))
    score, best = max(scored, key=lambda pair: pair[0], default=(0, None))
    return best if score > _LEAST_FIT else None


def _limits(op: Op, call: Call, passing: Sequence[Call], failure: Failure) -> Iterator[Keywords]:
    yield from ({"empty": False}, {"finite": True}, {"subnormals": False})
    if not failure.is_refusal:
        yield {"between": (-1e4, 1e4)}
        return
    yield from ({flag: value} for flag, value in (("contiguous", True), ("broadcast", False), ("mixed_dtypes", False)))
    yield from ({"absent" if name in call.args else "present": [name]} for name in op.defaults)
    taken = {dtype for each in passing for dtype in op.data_dtypes(each)}
    yield {"dtypes": [dtype.name for dtype in dtypes.KNOWN if dtype in taken]}
    shapes = [t.shape for each in passing if (t := variations.subject(Case((each,))))]
    yield {"ranks": sorted({len(shape) for shape in shapes})}
    for name in op.signature.parameters:
        seen = (each.args.get(name, op.defaults.get(name)) for each in passing)
        values = {value for value in seen if isinstance(value, int | float | str)}
        yield from ({"fixed": {name: value}} for value in sorted(values, key=repr)[:8] if name in call.args)
    yield from ({"multiple_of": 2**power} for power in range(1, 9))
    if (tensor := variations.subject(Case((call,)))) and tensor.ndim:
        yield from ({"extents": {axis: range(1, tensor.shape[axis])}} for axis in range(-tensor.ndim, 0))
        yield {"extents": {-1: [2**power for power in range(18)]}}
