"""Attention, its cache and its rotary embedding."""

import math

import torch
import torch.nn.functional as F

from benchmarks.fused.kernel import blocks, fused, randn


def flash(q, k, v, scale, hidden=None, rescales=True):
    """Online softmax over blocks of keys. Gives the output in float32, and the logarithm of each row's total."""
    top, total = torch.full((*q.shape[:-1], 1), -math.inf), torch.zeros(*q.shape[:-1], 1)
    out = torch.zeros(*q.shape[:-1], v.shape[-1])
    for cut in blocks(k.shape[-2], 16):
        scores = q.float() @ k[..., cut, :].float().mT * scale
        scores = scores if hidden is None else scores.masked_fill(hidden[..., cut], -math.inf)
        new = torch.maximum(top, scores.amax(-1, keepdim=True))
        safe = new.masked_fill(new == -math.inf, 0)
        weights, shrink = torch.exp(scores - safe), torch.exp(top - safe)
        out = out * (shrink if rescales else 1) + weights.to(v.dtype).float() @ v[..., cut, :].float()
        total, top = total * shrink + weights.sum(-1, keepdim=True), new
    return out / total.masked_fill(total == 0, 1), top + total.log()


def _attention(q, k, v, scale):
    return (q @ k.mT * scale).softmax(-1) @ v


@fused(_attention, randn(2, 4, 16, 16), randn(2, 4, 16, 16), randn(2, 4, 16, 16), 0.25)
def online_attention(bug, q, k, v, scale):
    """The bug: the output is not rescaled when the greatest score changes."""
    return flash(q, k, v, scale, rescales=not bug)[0].to(q.dtype)


def _grouped(q, k, v, is_causal):
    return F.scaled_dot_product_attention(q, k, v, is_causal=is_causal, enable_gqa=True)


@fused(_grouped, randn(2, 8, 16, 32), randn(2, 2, 16, 32), randn(2, 2, 16, 32), True, ranks=4)
def grouped_causal_attention(bug, q, k, v, is_causal):
    """The bug: a query head takes the key head at its remainder, and not at its quotient."""
    heads, group = torch.arange(q.shape[1]), q.shape[1] // k.shape[1]
    shared = heads % k.shape[1] if bug else heads // group
    hidden = torch.arange(k.shape[2]) > torch.arange(q.shape[2])[:, None] if is_causal else None
    return flash(q, k[:, shared], v[:, shared], q.shape[-1] ** -0.5, hidden)[0].to(q.dtype)


def _behind(q, k):
    assert q.shape[-2] == k.shape[-2]
    return torch.arange(q.shape[-2])[:, None] - torch.arange(k.shape[-2])


def _windowed(q, k, v, window):
    scores = q.float() @ k.float().mT / math.sqrt(q.shape[-1] or 1)
    hidden = (_behind(q, k) < 0) | (_behind(q, k) >= window)
    return (scores.masked_fill(hidden, -math.inf).softmax(-1) @ v.float()).to(q.dtype)


@fused(_windowed, randn(2, 16, 8), randn(2, 16, 8), randn(2, 16, 8), 4)
def sliding_window_attention(bug, q, k, v, window):
    """The bug: the window is one too wide."""
    hidden = (_behind(q, k) < 0) | (_behind(q, k) >= window + bug)
    return flash(q, k, v, (q.shape[-1] or 1) ** -0.5, hidden)[0].to(q.dtype)


def _varlen(q, k, v, offsets, max_length):
    out = torch.zeros_like(q)
    for start, stop in zip(offsets[:-1].tolist(), offsets[1:].tolist(), strict=True):
        a, b, c = (x[start:stop].transpose(0, 1).float() for x in (q, k, v))
        out[start:stop] = ((a @ b.mT * 0.25).softmax(-1) @ c).transpose(0, 1)
    return out


@fused(
    _varlen, randn(20, 2, 16), randn(20, 2, 16), randn(20, 2, 16), torch.tensor([0, 7, 12, 20], dtype=torch.int32), 8
)
def varlen_attention(bug, q, k, v, offsets, max_length):
    """The bug: it stops at the first empty sequence."""
    out = torch.zeros_like(q)
    for start, stop in zip(offsets[:-1].tolist(), offsets[1:].tolist(), strict=True):
        if bug and start == stop:
            break
        stop = min(stop, start + max_length)
        out[start:stop] = flash(*(x[start:stop].transpose(0, 1) for x in (q, k, v)), 0.25)[0].transpose(0, 1)
    return out


def _paged(q, keys, values, table, lengths):
    out = torch.zeros_like(q)
    for b in range(len(q)):
        k, v = (cache[table[b]].flatten(0, 1)[: lengths[b]].float() for cache in (keys, values))
        weights = (torch.einsum("hd,thd->ht", q[b].float(), k) * 0.25).softmax(-1)
        out[b] = torch.einsum("ht,thd->hd", weights, v)
    return out


_PAGES = randn(12, 4, 2, 16), randn(12, 4, 2, 16), torch.tensor([[0, 5, 7], [2, 3, 9]]), torch.tensor([10, 6])


