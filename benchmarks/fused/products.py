"""Matrix products with epilogues, convolutions, scans and routing."""

import math

import torch
import torch.nn.functional as F

from benchmarks.fused.kernel import fused, randint, randn, row_sum, tiled


@fused(lambda x, weight, bias: F.relu(F.linear(x, weight, bias)), randn(16, 32), randn(32, 32), randn(32))
def linear_relu(bug, x, weight, bias):
    """The bug: the last partial tile of the inner axis is left out."""
    return (tiled(x, weight.T, bug) + bias.float()).clamp(min=0).to(x.dtype)


def _gated_mlp(x, gate, up, down):
    return (F.silu(x @ gate.T) * (x @ up.T)) @ down.T


@fused(_gated_mlp, randn(4, 16), randn(64, 16), randn(64, 16), randn(16, 64))
def gated_mlp(bug, x, gate, up, down):
    """The bug: the two projections change places past the first 32 columns."""
    a, b = tiled(x, gate.T), tiled(x, up.T)
    if bug:
        a, b = torch.cat([a[..., :32], b[..., 32:]], -1), torch.cat([b[..., :32], a[..., 32:]], -1)
    return tiled((a * torch.sigmoid(a) * b).to(x.dtype), down.T).to(x.dtype)


def _lora(x, weight, a, b, scale):
    return x @ weight.T + x @ a.T @ b.T * scale


@fused(_lora, randn(8, 32), randn(32, 32), randn(4, 32), randn(32, 4), 1.0)
def lora(bug, x, weight, a, b, scale):
    """The bug: the scale is applied twice."""
    low = (tiled(x, a.T) * scale).to(x.dtype)
    return (tiled(x, weight.T) + tiled(low, b.T) * (scale if bug else 1)).to(x.dtype)


def _int4_matmul(x, packed, scales, group):
    weight = torch.stack([packed & 15, packed >> 4], -1).flatten(1).to(x.dtype) - 8
    return x @ (weight.view(len(packed), -1, group) * scales[..., None]).flatten(1).T


@fused(_int4_matmul, randn(4, 128), randint(256, 16, 64, dtype=torch.uint8), randn(16, 4), 32)
def int4_matmul(bug, x, packed, scales, group):
    """The bug: the high half of a byte is read with a sign."""
    high = (packed.view(torch.int8) >> 4) if bug else packed >> 4
    weight = torch.stack([(packed & 15).float(), high.float()], -1).flatten(1) - 8
    return tiled(x, (weight * scales.float().repeat_interleave(group, 1)).to(x.dtype).T).to(x.dtype)


def _int8_matmul(a, b, rows, columns):
    return ((a.int() @ b.int().T).float() * rows[:, None] * columns).to(rows.dtype)


_BYTES = [(randint(256, *shape) - 128).to(torch.int8) for shape in ((8, 32), (16, 32))]


@fused(_int8_matmul, *_BYTES, randn(8), randn(16))
def int8_matmul(bug, a, b, rows, columns):
    """The bug: the sum is held in 16 bits."""
    total = (a.long() @ b.long().T).to(torch.int16 if bug else torch.int32)
    return (total.float() * rows.float()[:, None] * columns.float()).to(rows.dtype)


def _grouped_matmul(x, weights, offsets):
    return torch.cat([x[offsets[e] : offsets[e + 1]] @ weights[e] for e in range(len(weights))])


@fused(_grouped_matmul, randn(24, 16), randn(4, 16, 8), torch.tensor([0, 5, 9, 20, 24]))
def grouped_matmul(bug, x, weights, offsets):
    """The bug: an expert without rows is not skipped over."""
    out, expert = x.new_empty(len(x), weights.shape[-1]), 0
    for start, stop in zip(offsets[:-1].tolist(), offsets[1:].tolist(), strict=True):
        out[start:stop] = tiled(x[start:stop], weights[expert])
        expert += not bug or stop > start
    return out


def _route(logits, k):
    weights, _ = logits.float().softmax(-1).topk(k, -1)
    return weights / weights.sum(-1, keepdim=True)


@fused(_route, randn(16, 8), 2)
def routing_weights(bug, logits, k):
    """By k passes. The bug: a pass takes out every expert that ties."""
    x, picked = logits.float().clone(), []
    rest = torch.exp(x - x.amax(-1, keepdim=True))
    for _ in range(k):
        top, place = rest.max(-1, keepdim=True)
        rest = rest.masked_fill(rest == top, -1) if bug else rest.scatter(-1, place, -1)
        picked.append(top)
    return torch.cat(picked, -1) / row_sum(torch.cat(picked, -1))


