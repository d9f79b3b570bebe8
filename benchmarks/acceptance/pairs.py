"""Pairs of a fault that gets accepted and one that comes later. Each pair is planted in an op of its own.

A fault takes a kernel's first tensor and its result, and gives the result that the kernel returns.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

Fault = Callable[[Tensor, Tensor], Tensor]


def _flat(y: Tensor) -> tuple[Tensor, Tensor]:
    y = y.clone(memory_format=torch.contiguous_format)
    return y, y.view(-1)


def _finite(y: Tensor, changed: Tensor) -> Tensor:
    return torch.where(y.isfinite() & changed.isfinite() & (y != 0), changed, y)


def _spoiled(y: Tensor, where: bool) -> Tensor:
    return 3 * y + 1 if where else y


def ulps(x: Tensor, y: Tensor) -> Tensor:
    return _finite(y, y * (1 + 40 * torch.finfo(y.dtype).eps) if y.element_size() > 2 else y.nextafter(2 * y))


def scaled(x: Tensor, y: Tensor) -> Tensor:
    return _finite(y, y * 1.0003)


def offset(x: Tensor, y: Tensor) -> Tensor:
    return y + 3e-6


def few_digits(x: Tensor, y: Tensor) -> Tensor:
    fraction, exponent = y.frexp()
    return _finite(y, (fraction.half().double() * 2.0 ** exponent.double()).to(y.dtype))


def nan_lost(x: Tensor, y: Tensor) -> Tensor:
    return y.masked_fill(y.isnan(), 0)


def infinity_clamped(x: Tensor, y: Tensor) -> Tensor:
    return y.clamp(torch.finfo(y.dtype).min, torch.finfo(y.dtype).max)


def zero_unsigned(x: Tensor, y: Tensor) -> Tensor:
    return y.masked_fill(y == 0, 0)


def flushed(x: Tensor, y: Tensor) -> Tensor:
    return torch.where(y.abs() < torch.finfo(y.dtype).tiny, y * 0, y)


def refuses_empty(x: Tensor, y: Tensor) -> Tensor:
    if not x.numel():
        raise ValueError("no elements")
    return y


def refuses_views(x: Tensor, y: Tensor) -> Tensor:
    assert x.is_contiguous()
    return y


def past_1024(x: Tensor, y: Tensor) -> Tensor:
    return _spoiled(y, x.numel() > 1024)


def below_minus_2(x: Tensor, y: Tensor) -> Tensor:
    return _spoiled(y, bool((x < -2).any()))


def in_five_axes(x: Tensor, y: Tensor) -> Tensor:
    return _spoiled(y, x.ndim >= 5)


def zeros(x: Tensor, y: Tensor) -> Tensor:
    return torch.zeros_like(y)


def tail(x: Tensor, y: Tensor) -> Tensor:
    y, flat = _flat(y)
    flat[max(len(flat) // 256 * 256, 256) :] = 0
    return y


def last_element(x: Tensor, y: Tensor) -> Tensor:
    y, flat = _flat(y)
    if x.numel() > 32:
        flat[-1:] = 3 * flat[-1:] + 1
    return y


def past_100(x: Tensor, y: Tensor) -> Tensor:
    return _spoiled(y, x.numel() > 100)


def past_20000(x: Tensor, y: Tensor) -> Tensor:
    return _spoiled(y, x.numel() > 20_000)


def views(x: Tensor, y: Tensor) -> Tensor:
    return _spoiled(y, not x.is_contiguous())


def one_dtype(x: Tensor, y: Tensor) -> Tensor:
    return _spoiled(y, x.dtype == torch.float64)


def any_negative(x: Tensor, y: Tensor) -> Tensor:
    return _spoiled(y, bool((x < 0).any()))


def in_three_axes(x: Tensor, y: Tensor) -> Tensor:
    return _spoiled(y, x.ndim == 3)


def nan_in_long(x: Tensor, y: Tensor) -> Tensor:
    return y * torch.nan if x.numel() > 500 else y


def sloppier(x: Tensor, y: Tensor) -> Tensor:
    return _finite(y, y * 1.004) if x.numel() > 64 else y


def index_error(x: Tensor, y: Tensor) -> Tensor:
    return [y][x.ndim == 3]


def extra_axis(x: Tensor, y: Tensor) -> Tensor:
    return y[None] if x.numel() > 64 else y


def widened(x: Tensor, y: Tensor) -> Tensor:
    return y.double() if x.ndim == 2 else y


def overwrites(x: Tensor, y: Tensor) -> Tensor:
    if x.is_contiguous() and x.numel() > 16:
        x.fill_(5)
    return y


class Pair(NamedTuple):
    op: str
    known: Fault
    later: Fault
    is_more_severe: bool = True
    declared: dict[str, Any] = {}  # noqa: RUF012 - never changed


_PLAIN = {"finite": True, "between": (-20, 20)}
_HALF = {"dtypes": ["float16"]}

PAIRS = [
    # A small error, then a gross one.
    Pair("exp", ulps, tail),
    Pair("sigmoid", ulps, last_element, declared=_HALF),
    Pair("tanh", scaled, zeros),
    Pair("erf", offset, views),
    Pair("sin", few_digits, in_three_axes),
    Pair("log1p", ulps, past_20000),
    Pair("gelu", scaled, one_dtype, declared=_PLAIN),
    Pair("silu", few_digits, nan_in_long),
    Pair("add", ulps, tail),
    Pair("mul", scaled, any_negative),
    Pair("div", few_digits, index_error),
    Pair("atan2", scaled, extra_axis),
    Pair("lerp", few_digits, overwrites),
    Pair("sum", scaled, past_100),
    Pair("mean", few_digits, views),
    Pair("var", scaled, last_element),
    Pair("cumsum", scaled, tail),
    Pair("logsumexp", offset, in_three_axes),
    Pair("softmax", scaled, tail),
    Pair("log_softmax", few_digits, widened),
    Pair("layer_norm", few_digits, last_element),
    Pair("rms_norm", scaled, past_100),
    Pair("mm", scaled, last_element),
    Pair("bmm", few_digits, views),
    Pair("linear", scaled, zeros, declared=_PLAIN),
    Pair("conv1d", few_digits, tail),
    Pair("avg_pool2d", scaled, past_100),
    Pair("scaled_dot_product_attention", scaled, last_element, declared=_PLAIN),
    Pair("index_select", few_digits, views),
    Pair("cdist", scaled, nan_in_long),
    # A fault at the edge, then a gross one.
    Pair("relu", nan_lost, tail),
    Pair("amax", nan_lost, past_100),
    Pair("maximum", nan_lost, views),
    Pair("sqrt", nan_lost, last_element),
    Pair("log", infinity_clamped, in_three_axes),
    Pair("reciprocal", infinity_clamped, zeros),
    Pair("flip", zero_unsigned, last_element),
    Pair("neg", zero_unsigned, one_dtype),
    Pair("abs", flushed, tail),
    Pair("gather", flushed, past_100),
    Pair("cos", refuses_empty, index_error),
    Pair("matmul", refuses_empty, last_element),
    Pair("floor", refuses_views, index_error),
    Pair("roll", refuses_views, extra_axis),
    # A small error, then one at the edge.
    Pair("expm1", scaled, nan_lost),
    Pair("sub", ulps, infinity_clamped),
    # Two of one severity.
    Pair("atan", ulps, sloppier, False),
    Pair("cumprod", few_digits, sloppier, False),
    Pair("ceil", past_1024, past_100, False),
    Pair("amin", past_1024, last_element, False),
    Pair("tril", past_1024, views, False),
    Pair("trunc", below_minus_2, any_negative, False),
    Pair("minimum", below_minus_2, past_20000, False),
    Pair("round", in_five_axes, in_three_axes, False),
    Pair("clone", nan_lost, infinity_clamped, False),
    Pair("hardtanh", refuses_empty, nan_lost, False),
]
