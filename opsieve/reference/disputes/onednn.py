"""Disputes about work that torch hands to oneDNN or a BLAS, whose kernels depend on the CPU."""

import math

import numpy as np

from opsieve.case.dtypes import BFLOAT16, FLOAT32, FLOAT64, Array, comparable, is_float
from opsieve.reference.disputes.table import BAD_ACCESS, Dispute, in_16_bits, listed
from opsieve.reference.op import GRAD_OUTPUTS, REQUIRES_GRAD, Op
from opsieve.reference.ops.windows import per_axis, slide
from opsieve.reference.sampler import Args

_MATRIX_PRODUCTS = ["addmm", "bmm", "linear", "matmul", "mm"]
_CONVOLUTIONS = ["conv1d", "conv2d", "conv3d"]
_PRODUCTS = [*_MATRIX_PRODUCTS, *_CONVOLUTIONS, "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"]
_PRODUCTS += ["convolution_backward"]
_LEAST_HANDED_OVER = 16**3  # multiplications; torch computes smaller matrix products by itself
_LARGE_IMAGE = 4096  # pixels; damage shows from about four times as many


def _has_non_finite_factor(op: Op, args: Args) -> bool:
    factors = [args[name] for name in (op.required[:3] if op.name == "convolution_backward" else op.required[-2:])]
    first, second = factors[:2]
    if first.dtype != BFLOAT16 or (op.name in _MATRIX_PRODUCTS and first.size * second.size < _LEAST_HANDED_OVER):
        return False
    return not all(np.isfinite(comparable(factor)).all() for factor in factors)


def _has_infinite_gelu(op: Op, args: Args) -> bool:
    input = args["input"]
    is_handed_over = args["approximate"] == "none" and input.dtype != FLOAT64 and input.size > 1
    return is_handed_over and bool((input == np.inf).any())


def _may_be_channels_last(args: Args) -> bool:
    """Either operand decides. With one channel or one pixel, a contiguous tensor can count too."""
    input, weight = args["input"], args["weight"]
    looks = (not x.flags.c_contiguous or x.strides[1 - weight.ndim] == x.itemsize for x in (input, weight))
    return is_float(input.dtype) and input.dtype != FLOAT64 and any(looks)


def _columns(args: Args) -> tuple[Array, int]:
    """The positions of each window along the last axis, and its stride."""
    weight, padding = args["weight"], 0 if args["padding"] == "valid" else args["padding"]
    stride, padding, dilation = (per_axis(x, weight.ndim - 2)[-1] for x in (args["stride"], padding, args["dilation"]))
    return slide(args["input"].shape[-1], weight.shape[-1], stride, padding, dilation), stride


def _reads_only_padding(op: Op, args: Args) -> bool:
    input = args["input"]
    if args["padding"] == "same" or not _may_be_channels_last(args):
        return False
    places, _ = _columns(args)
    touches = ((places >= 0) & (places < input.shape[-1])).any()
    return not touches and (args["bias"] is not None or input.dtype == BFLOAT16)


def _strides_over_one_column(op: Op, args: Args) -> bool:
    if op.name == "convolution_backward":  # that of a transposed convolution's input is a plain convolution
        if not (args["transposed"] and args["output_mask"][0]):
            return False
        args = args | {"input": args["grad_output"]}
    if args["padding"] == "same" or args["weight"].shape[1] != 1 or not _may_be_channels_last(args):
        return False
    places, stride = _columns(args)
    return len(places) == 1 and stride > 1


def _is_flat_volume(op: Op, args: Args) -> bool:
    input, (_, channels, depth, *_) = args["input"], args["weight"].shape
    return input.dtype == BFLOAT16 and channels == input.shape[-3] == 1 and depth > 1 and _may_be_channels_last(args)


def _strides_over_rows_of_taps(op: Op, args: Args) -> bool:
    input, weight = args["input"], args["weight"]
    height, width = weight.shape[-2:]
    is_one_row = weight.shape[1] == height == 1 and width > 1 and per_axis(args["stride"], weight.ndim - 2)[-2] > 1
    return is_one_row and input.shape[-2] * input.shape[-1] >= _LARGE_IMAGE and _may_be_channels_last(args)


def _has_loose_unit_axis(op: Op, args: Args) -> bool:
    """The stride of an axis of extent 1 should not matter."""
    weight = np.moveaxis(args["weight"], 1, -1)
    if args["groups"] == 1 or not weight.flags.c_contiguous or args["weight"].flags.c_contiguous:
        return False
    return any(weight.strides[axis] != weight[(0,) * (axis + 1)].nbytes for axis in range(1, weight.ndim - 1))


