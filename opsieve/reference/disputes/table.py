"""The one table of disputes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from signal import SIGABRT, SIGBUS, SIGSEGV, Signals

import numpy as np

from opsieve.case import Array
from opsieve.case.dtypes import is_narrow
from opsieve.reference.op import Op
from opsieve.reference.sampler import Args

BAD_ACCESS = (SIGSEGV, SIGBUS, SIGABRT)  # the last is how malloc ends a process whose heap is corrupt


@dataclass(frozen=True)
class Dispute:
    """A kind of call on which torch may depart from the reference. It says where, and never what torch gives."""

    name: str
    ops: Sequence[str]
    reason: str
    applies: Callable[[Op, Args], bool]  # given the arguments as NumPy arrays, with defaults filled in
    strays: bool = False  # whether torch's result may depend on memory outside the tensors
    dies_of: Sequence[Signals] = ()  # what may end torch's process
    is_backward: bool = False  # whether it applies only to a call with a backward pass

    @property
    def has_answer(self) -> bool:
        """Whether torch gives something that a kernel's answer can be compared with."""
        return not (self.strays or self.dies_of)


DISPUTES: list[Dispute] = []


def listed(*disputes: Dispute) -> None:
    DISPUTES.extend(disputes)


def in_16_bits(op: Op, args: Args) -> bool:
    """Whether a tensor or the `dtype` argument is float16 or bfloat16."""
    dtypes = (value.dtype if isinstance(value, np.ndarray) else value for value in args.values())
    return any(isinstance(dtype, np.dtype) and is_narrow(dtype) for dtype in dtypes)


def has_nan(values: Array) -> bool:
    return bool((values != values).any())


def steps_on_itself(input: Array) -> bool:
    """Whether one axis steps within the reach of those with shorter strides. torch handles a stride of zero."""
    reach = 0
    for stride, extent in sorted(zip(input.strides, input.shape, strict=True)):
        if extent > 1 and 0 < stride <= reach:
            return bool(input.size)
        reach += stride * max(extent - 1, 0)
    return False
