"""Layers with a weight: an embedding, a linear layer and a convolution."""

import math

import torch
import torch.nn.functional as F

from benchmarks.fused.kernel import randint, randn
from benchmarks.gradients.kernel import differentiable
from benchmarks.gradients.steps import column_sum, like, product, rows, store, wide, without_tail


def _embedding(ids, table, scale):
    return F.embedding(ids, table) * scale


@differentiable(
    "embedding",
    _embedding,
    *(randint(32, 2, 8), randn(32, 16), 4.0),
    overwrites="a repeated id's rows are stored, and not added",
    adjacent_repeats="runs of equal ids are added up and stored, but the ids are not sorted first",
    scale_twice="the scale is applied to the incoming gradient, and again to the table's",
)
class Embedding(torch.autograd.Function):
    @staticmethod
    def forward(ctx, bug, ids, table, scale):
        ctx.bug, ctx.shape, ctx.scale = bug, table.shape, scale
        ctx.save_for_backward(ids)
        return (wide(table.index_select(0, ids.flatten())) * scale).to(table.dtype).view(*ids.shape, table.shape[1])

    @staticmethod
    def backward(ctx, dy):
        ids, g = ctx.saved_tensors[0].flatten(), rows(dy) * ctx.scale
        dtable = g.new_zeros(ctx.shape)
        if ctx.bug == "adjacent_repeats":
            ids, run = ids.unique_consecutive(return_inverse=True)
            g = g.new_zeros(len(ids), g.shape[1]).index_add_(0, run, g)
        if ctx.bug in ("overwrites", "adjacent_repeats"):
            dtable[ids] = g
        else:
            dtable.index_add_(0, ids, g)
        return None, None, (dtable * ctx.scale if ctx.bug == "scale_twice" else dtable).to(dy.dtype), None


def _linear_relu(x, weight, bias):
    return F.relu(F.linear(x, weight, bias))


@differentiable(
    "linear_relu",
    _linear_relu,
    *(randn(2, 8, 16), randn(8, 16), randn(8)),
    tail="the last partial block of rows is left out of the weight's gradient",
    masks_incoming="the incoming gradient is masked in place",
    leading_axes="the bias's gradient is summed over the last leading axis, and the others are taken at 0",
)
class LinearRelu(torch.autograd.Function):
    """At exactly 0 the slope is 1, where torch takes 0. Both are subgradients."""

    @staticmethod
    def forward(ctx, bug, x, weight, bias):
        z = product(rows(x), wide(weight).mT) + wide(bias)
        ctx.bug = bug
        ctx.save_for_backward(x, weight, z < 0)
        return z.clamp(min=0).to(x.dtype).view(*x.shape[:-1], len(weight))

    @staticmethod
    def backward(ctx, dy):
        x, weight, off = ctx.saved_tensors
        g = rows(dy).masked_fill(off, 0)
        if ctx.bug == "masks_incoming":
            store(dy, g)
        dx = dweight = dbias = None
        if ctx.needs_input_grad[1]:
            dx = like(product(g, wide(weight)), x)
        if ctx.needs_input_grad[2]:
            covered = without_tail(len(g)) if ctx.bug == "tail" else slice(None)
            dweight = like(product(g[covered].mT, rows(x)[covered]), weight)
        if ctx.needs_input_grad[3]:
            dbias = column_sum(g[: math.prod(x.shape[-2:-1])] if ctx.bug == "leading_axes" else g).to(dy.dtype)
        return None, dx, dweight, dbias


def _causal_conv1d(x, weight, bias):
    channels, width = weight.shape
    return F.conv1d(x, weight[:, None], bias, padding=width - 1, groups=channels)[..., : x.shape[-1]]


def _behind(x, width):
    """For each step, the `width` values that end at it. One spare window lets an empty axis unfold."""
    return F.pad(x, (width, 0)).unfold(-1, width, 1)[..., 1:, :]


def _ahead(x, width):
    return F.pad(x, (0, width)).unfold(-1, width, 1)[..., :-1, :]


@differentiable(
    "causal_conv1d",
    _causal_conv1d,
    *(randn(2, 4, 32), randn(4, 4), randn(4)),
    tail="the last partial block of steps is left out of the weight's gradient",
    halo="in chunks of 64 steps, the input's gradient lacks the terms from the next chunk",
    uniform="the bias's gradient is the first step's incoming gradient times the length",
)
class CausalConv1d(torch.autograd.Function):
    @staticmethod
    def forward(ctx, bug, x, weight, bias):
        ctx.bug = bug
        ctx.save_for_backward(x, weight)
        y = (_behind(wide(x), weight.shape[1]) * wide(weight)[:, None]).sum(-1)
        return (y + wide(bias)[:, None]).to(x.dtype)

    @staticmethod
    def backward(ctx, dy):
        x, weight = ctx.saved_tensors
        g, length, (channels, width) = wide(dy), x.shape[-1], weight.shape
        dx = dweight = dbias = None
        if ctx.needs_input_grad[1]:
            later = _ahead(g, width)
            if ctx.bug == "halo":
                later = later.masked_fill(torch.arange(length)[:, None] % 64 + torch.arange(width) >= 64, 0)
            dx = like((later * wide(weight).flip(1)[:, None]).sum(-1), x)
        if ctx.needs_input_grad[2]:
            covered = without_tail(length) if ctx.bug == "tail" else slice(None)
            partial = (_behind(wide(x), width) * g[..., None])[..., covered, :].sum(-2)
            dweight = like(partial.sum_to_size(weight.shape), weight)
        if ctx.needs_input_grad[3]:
            partial = g[..., :1].sum(-1) * length if ctx.bug == "uniform" else g.sum(-1)
            dbias = partial.sum_to_size(channels).to(dy.dtype)
        return None, dx, dweight, dbias
