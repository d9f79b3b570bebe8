"""Attention: softmax(query @ key.T * scale + mask) @ value."""

import math
from dataclasses import replace

import numpy as np

from opsieve.case import Shape, Tensor
from opsieve.case.dtypes import BOOL, FLOAT32, FLOATS, Array
from opsieve.errors import require
from opsieve.reference.bounds import accuracy
from opsieve.reference.bounds.blends import Blend, Weights, finite_part, opened, with_non_finite
from opsieve.reference.bounds.precision import stored_precision
from opsieve.reference.bounds.real import Real, factor, real
from opsieve.reference.bounds.sums import dot
from opsieve.reference.op import op
from opsieve.reference.ops.linalg import MAX_PRODUCTS
from opsieve.reference.sampler import ANY, Args, Domain, Sampler
from opsieve.reference.shapes import bounded, common_shape, stretch

HEAD_WIDTHS = (16, 32, 40, 64, 80, 96, 128, 256)  # fused kernels are built for each
DECODED = 8  # queries, up to which decoding has kernels of its own
LOG2_E = math.log2(math.e)  # kernels fold this into the scale, to use exp2


def sample_attention(g: Sampler) -> Args:
    dtype = g.dtype()
    *batch, keys, width = g.shape(4, 4, beside=4) if g.flag() else g.shape(2, 5, beside=4)
    repeats = math.prod(extent or 1 for extent in batch)
    if width > HEAD_WIDTHS[0] and g.flag():
        width = g.choice([usual for usual in HEAD_WIDTHS if usual <= width][-3:])
    (queries,) = g.shape(1, 1, beside=repeats * max(2 * keys, 2 * width, keys * width // 32, 1))
    if g.flag() and g.flag():  # self-attention
        queries = keys = min(queries, keys)
    elif g.flag():
        queries, keys = keys, queries
    if queries > DECODED and g.flag() and g.flag():  # a step of decoding: the longer side is the cache of keys
        queries, keys = g.choice((1, 1, 2, 4, DECODED)), max(queries, keys)
    depth = g.shape(1, 1, beside=repeats * max(queries, keys, queries * keys // 4, 1))[0] if g.rarely() else width
    options = g.options(
        scale=lambda: g.scalar(FLOAT32, Domain((-2, 2))) if g.rarely() else g.choice((1.0, 0.5, 0.125, 0.3, None)),
        is_causal=g.flag,
        enable_gqa=lambda: bool(batch) and g.flag(),
    )
    key_batch = value_batch = g.broadcastable(tuple(batch)) if g.rarely() else tuple(batch)
    if options.get("enable_gqa"):
        heads = batch[-1] or 1
        shared = g.choice([n for n in range(1, min(heads, 64) + 1) if heads % n == 0])
        key_batch = (*key_batch[:-1], shared)
        value_batch = (*key_batch[:-1], heads if g.rarely() else shared)

    def seen(shape: Shape) -> Tensor:
        if g.flag() or shape[-1] < 2:
            return g.tensor(shape, BOOL)
        # Padding at either end, or a sliding window: whole blocks of keys are then hidden.
        start = g.integer(0, shape[-1] - 1) if g.flag() else shape[-1] * g.integer(0, 3) // 4
        places = np.arange(shape[-1]) - start - np.arange(shape[-2])[:, None] * g.flag()
        return g.holding(np.broadcast_to((places >= 0) & (places < g.integer(1, shape[-1] - start)), shape))

    def mask() -> object:
        shape: Shape = (*batch, queries, keys)
        shape = g.broadcastable(shape)
        shape = (1,) * (2 - len(shape)) + shape
        if g.flag():
            return seen(shape)
        kind = g.choice(g.allowed((dtype, FLOAT32))) if g.rarely() else dtype
        if g.flag():
            return g.tensor(shape, kind)
        return g.holding(np.where(seen(shape).array, 0, -np.inf).astype(kind))

    # Large scores turn softmax into a choice of one key, which tests little else.
    domain = ANY if g.rarely() else Domain((-2, 2))
    return {
        "query": g.tensor((*batch, queries, width), dtype, domain),
        "key": g.tensor((*key_batch, keys, width), dtype, domain),
        "value": g.tensor((*value_batch, keys, depth), dtype),
        **({} if options.get("is_causal") else g.options(attn_mask=mask)),
        **options,
    }


@op(sample_attention, dtypes=FLOATS, aten=[], auxiliary=["attn_mask"], shaped=["query", "key", "value"], home="F")
def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Blend:
    """A query that sees no key gives zeros."""
    dtype = query.dtype
    require(dtype in FLOATS and dtype == key.dtype == value.dtype, "query, key and value must have one float dtype")
    require(dropout_p == 0, "dropout is random")
    require(min(query.ndim, key.ndim, value.ndim) >= 2 + enable_gqa, "an operand has too few axes")
    if enable_gqa:
        key, value = per_head(key, query.shape[-3]), per_head(value, query.shape[-3])
    (queries, width), (keys, depth) = query.shape[-2:], value.shape[-2:]
    require(key.shape[-2:] == (keys, width), "key must be as wide as query and as long as value")
    shape = bounded((*common_shape(query.shape[:-2], key.shape[:-2]), queries, keys))
    batch = bounded((*common_shape(shape[:-2], value.shape[:-2]), queries, depth))[:-2]
    require(math.prod(batch) * queries * keys * max(width, depth) <= MAX_PRODUCTS, "the call is too large to judge")
    require(attn_mask is None or not is_causal, "is_causal excludes attn_mask")
    if attn_mask is not None:
        require(attn_mask.dtype in (BOOL, FLOAT32, dtype), "attn_mask must be bool, float32 or of query's dtype")
        require(attn_mask.ndim >= 2, "attn_mask needs two axes")
        attn_mask = stretch(attn_mask, shape)

    scores = masked_scores(query, key, attn_mask, is_causal, scale)
    p, v = _probabilities(scores), real(value, dtype)
    finite = finite_part(v)
    output = dot(np.matmul, p, finite, keys)
    if keys * abs(finite.value).max(initial=0) > v.work.largest / 2:  # a kernel may sum first and divide last
        output = opened(output, (scores.high > -np.inf) @ abs(finite.value) * (1 + keys * v.work.unit) > v.work.largest)
    # NaN spreads over its row, and so does an infinite score, from which the maximum is subtracted.
    may = (scores.nan | (scores.high * LOG2_E > v.work.largest)).any(-1, keepdims=True)
    must = ~(scores.low < np.inf).all(-1, keepdims=True)
    output = replace(output.map(lambda end: np.where(must, np.nan, end)), nan=output.nan | may)
    weights = Weights(p.value, p.low, p.high, np.ones(shape, BOOL))
    return with_non_finite(output, lambda w, x: w[0] @ x, [weights], v.value)


def masked_scores(query: Array, key: Array, mask: Array | None, is_causal: bool, scale: float | None) -> Real:
    scores = _scores(real(query, query.dtype), real(key.swapaxes(-1, -2), key.dtype), scale)
    if is_causal:
        mask = np.tri(query.shape[-2], key.shape[-2], dtype=BOOL)
    return scores if mask is None else _masked(scores, mask)


def per_head(shared: Array, heads: int) -> Array:
    """Consecutive heads of the query share a key and a value."""
    require(shared.shape[-3] and heads % shared.shape[-3] == 0, "the heads of key and value must divide query's")
    bounded((*shared.shape[:-3], heads, *shared.shape[-2:]))
    return np.repeat(shared, heads // shared.shape[-3], -3)


def _scores(q: Real, k: Real, scale: float | None) -> Real:
    """The scale may be applied to the product, to either operand, or as its square root to both.

    The operands of this product, like those of the second, may be rounded to the inputs' dtype.
    """
    work, stored, width = q.work, stored_precision(q.dtype), q.value.shape[-1]
    by = q.constant(width or 1).rsqrt() if scale is None else factor(scale, q.dtype)
    least, most = sorted((abs(by.value), np.sqrt(abs(by.value))))
    underflow = stored.tiny / least if least else 0

    def scaled_and_stored(x: Real) -> Real:
        # The factor is rounded, and so is the product, once in each format.
        return x.widened(lambda v: (abs(v) * (2 * work.unit + stored.unit) + underflow) * (v != 0))

    scores = dot(np.matmul, scaled_and_stored(q), scaled_and_stored(k), width) * by
    a, b = abs(finite_part(q).value), abs(finite_part(k).value)
    room = 1 / (most * LOG2_E * (1 + 2 * stored.unit))
    overflows = (a @ b > work.largest * room) | (a > stored.largest * room).any(-1, keepdims=True)
    return opened(scores, overflows | (b > stored.largest * room).any(-2, keepdims=True))


def _masked(scores: Real, mask: Array) -> Real:
    """A kernel may add -inf to a hidden score, which keeps a NaN, or never look at that score."""
    bias = real(np.where(mask, 0, -np.inf) if mask.dtype == BOOL else mask, scores.dtype)
    total = scores + bias
    return replace(total.map(lambda v: np.where(bias.high == -np.inf, -np.inf, v)), nan=total.nan)


def _probabilities(scores: Real) -> Real:
    """The softmax of those values of the scores that keep it finite, as the second product may get it."""
    work, stored = scores.work, stored_precision(scores.dtype)
    # Changing the base and subtracting a maximum act as errors in the scores, as does a fast exp's
    # error that grows with its argument.
    scores = scores.widened(lambda v: abs(v) * (3 if work.accuracy == "strict" else 7) * work.unit)
    value, low, high = (
        np.where(np.isnan(v), -np.inf, np.minimum(v, work.largest)) for v in (scores.value, scores.low, scores.high)
    )
    low = np.where(low * LOG2_E < -work.largest, -np.inf, low)
    seen = high > -np.inf
    cap = np.log(np.finfo(work.wide).max / 2**32)

    def weights(v: Array, peak_of: Array) -> Array:
        peak = peak_of.max(-1, keepdims=True, initial=-np.inf)
        return np.where(v > -np.inf, np.exp(np.minimum(v - peak, cap)), 0)

    def share(own: Array, rivals: Array) -> Array:
        others = np.zeros_like(rivals)  # the total less one's own term would cancel
        others[..., 1:] += np.cumsum(rivals[..., :-1], -1)
        others[..., :-1] += np.cumsum(rivals[..., :0:-1], -1)[..., ::-1]
        return np.where(own > 0, own / (own + others), 0)

    ideal, light, heavy = weights(value, value), weights(low, low), weights(high, low)
    p = scores.within(share(ideal, ideal), share(light, heavy), share(heavy, light), False)
    # A weight is an exponential, which a running maximum may rescale by another for each further key.
    # It is added to the total, and perhaps stored first. All this holds above and below the division.
    count = seen.sum(-1, keepdims=True)
    each = count * (2 * accuracy.ulps("exp", work.sums) + 2) * work.sums.unit + stored.unit * (count > 1)
    growth = np.expm1(2 * each + (2 * accuracy.ulps("divide", work) + 1) * work.unit)
    p = p.widened(lambda v: (v * growth + (1 + v * count) * stored.tiny + count * work.tiny) * seen)
    return p.map(lambda v: np.maximum(v, 0))
