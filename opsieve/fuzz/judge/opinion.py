"""What torch makes of a call. This runs only in a process that no backend has touched."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from opsieve.backends import eager
from opsieve.backends.buffers import DeviceBuffers
from opsieve.backends.kernel import Backend, Kernel
from opsieve.case import Array, Call
from opsieve.errors import Unsupported
from opsieve.fuzz.judge import compare
from opsieve.fuzz.judge.runner import Answer, Job, LocalRunner
from opsieve.reference import disputes, ops
from opsieve.reference.oracle import Answers


class Opinion(NamedTuple):
    differs: bool = False  # from the reference
    unlisted: str = ""  # how, if no listed dispute applies
    contested: Sequence[Array] | None = None  # on which elements then; None if on the call as a whole


@functools.cache
def torch_kernel(op: str, device: str = "") -> Kernel:
    return eager.kernel(ops.named(op), device)


def opinion(oracle: Answers, call: Call) -> Opinion:
    """That of torch on the CPU, which checks the reference."""
    kernel, wrong, how = torch_kernel(call.op), None, ""
    if (rules := oracle.context.rules).saturate is not None:  # torch keeps to its own convention
        oracle = oracle.under(replace(rules, saturate=None))
    try:
        outputs = kernel.run([call], DeviceBuffers(kernel.arrays))
    except Exception as error:
        how = f"torch raised {compare.headline(error)}"
    else:
        if not (failure := compare.misfit(oracle, outputs)) and not (wrong := oracle.wrong(outputs)):
            return Opinion()
    if disputes.applying([call], has_answer=True):
        return Opinion(True)
    if not how and (failure := failure or compare.value_failure(oracle, outputs, wrong)):
        how = f"torch's {failure.message}"
    return Opinion(True, how, wrong)


def torch_answer(calls: Sequence[Call], device: str) -> Answer | None:
    """What eager torch does with one call, or with a whole program, on this device."""
    op = ops.named(calls[0].op)
    kernel = torch_kernel(op.name, device) if len(calls) == 1 else eager.as_compiler(op, device)
    try:
        return LocalRunner(Backend([kernel])).run(Job(0, calls))
    except Unsupported:
        return None
