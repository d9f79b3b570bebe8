"""Disputes about backward ops."""

import numpy as np

from opsieve.case.dtypes import FLOAT64, comparable
from opsieve.reference.disputes.table import Dispute, in_16_bits, listed, steps_on_itself
from opsieve.reference.op import Op
from opsieve.reference.sampler import Args


def _is_gelu_in_onednn(args: Args) -> bool:
    return bool(args["approximate"] == "none" and args["input"].dtype != FLOAT64 and args["input"].size > 1)


def _reaches_the_tail(op: Op, args: Args) -> bool:
    return _is_gelu_in_onednn(args) and bool((comparable(args["input"]) < -6).any())


def _has_overlapping_operand(op: Op, args: Args) -> bool:
    return _is_gelu_in_onednn(args) and any(steps_on_itself(args[name]) for name in op.required)


def _has_loose_weight(op: Op, args: Args) -> bool:
    weight = args["weight"]
    is_channels_last = np.moveaxis(weight, 1, -1).flags.c_contiguous and not weight.flags.c_contiguous
    return bool(args["transposed"] and args["output_mask"][1] and is_channels_last and 1 in weight.shape)


listed(
    Dispute(
        "gradient of a channels-last weight",
        ["convolution_backward"],
        "For a transposed convolution whose weight has its channels last and an axis of extent 1, torch may raise "
        "that its own grad_weight is not contiguous.",
        _has_loose_weight,
    ),
    Dispute(
        "16-bit shares",
        ["adaptive_avg_pool2d_backward", "avg_pool2d_backward", "max_pool2d_with_indices_backward"],
        "torch rounds each window's share, and the running sum of an element's shares, to float16 or bfloat16.",
        in_16_bits,
    ),
    Dispute(
        "16-bit rows",
        ["embedding_dense_backward"],
        "torch rounds the inverse of a row's frequency, and the row's running sum, to float16 or bfloat16.",
        in_16_bits,
    ),
    Dispute(
        "16-bit sums over a batch",
        ["native_layer_norm_backward"],
        "torch keeps the running sums for the weight and the bias in float16 or bfloat16, even beside float32 "
        "parameters.",
        lambda op, args: in_16_bits(op, args) and any(args["output_mask"][1:]),
    ),
    Dispute(
        "16-bit partial gradients",
        ["convolution_backward"],
        "Outside oneDNN, torch adds up the taps of the kernel, and the images of the batch, in float16 or bfloat16.",
        in_16_bits,
    ),
    Dispute(
        "far tail of gelu's slope",
        ["gelu_backward"],
        "With AVX-512, the slope of the exact gelu is 0 below about -6, unless the tensor is float64 or has one "
        "element.",
        _reaches_the_tail,
    ),
    Dispute(
        "gelu's gradient of an overlapping view",
        ["gelu_backward"],
        "For the exact gelu, oneDNN raises on some tensors whose elements overlap.",
        _has_overlapping_operand,
    ),
)
