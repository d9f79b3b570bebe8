"""Liger-Kernel's losses, norms, activations and rotary embeddings, forward and backward. They need no GPU.

pip install liger-kernel
opsieve fuzz --backend examples/libraries/liger.py --size small
"""

import torch
import torch.nn.functional as F
from liger_kernel.ops.experimental.embedding import LigerEmbeddingFunction
from liger_kernel.transformers import functional as liger
from liger_kernel.transformers.llama4_rope import liger_llama4_text_rotary_pos_emb
from torch import rand, randn

import opsieve
from opsieve.values import between, index

TRAINING = {"dtypes": ["float32", "bfloat16", "float16"], "grad": True, "empty": False, "finite": True}
TARGET = torch.tensor([3, 10, 0, -100, 7, 7])
LABELS = index(below="v", also=[-100])


def offer(kernel, *examples, **declaration):
    """Declares a kernel against the reference below it."""

    def declare(reference):
        opsieve.implements(reference, example=list(examples), **TRAINING | declaration)(kernel)
        return reference

    return declare


def token_loss(logits, target, weight, smoothing, z_scale, softcap, reduction):
    kept = target != -100
    assert kept.any() and 0 <= smoothing <= 1 and z_scale >= 0  # with no token, torch gives NaN and Liger 0
    logits = logits.float()
    if softcap is not None:
        assert softcap > 0
        logits = softcap * torch.tanh(logits / softcap)
    weight = None if weight is None else weight.float()
    loss = F.cross_entropy(logits, target, weight, reduction=reduction, label_smoothing=smoothing)
    z = z_scale * logits.logsumexp(-1).square() * kept
    return loss + {"none": z, "sum": z.sum(), "mean": z.sum() / kept.sum()}[reduction]


@offer(
    lambda logits, target, weight, smoothing, z_scale, softcap, reduction: liger.liger_cross_entropy(
        logits, target, weight, None, -100, None, reduction, smoothing, z_scale, softcap
    ),
    (randn(6, 11), TARGET, torch.ones(11), 0.0, 0.0, None, "mean"),
    (randn(6, 11), TARGET, rand(11) + 0.5, 0.1, 1e-4, 30.0, "none"),
    shapes={"logits": "n v", "target": "n", "weight": "v"},
    values={"target": LABELS, "weight": between(0.01, 100)},
    grad=["logits"],
    overwrites=["logits"],
)
def cross_entropy(logits, target, weight, smoothing, z_scale, softcap, reduction):
    return token_loss(logits, target, weight, smoothing, z_scale, softcap, reduction).to(logits.dtype)


@offer(
    lambda x, weight, target, bias, smoothing, softcap, reduction: liger.liger_fused_linear_cross_entropy(
        x, weight, target, bias, label_smoothing=smoothing, softcap=softcap, reduction=reduction
    ),
    (randn(6, 4), randn(11, 4), TARGET, None, 0.0, None, "mean"),
    (randn(6, 4), randn(11, 4), TARGET, randn(11), 0.1, 30.0, "none"),
    shapes={"x": "n d", "weight": "v d", "target": "n"},
    values={"target": LABELS},
    accumulate="input",  # the documented default of accum_dtype
)
def linear_cross_entropy(x, weight, target, bias, smoothing, softcap, reduction):
    logits = x @ weight.T if bias is None else x @ weight.T + bias
    return token_loss(logits, target, None, smoothing, 0.0, softcap, reduction)


@offer(
    lambda log_q, p, reduction: liger.liger_kl_div(log_q, p, reduction=reduction),
    (randn(6, 11).log_softmax(-1), randn(6, 11).softmax(-1), "batchmean"),
    (randn(6, 11).log_softmax(-1), randn(6, 11).softmax(-1), "none"),
    shapes={"log_q": "n v", "p": "n v"},
    values={"p": between(0, 1)},
    grad=["log_q"],  # the target is documented to get none
)
def kl_div(log_q, p, reduction):
    terms = p.float() * (p.float().clamp(min=1e-10).log() - log_q.float())
    return {"none": terms, "sum": terms.sum(), "mean": terms.mean(), "batchmean": terms.sum() / len(p)}[reduction]


