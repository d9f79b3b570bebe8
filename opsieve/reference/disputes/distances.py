import math
from dataclasses import replace

import numpy as np

from opsieve.reference.disputes.table import Answers, Dispute, listed
from opsieve.reference.dtypes import FLOAT64
from opsieve.reference.expected import Between, expect
from opsieve.reference.op import Op
from opsieve.reference.ops.distances import differences, norm
from opsieve.reference.sampler import Args


def _skipping_nan(op: Op, args: Args, expected: Answers) -> Answers | None:
    if args["p"] != math.inf:
        return None
    numbers = abs(differences(args["x1"], args["x2"])).map(lambda v: np.fmax(v, 0))
    return [expect(norm(replace(numbers, nan=False), math.inf))]


def _faithful_root(op: Op, args: Args, expected: Answers) -> Answers | None:
    (bounds,) = expected
    if args["p"] != 2 or bounds.value.dtype != FLOAT64 or not isinstance(bounds, Between):
        return None
    high = np.where(bounds.high > 0, np.nextafter(bounds.high, np.inf), bounds.high)
    return [replace(bounds, low=np.where(bounds.low < np.inf, np.nextafter(bounds.low, 0), bounds.low), high=high)]


listed(
    Dispute(
        "NaN in the greatest difference",
        ["cdist"],
        "With p=inf, torch's cdist skips a NaN difference, which its pdist and every other p keep. "
        "The greatest of the other differences passes.",
        _skipping_nan,
    ),
    Dispute(
        "float64 square root in cdist",
        ["cdist"],
        "torch's float64 square root is not always correctly rounded. With p=2, one more ULP passes.",
        _faithful_root,
    ),
)
