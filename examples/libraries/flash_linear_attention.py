"""The norms, convolution, scans and recurrences of flash-linear-attention, forward and backward. They need no GPU.

pip install fla-core
opsieve fuzz --backend examples/libraries/flash_linear_attention.py --size small
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from fla.modules import activations
from fla.modules.causal_conv1d import causal_conv1d
from fla.modules.fused_cross_entropy import cross_entropy_loss
from fla.modules.fused_linear_cross_entropy import FusedLinearCrossEntropyLoss
from fla.modules.norm import l2norm, layernorm, layernorm_gated
from fla.modules.rotary import rotary_embedding
from fla.modules.token_shift import token_shift
from fla.ops.abc import chunk_abc
from fla.ops.delta_rule import fused_recurrent_delta_rule
from fla.ops.gla import fused_recurrent_gla
from fla.ops.hgrn import chunk_hgrn, fused_recurrent_hgrn
from fla.ops.simple_gla import chunk_simple_gla
from fla.ops.utils import chunk_global_cumsum, chunk_local_cumsum
from torch import rand, randn

import opsieve
from opsieve.values import between, index, offsets

TRAINING = {"dtypes": ["float32", "bfloat16"], "grad": True, "empty": False, "finite": True}
STARTS = torch.tensor([0, 2, 3, 7])


def offer(kernel, *examples, **declaration):
    """Declares a kernel against the reference below it."""

    def declare(reference):
        opsieve.implements(reference, example=list(examples), **TRAINING | declaration)(kernel)
        return reference

    return declare


def sequences(x, starts):
    return [x[:, start:end] for start, end in pairwise(starts.tolist())]


def normalized(x, eps, rms):
    x = x if rms else x - x.mean(-1, keepdim=True)
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps)


@offer(
    lambda x, weight, bias, residual, groups, eps, rms: layernorm.group_norm(
        x, weight, bias, residual, eps, prenorm=True, is_rms_norm=rms, num_groups=groups
    ),
    (randn(5, 12), randn(12), randn(12), randn(5, 12), 3, 1e-5, False),
)
def add_group_norm(x, weight, bias, residual, groups, eps, rms):
    assert x.shape == residual.shape and x.shape[-1:] == weight.shape == bias.shape
    total = x.float() + residual
    y = normalized(total.unflatten(-1, (groups, -1)), eps, rms).flatten(-2)
    return (y * weight + bias).to(x.dtype), total.to(x.dtype)


@offer(
    lambda x, weight, bias, gate, eps, gate_last, rms: layernorm_gated.layernorm_fn(
        x, weight, bias, gate, eps, None, gate_last, rms
    ),
    (randn(5, 12), randn(12), randn(12), randn(5, 12), 1e-5, True, False),
    shapes={"x": "... d", "weight": "d", "bias": "d", "gate": "... d"},
)
def gated_norm(x, weight, bias, gate, eps, gate_last, rms):
    gate = F.silu(gate.float())
    y = normalized(x.float() if gate_last else x * gate, eps, rms) * weight + bias
    return (y * gate if gate_last else y).to(x.dtype)


@offer(l2norm.l2norm, (randn(5, 12), 1e-6), shapes={"x": "... d"})
def l2_norm(x, eps):
    return (x * torch.rsqrt(x.float().square().sum(-1, keepdim=True) + eps)).to(x.dtype)


@offer(activations.swiglu, (randn(5, 12), randn(5, 12)), shapes={"gate": "... d", "up": "... d"})
def swiglu(gate, up):
    return F.silu(gate) * up


@offer(activations.logsigmoid, (randn(5, 12), 16.0), shapes={"x": "... d"})
def log_sigmoid(x, temperature):
    assert temperature > 0
    return F.logsigmoid(x) / temperature


@offer(
    lambda *arguments: cross_entropy_loss(*arguments)[0],
    (randn(4, 11), torch.tensor([3, 10, -100, 0]), 0.1, 1.0, 1e-4, 30.0),
    (randn(4, 11), torch.tensor([3, 10, -100, 0]), 0.0, 0.5, 0.0, None),
    shapes={"logits": "n v", "target": "n"},
    values={"target": index(below="v", also=[-100])},
)
def cross_entropy(logits, target, smoothing, scale, z_scale, softcap):
    assert 0 <= smoothing <= 1 and (softcap is None or softcap > 0)
    logits = logits.float() * scale
    logits = logits if softcap is None else softcap * torch.tanh(logits / softcap)
    z = z_scale * logits.logsumexp(-1).square() * (target != -100)
    return F.cross_entropy(logits, target, reduction="none", label_smoothing=smoothing) + z


@offer(
    FusedLinearCrossEntropyLoss(reduction="sum").forward,
    (randn(4, 3), torch.tensor([3, 10, -100, 0]), randn(11, 3), randn(11)),
    shapes={"x": "n d", "target": "n", "weight": "v d", "bias": "v"},
    values={"target": index(below="v", also=[-100])},
)
def linear_cross_entropy(x, target, weight, bias):
    return F.cross_entropy(F.linear(x, weight, bias).float(), target, reduction="sum")


@offer(
    lambda x, cos, sin, starts, interleaved: rotary_embedding(x, cos, sin, interleaved, cu_seqlens=starts),
    (randn(1, 7, 2, 6), rand(9, 3), rand(9, 3), STARTS, False),
    shapes={"x": "1 t h 2*r", "cos": "p r", "sin": "p r", "starts": "n+1"},
    values={"starts": offsets("t"), "cos": between(-1, 1), "sin": between(-1, 1)},
    grad=["x"],
)
def rotary(x, cos, sin, starts, interleaved):
    assert x.shape[-1] <= 256
    positions = torch.cat([torch.arange(part.shape[1]) for part in sequences(x, starts)])
    cos, sin = cos[positions, None], sin[positions, None]
    a, b = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    return torch.stack([a * cos - b * sin, b * cos + a * sin], -1 if interleaved else -2).flatten(-2)


@offer(
    lambda x, weight, bias, state, starts, silu: causal_conv1d(
        x, weight, bias, None, state, True, "silu" if silu else None, cu_seqlens=starts
    ),
    (randn(1, 7, 5), randn(5, 4), randn(5), randn(3, 5, 4), STARTS, True),
    shapes={"x": "1 t d", "weight": "d w", "bias": "d", "state": "n d w", "starts": "n+1"},
    values={"starts": offsets("t")},
    extents={"weight": {-1: range(1, 6)}},  # the kernels unroll the window
)
def short_conv(x, weight, bias, state, starts, silu):
    width = weight.shape[1]
    padded = [torch.cat([past, part[0].T], 1) for past, part in zip(state, sequences(x, starts), strict=True)]
    y = torch.cat([F.conv1d(row, weight[:, None], bias, groups=len(weight))[:, 1:] for row in padded], 1).T[None]
    return F.silu(y) if silu else y, torch.stack([row[:, -width:] for row in padded])


@offer(
    lambda x, cache, starts: token_shift(x, starts, cache, output_cache=True),
    (randn(1, 7, 5), randn(3, 5), STARTS),
    shapes={"x": "1 t d", "cache": "n d", "starts": "n+1"},
    values={"starts": offsets("t")},
)
def shift(x, cache, starts):
    padded = [torch.cat([past[None], part[0]]) for past, part in zip(cache, sequences(x, starts), strict=True)]
    return torch.cat([row[:-1] - row[1:] for row in padded])[None], torch.stack([row[-1] for row in padded])


def running_sum(parts, reverse):
    return torch.cat([x.float().flip(1).cumsum(1).flip(1) if reverse else x.float().cumsum(1) for x in parts], 1)


PACKED = {"shapes": {"x": "1 t h d", "starts": "n+1"}, "values": {"starts": offsets("t")}, "grad": False}


@offer(lambda x, starts, reverse: chunk_global_cumsum(x, reverse, starts), (randn(1, 7, 2, 5), STARTS, False), **PACKED)
def global_cumsum(x, starts, reverse):
    return running_sum(sequences(x, starts), reverse)


@offer(
    lambda x, starts, reverse: chunk_local_cumsum(x, 4, reverse, cu_seqlens=starts),
    (randn(1, 7, 2, 5), STARTS, False),
    **PACKED,
)
def local_cumsum(x, starts, reverse):
    return running_sum([chunk for part in sequences(x, starts) for chunk in part.split(4, 1)], reverse)


def hgrn(x, g, state):
    state, outputs = state.float(), []
    for t in range(x.shape[1]):
        state = g[:, t].float().exp() * state + x[:, t]
        outputs.append(state)
    return torch.stack(outputs, 1).to(x.dtype), state.to(x.dtype)


def stateful_hgrn(kernel):
    def call(x, g, state):
        output, final = kernel(x, g, state, output_final_state=True)
        return output, final.to(x.dtype)  # the two kernels differ in its dtype

    return call


for name, kernel in {"chunk_hgrn": chunk_hgrn, "recurrent_hgrn": fused_recurrent_hgrn}.items():
    shapes = {"x": "b t d", "g": "b t d", "state": "b d"}
    offer(stateful_hgrn(kernel), (randn(2, 5, 3), -rand(2, 5, 3), randn(2, 3)), name=name, shapes=shapes)(hgrn)


def attend(q, state, update):
    """Reads each token's output from the state, after update(t, state) has written that token to it."""
    state, outputs = state.float(), []
    for t in range(q.shape[1]):
        state = update(t, state)
        outputs.append((q[:, t, :, :, None].float() * q.shape[-1] ** -0.5 * state).sum(-2))
    return torch.stack(outputs, 1).to(q.dtype), state