def _strides_a_single_tap(op: Op, args: Args) -> bool:
    input, weight = args["input"], args["weight"]
    is_wanted = args["output_mask"][1] if op.name == "convolution_backward" else "weight" in args.get(REQUIRES_GRAD, ())
    is_strided = math.prod(weight.shape[2:]) == 1 and max(per_axis(args["stride"], weight.ndim - 2)) > 1
    is_large = math.prod(input.shape[2 - weight.ndim :]) >= _LARGE_IMAGE
    return bool(is_wanted and is_strided and is_large and _may_be_channels_last(args))


def _has_idle_layer_of_taps(op: Op, args: Args) -> bool:
    if not args[GRAD_OUTPUTS]:  # it is still to be drawn
        return False
    input, weight, (gradient,) = args["input"], args["weight"], args[GRAD_OUTPUTS]
    stride, padding, dilation = (per_axis(args[name], 3)[0] for name in ("stride", "padding", "dilation"))
    places = np.arange(input.shape[-3])[:, None] * stride + np.arange(weight.shape[2]) * dilation - padding
    is_idle = not ((places >= 0) & (places < gradient.shape[-3])).any(0).all()
    return is_idle and input.dtype == BFLOAT16 and "weight" in args[REQUIRES_GRAD] and _may_be_channels_last(args)


FAULTS = (
    Dispute(
        "gradient of a strided 1 by 1 convolution",
        [*_CONVOLUTIONS, "convolution_backward"],
        "With AVX-512, channels last and a large image, oneDNN may corrupt the heap in the weight's gradient.",
        _strides_a_single_tap,
        dies_of=BAD_ACCESS,
    ),
    Dispute(
        "gradient of taps that meet only padding",
        ["conv_transpose3d"],
        "With AVX-512, channels last and bfloat16, oneDNN leaves the weight's gradient unwritten at such a depth.",
        _has_idle_layer_of_taps,
        strays=True,
        is_backward=True,
    ),
    Dispute(
        "convolution by one row",
        ["conv2d", "conv3d"],
        "With AVX-512, channels last and one input channel a group, oneDNN corrupts the heap when a kernel of one "
        "row strides down a large image.",
        _strides_over_rows_of_taps,
        dies_of=BAD_ACCESS,
    ),
    Dispute(
        "grouped transposed convolution",
        ["conv_transpose2d", "conv_transpose3d"],
        "With groups and a weight whose channels are last, the answer depends on the stride of an axis of extent 1.",
        _has_loose_unit_axis,
    ),
    Dispute(
        "convolution of padding alone",
        _CONVOLUTIONS,
        "With channels last, and a bias or bfloat16, oneDNN dies of SIGSEGV when no window along the last axis "
        "touches the input.",
        _reads_only_padding,
        dies_of=BAD_ACCESS,
    ),
    Dispute(
        "convolution to one column",
        ["conv2d", "conv3d", "convolution_backward"],
        "With AVX-512, channels last and one input channel a group, an output one element wide can be wrong when the "
        "last axis has a stride.",
        _strides_over_one_column,
    ),
    Dispute(
        "convolution of a flat volume",
        ["conv3d"],
        "With AVX-512, channels last and one input channel a group, a bfloat16 volume of depth 1 can be taken for "
        "padding by a deeper kernel.",
        _is_flat_volume,
    ),
    Dispute(
        "subnormal bfloat16",
        [*_PRODUCTS, "einsum", "gelu", "gelu_backward"],
        "The bfloat16 instructions of AVX-512 read and write subnormals as zero.",
        lambda op, args: (args["operands"][0] if op.name == "einsum" else args["input"]).dtype == BFLOAT16,
    ),
    Dispute(
        "NaN beside a bfloat16 infinity",
        _PRODUCTS,
        "With AVX-512, an infinity or NaN in a bfloat16 factor can make NaN of outputs that are infinite, or that "
        "it has no part in.",
        _has_non_finite_factor,
    ),
    Dispute(
        "gelu of infinity",
        ["gelu"],
        "With AVX-512, torch's exact gelu of infinity is NaN, unless the tensor is float64 or has one element.",
        _has_infinite_gelu,
    ),
    Dispute(
        "16-bit beta",
        ["addmm"],
        "When the inner extent is 0, torch rounds beta to float16 or bfloat16.",
        lambda op, args: not args["mat1"].shape[1] and in_16_bits(op, args),
    ),
    Dispute(
        "NaN alpha",
        ["addmm"],
        "For all but tiny float32 matrices, the BLAS under torch can take an alpha of NaN for 1.",
        lambda op, args: args["input"].dtype == FLOAT32 and math.isnan(args["alpha"]),
    ),
)
listed(*FAULTS)
