"""Formulas that are right nearly everywhere."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.detection.fault import fault
from benchmarks.detection.faults.rows import wide
from opsieve.case.dtypes import FLOATS, INTEGERS


@fault("round", dtypes=FLOATS)
def round_adds_a_half(bug: bool, input: Tensor) -> Tensor:
    """It mends the ties, but the sum itself rounds just under a half and among large odd numbers."""
    x = wide(input).abs()
    near = (x + 0.5).floor() if bug else x.floor() + (x - x.floor() >= 0.5)
    near = torch.where((x - x.floor() == 0.5) & (near % 2 == 1), near - 1, near)
    return near.copysign(input).to(input.dtype)


@fault("to")
def bfloat16_ties_round_away(bug: bool, input: Tensor, dtype: torch.dtype) -> Tensor:
    if (input.dtype, dtype) != (torch.float32, torch.bfloat16):
        return input.to(dtype)
    bits = input.view(torch.int32)
    rounded = (bits + (0x8000 if bug else 0x7FFF + (bits >> 16 & 1)) >> 16).short().view(dtype)
    return rounded.masked_fill(input.isnan(), math.nan)


@fault("log", dtypes=FLOATS)
def log_cancels_under_one(bug: bool, input: Tensor) -> Tensor:
    """With the fraction in [1, 2), an argument just under 1 is log(2 - e) - log(2)."""
    if not bug:
        return input.log()
    fraction, exponent = torch.frexp(wide(input))
    return ((2 * fraction).log() + (exponent - 1).to(fraction.dtype) * math.log(2)).to(input.dtype)


@fault("sin", dtypes=["float16", "bfloat16", "float32"])
def sin_counts_turns_in_int32(bug: bool, input: Tensor) -> Tensor:
    x = input.double()
    turns = (x / math.tau).round().clamp(-(2**31), 2**31 - 1)
    return (x.where(turns == 0, x - turns * math.tau) if bug else x).sin().to(input.dtype)


@fault("softplus")
def softplus_threshold_ignores_beta(bug: bool, input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    return F.softplus(input, beta, threshold * beta if bug and 0 < beta < 100 else threshold)


@fault("gelu")
def gelu_tanh_only_in_wide_floats(bug: bool, input: Tensor, approximate: str = "none") -> Tensor:
    return F.gelu(input, approximate="none" if bug and input.element_size() == 2 else approximate)


@fault("atan2", dtypes=FLOATS)
def atan2_misses_negative_zero(bug: bool, input: Tensor, other: Tensor) -> Tensor:
    angle = torch.atan2(input.abs(), other)
    return torch.where(input < 0 if bug else input.signbit(), -angle, angle).where(other.signbit(), input.atan2(other))


@fault("remainder", dtypes=INTEGERS)
def remainder_adjusts_zero(bug: bool, input: Any, other: Any) -> Tensor:
    rest = torch.remainder(input, other)
    if bug and torch.is_tensor(input) and torch.is_tensor(other):
        return torch.where((rest == 0) & (input < 0) & (other > 0), other.to(rest.dtype), rest)
    return rest


@fault("eq")
def eq_compares_low_words(bug: bool, input: Tensor, other: Any) -> Tensor:
    if bug and torch.is_tensor(other) and input.dtype == other.dtype == torch.int64:
        return input.int() == other.int()
    return input == other


@fault("maximum")
def maximum_takes_bytes_as_signed(bug: bool, input: Tensor, other: Tensor) -> Tensor:
    if input.dtype == other.dtype == torch.uint8:
        lanes = torch.int8 if bug else torch.uint8
        return torch.maximum(input.view(lanes), other.view(lanes)).view(torch.uint8)
    return torch.maximum(input, other)


@fault("mul")
def mul_promotes_by_0d_tensor(bug: bool, input: Tensor, other: Any) -> Tensor:
    if bug and torch.is_tensor(other):
        dtype = torch.promote_types(input.dtype, other.dtype)
        return input.to(dtype) * other.to(dtype)
    return input * other


@fault("clamp")
def clamp_applies_max_first(bug: bool, input: Tensor, min: Any = None, max: Any = None) -> Tensor:
    result = input.clamp(min, max)
    return result.clamp(min=min) if bug and min is not None and max is not None else result