def jensen_shannon(log_q, log_p, labels, beta):
    kept = labels != -100
    assert kept.any() and 0 <= beta <= 1
    if beta in (0, 1):
        terms = log_q.exp() * (log_q - log_p) if beta else log_p.exp() * (log_p - log_q)
    else:
        log_m = torch.stack([log_p + torch.tensor(beta).log(), log_q + torch.tensor(1 - beta).log()]).logsumexp(0)
        terms = beta * log_p.exp() * (log_p - log_m) + (1 - beta) * log_q.exp() * (log_q - log_m)
    return (terms.sum(-1) * kept).sum() / kept.sum()


@offer(
    liger.liger_jsd,
    (randn(6, 11).log_softmax(-1), randn(6, 11).log_softmax(-1), TARGET, 0.5),
    shapes={"log_q": "n v", "log_p": "n v", "labels": "n"},
    values={"labels": LABELS},
    grad=["log_q"],
)
def jsd(log_q, log_p, labels, beta):
    return jensen_shannon(log_q.float(), log_p.float(), labels, beta).to(log_q.dtype)


@offer(
    liger.liger_tvd,
    (rand(6, 11), rand(6, 11), TARGET, "batchmean"),
    (rand(6, 11), rand(6, 11), TARGET, "none"),
    shapes={"p": "n v", "q": "n v", "labels": "n"},
    values={"p": between(0, 1), "q": between(0, 1), "labels": LABELS},
    grad=["p"],
)
def tvd(p, q, labels, reduction):
    kept = labels != -100
    assert kept.any()
    terms = (0.5 * (p - q).abs()).float() * kept[:, None]
    each = terms.sum() / kept.sum()
    return {"none": terms, "sum": terms.sum(), "mean": each / p.shape[1], "batchmean": each}[reduction]


@offer(
    liger.liger_layer_norm,
    (randn(4, 24), randn(24), randn(24), 1e-5),
    shapes={"x": "... d", "weight": "d", "bias": "d"},
)
def layer_norm(x, weight, bias, eps):
    return F.layer_norm(x, weight.shape, weight, bias, eps)


@offer(
    lambda x, weight, bias, groups, eps: liger.liger_group_norm(x, weight, bias, len(weight), groups, eps),
    (randn(2, 6, 5), randn(6), randn(6), 3, 1e-5),
)
def group_norm(x, weight, bias, groups, eps):
    assert x.ndim >= 3
    return F.group_norm(x, groups, weight, bias, eps)


def normalized(x, eps):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps)


@offer(
    lambda x, weight, eps, offset, casting: liger.liger_rms_norm(x, weight, eps, offset, casting, in_place=False),
    (randn(4, 24), randn(24), 1e-6, 0.0, "llama"),
    (randn(4, 24), randn(24), 1e-6, 1.0, "gemma"),
    shapes={"x": "... d", "weight": "d"},
)
def rms_norm(x, weight, eps, offset, casting):
    y = normalized(x.float(), eps).to({"llama": x.dtype, "gemma": torch.float32}[casting])
    return (y * (offset + weight.to(y.dtype))).to(x.dtype)


@offer(
    lambda x, residual, weight, eps: liger.liger_fused_add_rms_norm(x, residual, weight, eps, in_place=False),
    (randn(4, 24), randn(4, 24), randn(24), 1e-6),
    shapes={"x": "... d", "residual": "... d", "weight": "d"},
)
def add_rms_norm(x, residual, weight, eps):
    total = x + residual
    return rms_norm(total, weight, eps, 0.0, "llama"), total


@offer(
    lambda x, weight, scale, shift: liger.liger_modulated_rms_norm(x, weight, scale, shift, in_place=False),
    (randn(2, 3, 24), randn(24), randn(2, 24), randn(2, 24)),
    shapes={"x": "b t d", "weight": "d", "scale": "b d", "shift": "b d"},
)
def modulated_rms_norm(x, weight, scale, shift):
    return rms_norm(x, weight, 1e-6, 0.0, "llama") * (1 + scale[:, None]) + shift[:, None]


