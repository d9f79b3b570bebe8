import numpy as np

from opsieve.reference.disputes.table import Answers, Dispute, listed
from opsieve.reference.expected import Between
from opsieve.reference.op import Op
from opsieve.reference.sampler import Args


def _up_to_the_end(op: Op, args: Args, expected: Answers) -> Answers:
    sequence, found = args["boundaries" if op.name == "bucketize" else "sorted_sequence"], expected[0].value
    has_nan = (sequence != sequence).any(-1, keepdims=sequence.ndim > 1)
    return [Between(found, found, np.where(has_nan, sequence.shape[-1], found))]


listed(
    Dispute(
        "NaN among boundaries",
        ["searchsorted", "bucketize"],
        "NaN sorts last, but torch's bisection moves right when it meets one. In a row with NaN, any "
        "position from the right one to the end passes.",
        _up_to_the_end,
    ),
)