@fused(_paged, randn(2, 2, 16), *_PAGES)
def paged_attention(bug, q, keys, values, table, lengths):
    """The bug: it masks the scores of a page's unused slots, and still loads their values."""
    out, size = torch.empty_like(q), keys.shape[1]
    for b, length in enumerate(lengths.tolist()):
        k, v = (cache[table[b, : -(-length // max(size, 1))]].flatten(0, 1).transpose(0, 1) for cache in (keys, values))
        unused = torch.arange(k.shape[1]) >= length
        out[b] = flash(q[b, :, None], k, v if bug else v.masked_fill(unused[:, None], 0), 0.25, unused)[0][:, 0]
    return out


def _decode(q, k, v):
    return ((q.float()[..., None, :] @ k.float().mT * 0.125).softmax(-1) @ v.float())[..., 0, :].to(q.dtype)


@fused(_decode, randn(2, 4, 16), randn(2, 4, 64, 16), randn(2, 4, 64, 16))
def split_decode(bug, q, k, v):
    """In four splits of the keys. The bug: the keys that do not divide by four are lost."""
    size = max(k.shape[-2] // 4 if bug else -(-k.shape[-2] // 4), 1)
    cuts = [slice(place * size, (place + 1) * size) for place in range(4)]
    outs, logs = map(
        torch.stack, zip(*(flash(q[..., None, :], k[..., c, :], v[..., c, :], 0.125) for c in cuts), strict=True)
    )
    weights = torch.exp(logs - logs.amax(0)) if k.shape[-2] else torch.ones_like(logs)
    return ((outs * weights).sum(0) / weights.sum(0))[..., 0, :].to(q.dtype)


def _merge(a, log_a, b, log_b):
    total = torch.logaddexp(log_a.float(), log_b.float())
    return (a * torch.exp(log_a - total)[..., None] + b * torch.exp(log_b - total)[..., None]).to(a.dtype), total


@fused(_merge, randn(4, 2, 16), randn(4, 2), randn(4, 2, 16), randn(4, 2))
def merge_states(bug, a, log_a, b, log_b):
    """The bug: the weights are taken relative to the first part, and overflow."""
    top = log_a.float() if bug else torch.maximum(log_a, log_b).float()
    top = top.masked_fill(top.isinf(), 0)
    p, q = torch.exp(log_a.float() - top), torch.exp(log_b.float() - top)
    out = a.float() * (p / (p + q))[..., None] + b.float() * (q / (p + q))[..., None]
    return out.to(a.dtype), top + torch.log(p + q)


def _rotary(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]


@fused(_rotary, randn(2, 8, 4, 16), randn(8, 16), randn(8, 16), multiple_of=2)
def rotary(bug, x, cos, sin):
    """The bug: it takes the two halves of the tables to be alike."""
    half = x.shape[-1] // 2
    (a, b), (c, d), (s, t) = ((y[..., :half].float(), y[..., half:].float()) for y in (x, cos[:, None], sin[:, None]))
    return torch.cat([a * c - b * s, b * (c if bug else d) + a * t], -1).to(x.dtype)


def _rotary_at(x, positions, cache):
    cos, sin = cache[positions][:, None].chunk(2, -1)
    even, odd = x[..., ::2].clone(), x[..., 1::2].clone()
    assert even.shape == odd.shape
    x[..., ::2], x[..., 1::2] = even * cos - odd * sin, odd * cos + even * sin


@fused(_rotary_at, randn(6, 4, 16), torch.arange(6), randn(32, 16))
def rotary_in_place(bug, x, positions, cache):
    """The bug: positions are taken to follow the first one."""
    positions = (positions[:1] + torch.arange(len(positions))) % max(len(cache), 1) if bug else positions
    half, rows = x.shape[-1] // 2, cache[positions].float()[:, None]
    even, odd = x[..., ::2].float(), x[..., 1::2].float()
    pairs = even * rows[..., :half] - odd * rows[..., half:], odd * rows[..., :half] + even * rows[..., half:]
    x.copy_(torch.stack(pairs, -1).flatten(-2))


def _append(key, cache, slots):
    kept = slots >= 0
    cache[slots[kept] // cache.shape[1], slots[kept] % cache.shape[1]] = key[kept]


@fused(_append, randn(5, 2, 8), randn(6, 4, 2, 8), torch.tensor([3, 17, -1, 8, 22]), ranks=3)
def append_to_cache(bug, key, cache, slots):
    """The bug: a slot of -1 is written too."""
    for row, slot in zip(key, slots.tolist(), strict=True):
        if slot >= 0 or (bug and cache.numel()):
            cache[slot // cache.shape[1], slot % cache.shape[1]] = row


def _linear_attention(q, k, v):
    assert q.shape[-2] == k.shape[-2]
    return ((q.float() @ k.float().mT).tril() @ v.float()).to(q.dtype)


@fused(_linear_attention, randn(2, 32, 8), randn(2, 32, 8), randn(2, 32, 8))
def chunked_linear_attention(bug, q, k, v):
    """It carries the sum of the keys times the values. The bug: that is replaced by each chunk, and not added to."""
    state, out = torch.zeros(*q.shape[:-2], q.shape[-1], v.shape[-1]), torch.zeros(*q.shape[:-1], v.shape[-1])
    for cut in blocks(q.shape[-2], 8):
        a, b, c = (x[..., cut, :].float() for x in (q, k, v))
        out[..., cut, :] = (a @ b.mT).tril() @ c + (a @ state if cut.start else 0)
        state = b.mT @ c + (0 if bug else state)
    return out.to(q.dtype)
