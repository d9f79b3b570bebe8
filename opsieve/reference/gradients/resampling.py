"""Formulas for resizing and sampling, whose backward passes are taken by autograd through the forward formula."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from opsieve.reference.gradients.formulas import FORMULAS, aten

_NEAREST, _BORDER, _REFLECTION = 1, 1, 2  # ATen's numbers for a mode and for two paddings


def _by_autograd(function: Callable[..., Tensor], gradient: Tensor, *operands: Tensor) -> Sequence[Tensor]:
    with torch.overrides.enable_reentrant_dispatch(), torch.enable_grad():
        leaves = [x.detach().requires_grad_() for x in operands]
        return torch.autograd.grad(function(*leaves), leaves, gradient, materialize_grads=True)


def _resizing_backward(resize: Any, gradient: Tensor, size: list[int], shape: list[int], *options: Any) -> Any:
    return _by_autograd(lambda x: resize(x, size, *options), gradient, gradient.new_zeros(shape))


def _sampling_backward(sample: Any, gradient: Tensor, x: Tensor, grid: Tensor, *options: Any) -> Any:
    gradients = _by_autograd(lambda x, grid: sample(x, grid, *options[:3]), gradient, x, grid)
    return gradients if options[3][0] else gradients[1:]


def _triangle(gap: Tensor) -> Tensor:
    return (1 - gap).clamp(min=0)


def _cubic(gap: Tensor) -> Tensor:
    far = gap.clamp(max=2)
    return torch.where(gap < 1, (1.5 * gap - 2.5) * gap * gap + 1, -0.5 * (far - 1) * (far - 2) * (far - 2))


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


def _sample_volume(x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> Tensor:
    taps = []  # for each axis, indices with their weights
    for axis, extent in enumerate(x.shape[2:]):
        position = _position(grid[..., 2 - axis], extent, padding, corners)
        low = position.round() if mode == _NEAREST else position.floor()
        pairs = (
            [(low, 1 + 0 * position)] if mode == _NEAREST else [(low, low + 1 - position), (low + 1, position - low)]
        )
        inside = [((index > -0.5) & (index < extent - 0.5), index, weight) for index, weight in pairs]
        taps.append([(torch.where(ok, index, 0).long(), torch.where(ok, weight, 0)) for ok, index, weight in inside])
    batch, total = torch.arange(len(x)).view(-1, 1, 1, 1), x.new_zeros(())
    for corner in itertools.product(*taps):
        indices, weights = zip(*corner, strict=True)
        total = total + x.movedim(1, -1)[(batch, *indices)] * math.prod(weights[1:], start=weights[0])[..., None]
    return total.movedim(-1, 1)


FORMULAS.update(
    _upsample_bilinear2d_aa=functools.partial(_antialiased, _triangle),
    _upsample_bicubic2d_aa=functools.partial(_antialiased, _cubic),
    grid_sampler_3d=_sample_volume,
    grid_sampler_3d_backward=functools.partial(_sampling_backward, _sample_volume),
    grid_sampler_2d_backward=functools.partial(_sampling_backward, decomposition_table[aten.grid_sampler_2d.default]),
)
for _name in ("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"):
    FORMULAS[f"{_name}_backward"] = functools.partial(
        _resizing_backward, decomposition_table[getattr(aten, _name).default]
    )
for _name in ("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"):
    FORMULAS[f"{_name}_backward"] = functools.partial(_resizing_backward, FORMULAS[_name])
