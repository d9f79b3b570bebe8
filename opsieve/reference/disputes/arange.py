import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opsieve.reference.disputes.table import Answers, Dispute, listed
from opsieve.reference.dtypes import HALVES, Array, cast
from opsieve.reference.expected import expect
from opsieve.reference.op import Op
from opsieve.reference.sampler import Args

_BLOCK = 32  # 16-bit elements in torch's widest vector


def _from_rounded_blocks(op: Op, args: Args, expected: Answers) -> Answers | None:
    if expected[0].value.dtype not in HALVES or not expected[0].value.size:
        return None
    x = op.reference(**args)

    def drifts(end: Array) -> Array:
        """For each element, the rounding errors of those that could start its block."""
        drift = cast(end, x.dtype).astype(end.dtype) - end
        return sliding_window_view(np.pad(drift, (_BLOCK - 1, 0), "edge"), _BLOCK)

    both = np.concatenate([drifts(x.low), drifts(x.high)], axis=1)
    return [expect(x.within(x.value, x.low + both.min(1), x.high + both.max(1), x.nan).rounded())]


listed(
    Dispute(
        "16-bit block starts",
        ["arange"],
        "torch rounds the first element of each vector to float16 or bfloat16, and steps on from there. An element "
        "may carry the rounding error of one of the 31 before it.",
        _from_rounded_blocks,
    ),
)
