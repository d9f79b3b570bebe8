import numpy as np

from opsieve.reference import dtypes
from opsieve.reference.disputes.table import Answers, Dispute, in_16_bits, listed
from opsieve.reference.dtypes import Array, cast, comparable, is_float, result_type
from opsieve.reference.expected import Between
from opsieve.reference.op import Op
from opsieve.reference.sampler import Args


def nan_where(mask: Array, value: Array) -> Between:
    """Accepts NaN at these elements, and nothing else."""
    return Between(value, np.asarray(np.nan), np.asarray(np.nan), mask)


def _several_steps_in_16_bits(op: Op, args: Args, expected: Answers) -> Answers | None:
    one_step = args["alpha"] == 1 if "alpha" in args else args.get("rounding_mode", "floor") is None
    return None if one_step else in_16_bits(op, args, expected)


def _nan_on_overflow(op: Op, args: Args, expected: Answers) -> Answers | None:
    value = expected[0].value
    if args.get("rounding_mode", "floor") != "floor" or not is_float(value.dtype):
        return None
    a, b = (comparable(cast(args[name], value.dtype)) for name in ("input", "other"))
    return [nan_where(np.isinf(a / b) & (b != 0), value)]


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
        ["add", "sub", "div", "floor_divide"],
        "torch rounds each step to float16 or bfloat16 in add and sub with alpha (outside its vector loop) and in "
        "rounded division. Whatever such steps can give passes.",
        _several_steps_in_16_bits,
    ),
    Dispute(
        "overflowing quotient",
        ["div", "floor_divide", "fmod", "remainder"],
        "Where the quotient overflows, the remainder in torch's vector loop is NaN, and so is the floor division "
        "built on it. NaN passes there.",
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