@offer(
    lambda x, weight, bias, eps: liger.liger_poly_norm(x, weight, bias, eps, in_place=False),
    (randn(4, 24), randn(3), randn(()), 1e-6),
    shapes={"x": "... d", "weight": "3"},
)
def poly_norm(x, weight, bias, eps):
    return (sum(weight[i] * normalized(x.float() ** (3 - i), eps) for i in range(3)) + bias).to(x.dtype)


@offer(
    liger.liger_dyt,
    (randn(4, 24), randn(1), randn(24), randn(24)),
    shapes={"x": "... d", "alpha": "1", "gamma": "d", "beta": "d"},
)
def dyt(x, alpha, gamma, beta):
    return gamma * torch.tanh(alpha * x) + beta


GATED = {"shapes": {"gate": "... d", "up": "... d"}, "overwrites": ["gate", "up"]}


@offer(liger.liger_geglu, (randn(4, 24), randn(4, 24)), **GATED)
def geglu(gate, up):
    return F.gelu(gate, approximate="tanh") * up


@offer(liger.liger_swiglu, (randn(4, 24), randn(4, 24)), **GATED)
def swiglu(gate, up):
    return F.silu(gate) * up


@offer(liger.liger_softmax, (randn(4, 24),), shapes={"x": "... d"})
def softmax(x):
    return x.softmax(-1)


@offer(liger.liger_sparsemax, (randn(4, 3, 7), -1))
def sparsemax(x, dim):
    z = x.float().transpose(dim, -1)
    z = z - z.amax(-1, keepdim=True).detach()
    means = (z.sort(-1, descending=True).values.cumsum(-1) - 1) / torch.arange(1, z.shape[-1] + 1)
    return (z - means.amax(-1, keepdim=True)).relu().transpose(dim, -1).to(x.dtype)


@offer(LigerEmbeddingFunction.apply, (randn(11, 5), torch.tensor([[3, 10, 0], [7, 7, 1]])))
def embedding(table, tokens):
    return F.embedding(tokens, table)


@offer(
    liger.liger_fused_neighborhood_attention,
    (randn(1, 2, 7, 4), randn(1, 2, 7, 4), randn(1, 2, 7, 4), 3, 2),
    shapes=dict.fromkeys("qkv", "b h t d"),
    tf32=True,
)
def neighborhood_attention(q, k, v, window, dilation):
    assert window > 0 and window % 2 and dilation > 0
    gap = (torch.arange(q.shape[2])[:, None] - torch.arange(q.shape[2])).abs()
    near = (gap <= window // 2 * dilation) & (gap % dilation == 0)
    return (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(~near, -torch.inf).softmax(-1) @ v


ROTARY = {"grad": ["q", "k"], "overwrites": ["q", "k", "grad_outputs"]}


@offer(
    lambda q, k, cos, sin: liger.liger_rope(q, k, cos, sin, rotary_dim=q.shape[-1]),
    (randn(2, 4, 5, 6), randn(2, 3, 5, 6), rand(2, 5, 3), rand(2, 5, 3)),
    shapes={"q": "b h t 2*d", "k": "b g t 2*d", "cos": "b t d", "sin": "b t d"},
    values={"cos": between(-1, 1), "sin": between(-1, 1)},
    **ROTARY,
)
def rope(q, k, cos, sin):
    cos, sin = cos[:, None], sin[:, None]
    return [torch.cat([a * cos - b * sin, b * cos + a * sin], -1) for a, b in (q.chunk(2, -1), k.chunk(2, -1))]


@offer(
    lambda q, k, cos, sin: liger_llama4_text_rotary_pos_emb(q, k, torch.complex(cos.float(), sin.float())),
    (randn(2, 5, 4, 6), randn(2, 5, 3, 6), rand(2, 5, 3), rand(2, 5, 3)),
    shapes={"q": "b t h 2*d", "k": "b t g 2*d", "cos": "b t d", "sin": "b t d"},
    values={"cos": between(-1, 1), "sin": between(-1, 1)},
    **ROTARY,
)
def llama4_rope(q, k, cos, sin):
    """Llama 4's rotary embedding gives one table for each sequence of the batch."""
    cos, sin = cos[:, :, None], sin[:, :, None]
    pairs = [(x[..., ::2], x[..., 1::2]) for x in (q, k)]
    return [torch.stack([a * cos - b * sin, b * cos + a * sin], -1).flatten(-2) for a, b in pairs]