@fused(lambda logits, k: logits.float().sigmoid().topk(k, -1), randn(16, 8), 2)
def routing_choices(bug, logits, k):
    """A tie goes to the last expert. The bug: a picked expert gets a score of zero, and may be picked again."""
    rest, picked = torch.sigmoid(logits.float()).flip(-1), []
    for _ in range(k):
        picked.append(rest.max(-1, keepdim=True))
        rest = rest.scatter(-1, picked[-1].indices, 0 if bug else -1)
    return torch.cat([x.values for x in picked], -1), rest.shape[-1] - 1 - torch.cat([x.indices for x in picked], -1)


def _combine(outputs, places, weights):
    return (outputs[places] * weights[..., None]).sum(1)


@fused(_combine, randn(32, 16), randint(32, 8, 2), randn(8, 2))
def combine_experts(bug, outputs, places, weights):
    """The bug: it reads every row, and multiplies by zero those that are not wanted."""
    if bug:
        return (torch.zeros(len(places), len(outputs)).scatter_add(1, places, weights.float()) @ outputs.float()).to(
            outputs.dtype
        )
    total = torch.zeros(len(places), outputs.shape[1])
    for k in range(0, places.shape[1], 8):
        total += (outputs[places[:, k : k + 8]].float() * weights[:, k : k + 8, None].float()).sum(1)
    return total.to(outputs.dtype)


def _embed(ids, table, positions, weight):
    return F.layer_norm(F.embedding(ids, table) + positions[: ids.shape[1]], weight.shape, weight)


@fused(_embed, randint(100, 2, 8), randn(100, 16), randn(32, 16), randn(16))
def embed_norm(bug, ids, table, positions, weight):
    """The bug: an id is held in a byte."""
    h = table[ids % 256 if bug else ids].float() + positions[: ids.shape[1]].float()
    h = h - row_sum(h) / h.shape[-1]
    return (h * torch.rsqrt(row_sum(h * h) / h.shape[-1] + 1e-5) * weight.float()).to(table.dtype)


def _causal_conv(x, weight, bias):
    return F.silu(
        F.conv1d(x, weight[:, None], bias, padding=weight.shape[1] - 1, groups=len(weight))[..., : x.shape[-1]]
    )


@fused(_causal_conv, randn(2, 8, 16), randn(8, 4), randn(8), extents={"weight": {-1: range(1, 17)}})
def causal_conv(bug, x, weight, bias):
    """The bug: the history is lost at every 32nd position."""
    width, length = weight.shape[1], x.shape[-1]
    padded, total = F.pad(x.float(), (width - 1, 0)), bias.float()[:, None].expand(x.shape)
    for tap in range(width):
        term = padded[..., tap : tap + length] * weight[:, tap, None].float()
        total = total + (term * (torch.arange(length) % 32 + tap >= width - 1) if bug else term)
    return (total * torch.sigmoid(total)).to(x.dtype)


def _linear_scan(x, gate):
    state, states = torch.zeros_like(x[:, 0]).float(), []
    for t in range(x.shape[1]):
        states.append(state := torch.sigmoid(gate[:, t].float()) * state + x[:, t].float())
    return torch.stack(states, 1).to(x.dtype)


@fused(_linear_scan, randn(2, 8, 16), randn(2, 8, 16))
def linear_scan(bug, x, gate):
    """By doubling. The bug: it stops after three rounds."""
    keep, total, step = torch.sigmoid(gate.float()), x.float().clone(), 1
    while step < (min(x.shape[1], 8) if bug else x.shape[1]):
        total = torch.cat([total[:, :step], total[:, step:] + keep[:, step:] * total[:, :-step]], 1)
        keep, step = torch.cat([keep[:, :step], keep[:, step:] * keep[:, :-step]], 1), 2 * step
    return total.to(x.dtype)


def _mean_pool(x, lengths):
    kept = torch.arange(x.shape[1]) < lengths[:, None]
    return (torch.where(kept[..., None], x.float(), 0).sum(1) / lengths.clamp(min=1)[:, None]).to(x.dtype)


@fused(_mean_pool, randn(3, 16, 8), torch.tensor([16, 5, 9]))
def mean_pool(bug, x, lengths):
    """The bug: an empty sequence is divided by zero."""
    sums = [
        row_sum(x[b, :n].float().T)[:, 0] * (1 / n if n else math.inf if bug else 1)
        for b, n in enumerate(lengths.tolist())
    ]
    return torch.stack(sums).to(x.dtype) if sums else x.new_zeros(0, x.shape[2])
