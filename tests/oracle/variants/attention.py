import math

import numpy as np

from tests.oracle.variants import correct, faulty

OP = "scaled_dot_product_attention"


def _wide(x):
    return x.astype(np.float64 if x.dtype == np.float64 else np.float32)


def _parts(query, key, value, attn_mask=None, is_causal=False, scale=None, enable_gqa=False):
    """Keys and values for every head, the bias to add to the scores, and the scale."""
    if enable_gqa:
        heads = query.shape[-3]
        key, value = (x[..., np.arange(heads) * x.shape[-3] // max(heads, 1), :, :] for x in (key, value))
    rows, columns = np.arange(query.shape[-2])[:, None], np.arange(key.shape[-2])
    if attn_mask is None:
        attn_mask = (columns <= rows) | (not is_causal)
    bias = np.where(attn_mask, 0, -np.inf) if attn_mask.dtype == bool else attn_mask
    bias = np.broadcast_to(bias, (*bias.shape[:-2], len(rows), len(columns))).astype(_wide(query).dtype)
    return (
        _wide(key).swapaxes(-1, -2),
        _wide(value),
        bias,
        query.shape[-1] ** -0.5 if scale is None and query.shape[-1] else 1.0 if scale is None else scale,
    )


def _softmax(scores):
    peak = scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - peak)
    return np.where(peak == -np.inf, 0, weights / weights.sum(-1, keepdims=True))


def _plain(query, key, value, **options):
    k, v, bias, scale = _parts(query, key, value, **options)
    return (_softmax(_wide(query) @ k * scale + bias) @ v).astype(query.dtype)


@correct(OP)
def tiled_online_with_16_bit_probabilities(query, key, value, **options):
    k, v, bias, scale = _parts(query, key, value, **options)
    scores = (_wide(query) @ k * scale + bias) * math.log2(math.e)
    peak = np.full((*scores.shape[:-1], 1), -np.inf, scores.dtype)
    total, output = np.zeros_like(peak), scores[..., :0] @ v[..., :0, :]
    tile = max(2, scores.shape[-1] // 16)
    for start in range(0, scores.shape[-1], tile):
        block = scores[..., start : start + tile]
        raised = np.maximum(peak, block.max(-1, keepdims=True))
        shift = np.where(raised == -np.inf, 0, raised)
        weights, rescale = np.exp2(block - shift), np.exp2(peak - shift)
        total = total * rescale + weights.sum(-1, keepdims=True)
        output = output * rescale + _wide(weights.astype(query.dtype)) @ v[..., start : start + tile, :]
        peak = raised
    return (output * (1 / np.where(total == 0, 1, total))).astype(query.dtype)


@correct(OP)
def float64_inside(query, key, value, **options):
    return _plain(*(x.astype(np.float64) for x in (query, key, value)), **options).astype(query.dtype)


@correct(OP)
def query_scaled_first(query, key, value, **options):
    k, v, bias, scale = _parts(query, key, value, **options)
    scaled = _wide((_wide(query) * scale).astype(query.dtype))
    return (_wide(_softmax(scaled @ k + bias).astype(query.dtype)) @ v).astype(query.dtype)


@faulty(OP)
def causal_from_bottom_right(query, key, value, is_causal=False, **options):
    if is_causal:
        queries, keys = query.shape[-2], key.shape[-2]
        options["attn_mask"] = np.tri(queries, keys, keys - queries, dtype=bool)
    return _plain(query, key, value, **options)


@faulty(OP)
def grouped_heads_tiled(query, key, value, enable_gqa=False, **options):
    if enable_gqa:
        key, value = (x[..., np.arange(query.shape[-3]) % x.shape[-3], :, :] for x in (key, value))
    return _plain(query, key, value, **options)


@faulty(OP)
def maximum_not_subtracted(query, key, value, **options):
    k, v, bias, scale = _parts(query, key, value, **options)
    weights = np.exp(_wide(query) @ k * scale + bias)
    total = weights.sum(-1, keepdims=True)
    return (weights / np.where(total == 0, 1, total) @ v).astype(query.dtype)