QKV = (randn(2, 5, 2, 4), rand(2, 5, 2, 4), randn(2, 5, 2, 3))
STATE = randn(2, 2, 4, 3)
HEADS = {"q": "b t h k", "k": "b t h k", "v": "b t h v", "state": "b h k v"}


def stateful(kernel):
    return lambda q, k, v, gate, state: kernel(q, k, v, gate, initial_state=state, output_final_state=True)


@offer(stateful(fused_recurrent_gla), (*QKV, -rand(2, 5, 2, 4), STATE), shapes=HEADS | {"g": "b t h k"})
def recurrent_gla(q, k, v, g, state):
    k, v, g = k.float()[..., None], v.float()[..., None, :], g.float()[..., None]
    return attend(q, state, lambda t, state: g[:, t].exp() * state + k[:, t] * v[:, t])


@offer(stateful(chunk_simple_gla), (*QKV, -rand(2, 5, 2), STATE), shapes=HEADS | {"g": "b t h"}, tf32=True)
def chunked_simple_gla(q, k, v, g, state):
    assert q.dtype == torch.float32 or q.shape[-1] % 2 == v.shape[-1] % 2 == 0  # as its backward pass asserts
    return recurrent_gla(q, k, v, g[..., None], state)


@offer(
    stateful(fused_recurrent_delta_rule),
    (*QKV, rand(2, 5, 2), STATE),
    shapes=HEADS | {"beta": "b t h"},
    values={"beta": between(0, 1), "k": between(-1, 1)},
)
def recurrent_delta_rule(q, k, v, beta, state):
    k, v, beta = k.float()[..., None], v.float()[..., None, :], beta.float()[..., None, None]

    def update(t, state):
        return state + k[:, t] * (beta[:, t] * (v[:, t] - (k[:, t] * state).sum(-2, keepdim=True)))

    return attend(q, state, update)


