"""What can be learned of a call before the backend has it: the reference's answer, and torch's."""

import contextlib
from collections.abc import Callable, Sequence

from opsieve.backends.kernel import Backend, Kernel
from opsieve.fuzz import compare
from opsieve.fuzz.verdict import Side, Verdict
from opsieve.reference import disputes
from opsieve.reference.case import Call, Case
from opsieve.reference.dtypes import Array
from opsieve.reference.oracle import Oracle, numpy_args
from opsieve.reference.parts import parts

_MOST_AHEAD = 2**12  # elements of a case; a larger one gains nothing, and would be held in memory


class Groundwork:
    def __init__(self, call: Call, kernel: Kernel, relaxed: bool, is_large: bool = False) -> None:
        self.call, self.kernel = call, kernel
        self.oracle = None if is_large else Oracle(call, kernel.scope.rules(relaxed))
        self.is_fatal = self.is_buggy = False  # for torch, by the table of disputes; the reference then judges alone
        if disputes.may_trouble_torch(kernel.op):
            for args in [self.oracle.args] if self.oracle else (numpy_args(part) for _, part in parts(call)):
                self.is_fatal |= disputes.kills_torch(kernel.op, args)
                self.is_buggy |= disputes.excuses_torch(kernel.op, args)
        self.asks_torch = kernel.op.is_in_torch and not (self.is_fatal or self.is_buggy)
        self._opinion: tuple[Verdict, Sequence[Array] | None] | None = None

    def second_opinion(self) -> tuple[Verdict, Sequence[Array] | None]:
        """Whether and how torch disagrees, and on which elements."""
        if not self._opinion:
            said, oracle = Verdict("passed"), self.asks_torch and self.oracle
            self._opinion = said, compare.consult_torch(oracle, self.call, said) if oracle else None
        return self._opinion


def ahead(
    draw: Callable[[int], Case], indices: range, backend: Backend, relaxed: bool, enter: Callable[[Side], None]
) -> dict[int, tuple[Case, Groundwork | None]]:
    """Takes several cases through one side at a time, so that its code stays in the processor's caches.

    A case that raises is left out, and raises again in its turn.
    """
    cases, laid = dict[int, Case](), dict[int, Groundwork]()
    for index in indices:
        with contextlib.suppress(Exception):
            cases[index] = draw(index)
    small = {i: case.calls[0] for i, case in cases.items() if len(case.calls) == 1 and case.elements <= _MOST_AHEAD}
    for call in small.values():
        with contextlib.suppress(Exception):
            for tensor in call.tensors:
                tensor.storage.data  # noqa: B018 - fills it
    for index, call in small.items():
        enter(Side.REFERENCE)  # each time, or a slow reference would look like a hang
        with contextlib.suppress(Exception):
            laid[index] = Groundwork(call, backend.kernel_for(call), relaxed)
    for groundwork in laid.values():
        enter(Side.TORCH)
        groundwork.second_opinion()
    return {index: (case, laid.get(index)) for index, case in cases.items()}
