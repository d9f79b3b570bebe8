"""Norms that save their statistics, and recompute the normalized input from them."""

import math

import torch
import torch.nn.functional as F

from benchmarks.fused.kernel import randn, row_sum
from benchmarks.gradients.kernel import differentiable
from benchmarks.gradients.steps import as_if_contiguous, column_sum, like, row_mean, rows, store, wide, without_tail


def _rms_norm(x, weight, eps):
    return F.rms_norm(x, weight.shape, weight, eps)


@differentiable(
    "rms_norm",
    _rms_norm,
    *(randn(2, 8, 32), randn(32), 1e-6),
    contiguous="the incoming gradient is read without its strides",
    tail="the last partial block of rows is left out of the weight's gradient",
    reuses_incoming="the input's gradient is written over the incoming one",
)
class RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, bug, x, weight, eps):
        h = rows(x)
        rstd = torch.rsqrt(row_mean(h * h) + eps)
        ctx.bug = bug
        ctx.save_for_backward(x, weight, rstd)
        return like(h * rstd * wide(weight), x)

    @staticmethod
    def backward(ctx, dy):
        x, weight, rstd = ctx.saved_tensors
        g, unit = rows(as_if_contiguous(dy) if ctx.bug == "contiguous" else dy), rows(x) * rstd
        dx = dweight = None
        if ctx.needs_input_grad[2]:
            covered = without_tail(len(g)) if ctx.bug == "tail" else slice(None)
            dweight = like(column_sum((g * unit)[covered]), weight)
        if ctx.needs_input_grad[1]:
            g = g * wide(weight)
            dx = rstd * (g - unit * row_mean(g * unit))
            dx = store(dy, dx) if ctx.bug == "reuses_incoming" else like(dx, x)
        return None, dx, dweight, None


def _add_rms_norm(x, residual, weight, eps):
    total = x + residual
    return F.rms_norm(total, weight.shape, weight, eps), total


@differentiable(
    "add_rms_norm",
    _add_rms_norm,
    *(randn(8, 32), randn(8, 32), randn(32), 1e-6),
    second_output="the gradient that comes in for the sum is ignored",
    only_second="nothing is returned when the sum alone has an incoming gradient",
    residual_alone="the residual gets a gradient only if the input needs one",
)
class AddRmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, bug, x, residual, weight, eps):
        total = (wide(x) + wide(residual)).to(x.dtype)
        h = rows(total)
        rstd = torch.rsqrt(row_mean(h * h) + eps)
        ctx.bug = bug
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(total, weight, rstd)
        return like(h * rstd * wide(weight), total), total

    @staticmethod
    def backward(ctx, dy, dtotal):
        total, weight, rstd = ctx.saved_tensors
        _, needs_x, needs_residual, needs_weight, _ = ctx.needs_input_grad
        dh = dweight = None
        if dy is not None:
            g, unit = rows(dy), rows(total) * rstd
            dweight = like(column_sum(g * unit), weight) if needs_weight else None
            g = g * wide(weight)
            dh = rstd * (g - unit * row_mean(g * unit))
            if dtotal is not None and ctx.bug != "second_output":
                dh = dh + rows(dtotal)
            dh = like(dh, total)
        elif ctx.bug not in ("second_output", "only_second"):
            dh = dtotal
        needs_residual &= needs_x or ctx.bug != "residual_alone"
        return None, dh if needs_x else None, dh if needs_residual else None, dweight, None


def _layer_norm(x, weight, bias, eps):
    return F.layer_norm(x, weight.shape, weight, bias, eps)


@differentiable(
    "layer_norm",
    _layer_norm,
    *(randn(2, 8, 32), randn(32), randn(32), 1e-5),
    mean_term="the term that comes through the mean is dropped",
    bias_alone="the bias gets a gradient only if the weight needs one",
    default_eps="rstd is recomputed with the default eps",
)
class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, bug, x, weight, bias, eps):
        h = rows(x)
        mean = row_mean(h)
        rstd = torch.rsqrt(row_mean((h - mean) ** 2) + eps)
        ctx.bug = bug
        ctx.save_for_backward(x, weight, mean, rstd)
        return like((h - mean) * rstd * wide(weight) + wide(bias), x)

    @staticmethod
    def backward(ctx, dy):
        x, weight, mean, rstd = ctx.saved_tensors
        _, needs_x, needs_weight, needs_bias, _ = ctx.needs_input_grad
        centred = rows(x) - mean
        if ctx.bug == "default_eps":
            rstd = torch.rsqrt(row_mean(centred**2) + 1e-5)
        g, unit = rows(dy), centred * rstd
        dx = dweight = dbias = None
        if needs_weight:
            dweight = like(column_sum(g * unit), weight)
        if needs_bias and (needs_weight or ctx.bug != "bias_alone"):
            dbias = like(column_sum(g), weight)
        if needs_x:
            g = g * wide(weight)
            shift = 0 if ctx.bug == "mean_term" else row_mean(g)
            dx = like(rstd * (g - (unit * row_mean(g * unit) + shift)), x)
        return None, dx, dweight, dbias, None


def _group_norm(x, groups, weight, bias):
    return F.group_norm(x, groups, weight, bias)


def _grouped(x, groups):
    """As batch, group, channel of the group, position."""
    return wide(x).reshape(x.shape[0], groups, x.shape[1] // groups, math.prod(x.shape[2:]))


@differentiable(
    "group_norm",
    _group_norm,
    *(randn(2, 8, 4, 4), 4, randn(8), randn(8)),
    batch_not_summed="each item of the batch stores its part of the bias's gradient, and the last one stays",
    contiguous="the incoming gradient is read without its strides, so channels-last is misread",
)
class GroupNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, bug, x, groups, weight, bias):
        h = _grouped(x, groups)
        mean = row_mean(h.flatten(2))[..., None]
        rstd = torch.rsqrt(row_mean((h - mean).flatten(2) ** 2) + 1e-5)[..., None]
        ctx.bug, ctx.groups = bug, groups
        ctx.save_for_backward(x, weight, mean, rstd)
        return like((h - mean) * rstd * _grouped(weight[None], groups) + _grouped(bias[None], groups), x)

    @staticmethod
    def backward(ctx, dy):
        x, weight, mean, rstd = ctx.saved_tensors
        g = _grouped(as_if_contiguous(dy) if ctx.bug == "contiguous" else dy, ctx.groups)
        unit, scale = (_grouped(x, ctx.groups) - mean) * rstd, _grouped(weight[None], ctx.groups)
        plain, weighted = row_sum(g), row_sum(g * unit)  # these two sums of each channel serve all three gradients
        dx = dweight = dbias = None
        if ctx.needs_input_grad[1]:
            count = g.shape[2] * g.shape[3]
            shift, slope = ((each * scale).sum(2, keepdim=True) / count for each in (plain, weighted))
            dx = like(rstd * (g * scale - (unit * slope + shift)), x)
        if ctx.needs_input_grad[3]:
            dweight = like(weighted.sum(0), weight)
        if ctx.needs_input_grad[4]:
            dbias = like((plain[-1:] if ctx.bug == "batch_not_summed" else plain).sum(0), weight)
        return None, dx, None, dweight, dbias
