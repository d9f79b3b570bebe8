import math

import numpy as np

from tests.oracle.variants import correct, faulty


def _rows(input, shape):
    count = math.prod(input.shape[: input.ndim - len(shape)])
    return input.astype(np.float64 if input.dtype == np.float64 else np.float32).reshape(count, math.prod(shape))


def _finished(y, input, weight=None, bias=None):
    y = y.reshape(input.shape)
    if weight is not None:
        y = y * weight.astype(y.dtype)
    return (y if bias is None else y + bias.astype(y.dtype)).astype(input.dtype)


def _mean(x):
    return x.sum(1, keepdims=True) / x.shape[1]


@correct("layer_norm")
def welford(input, normalized_shape, eps=1e-5, **parameters):
    """Lanes that each take every so many elements, merged one after another."""
    x = _rows(input, normalized_shape)
    lanes = max(1, math.isqrt(x.shape[1]) // 2)
    means, sums = np.zeros((2, len(x), lanes), x.dtype)
    for step, start in enumerate(range(0, x.shape[1], lanes), 1):
        chunk = x[:, start : start + lanes]
        live = np.s_[:, : chunk.shape[1]]
        delta = chunk - means[live]
        means[live] += delta / step
        sums[live] += delta * (chunk - means[live])
    counts = [len(range(lane, x.shape[1], lanes)) for lane in range(lanes)]
    mean, squares, count = means[:, :1], sums[:, :1], counts[0]
    for lane in range(1, lanes):
        delta, share = means[:, [lane]] - mean, counts[lane] / (count + counts[lane])
        mean, squares = mean + delta * share, squares + sums[:, [lane]] + delta * delta * count * share
        count += counts[lane]
    return _finished((x - mean) / np.sqrt(squares / count + eps), input, **parameters)


@correct("layer_norm")
def two_passes(input, normalized_shape, eps=1e-5, **parameters):
    x = _rows(input, normalized_shape)
    centred = x - _mean(x)
    return _finished(centred * (1 / np.sqrt(_mean(centred * centred) + eps)), input, **parameters)


@faulty("layer_norm")
def one_pass_variance(input, normalized_shape, eps=1e-5, **parameters):
    x = _rows(input, normalized_shape)
    variance = np.maximum(_mean(x * x) - _mean(x) ** 2, 0)
    return _finished((x - _mean(x)) / np.sqrt(variance + eps), input, **parameters)


@faulty("layer_norm")
def unbiased_variance(input, normalized_shape, eps=1e-5, **parameters):
    x = _rows(input, normalized_shape)
    centred = x - _mean(x)
    variance = (centred * centred).sum(1, keepdims=True) / max(x.shape[1] - 1, 1)
    return _finished(centred / np.sqrt(variance + eps), input, **parameters)


def _eps(eps, x):
    return float(np.finfo(x.dtype).eps) if eps is None else eps


@correct("rms_norm")
def rounded_before_the_weight(input, normalized_shape, weight=None, eps=None):
    x = _rows(input, normalized_shape)
    y = x * (1 / np.sqrt(_mean(x * x) + _eps(eps, x)))
    return _finished(y.astype(input.dtype).astype(x.dtype), input, weight)


@faulty("rms_norm")
def eps_outside_the_root(input, normalized_shape, weight=None, eps=None):
    x = _rows(input, normalized_shape)
    return _finished(x / (np.sqrt(_mean(x * x)) + _eps(eps, x)), input, weight)


@faulty("rms_norm")
def accumulated_in_16_bits(input, normalized_shape, weight=None, eps=None):
    x = _rows(input, normalized_shape)
    total = np.cumsum((x * x).astype(input.dtype), 1, dtype=input.dtype)[:, -1:].astype(x.dtype)
    return _finished(x / np.sqrt(total / x.shape[1] + _eps(eps, x)), input, weight)
