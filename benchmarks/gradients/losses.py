"""Losses that reduce to one number."""

import torch
import torch.nn.functional as F

from benchmarks.fused.kernel import blocks, randint, randn, row_sum
from benchmarks.gradients.kernel import differentiable
from benchmarks.gradients.steps import BLOCK, exponentials, like, product, rows, store, wide

IGNORED = -100


def _targets(classes, count):
    """Every fourth one is padding."""
    return randint(classes, count).masked_fill(torch.arange(count) % 4 == 3, IGNORED)


def _losses(logits, target, top, total):
    picked = torch.where(torch.arange(logits.shape[1]) == target, logits, 0).sum(1, keepdim=True)
    return torch.where(target != IGNORED, top - picked + total.log(), 0)


def _slopes(logits, target, top, total):
    """The gradient of each row's loss, whether or not its target is ignored."""
    return torch.exp(logits - top) / total - (torch.arange(logits.shape[1]) == target).to(logits.dtype)


def _cross_entropy(logits, target):
    return F.cross_entropy(logits, target, ignore_index=IGNORED, reduction="mean")


@differentiable(
    "cross_entropy",
    _cross_entropy,
    *(randn(8, 32), _targets(32, 8)),
    counts_ignored="the gradient is divided by the number of all targets, ignored or not",
    ignored_rows="the rows of ignored targets keep their softmax as a gradient",
    incoming_is_one="the incoming gradient is taken for 1",
)
class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, bug, logits, target):
        h, target = rows(logits), target.reshape(-1, 1)
        top, total = exponentials(h)
        ctx.bug = bug
        ctx.save_for_backward(logits, target, top, total)
        return (_losses(h, target, top, total).sum() / (target != IGNORED).sum()).to(logits.dtype)

    @staticmethod
    def backward(ctx, dloss):
        logits, target, top, total = ctx.saved_tensors
        kept = target != IGNORED
        count = len(target) if ctx.bug == "counts_ignored" else max(int(kept.sum()), 1)
        dlogits = _slopes(rows(logits), target, top, total)
        dlogits = dlogits * ((1 if ctx.bug == "incoming_is_one" else wide(dloss)) / count)
        return None, like(dlogits if ctx.bug == "ignored_rows" else torch.where(kept, dlogits, 0), logits), None


def _linear_cross_entropy(x, weight, target):
    return F.cross_entropy(F.linear(x, weight), target, ignore_index=IGNORED)


@differentiable(
    "linear_cross_entropy",
    _linear_cross_entropy,
    *(randn(32, 8), randn(16, 8) / 4, _targets(16, 32)),
    chunk_count="each chunk's gradient is divided by that chunk's count of targets, times the number of chunks",
    scales_saved="the saved gradients are multiplied by the incoming one in place",
    weight_alone="the weight gets a gradient only if the input needs one",
    weight_unscaled="the incoming gradient scales the input's gradient, and is taken for 1 in the weight's",
)
class LinearCrossEntropy(torch.autograd.Function):
    """The logits exist for one chunk of rows at a time, so the forward pass works out the gradients too."""

    @staticmethod
    def forward(ctx, bug, x, weight, target):
        h, w, target = rows(x), wide(weight), target.reshape(-1, 1)
        _, needs_x, needs_weight, _ = ctx.needs_input_grad
        needs_weight &= needs_x or bug != "weight_alone"
        dx, dweight = h.new_zeros(h.shape) if needs_x else None, w.new_zeros(w.shape) if needs_weight else None
        kept, loss, chunks = target != IGNORED, h.new_zeros(()), list(blocks(len(h), BLOCK))
        count = kept.sum()
        for cut in chunks:
            logits = h[cut] @ w.mT
            top, total = exponentials(logits)
            loss += _losses(logits, target[cut], top, total).sum()
            divisor = kept[cut].sum() * len(chunks) if bug == "chunk_count" else count
            dlogits = torch.where(kept[cut], _slopes(logits, target[cut], top, total) / divisor, 0)
            if needs_x:
                dx[cut] = product(dlogits, w)
            if needs_weight:
                dweight += dlogits.mT @ h[cut]
        ctx.bug, ctx.dtype = bug, x.dtype
        ctx.save_for_backward(dx.view(x.shape) if needs_x else None, dweight)
        return (loss / count).to(x.dtype)

    @staticmethod
    def backward(ctx, dloss):
        def scaled(saved, factor):
            if saved is None:
                return None
            result = saved * factor
            if ctx.bug == "scales_saved":
                store(saved, result)
            return result.to(ctx.dtype)

        dx, dweight = ctx.saved_tensors
        return None, scaled(dx, dloss), scaled(dweight, 1 if ctx.bug == "weight_unscaled" else dloss), None


def _kl_divergence(log_q, p):
    return F.kl_div(log_q, p, reduction="batchmean")


def _batch(x):
    return len(x) if x.dim() else 1


@differentiable(
    "kl_divergence",
    _kl_divergence,
    *(randn(8, 32).log_softmax(-1), randn(8, 32).softmax(-1)),
    divides_twice="the gradient is divided by the batch size in the kernel, and again in its wrapper",
    target_term="the 1 in the derivative of p log p is dropped",
)
class KlDivergence(torch.autograd.Function):
    """Where p is 0 its gradient is the limit, -inf. There torch gives NaN, from 0 / 0."""

    @staticmethod
    def forward(ctx, bug, log_q, p):
        ctx.bug = bug
        ctx.save_for_backward(log_q, p)
        t = wide(p)
        terms = torch.where(t == 0, 0, t * t.log()) - t * wide(log_q)
        return (row_sum(torch.atleast_1d(terms)).sum() / _batch(log_q)).to(log_q.dtype)

    @staticmethod
    def backward(ctx, dloss):
        log_q, p = ctx.saved_tensors
        t, factor = wide(p), wide(dloss) / _batch(log_q)
        if ctx.bug == "divides_twice":
            factor = factor / _batch(log_q)
        dlog_q = dp = None
        if ctx.needs_input_grad[1]:
            dlog_q = (-t * factor).to(log_q.dtype)
        if ctx.needs_input_grad[2]:
            dp = ((t.log() - wide(log_q) + (0 if ctx.bug == "target_term" else 1)) * factor).to(p.dtype)
        return None, dlog_q, dp
