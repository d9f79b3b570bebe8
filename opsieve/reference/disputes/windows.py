import math
from dataclasses import replace

import numpy as np

from opsieve.reference.bounds.precision import precision
from opsieve.reference.bounds.real import real
from opsieve.reference.bounds.sums import dot, summed
from opsieve.reference.context import current
from opsieve.reference.disputes.table import Answers, Dispute, in_16_bits, listed
from opsieve.reference.dtypes import HALVES, INT64, INTEGERS, Array, is_float, limits
from opsieve.reference.expected import expect
from opsieve.reference.op import Op
from opsieve.reference.ops.convolution import transposed_windows
from opsieve.reference.sampler import Args
from opsieve.reference.shapes import is_channels_last


def _taps_added_in_16_bits(op: Op, args: Args, expected: Answers) -> Answers | None:
    input, weight, bias, groups = (args[name] for name in ("input", "weight", "bias", "groups"))
    dtype, rank, inputs = input.dtype, weight.ndim - 2, len(weight) // groups
    if dtype not in HALVES or not input.size:
        return None
    steps = (args[name] for name in ("stride", "padding", "output_padding", "dilation"))
    windows = transposed_windows(input.shape[-rank:], weight.shape[2:], *steps)
    area, taps = np.prod(windows.extents), len(windows.places)

    def per_tap(x: Array, w: Array) -> Array:
        columns = w.reshape(groups, inputs, -1).swapaxes(1, 2) @ x.reshape(-1, groups, inputs, area)
        return np.asarray(columns).reshape(-1, taps, area)

    def add_up(columns: Array) -> Array:
        reaching = columns[:, np.arange(taps)[:, None], windows.places % area]
        return np.asarray(np.where(windows.inside, reaching, 0).sum(1)).reshape(expected[0].value.shape)

    stored = dot(per_tap, real(input, dtype), real(weight, dtype), inputs).or_stored()
    total = summed(add_up, replace(stored, work=precision(dtype, replace(current().rules, narrow=True))))
    return [expect(total if bias is None else total + real(bias.reshape(-1, *[1] * rank), dtype))]


def _windows_added_in_16_bits(op: Op, args: Args, expected: Answers) -> Answers | None:
    return None if expected[0].value.shape[-3:] == (1, 1, 1) else in_16_bits(op, args, expected)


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
    return bool(args["return_indices"] and input.ndim == 5 and is_channels_last(input) and (input == least).any())


def _overflows_dividing(op: Op, args: Args) -> bool:
    if args["divisor_override"] != -1 or args["input"].dtype != INT64:
        return False
    return bool((op.reference(**args | {"divisor_override": 1}) == limits(INT64)[0]).any())


listed(
    Dispute(
        "16-bit overlaps",
        ["fold"],
        "torch adds overlapping windows in float16 or bfloat16. Whatever such sums can give passes.",
        in_16_bits,
    ),
    Dispute(
        "16-bit taps",
        ["conv_transpose1d", "conv_transpose2d", "conv_transpose3d"],
        "torch sums over the input channels in float32, but adds up the taps of the kernel in float16 or bfloat16. "
        "Whatever that can give passes; summing over the channels in 16 bits does not.",
        _taps_added_in_16_bits,
    ),
    Dispute(
        "16-bit windows",
        ["adaptive_avg_pool3d"],
        "Unless the output size is 1, torch sums and divides in float16 or bfloat16. Whatever such steps can give "
        "passes.",
        _windows_added_in_16_bits,
    ),
    Dispute(
        "convolution of no channels",
        ["conv1d", "conv2d", "conv3d"],
        "For an input without channels, torch returns an output without channels instead of the bias.",
        torch_bug=lambda op, args: args["weight"].shape[1] == 0,
    ),
    Dispute(
        "unbatched volume taken for channels-last",
        ["max_pool3d"],
        "torch raises on an unbatched input whose strides look like those of a channels-last batch of images.",
        torch_bug=lambda op, args: args["input"].ndim == 4 and is_channels_last(args["input"]),
    ),
    Dispute(
        "index of a least volume",
        ["max_pool3d"],
        "With channels last, torch leaves the depth out of the index of a window that holds only -inf, or only the "
        "least integer.",
        torch_bug=_forgets_the_depth,
    ),
    Dispute(
        "channels-last index as narrow as the data",
        ["max_pool1d", "max_pool2d", "max_pool3d"],
        "For channels-last integers, torch counts positions in a signed integer of the data's width, and raises "
        "when a plane has more elements than that holds: 127 for int8 and uint8.",
        torch_bug=_outgrows_narrow_index,
    ),
    Dispute(
        "least window sum over -1",
        ["avg_pool2d", "avg_pool3d"],
        "A window that sums to the least int64 kills torch with SIGFPE when divisor_override is -1. The wrapped "
        "quotient passes.",
        fatal=_overflows_dividing,
    ),
)
