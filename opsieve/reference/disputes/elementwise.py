"""Disputes about ops that work on each element alone."""

from signal import SIGFPE
from typing import Any

import numpy as np

from opsieve.case import Operand
from opsieve.case.dtypes import (
    FLOAT32,
    FLOAT64,
    INDICES,
    cast,
    comparable,
    finfo,
    floating,
    is_float,
    limits,
    result_type,
)
from opsieve.reference.disputes.table import BAD_ACCESS, Dispute, in_16_bits, listed
from opsieve.reference.op import Op
from opsieve.reference.sampler import Args

_EXP_OVERFLOWS = {FLOAT32: 88, FLOAT64: 709}  # a little under the logarithm of the greatest value


def _floors_in_16_bits(op: Op, args: Args) -> bool:
    return args.get("rounding_mode", "floor") == "floor" and in_16_bits(op, args)


def _quotient_overflows(op: Op, args: Args) -> bool:
    dtype = result_type(args["input"], args["other"])
    if args.get("rounding_mode", "floor") != "floor" or not is_float(dtype):
        return False
    a, b = (comparable(cast(args[name], dtype)) for name in ("input", "other"))
    return bool((np.isinf(a / b) & (b != 0)).any())


def _overflows_truncating(op: Op, args: Args) -> bool:
    if args["rounding_mode"] != "trunc":
        return False
    dtype = result_type(args["input"], args["other"])
    if dtype not in INDICES:
        return False
    a, b = cast(args["input"], dtype), cast(args["other"], dtype)
    return bool(((a == limits(dtype)[0]) & (b == -1)).any())


def _has_shortcut(op: Op, args: Args) -> bool:
    exponent = args["exponent"]
    is_special = not isinstance(exponent, np.ndarray) and exponent in (0.5, -0.5, 3, -2)
    return is_special and is_float(result_type(args["input"], exponent))


def _is_signalling(operand: Operand) -> Any:
    if not isinstance(operand, np.ndarray) or not is_float(operand.dtype):
        return False
    quiet_bit = 1 << (finfo(operand.dtype).nmant - 1)
    return (operand != operand) & (operand.view(f"u{operand.itemsize}") & quiet_bit == 0)


def _promotion_changes_truth(op: Op, args: Args) -> bool:
    operands = args["input"], args["other"]
    return any(((cast(operand, result_type(*operands)) != 0) != (operand != 0)).any() for operand in operands)


def _exp_overflows(op: Op, args: Args) -> bool:
    exponents = abs(cast(args["input"], FLOAT64) * args.get("beta", 1))
    return bool((exponents > _EXP_OVERFLOWS[FLOAT64 if args["input"].dtype == FLOAT64 else FLOAT32]).any())


def _is_past_half_the_range(op: Op, args: Args) -> bool:
    return bool((cast(args["input"], FLOAT64) > limits(floating(args["input"].dtype))[1] / 2).any())


def _overruns_in_gelu(op: Op, args: Args) -> bool:
    input = args["input"]
    if args["approximate"] != "none" or input.dtype != FLOAT32 or input.ndim < 6 or input.size < 2:
        return False
    return bool(input.flags.c_contiguous and 0 in input.strides)


listed(
    Dispute(
        "16-bit floor division",
        ["div", "floor_divide"],
        "torch rounds each step of a floor division to float16 or bfloat16.",
        _floors_in_16_bits,
    ),
    Dispute(
        "overflowing quotient",
        ["div", "floor_divide", "fmod", "remainder"],
        "Where the quotient overflows, the remainder in torch's vector loop is NaN, and so is the floor division "
        "built on it.",
        _quotient_overflows,
    ),
    Dispute(
        "least integer over -1",
        ["div"],
        "Truncating the least int32 or int64 by -1 kills torch.",
        _overflows_truncating,
        dies_of=(SIGFPE,),
    ),
    Dispute(
        "powers by shortcut",
        ["pow"],
        "For the scalar exponents 0.5, -0.5, 3 and -2, torch takes a square root or multiplies, in steps that may "
        "have 16 bits. So -inf ** 0.5 is NaN, and a square may overflow.",
        _has_shortcut,
    ),
    Dispute(
        "powers of a signalling NaN",
        ["pow"],
        "NaN ** 0 and 1 ** NaN are 1, but the C library that torch calls outside its vector loop gives NaN if "
        "the NaN is a signalling one.",
        lambda op, args: any(np.any(_is_signalling(args[name])) for name in ("input", "exponent")),
    ),
    Dispute(
        "truth after promotion",
        ["logical_and", "logical_or", "logical_xor"],
        "torch converts both operands to their common dtype first, so a 0-d tensor may wrap or underflow to zero: "
        "256 beside an int8 tensor is false.",
        _promotion_changes_truth,
    ),
    Dispute(
        "early overflow of sinh and cosh",
        ["sinh", "cosh"],
        "torch's vector loop overflows when exp(|x|) does, though half of it is finite.",
        _exp_overflows,
    ),
    Dispute(
        "early overflow of softplus",
        ["softplus"],
        "Under a high threshold, torch lets exp(beta * x) overflow before it takes the logarithm.",
        _exp_overflows,
    ),
    Dispute(
        "early overflow of gelu",
        ["gelu"],
        "Past half the largest float, torch may form x * (1 + erf) before halving it, and give infinity.",
        _is_past_half_the_range,
    ),
    Dispute(
        "gelu with a zero stride",
        ["gelu", "gelu_backward"],
        "On a contiguous float32 tensor of rank 6 or more in which an axis of extent 1 has stride 0, torch's exact "
        "gelu gives wrong values and corrupts its heap.",
        _overruns_in_gelu,
        dies_of=BAD_ACCESS,
    ),
    Dispute(
        "16-bit erf near zero",
        ["erf"],
        "For float16 and bfloat16, torch's erf has only an absolute accuracy, that of Abramowitz and Stegun's "
        "formula 7.1.26, so small results lose their digits.",
        in_16_bits,
    ),
    Dispute(
        "float64 square root",
        ["sqrt", "cdist"],
        "torch's float64 square root is not always correctly rounded. cdist takes one when p is 2.",
        lambda op, args: args[op.required[0]].dtype == FLOAT64 and args.get("p", 2) == 2,
    ),
    Dispute(
        "16-bit block starts",
        ["arange"],
        "torch rounds the first element of each vector to float16 or bfloat16, and steps on from there.",
        in_16_bits,
    ),
)
