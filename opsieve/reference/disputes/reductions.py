"""Disputes about ops that work along axes: sums, softmax, norms, distances and searches."""

import math

import numpy as np

from opsieve.case.dtypes import comparable, is_narrow
from opsieve.reference.disputes.table import Dispute, has_nan, in_16_bits, listed
from opsieve.reference.op import Op
from opsieve.reference.sampler import Args
from opsieve.reference.shapes import axes, axis, is_channels_last


def _converts_over_several_axes(op: Op, args: Args) -> bool:
    input, dtype = args["input"], args["dtype"]
    return dtype is not None and is_narrow(dtype) and input.dtype != dtype and len(axes(args["dim"], input.ndim)) > 1


def _along_expanded_axis(op: Op, args: Args) -> bool:
    input, dim = args["input"], args["dim"]
    return dim is not None and input.ndim > 0 and input.shape[dim] > 1 and input.strides[dim] == 0


def _is_along_last_axis(args: Args) -> bool:
    rank: int = args["input"].ndim
    return axis(args["dim"], rank) >= rank - 1


def _may_have_nan_difference(op: Op, args: Args) -> bool:
    return args["p"] == math.inf and not all(np.isfinite(comparable(args[name])).all() for name in ("x1", "x2"))


listed(
    Dispute(
        "unrounded terms of a 16-bit sum",
        ["sum"],
        "Over several axes, torch may add the input in float32 without first converting it to a 16-bit `dtype`.",
        _converts_over_several_axes,
    ),
    Dispute(
        "16-bit products",
        ["prod"],
        "torch rounds the running product to float16 or bfloat16 after each factor.",
        in_16_bits,
    ),
    Dispute(
        "median along a zero stride",
        ["median"],
        "Along an expanded axis, torch reads as if the stride were one: other elements, or past the storage.",
        _along_expanded_axis,
        strays=True,
    ),
    Dispute(
        "16-bit exponentials",
        ["softmax"],
        "Along any axis but the last, torch rounds each exponential to float16 or bfloat16 before dividing.",
        lambda op, args: in_16_bits(op, args) and not _is_along_last_axis(args),
    ),
    Dispute(
        "16-bit logarithm",
        ["log_softmax"],
        "Along the last axis, torch rounds the sum of exponentials and its logarithm to float16 or bfloat16. "
        "A float16 sum past 65,504 then gives -inf.",
        lambda op, args: in_16_bits(op, args) and _is_along_last_axis(args),
    ),
    Dispute(
        "16-bit losses",
        ["cross_entropy", "nll_loss", "smooth_l1_loss"],
        "torch adds up the rows of a class loss in float16 or bfloat16, and its cross entropy also has the 16-bit "
        "logarithm of log_softmax. It rounds each step of a smooth L1 loss to float16.",
        in_16_bits,
    ),
    Dispute(
        "16-bit stages",
        ["logsumexp"],
        "torch rounds the differences, their exponentials, the sum and its logarithm to float16 or bfloat16.",
        in_16_bits,
    ),
    Dispute(
        "16-bit batch statistics",
        ["batch_norm", "instance_norm"],
        "Without float32 parameters, torch holds each channel's statistics in float16 or bfloat16: the mean, the "
        "count, the sum of squares and the steps to the inverse deviation. If a tensor is not contiguous, it also "
        "rounds each step of applying them.",
        lambda op, args: all(is_narrow(value.dtype) for value in args.values() if isinstance(value, np.ndarray)),
    ),
    Dispute(
        "one-pass variance for channels-last",
        ["group_norm"],
        "For a channels-last input, torch takes the variance as E[x²] - E[x]², which cancels around a large mean.",
        lambda op, args: args["input"].ndim in (4, 5) and is_channels_last(args["input"]),
    ),
    Dispute(
        "NaN in the greatest difference",
        ["cdist"],
        "With p=inf, torch's cdist skips a NaN difference, which its pdist and every other p keep.",
        _may_have_nan_difference,
    ),
    Dispute(
        "NaN among boundaries",
        ["searchsorted", "bucketize"],
        "NaN sorts last, but torch's bisection moves right when it meets one.",
        lambda op, args: has_nan(args["boundaries" if op.name == "bucketize" else "sorted_sequence"]),
    ),
)
