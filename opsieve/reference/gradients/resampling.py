"""Formulas for resizing and sampling, whose backward passes are taken by autograd through the forward formula."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from opsieve.reference.gradients.formulas import FORMULAS, aten, own

_NEAREST, _CUBIC = 1, 2  # ATen's numbers for modes
_BORDER, _REFLECTION = 1, 2  # and for paddings


def _by_autograd(function: Callable[..., Tensor], gradient: Tensor, *operands: Tensor) -> Sequence[Tensor]:
    with torch.overrides.enable_reentrant_dispatch(), torch.enable_grad():
        leaves = [x.detach().requires_grad_() for x in operands]
        return torch.autograd.grad(function(*leaves), leaves, gradient, materialize_grads=True)


def _open_past_infinity(result: Tensor, gradient: Tensor) -> Tensor:
    """Which pixels an infinity or a NaN reaches depends on which weights a kernel takes for zero."""
    if gradient.isfinite().all():
        return result
    labels = torch.arange(result.numel()).view(result.shape)
    return own.tied(result, result * 0, labels, True)  # type: ignore[no-any-return]  # a tie with NaN is left open


def _resizing_backward(resize: Any, gradient: Tensor, size: list[int], shape: list[int], *options: Any) -> Any:
    (of_x,) = _by_autograd(lambda x: resize(x, size, *options), gradient, gradient.new_zeros(shape))
    return [_open_past_infinity(of_x, gradient)]


def _sampling_backward(gradient: Tensor, x: Tensor, grid: Tensor, *options: Any) -> Any:
    of_x, of_grid = _by_autograd(lambda x, grid: _sampled(x, grid, *options[:3]), gradient, x, grid)
    return _open_past_infinity(of_x, gradient), of_grid


def _triangle(gap: Tensor) -> Tensor:
    return (1 - gap).clamp(min=0)


def _cubic(gap: Tensor) -> Tensor:
    far = gap.clamp(max=2)
    return torch.where(gap < 1, (1.5 * gap - 2.5) * gap * gap + 1, -0.5 * (far - 1) * (far - 2) * (far - 2))


def _lanczos(gap: Tensor) -> Tensor:
    angle = gap.clamp(2**-30, 3) * math.pi
    return 3 * (angle.sin() / angle) * ((angle / 3).sin() / angle)


def _antialiased(weigh: Any, x: Tensor, size: list[int], corners: bool, *factors: float | None) -> Tensor:
    for axis, new, factor in zip((-2, -1), size, (*factors, None, None), strict=False):
        old = x.shape[axis]
        scale = (old - 1) / (new - 1) if corners and new > 1 else 0 if corners else 1 / factor if factor else old / new
        centers = (torch.arange(new, dtype=x.dtype) + 0.5) * scale
        weights = weigh(((torch.arange(old, dtype=x.dtype)[:, None] + 0.5 - centers) / max(scale, 1)).abs())
        x = (x.movedim(axis, -1) @ (weights / weights.sum(0))).movedim(-1, axis)
    return x


def _position(coordinate: Tensor, extent: int, padding: int, corners: bool) -> Tensor:
    position = (coordinate + 1) * ((extent - corners) / 2) - 0.5 * (not corners)
    if padding == _REFLECTION and (span := extent - corners):
        start = -0.5 * (not corners)
        position = span - (torch.remainder(position - start, 2 * span) - span).abs() + start
    return position.clamp(0, extent - 1) if padding in (_BORDER, _REFLECTION) else position


def _weights(position: Tensor, extent: int, mode: int) -> Tensor:
    """Of every element along an axis. Unlike indices, they move little when rounding moves the position."""
    places = torch.arange(extent).to(position.dtype)
    if mode == _NEAREST:
        return torch.where((position.round()[..., None] - places).abs() < 0.5, 1 + 0 * position[..., None], 0)
    gaps = position[..., None] - places
    return torch.where((gaps >= -1) & (gaps < 1), 1 - torch.where(gaps < 0, -gaps, gaps), 0)


def _sampled(x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> Tensor:
    if mode == _CUBIC:
        return decomposition_table[aten.grid_sampler_2d.default](x, grid, mode, padding, corners)  # type: ignore[no-any-return]
    points, total = grid.flatten(1, -2), x
    for place, extent in enumerate(reversed(x.shape[2:])):  # the grid lists the last axis first
        weights = _weights(_position(points[..., place], extent, padding, corners), extent, mode).mT
        weights = weights.unflatten(0, (len(x), *[1] * (total.ndim - 3)))  # type: ignore[no-untyped-call]
        total = (total * weights).sum(-2) if place else total @ weights
    return total.reshape(*x.shape[:2], *grid.shape[1:-1])


FORMULAS.update(
    upsample_bicubic2d=decomposition_table[aten.upsample_bicubic2d.default],
    _upsample_bilinear2d_aa=functools.partial(_antialiased, _triangle),
    _upsample_bicubic2d_aa=functools.partial(_antialiased, _cubic),
    _upsample_lanczos2d_aa=functools.partial(_antialiased, _lanczos),
    grid_sampler_2d=_sampled,
    grid_sampler_3d=_sampled,
    grid_sampler_2d_backward=_sampling_backward,
    grid_sampler_3d_backward=_sampling_backward,
)
for _name in [name for name in FORMULAS if "upsample" in name]:
    FORMULAS[f"{_name}_backward"] = functools.partial(_resizing_backward, FORMULAS[_name])
