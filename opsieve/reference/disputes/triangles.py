"""Disputes about tril and triu."""

from itertools import pairwise

from opsieve.reference.disputes.table import Dispute, listed
from opsieve.reference.op import Op
from opsieve.reference.sampler import Args


def _has_uneven_batch(op: Op, args: Args) -> bool:
    if (out := args.get("out")) is None or out.ndim < 4:
        return False
    axes = zip(out.shape[:-2], out.strides[:-2], strict=True)
    return any(outer != extent * inner for (_, outer), (extent, inner) in pairwise(axes))


listed(
    Dispute(
        "triangle into an uneven batch",
        ["tril", "triu"],
        "With `out=`, torch steps from one matrix to the next by the stride of the last batch axis alone. "
        "Where the batch axes of `out` do not merge into one, it writes to the wrong places, outside the storage too.",
        fatal=_has_uneven_batch,
    )
)
