"""Gated activations, softmax and a max reduction."""

import math

import torch
import torch.nn.functional as F

from benchmarks.fused.kernel import randn, row_sum
from benchmarks.gradients.kernel import differentiable
from benchmarks.gradients.steps import as_if_contiguous, exponentials, like, rows, store, wide

_SLOPE, _CUBIC = math.sqrt(2 / math.pi), 0.044715


def _swiglu(gate, up):
    return F.silu(gate) * up


@differentiable(
    "swiglu",
    _swiglu,
    *(randn(2, 4, 32), randn(2, 4, 32)),
    reuses_saved="the gate's gradient is written over the saved gate",
    overflow="the sigmoid is recomputed as exp(x) / (1 + exp(x)), which is NaN for a large gate",
)
class SwiGlu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, bug, gate, up):
        ctx.bug = bug
        ctx.save_for_backward(gate, up)
        a = wide(gate)
        return (a * torch.sigmoid(a) * wide(up)).to(gate.dtype)

    @staticmethod
    def backward(ctx, dy):
        gate, up = ctx.saved_tensors
        a, g = wide(gate), wide(dy)
        sigmoid = a.exp() / (1 + a.exp()) if ctx.bug == "overflow" else torch.sigmoid(a)
        silu = a * sigmoid
        dgate = dup = None
        if ctx.needs_input_grad[2]:
            dup = (g * silu).to(up.dtype)
        if ctx.needs_input_grad[1]:
            dgate = g * wide(up) * (sigmoid + silu * (1 - sigmoid))
            dgate = store(gate, dgate) if ctx.bug == "reuses_saved" else dgate.to(gate.dtype)
        return None, dgate, dup


def _geglu(gate, up):
    return F.gelu(gate, approximate="tanh") * up


def _tanh_part(a):
    return torch.tanh(_SLOPE * (a + _CUBIC * a * a * a))


@differentiable(
    "geglu",
    _geglu,
    *(randn(8, 32), randn(8, 32)),
    cubic_term="the cubic is left out of the derivative of tanh's argument",
    first_row="the incoming gradient's row offset is left out, so every row takes the first one's",
)
class GeGlu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, bug, gate, up):
        ctx.bug = bug
        ctx.save_for_backward(gate, up)
        a = wide(gate)
        return (0.5 * a * (1 + _tanh_part(a)) * wide(up)).to(gate.dtype)

    @staticmethod
    def backward(ctx, dy):
        gate, up = ctx.saved_tensors
        a, g = wide(gate), wide(dy)
        if ctx.bug == "first_row" and g.dim() > 1 and g.numel():
            g = rows(g)[0].expand_as(g)
        tanh = _tanh_part(a)
        dgate = dup = None
        if ctx.needs_input_grad[1]:
            inner = _SLOPE if ctx.bug == "cubic_term" else _SLOPE * (1 + 3 * _CUBIC * a * a)
            dgate = (g * wide(up) * (0.5 * (1 + tanh) + 0.5 * a * (1 - tanh * tanh) * inner)).to(gate.dtype)
        if ctx.needs_input_grad[2]:
            dup = (g * (0.5 * a * (1 + tanh))).to(up.dtype)
        return None, dgate, dup


def _softmax(x):
    return x.softmax(-1)


@differentiable(
    "softmax",
    _softmax,
    randn(8, 32),
    one_block="the row's dot product covers only its first 64 columns",
    reuses_incoming="the gradient is written over the incoming one",
)
class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, bug, x):
        h = rows(torch.atleast_1d(x))
        top, total = exponentials(h)
        y = like(torch.exp(h - top) / total, x)
        ctx.bug = bug
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, dy):
        (y,) = ctx.saved_tensors
        p, g = rows(torch.atleast_1d(y)), rows(torch.atleast_1d(dy))
        dx = p * (g - row_sum((p * g)[:, : 64 if ctx.bug == "one_block" else None]))
        return None, store(dy, dx) if ctx.bug == "reuses_incoming" else like(dx, y)


def _row_max(x):
    return x.amax(-1)


@differentiable(
    "row_max",
    _row_max,
    randn(8, 32),
    each_tie="each of the tied maxima gets the full gradient",
    rounded_tie="the maxima are found again by comparing in bfloat16, so near ties get the full gradient too",
    contiguous="the incoming gradient is read without its strides",
)
class RowMax(torch.autograd.Function):
    """The first of tied maxima gets the whole gradient, where amax shares it out. Both are subgradients."""

    @staticmethod
    def forward(ctx, bug, x):
        top, position = x.max(-1)
        ctx.bug = bug
        ctx.save_for_backward(x, top, position)
        return top

    @staticmethod
    def backward(ctx, dy):
        x, top, position = ctx.saved_tensors
        if ctx.bug == "each_tie":
            chosen = x == top[..., None]
        elif ctx.bug == "rounded_tie":
            chosen = x.bfloat16() == top.bfloat16()[..., None]
        else:
            chosen = torch.arange(torch.atleast_1d(x).shape[-1]) == position[..., None]
        g = as_if_contiguous(dy) if ctx.bug == "contiguous" else dy
        return None, like(torch.where(chosen, g[..., None], 0), x)