@offer(
    lambda q, k, v, s, keys, values: chunk_abc(q, k, v, s, (keys, values))[0],
    (*[randn(1, 3, 2, 16) for _ in "qkvs"], randn(1, 2, 16, 16), randn(1, 2, 16, 16)),
    # Its blocks are as wide as a head, and tl.dot does not compile for narrow ones.
    shapes=dict.fromkeys("qkvs", "b t h 16") | dict.fromkeys(["keys", "values"], "b h 16 16"),
    tf32=True,
)
def chunked_abc(q, k, v, s, keys, values):
    """As in the library's naive_recurrent_abc, the first token does not decay the initial state."""
    s = s.float()
    z = torch.stack([s[:, : t + 1].logsumexp(1) for t in range(s.shape[1])], 1)
    decay, share = (torch.cat([z[:, :1], z[:, :-1]], 1) - z).exp(), (s - z).exp()
    outputs = []
    for t in range(q.shape[1]):
        keys = keys * decay[:, t, :, None] + k[:, t, :, :, None] * share[:, t, :, None]
        values = values * decay[:, t, :, :, None] + share[:, t, :, :, None] * v[:, t, :, None]
        scores = (q[:, t, :, :, None] * keys).sum(-2) * q.shape[-1] ** -0.5
        outputs.append((scores.softmax(-1)[..., None] * values).sum(-2))
    return torch.stack(outputs, 1).to(q.dtype)
