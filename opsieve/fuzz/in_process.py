"""A case in the hands of a user's own test, with no worker around it."""

import functools
from collections.abc import Sequence
from typing import Any, Unpack

from opsieve.backends.arrays import library
from opsieve.backends.declaration import Declaration, scope_of
from opsieve.backends.kernel import Backend
from opsieve.backends.live import Live, WrongReturn, as_tuple, downloaded
from opsieve.defaults import DEFAULT_TIMEOUT
from opsieve.errors import UsageError
from opsieve.fuzz import compare, floating_point
from opsieve.fuzz.assess import are_alike, unlike
from opsieve.fuzz.opinion import torch_answer
from opsieve.fuzz.runner import Answer
from opsieve.fuzz.text import show_case
from opsieve.fuzz.verdict import Failure
from opsieve.fuzz.workers.nursery import shared_nursery
from opsieve.fuzz.workers.worker import Deadline, Worker
from opsieve.reference import disputes, ops
from opsieve.reference.case import Call, Case
from opsieve.reference.dtypes import Array
from opsieve.reference.oracle import Oracle, oracles


def _only_call(case: Case) -> Call:
    if len(case.calls) > 1:
        raise UsageError(f"the case has {len(case.calls)} calls, and this takes one")
    return case.calls[0]


@floating_point.default_mode()
def arguments(case: Case, arrays: str, device: str | None) -> tuple[list[Any], dict[str, Any]]:
    call = _only_call(case)
    return ops.named(call.op).split(Live(library(arrays, device or "")).arguments(call))


def verify(case: Case, result: Any, **declared: Unpack[Declaration]) -> None:
    __tracebackhide__ = True
    rules = scope_of(ops.named(_only_call(case).op), declared).rules()
    first = next(iter(as_tuple(result)), None)
    home = type(first).__module__
    arrays = "torch" if home.startswith("torch") else "opencl" if home.startswith("opsieve") else "numpy"
    with floating_point.default_mode():
        (oracle,) = oracles(case, rules)
        try:
            outputs = downloaded(result, library(arrays))
            failure = _failure(oracle, outputs, str(getattr(first, "device", "cpu")))
            problem = failure and failure.message
        except WrongReturn as error:
            problem = f"the kernel {error}"
        if problem:
            raise AssertionError("\n".join([problem, *(f"    {line}" for line in show_case(case))]))


def _failure(oracle: Oracle, outputs: Sequence[Array], device: str) -> Failure | None:
    """Disputes count as they do in a worker. This process's torch may have been changed, so a new one is asked."""
    failure, calls = compare.compare(oracle, outputs), [oracle.call]
    if not failure or disputes.applying(calls, has_answer=False) or not disputes.applying(calls, has_answer=True):
        return failure
    worker = Worker(shared_nursery(), "torch", DEFAULT_TIMEOUT, Deadline())
    try:
        given = worker.ask(functools.partial(_ask_torch, calls, device))
    finally:
        worker.stop()
    if not given or are_alike(Answer(outputs), given):
        return None if given else failure
    if failure.kind != "value":
        return failure
    return compare.value_failure(oracle, outputs, unlike(given, outputs, oracle.wrong(outputs) or ()))


def _ask_torch(calls: Sequence[Call], device: str, _: Backend) -> Answer | None:
    return torch_answer(calls, device)
