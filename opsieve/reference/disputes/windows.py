"""Disputes about convolutions, pools and folds that do not depend on the CPU."""

import math
from signal import SIGFPE

import numpy as np

from opsieve.case.dtypes import INT64, INTEGERS, is_float, limits
from opsieve.reference.disputes.table import Dispute, in_16_bits, listed
from opsieve.reference.op import REQUIRES_GRAD, Op
from opsieve.reference.sampler import Args
from opsieve.reference.shapes import is_channels_last


def _outgrows_narrow_index(op: Op, args: Args) -> bool:
    input, rank = args["input"], int(op.name[-2])
    if input.dtype not in INTEGERS or math.prod(input.shape[-rank:]) < 2 ** (8 * input.itemsize - 1):
        return False
    if input.ndim == rank + 2:
        return is_channels_last(input)
    return rank == 3 and np.moveaxis(input, 0, -1).flags.c_contiguous and not input.flags.c_contiguous


def _forgets_the_depth(op: Op, args: Args) -> bool:
    input = args["input"]
    least = -np.inf if is_float(input.dtype) else limits(input.dtype)[0]
    uses_indices = args["return_indices"] or REQUIRES_GRAD in args
    return bool(uses_indices and input.ndim == 5 and is_channels_last(input) and (input == least).any())


def _overflows_dividing(op: Op, args: Args) -> bool:
    if args["divisor_override"] != -1 or args["input"].dtype != INT64:
        return False
    return bool((op.reference(**args | {"divisor_override": 1}) == limits(INT64)[0]).any())


listed(
    Dispute("16-bit overlaps", ["fold"], "torch adds overlapping windows in float16 or bfloat16.", in_16_bits),
    Dispute(
        "16-bit taps",
        ["conv_transpose1d", "conv_transpose2d", "conv_transpose3d"],
        "torch sums over the input channels in float32, but adds up the taps of the kernel in float16 or bfloat16.",
        in_16_bits,
    ),
    Dispute(
        "16-bit windows",
        ["adaptive_avg_pool3d"],
        "Unless the output size is 1, torch sums and divides in float16 or bfloat16.",
        in_16_bits,
    ),
    Dispute(
        "convolution of no channels",
        ["conv1d", "conv2d", "conv3d"],
        "For an input without channels, torch returns an output without channels instead of the bias.",
        lambda op, args: args["weight"].shape[1] == 0,
    ),
    Dispute(
        "unbatched volume taken for channels-last",
        ["max_pool3d"],
        "torch raises on an unbatched input whose strides look like those of a channels-last batch of images.",
        lambda op, args: args["input"].ndim == 4 and is_channels_last(args["input"]),
    ),
    Dispute(
        "index of a least volume",
        ["max_pool3d"],
        "With channels last, torch leaves the depth out of the index of a window that holds only -inf, or only the "
        "least integer.",
        _forgets_the_depth,
    ),
    Dispute(
        "channels-last index as narrow as the data",
        ["max_pool1d", "max_pool2d", "max_pool3d"],
        "For channels-last integers, torch counts positions in a signed integer of the data's width, and raises "
        "when a plane has more elements than that holds: 127 for int8 and uint8.",
        _outgrows_narrow_index,
    ),
    Dispute(
        "least window sum over -1",
        ["avg_pool2d", "avg_pool3d"],
        "A window that sums to the least int64 kills torch when divisor_override is -1.",
        _overflows_dividing,
        dies_of=(SIGFPE,),
    ),
)
