"""`opsieve.Case`: the data of a case, with what a user's own test does with it."""

import functools
import os
from collections.abc import Sequence
from typing import Any, Self, Unpack

from opsieve import case
from opsieve.backends.arrays import libraries, library
from opsieve.backends.backward import differentiate, track
from opsieve.backends.buffers import DeviceBuffers, WrongReturn, as_tuple, downloaded
from opsieve.backends.contract import Constraints
from opsieve.backends.declaration import Declaration, contract_of
from opsieve.backends.kernel import Backend
from opsieve.case import Array, Call
from opsieve.corpus.files import save_case
from opsieve.defaults import DEFAULT_TIMEOUT
from opsieve.errors import UsageError
from opsieve.fuzz.execute.executor import Deadline
from opsieve.fuzz.execute.forked.fork_server import shared_fork_server
from opsieve.fuzz.execute.forked.worker import Worker
from opsieve.fuzz.judge import compare, floating_point
from opsieve.fuzz.judge.assess import are_alike, unlike
from opsieve.fuzz.judge.opinion import torch_answer
from opsieve.fuzz.judge.runner import Answer
from opsieve.fuzz.judge.verdict import Failure
from opsieve.reference import disputes, ops
from opsieve.reference.capture import capture
from opsieve.reference.gradients.calls import forward, has_backward
from opsieve.reference.op import GRAD_OUTPUTS
from opsieve.reference.oracle import Oracle, oracles
from opsieve.reference.source import show_case


class Case(case.Case):
    """Calls with bit-exact inputs."""

    @classmethod
    def from_call(cls, op: str, /, *args: Any, **kwargs: Any) -> Self:
        """The case of one call, written as for torch, on NumPy arrays or torch tensors.

        Strides, offsets and aliasing are kept; the contents are copied.
        """
        return cls((capture(op, args, kwargs),))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a case file that `opsieve replay` runs."""
        save_case(self, path)

    @floating_point.default_mode()
    def arguments(self, arrays: str = "numpy", device: str | None = None) -> tuple[list[Any], dict[str, Any]]:
        """The positional and keyword arguments of a one-call case, as new arrays with their real strides."""
        call, buffers = self._call, DeviceBuffers(library(arrays, device or ""))
        if has_backward(call):
            if arrays != "torch":
                raise UsageError('the case has a backward pass, so its arguments must be arrays="torch"')
            track(call, buffers, Constraints())
            vars(self)["_tracked"] = buffers
        return ops.named(call.op).split(buffers.arguments(forward(call)))

    @floating_point.default_mode()
    def verify(self, result: Any, **declared: Unpack[Declaration]) -> None:
        """Raises AssertionError unless `result`, in NumPy arrays or torch tensors, is a right answer.

        The keywords are those of `implements` that say how a kernel computes, such as `accuracy` and `tf32`. If the
        case has a backward pass, this runs it, back to the latest tensors that `arguments` gave.
        """
        __tracebackhide__ = True
        contract = contract_of(ops.named(self._call.op), declared | {"grad": False})
        (oracle,) = oracles(self, contract.rules())
        result = tuple(result) if isinstance(result, list) and oracle.op.traced else result
        first = next(iter(as_tuple(result)), None)
        arrays = next((name for name in libraries() if name in type(first).__module__.split(".")), "numpy")
        try:
            outputs = self._with_gradients(result) if has_backward(self._call) else downloaded(result, library(arrays))
            failure = _failure(oracle, outputs, str(getattr(first, "device", "cpu")))
            problem = failure and failure.message
        except WrongReturn as error:
            problem = f"the kernel {error}"
        if problem:
            raise AssertionError("\n".join([problem, *(f"    {line}" for line in show_case(self))]))

    def _with_gradients(self, result: Any) -> list[Array]:
        if not (buffers := vars(self).pop("_tracked", None)):
            raise UsageError('the case has a backward pass, so the result must come of arguments("torch")')
        buffers.returned = result
        return differentiate(self._call, buffers, Constraints(overwrites=frozenset([GRAD_OUTPUTS])))

    @property
    def _call(self) -> Call:
        if len(self.calls) > 1:
            raise UsageError(f"the case has {len(self.calls)} calls, and this takes one")
        return self.calls[0]

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        """How Hypothesis and notebooks show it."""
        printer.text("\n".join(show_case(self)))


def _failure(oracle: Oracle, outputs: Sequence[Array], device: str) -> Failure | None:
    """Disputes count as they do in a worker. This process's torch may have been changed, so a new one is asked."""
    failure, calls = compare.compare(oracle, outputs), [oracle.call]
    if not failure or disputes.applying(calls, has_answer=False) or not disputes.applying(calls, has_answer=True):
        return failure
    worker = Worker(shared_fork_server(), "torch", DEFAULT_TIMEOUT, Deadline())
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
