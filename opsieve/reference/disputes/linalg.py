import math

import numpy as np

from opsieve.reference.bounds.real import converted, real
from opsieve.reference.disputes.table import Answers, Dispute, listed
from opsieve.reference.dtypes import FLOAT32, HALVES
from opsieve.reference.expected import expect
from opsieve.reference.op import Op
from opsieve.reference.sampler import Args


def _rounded_beta(op: Op, args: Args, expected: Answers) -> Answers | None:
    input = np.broadcast_to(args["input"], expected[0].value.shape)
    if input.dtype not in HALVES or args["mat1"].shape[1] or not args["beta"]:
        return None
    return [expect(real(input, input.dtype) * converted(args["beta"], input.dtype))]


listed(
    Dispute(
        "16-bit beta",
        ["addmm"],
        "When the inner extent is 0, torch rounds beta to float16 or bfloat16. That product passes there.",
        _rounded_beta,
    ),
    Dispute(
        "NaN alpha",
        ["addmm"],
        "For all but tiny float32 matrices, the BLAS under torch can take an alpha of NaN for 1.",
        torch_bug=lambda op, args: args["input"].dtype == FLOAT32 and math.isnan(args["alpha"]),
    ),
)
