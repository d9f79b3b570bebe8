from dataclasses import replace

import numpy as np

from opsieve.reference import dtypes
from opsieve.reference.disputes.table import Answers, Dispute, in_16_bits, listed
from opsieve.reference.dtypes import cast, comparable, result_type
from opsieve.reference.expected import Between
from opsieve.reference.op import Op
from opsieve.reference.sampler import Args


def _nan_on_overflow(op: Op, args: Args, expected: Answers) -> Answers | None:
    (bounds,) = expected
    if args["rounding_mode"] != "floor" or not isinstance(bounds, Between):
        return None
    a, b = (comparable(cast(args[name], bounds.value.dtype)) for name in ("input", "other"))
    return [replace(bounds, nan=bounds.nan | (np.isinf(a / b) & (b != 0)))]


def _overflows_truncating(op: Op, args: Args) -> bool:
    if args["rounding_mode"] != "trunc":
        return False
    dtype = result_type(args["input"], args["other"])
    if dtype not in dtypes.INDICES:
        return False
    a, b = cast(args["input"], dtype), cast(args["other"], dtype)
    return bool(((a == dtypes.limits(dtype)[0]) & (b == -1)).any())


listed(
    Dispute(
        "16-bit steps",
        ["add", "div"],
        "torch rounds each step to float16 or bfloat16 in add with alpha (outside its vector loop) and in "
        "rounded division. Whatever such steps can give passes.",
        in_16_bits,
    ),
    Dispute(
        "overflowing floor division",
        ["div"],
        "Where the quotient overflows, the remainder in torch's vector loop is NaN. NaN passes there.",
        _nan_on_overflow,
    ),
    Dispute(
        "least integer over -1",
        ["div"],
        "Truncating the least int32 or int64 by -1 kills torch with SIGFPE. The wrapped quotient passes, "
        "and dying the same way is no finding.",
        fatal=_overflows_truncating,
    ),
)
