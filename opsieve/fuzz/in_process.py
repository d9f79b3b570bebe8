"""A case in the hands of a user's own test, with no worker around it."""

from typing import Any

import numpy as np

from opsieve.backends.arrays import library
from opsieve.backends.live import Live, WrongReturn, downloaded
from opsieve.defaults import ACCURACIES
from opsieve.errors import UsageError, unknown
from opsieve.fuzz.compare import compare
from opsieve.fuzz.text import show_case
from opsieve.reference import disputes, ops
from opsieve.reference.case import Call, Case
from opsieve.reference.context import Rules
from opsieve.reference.oracle import oracles


def _only_call(case: Case) -> Call:
    if len(case.calls) > 1:
        raise UsageError(f"the case has {len(case.calls)} calls, and this takes one")
    return case.calls[0]


def arguments(case: Case, arrays: str, device: str | None) -> tuple[list[Any], dict[str, Any]]:
    call = _only_call(case)
    return ops.named(call.op).split(Live(library(arrays, device or "")).arguments(call))


def verify(case: Case, result: Any, accuracy: str, tf32: bool) -> None:
    __tracebackhide__ = True
    _only_call(case)
    if accuracy not in ACCURACIES:
        raise unknown("accuracy", accuracy, ACCURACIES)
    (oracle,) = oracles(case, Rules(accuracy == "relaxed", tf32))
    home = type(result[0] if isinstance(result, tuple) and result else result).__module__
    arrays = "torch" if home.startswith("torch") else "opencl" if home.startswith("opsieve") else "numpy"
    try:
        with np.errstate(all="ignore"):
            problem = (failure := compare(oracle, downloaded(result, library(arrays)))) and failure.message
    except WrongReturn as error:
        problem = f"the kernel {error}"
    if problem and not (arrays == "torch" and disputes.excuses_torch(oracle.op, oracle.args)):
        raise AssertionError("\n".join([problem, *(f"    {line}" for line in show_case(case))]))
