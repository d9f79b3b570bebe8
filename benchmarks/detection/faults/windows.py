"""Edges of pooling, convolution, padding and resizing."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.detection.fault import fault
from benchmarks.detection.faults.rows import wide
from opsieve.case.dtypes import FLOATS


def _pair(value: Any) -> list[int]:
    return np.broadcast_to(value, 2).tolist()


@fault("avg_pool2d", dtypes=FLOATS)
def avg_pool_counts_overhang(bug: bool, input: Tensor, kernel_size: Any, **options: Any) -> Tensor:
    """The padding counts, but not what ceil_mode adds beyond it."""
    if bug and options.get("count_include_pad", True) and not options.get("divisor_override"):
        options["divisor_override"] = int(np.prod(_pair(kernel_size)))
    return F.avg_pool2d(input, kernel_size, **options)


@fault("max_pool2d")
def max_pool_indices_in_padded_plane(bug: bool, input: Tensor, kernel_size: Any, **options: Any) -> Any:
    result = F.max_pool2d(input, kernel_size, **options)
    if not options.get("return_indices"):
        return result
    width = input.shape[-1]
    pitch = width + 2 * _pair(options.get("padding", 0))[1] if bug else width
    return result[0], result[1] // width * pitch + result[1] % width


@fault("avg_pool1d", dtypes=FLOATS)
def last_window_starts_in_padding(bug: bool, input: Tensor, kernel_size: Any, **options: Any) -> Tensor:
    out = F.avg_pool1d(input, kernel_size, **options)
    kernel, stride, padding = (
        _pair(n)[0] for n in (kernel_size, options.get("stride") or 0, options.get("padding", 0))
    )
    if bug and options.get("ceil_mode"):
        count = -(-(input.shape[-1] + 2 * padding - kernel) // (stride or kernel)) + 1
        return F.pad(out, (0, count - out.shape[-1]))
    return out


@fault("adaptive_avg_pool1d")
def adaptive_pool_as_plain_pool(bug: bool, input: Tensor, output_size: Any) -> Tensor:
    count, size = input.shape[-1], _pair(output_size)[0]
    if 0 < size <= count and (bug or count % size == 0):
        return F.avg_pool1d(input, count - (size - 1) * (count // size), count // size)
    return F.adaptive_avg_pool1d(input, output_size)


@fault("conv1d", dtypes=FLOATS)
def same_padding_leans_left(bug: bool, input: Tensor, weight: Tensor, **options: Any) -> Tensor:
    if options.get("padding") == "same":
        total = _pair(options.get("dilation", 1))[0] * (weight.shape[-1] - 1)
        before = (total + bug) // 2
        input, options["padding"] = F.pad(input, (before, total - before)), 0
    return F.conv1d(input, weight, **options)


@fault("conv2d", dtypes=FLOATS)
def depthwise_multiplier_interleaved(bug: bool, input: Tensor, weight: Tensor, groups: int = 1, **options: Any) -> Any:
    if groups > 1 and weight.shape[1] == 1:
        outputs = torch.arange(len(weight))
        input = input.index_select(-3, outputs % groups if bug else outputs // (len(weight) // groups))
        groups = len(weight)
    return F.conv2d(input, weight, groups=groups, **options)


@fault("conv2d", is_small=False, dtypes=FLOATS)
def conv_3x3_path_drops_channel_tail(bug: bool, input: Tensor, weight: Tensor, **options: Any) -> Tensor:
    """The fast path takes eight channels at a time."""
    channels = input.shape[-3]
    is_plain = all(_pair(options.get(name, 1)) == [1, 1] for name in ("stride", "dilation", "groups"))
    if bug and is_plain and weight.shape[2:] == (3, 3) and channels >= 8 and min(input.shape[-2:]) >= 4:
        input, weight = input.narrow(-3, 0, channels // 8 * 8), weight[:, : channels // 8 * 8]
    return F.conv2d(input, weight, **options)


@fault("conv1d", dtypes=FLOATS)
def conv_stride_in_two_bits(bug: bool, input: Tensor, weight: Tensor, stride: Any = 1, **options: Any) -> Tensor:
    field = (_pair(stride)[0] - 1) & (0b11 if bug else 0xFF)
    return F.conv1d(input, weight, stride=field + 1, **options)


@fault("conv1d", is_small=False, size="huge", dtypes=FLOATS)
def conv_channel_in_16_bits(bug: bool, input: Tensor, weight: Tensor, **options: Any) -> Tensor:
    return F.conv1d(input, weight[torch.arange(len(weight)) & (0xFFFF if bug else -1)], **options)


@fault("conv_transpose1d", dtypes=FLOATS)
def output_padding_lacks_bias(bug: bool, input: Tensor, weight: Tensor, output_padding: Any = 0, **options: Any) -> Any:
    """Without padding, the extra outputs get no input, so they are just appended."""
    if bug and not _pair(options.get("padding", 0))[0]:
        return F.pad(F.conv_transpose1d(input, weight, **options), (0, _pair(output_padding)[0]))
    return F.conv_transpose1d(input, weight, output_padding=output_padding, **options)


@fault("pad")
def reflect_crops_before_padding(bug: bool, input: Tensor, pad: Any, mode: str = "constant", **options: Any) -> Tensor:
    if bug and mode == "reflect":
        input, pad = F.pad(input, [min(amount, 0) for amount in pad]), [max(amount, 0) for amount in pad]
    return F.pad(input, pad, mode, **options)


@fault("interpolate", dtypes=FLOATS)
def bilinear_recomputes_scale(bug: bool, input: Tensor, **options: Any) -> Tensor:
    if bug and options.get("mode") == "bilinear" and options.get("scale_factor"):
        options["recompute_scale_factor"] = True
    return F.interpolate(input, **options)


@fault("grid_sample")
def border_clamps_the_grid(bug: bool, input: Tensor, grid: Tensor, **options: Any) -> Tensor:
    """Right for one or two taps an axis. A bicubic clamps each of its taps instead."""
    if options.get("padding_mode") == "border" and (bug or options.get("mode") != "bicubic"):
        grid = grid.clamp(-1, 1).where(grid.isfinite(), grid)
    return F.grid_sample(wide(input), wide(grid), **options).to(input.dtype)
