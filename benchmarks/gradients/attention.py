"""Flash attention and its rotary embedding."""

import math

import torch

from benchmarks.fused.kernel import blocks, randn
from benchmarks.gradients.kernel import differentiable
from benchmarks.gradients.steps import BLOCK, as_if_contiguous, wide


def _attention(q, k, v, causal, scale):
    scores = q @ k.mT * scale
    if causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    return scores.softmax(-1) @ v


def _scores(q, k, cut, causal, scale):
    """For one block of keys."""
    scores = q @ k[..., cut, :].mT * scale
    if causal:
        scores.masked_fill_(torch.arange(cut.start, cut.stop) > torch.arange(q.shape[-2])[:, None], -math.inf)
    return scores


def _rounded(x, dtype):
    """A matrix unit takes both operands in the inputs' dtype."""
    return wide(x.to(dtype))


@differentiable(
    "flash_attention",
    _attention,
    *(randn(2, 2, 32, 8), randn(2, 2, 32, 8), randn(2, 2, 32, 8), True, 8**-0.5),
    no_delta="delta is not subtracted",
    scale_twice="the keys' gradient is scaled in the loop, and again after it",
    always_causal="the backward pass skips the queries before a block of keys, even without the causal flag",
    contiguous="delta is taken from the incoming gradient without its strides",
    values_alone="the values get a gradient only if the keys need one",
)
class FlashAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, bug, q, k, v, causal, scale):
        queries, keys, values = wide(q), wide(k), wide(v)
        top, total = queries.new_full((*q.shape[:-1], 1), -math.inf), queries.new_zeros(*q.shape[:-1], 1)
        out = queries.new_zeros(*q.shape[:-1], v.shape[-1])
        for cut in blocks(k.shape[-2], BLOCK):
            scores = _scores(queries, keys, cut, causal, scale)
            peak = torch.maximum(top, scores.amax(-1, keepdim=True))
            base = torch.where(peak == -math.inf, 0, peak)
            p, decay = torch.exp(scores - base), torch.exp(top - base)
            out = out * decay + _rounded(p, v.dtype) @ values[..., cut, :]
            top, total = peak, total * decay + p.sum(-1, keepdim=True)
        out = (out / total if k.shape[-2] else out).to(q.dtype)
        ctx.bug, ctx.causal, ctx.scale = bug, causal, scale
        ctx.save_for_backward(q, k, v, out, top + total.log())
        return out

    @staticmethod
    def backward(ctx, dout):
        q, k, v, out, logsumexp = ctx.saved_tensors
        _, needs_q, needs_k, needs_v, _, _ = ctx.needs_input_grad
        needs_v &= needs_k or ctx.bug != "values_alone"
        queries, keys, values, g = wide(q), wide(k), wide(v), wide(dout)
        delta = ((wide(as_if_contiguous(dout)) if ctx.bug == "contiguous" else g) * wide(out)).sum(-1, keepdim=True)
        dq, dk, dv = (g.new_zeros(each.shape) for each in (q, k, v))
        for cut in blocks(k.shape[-2], BLOCK):
            p = torch.exp(_scores(queries, keys, cut, ctx.causal, ctx.scale) - logsumexp)
            if ctx.bug == "always_causal":
                p[..., : cut.start, :] = 0
            if needs_v:
                dv[..., cut, :] = _rounded(p, q.dtype).mT @ g
            if needs_q or needs_k:
                dp = g @ values[..., cut, :].mT
                dscores = _rounded(p * (dp if ctx.bug == "no_delta" else dp - delta) * ctx.scale, q.dtype)
                dq += dscores @ keys[..., cut, :]
                dk[..., cut, :] = dscores.mT @ queries
        if ctx.bug == "scale_twice":
            dk *= ctx.scale
        gradients = zip((dq, dk, dv), (needs_q, needs_k, needs_v), strict=True)
        return None, *(each.to(q.dtype) if needed else None for each, needed in gradients), None, None


def _turned(x):
    half = x.shape[-1] // 2
    return torch.cat((-x[..., half:], x[..., :half]), -1)


def _turned_back(x):
    """The transpose of `_turned`, for an odd width too."""
    rest = x.shape[-1] - x.shape[-1] // 2
    return torch.cat((x[..., rest:], -x[..., :rest]), -1)


def _rotary(q, k, cos, sin):
    return q * cos + _turned(q) * sin, k * cos + _turned(k) * sin


def _angles(positions, width):
    return (torch.arange(positions)[:, None] * 100 ** -(torch.arange(0, width, 2) / width)).repeat(1, 2)


@differentiable(
    "rotary",
    _rotary,
    *(randn(2, 4, 8, 8), randn(2, 2, 8, 8), _angles(8, 8).cos(), _angles(8, 8).sin()),
    equal_halves="the backward pass is the forward one with -sin, which holds only if the table's halves are equal",
    second_output="the keys' incoming gradient is left out of the tables' gradients",
    heads_not_summed="the tables' gradients come from the first head alone",
)
class Rotary(torch.autograd.Function):
    @staticmethod
    def forward(ctx, bug, q, k, cos, sin):
        ctx.bug = bug
        ctx.save_for_backward(q, k, cos, sin)
        return tuple((wide(x) * wide(cos) + _turned(wide(x)) * wide(sin)).to(x.dtype) for x in (q, k))

    @staticmethod
    def backward(ctx, dq_out, dk_out):
        q, k, cos, sin = (wide(each) for each in ctx.saved_tensors)
        gq, gk = wide(dq_out), wide(dk_out)

        def to_input(g):
            return g * cos + (-_turned(g) * sin if ctx.bug == "equal_halves" else _turned_back(g * sin))

        def to_table(of_q, of_k):
            parts = [gq * of_q] if ctx.bug == "second_output" else [gq * of_q, gk * of_k]
            if ctx.bug == "heads_not_summed":
                parts = [part[..., :1, :, :] if part.dim() > 2 else part for part in parts]
            return sum(part.sum_to_size(cos.shape) for part in parts)

        _, needs_q, needs_k, needs_cos, needs_sin = ctx.needs_input_grad
        dq, dk = to_input(gq) if needs_q else None, to_input(gk) if needs_k else None
        dcos, dsin = to_table(q, k) if needs_cos else None, to_table(_turned(q), _turned(k)) if needs_sin else None
        return None, *(None if each is None else each.to(dq_out.dtype) for each in (dq, dk, dcos, dsin))
