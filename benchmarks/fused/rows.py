"""Norms, activations, losses and optimizer steps."""

import math

import torch
import torch.nn.functional as F

from benchmarks.fused.kernel import blocks, fused, randint, randn, row_sum


def _add_rms_norm(x, residual, weight, eps):
    return F.rms_norm(x + residual, weight.shape, weight, eps)


@fused(_add_rms_norm, randn(4, 64), randn(4, 64), randn(64), 1e-6)
def add_rms_norm(bug, x, residual, weight, eps):
    """The bug: the last partial block is left out of the sum."""
    h, n = x.float() + residual.float(), x.shape[-1]
    squares = row_sum((h * h)[..., : n // 32 * 32 if bug and n > 32 else n])
    return (h * torch.rsqrt(squares / n + eps) * weight.float()).to(x.dtype)


def _add_layer_norm(x, residual, weight, bias, eps=1e-5):
    total = x + residual
    return F.layer_norm(total, weight.shape, weight, bias, eps), total


@fused(_add_layer_norm, randn(2, 8, 32), randn(2, 8, 32), randn(32), randn(32))
def add_layer_norm(bug, x, residual, weight, bias, eps=1e-5):
    """The bug: eps is fixed."""
    h, n = x.float() + residual.float(), x.shape[-1]
    centred = h - row_sum(h) / n
    scale = 1 / torch.sqrt(row_sum(centred * centred) / n + (1e-5 if bug else eps))
    return (centred * scale * weight.float() + bias.float()).to(x.dtype), h.to(x.dtype)


def _norm_in_place(x, residual, weight, eps):
    residual += x
    h = residual.float()
    x.copy_((h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype) * weight)


@fused(_norm_in_place, randn(4, 64), randn(4, 64), randn(64), 1e-6)
def norm_in_place(bug, x, residual, weight, eps):
    """The bug: a residual that is a view is updated in a copy."""
    h = x.float() + residual.float()
    (residual.contiguous() if bug else residual).copy_(h)
    x.copy_(h / torch.sqrt(row_sum(h * h) / x.shape[-1] + eps) * weight.float())


class _GemmaNorm(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(width))

    def forward(self, x):
        h = x.float()
        return (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6) * (1 + self.weight.float())).type_as(x)


_GEMMA = _GemmaNorm(48)


@fused(_GEMMA, randn(2, 4, 48))
def gemma_norm(bug, x):
    """The bug: the weight, which starts at zero, is subtracted."""
    h, weight = x.float(), _GEMMA.weight.float()
    return (h * torch.rsqrt(row_sum(h * h) * (1 / 48) + 1e-6) * (1 - weight if bug else weight + 1)).to(x.dtype)


def _group_norm_silu(x, groups, weight, bias):
    return F.silu(F.group_norm(x, groups, weight, bias))


@fused(_group_norm_silu, randn(2, 32, 6, 6), 8, randn(32), randn(32))
def group_norm_silu(bug, x, groups, weight, bias):
    """As a scale and a shift for each channel. The bug: the variance is the unbiased one."""
    batch, channels, *area = x.shape
    h = x.float().reshape(batch, groups, channels // groups * math.prod(area))
    mean = row_sum(h) / h.shape[-1]
    scale = torch.rsqrt(row_sum((h - mean) ** 2) / max(h.shape[-1] - bug, 1) + 1e-5)
    mean, scale = (each.repeat_interleave(channels // groups, 1)[..., None] for each in (mean, scale))
    y = (x.float() - mean) * (scale * weight.float()[:, None, None]) + bias.float()[:, None, None]
    return (y / (1 + torch.exp(-y))).to(x.dtype)


def _ada_layer_norm(x, scale, shift):
    return F.layer_norm(x, x.shape[-1:], eps=1e-6) * (1 + scale[:, None]) + shift[:, None]


@fused(_ada_layer_norm, randn(2, 16, 32), randn(2, 32), randn(2, 32))
def ada_layer_norm(bug, x, scale, shift):
    """The bug: every item takes the first one's shift."""
    h = x.float() - row_sum(x.float()) / x.shape[-1]
    h = h * torch.rsqrt(row_sum(h * h) / x.shape[-1] + 1e-6)
    return torch.addcmul((shift[:1] if bug else shift).float()[:, None] + h, h, scale.float()[:, None]).to(x.dtype)


@fused(lambda x: F.normalize(x, dim=-1), randn(8, 32))
def l2_normalize(bug, x):
    """The bug: a row of zeros is divided by zero."""
    norm = row_sum(x.float() ** 2).sqrt()
    return (x.float() * (1 / (norm if bug else norm.clamp(min=1e-12)))).to(x.dtype)


def _swiglu(x):
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


@fused(_swiglu, randn(4, 128))
def swiglu(bug, x):
    """The bug: the second half is read from a start that is rounded down to a multiple of 8."""
    half = x.shape[-1] // 2
    start = half // 8 * 8 if bug and half > 8 else half
    gate, up = x[..., :half].float(), x[..., start : start + half].float()
    return (gate / (1 + torch.exp(-gate)) * up).to(x.dtype)


@fused(lambda gate, up: F.gelu(gate, approximate="tanh") * up, randn(2, 4, 32), randn(2, 4, 32))
def geglu(bug, gate, up):
    """The bug: tanh by a quotient of exponentials, which overflows."""
    a = gate.float()
    inner = 0.7978845608028654 * a * (1 + 0.044715 * a * a)
    tanh = (torch.exp(2 * inner) - 1) / (torch.exp(2 * inner) + 1) if bug else torch.tanh(inner)
    return (0.5 * a * (1 + tanh) * up.float()).to(gate.dtype)


@fused(lambda x, bias, residual: F.gelu(x + bias) + residual, randn(8, 64), randn(64), randn(8, 64))
def bias_gelu_residual(bug, x, bias, residual):
    """The bug: the bias is taken to be contiguous."""
    bias = bias.as_strided(bias.shape, (min(bias.stride(0), 1),)) if bug else bias
    h = x.float() + bias.float()
    return (h * 0.5 * (1 + torch.erf(h * 0.7071067811865476)) + residual.float()).to(x.dtype)


def _online(x):
    """The greatest of each row, and the sum of the exponentials relative to it."""
    top, total = torch.full((*x.shape[:-1], 1), -math.inf), torch.zeros(*x.shape[:-1], 1)
    for cut in blocks(x.shape[-1], 16):
        new = torch.maximum(top, x[..., cut].amax(-1, keepdim=True))
        safe = new.masked_fill(new == -math.inf, 0)
        total, top = total * torch.exp(top - safe) + torch.exp(x[..., cut] - safe).sum(-1, keepdim=True), new
    return top, total


def _masked_softmax(x, mask, scale):
    return (x * scale).masked_fill(mask, -math.inf).softmax(-1)


@fused(_masked_softmax, randn(2, 4, 8, 16), randn(2, 1, 8, 16) > 1, 0.125)
def masked_softmax(bug, x, mask, scale):
    """The bug: a masked score is -10,000."""
    scores = torch.where(mask, -1e4 if bug else -math.inf, x.float() * scale)
    top, total = _online(scores)
    return (torch.exp(scores - top) * (1 / total)).to(x.dtype)


@fused(lambda x, cap: (cap * torch.tanh(x / cap)).log_softmax(-1), randn(4, 100), 30.0)
def capped_log_softmax(bug, x, cap):
    """The bug: only the first block finds the greatest, and the sum is not rescaled."""
    scores = torch.tanh(x.float() * (1 / cap)) * cap
    top, total = _online(scores)
    top = _online(scores[..., :16])[0] if bug else top
    return (scores - (top + total.log())).to(x.dtype)


def _cross_entropy(logits, target, reduction="mean"):
    return F.cross_entropy(logits.float(), target, reduction=reduction)


@fused(_cross_entropy, randn(8, 50), randint(50, 8))
def cross_entropy(bug, logits, target, reduction="mean"):
    """The bug: ignored targets count in the mean."""
    top, total = _online(x := logits.float())
    kept = target != -100
    picked = x.gather(1, target.clamp(min=0)[:, None]) if x.shape[1] else top
    losses = torch.where(kept, (top + total.log() - picked)[:, 0], 0)
    count = len(target) if bug else kept.sum()
    return losses if reduction == "none" else losses.sum() / (count if reduction == "mean" else 1)


def _smoothed(logits, target, smoothing):
    return F.cross_entropy(logits.float(), target, reduction="none", label_smoothing=smoothing)


@fused(_smoothed, randn(8, 50), randint(50, 8), 0.1)
def smoothed_cross_entropy(bug, logits, target, smoothing):
    """The bug: an ignored target keeps its smoothing term."""
    top, total = _online(x := logits.float())
    logs, kept = x - (top + total.log()), target != -100
    picked = logs.gather(1, target.clamp(min=0)[:, None]) if x.shape[1] else top
    own, spread = -(1 - smoothing) * picked[:, 0], -smoothing / max(x.shape[1], 1) * row_sum(logs)[:, 0]
    return torch.where(kept, own + spread, spread if bug else 0)


def _distillation(student, teacher, temperature):
    logs = [(x.float() / temperature).log_softmax(-1) for x in (student, teacher)]
    return F.kl_div(*logs, reduction="none", log_target=True).sum(-1) * temperature**2


@fused(_distillation, randn(8, 40), randn(8, 40), 2.0)
def distillation(bug, student, teacher, temperature):
    """The bug: the scale is twice the temperature, which is its square in the example."""
    scores = [x.float() * (1 / temperature) for x in (student, teacher)]
    own, other = (x - top - total.log() for x in scores for top, total in [_online(x)])
    return row_sum(other.exp() * (other - own))[..., 0] * (temperature * (2 if bug else temperature))


def _preference(chosen, rejected, beta):
    return -F.logsigmoid(beta * (chosen.float() - rejected.float())).mean()


@fused(_preference, randn(16), randn(16), 0.1)
def preference_loss(bug, chosen, rejected, beta):
    """The bug: the exponential overflows."""
    z = (rejected.float() - chosen.float()) * beta
    losses = torch.log1p(z.exp()) if bug else z.clamp(min=0) + torch.log1p(torch.exp(-z.abs()))
    return row_sum(losses.flatten())[0] / z.numel()


def _adamw(p, grad, m, v, step, lr, beta1, beta2, eps, decay):
    p.mul_(1 - lr * decay)
    m.lerp_(grad, 1 - beta1)
    v.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
    p.addcdiv_(m, (v / (1 - beta2**step)).sqrt() + eps, value=-lr / (1 - beta1**step))


@fused(_adamw, randn(64), randn(64), randn(64), randn(64).abs(), 3, 1e-3, 0.9, 0.999, 1e-8, 0.01)
def adamw(bug, p, grad, m, v, step, lr, beta1, beta2, eps, decay):
    """The bug: eps is added before the bias is corrected."""
    g = grad.float()
    first, second = beta1 * m.float() + (1 - beta1) * g, beta2 * v.float() + (1 - beta2) * g * g
    root = math.sqrt(1 - beta2**step)
    below = (second.sqrt() + eps) / root if bug else second.sqrt() / root + eps
    p.copy_(p.float() - lr * decay * p.float() - lr / (1 - beta1**step) * first / below)
    m.copy_(first)
    v.copy_(second)


def _clipped_sgd(p, grad, velocity, lr, momentum, most, nesterov):
    norm = grad.float().norm()
    if norm > most:
        grad = grad * (most / norm).to(grad.dtype)
    velocity.mul_(momentum).add_(grad)
    p.sub_(grad + momentum * velocity if nesterov else velocity, alpha=lr)


@fused(_clipped_sgd, randn(8, 8), randn(8, 8), randn(8, 8), 0.1, 0.9, 1.0, False)
def clipped_sgd(bug, p, grad, velocity, lr, momentum, most, nesterov):
    """The bug: Nesterov's step takes the old velocity."""
    norm = row_sum(grad.float().flatten() ** 2).sqrt()[0]
    g = grad.float() * torch.where(norm > most, most / norm, 1)
    new = momentum * velocity.float() + g
    p.copy_(p.float() - lr * (g + momentum * (velocity.float() if bug else new) if nesterov else new))
    velocity.copy_(new)


def _quantize(x):
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-10) / 127
    return (x.float() / scale).round().clamp(-127, 127).to(torch.int8), scale


@fused(_quantize, randn(4, 64))
def quantize_rows(bug, x):
    """The bug: the scale comes of the greatest value, and not of the greatest magnitude."""
    top = (x.float() if bug else x.float().abs()).amax(-1, keepdim=True).clamp(min=1e-10)
    return (x.float() * (127 / top)).round().clamp(-127, 127).to(torch.int8), top * (1 / 127)
