"""Sums, products, variances, softmaxes and selections, computed unlike torch and unlike the reference."""

import math

import ml_dtypes
import numpy as np

from tests.oracle.variants import correct, faulty

NARROW = ["float32", "float16", "bfloat16"]
FLOATS = [*NARROW, "float64"]


def working(input):
    return input if input.dtype == np.float64 else input.astype(np.float32)


def reduced(along_rows, input, dim, keepdim, dtype=None):
    """Applies a function that removes the last axis, to the elements of each output in working precision."""
    dims = [dim] if isinstance(dim, int) else dim or range(input.ndim)
    over = sorted(d % input.ndim for d in dims) if input.ndim else []
    kept = [d for d in range(input.ndim) if d not in over]
    shape = [input.shape[d] for d in kept]
    rows = input.transpose(kept + over).reshape(math.prod(shape), math.prod(input.shape[d] for d in over))
    result = along_rows(rows if rows.dtype.kind in "iu" else working(rows)).astype(dtype or input.dtype).reshape(shape)
    return np.expand_dims(result, tuple(over)) if keepdim else result


def mapped(along_rows, input, dim):
    """Applies a function that keeps the last axis, along `dim`."""
    if not input.size:
        return input.copy()
    rows = np.moveaxis(np.atleast_1d(working(input)), dim, -1)
    return np.moveaxis(along_rows(rows), -1, dim).astype(input.dtype).reshape(input.shape)


def serial(rows, ufunc=np.add):
    start = np.full((*rows.shape[:-1], 1), ufunc.identity, rows.dtype)
    return ufunc.accumulate(np.concatenate([start, rows], -1), -1, dtype=rows.dtype)[..., -1]


def tree(merge, *parts):
    """Merges neighbours along the last axis until one is left."""
    while (length := parts[0].shape[-1]) > 1:
        even = length - length % 2
        merged = merge([part[..., 0:even:2] for part in parts], [part[..., 1:even:2] for part in parts])
        parts = [np.concatenate([new, part[..., even:]], -1) for new, part in zip(merged, parts, strict=True)]
    return [part[..., 0] for part in parts]


def pairwise(rows, ufunc=np.add):
    return tree(lambda a, b: [ufunc(a[0], b[0])], rows)[0] if rows.size else serial(rows, ufunc)


@correct("sum", dtypes=FLOATS)
def serial_sum(input, dim=None, keepdim=False):
    return reduced(serial, input, dim, keepdim)


@correct("sum", dtypes=FLOATS)
def pairwise_sum(input, dim=None, keepdim=False):
    return reduced(pairwise, input, dim, keepdim)


@correct("sum", dtypes=FLOATS)
def reversed_sum(input, dim=None, keepdim=False):
    return reduced(lambda rows: serial(rows[:, ::-1]), input, dim, keepdim)


@correct("sum", dtypes=NARROW)
def float64_inside(input, dim=None, keepdim=False):
    return reduced(lambda rows: rows.sum(-1, np.float64), input, dim, keepdim)


@faulty("sum", dtypes=["float16", "bfloat16"])
def accumulates_in_16_bits(input, dim=None, keepdim=False):
    return reduced(lambda rows: serial(rows.astype(input.dtype)), input, dim, keepdim)


@faulty("sum", dtypes=["int64"])
def integers_through_float64(input, dim=None, keepdim=False):
    return reduced(lambda rows: rows.sum(-1, np.float64), input, dim, keepdim)


@faulty("sum", dtypes=["float32"])
def drops_the_last_of_a_long_row(input, dim=None, keepdim=False):
    return reduced(lambda rows: pairwise(rows[:, :-1] if rows.shape[1] > 4096 else rows), input, dim, keepdim)


@correct("mean", dtypes=FLOATS)
def times_reciprocal(input, dim=None, keepdim=False):
    return reduced(lambda rows: serial(rows) * (1 / rows.dtype.type(rows.shape[1])), input, dim, keepdim)


@correct("cumsum", dtypes=FLOATS)
def blocked_cumsum(input, dim):
    def scan(rows):
        *batch, length = rows.shape
        padded = np.concatenate([rows, np.zeros((*batch, -length % 4), rows.dtype)], -1)
        blocks = padded.reshape(*batch, -1, 4).cumsum(-1)
        blocks[..., 1:, :] += blocks[..., :-1, -1:].cumsum(-2)
        return blocks.reshape(*batch, -1)[..., :length]

    return mapped(scan, input, dim)


@correct("prod", dtypes=FLOATS)
def reversed_product(input, dim=None, keepdim=False):
    return reduced(lambda rows: serial(rows[:, ::-1], np.multiply), input, dim, keepdim)


@correct("prod", dtypes=FLOATS)
def largest_factors_first(input, dim=None, keepdim=False):
    def product(rows):
        return serial(np.take_along_axis(rows, np.argsort(-abs(rows)), -1), np.multiply)

    return reduced(product, input, dim, keepdim)


@correct("prod", dtypes=FLOATS)
def sorted_pairwise_product(input, dim=None, keepdim=False):
    def product(rows):
        return pairwise(np.take_along_axis(rows, np.argsort(abs(rows)), -1), np.multiply)

    return reduced(product, input, dim, keepdim)


@faulty("prod", dtypes=["float32"])
def drops_the_last_of_many_factors(input, dim=None, keepdim=False):
    return reduced(lambda rows: (rows[:, :-1] if rows.shape[1] > 1024 else rows).prod(-1), input, dim, keepdim)


@correct("cumprod", dtypes=FLOATS)
def doubling_scan(input, dim):
    def scan(rows):
        rows, step = rows.copy(), 1
        while step < rows.shape[-1]:
            rows[..., step:] = rows[..., step:] * rows[..., :-step]
            step *= 2
        return rows

    return mapped(scan, input, dim)


def variance(squares, input, dim, keepdim, correction):
    def along_rows(rows):
        freedom = max(rows.shape[1] - (1 if correction is None else correction), 0)
        return squares(rows) / rows.dtype.type(freedom) if rows.size else np.full(len(rows), np.nan)

    return reduced(along_rows, input, dim, keepdim)


def _add_difference(a, b):
    (n, mean, squares), (m, other, more) = a, b
    delta = other - mean
    return n + m, mean + delta * (m / (n + m)), squares + more + delta * delta * n * m / (n + m)


def _weigh_means(a, b):
    (n, mean, squares), (m, other, more) = a, b
    share, delta = 1 / (n + m), other - mean
    return n + m, n * share * mean + m * share * other, squares + more + delta * delta * n * (m * share)


def _welford(rows):
    """Up to 32 elements go to each lane in turn, and the lanes are merged."""
    lanes = -(-rows.shape[1] // 32)
    count, mean, squares = np.zeros((3, len(rows), lanes), rows.dtype)
    for start in range(0, rows.shape[1], lanes):
        x = rows[:, start : start + lanes]
        live = np.s_[:, : x.shape[1]]
        count[live] += 1
        delta = x - mean[live]
        mean[live] += delta / count[live]
        squares[live] += delta * (x - mean[live])
    return tree(_add_difference, count, mean, squares)[2]


def _two_pass(rows):
    return serial(np.square(rows - serial(rows)[:, None] * (1 / rows.dtype.type(rows.shape[1]))))


@correct("var", dtypes=FLOATS)
def welford(input, dim=None, keepdim=False, correction=1):
    return variance(_welford, input, dim, keepdim, correction)


@correct("var", dtypes=FLOATS)
def merged_weighted_means(input, dim=None, keepdim=False, correction=1):
    def squares(rows):
        return tree(_weigh_means, np.ones_like(rows), rows, rows - rows)[2]

    return variance(squares, input, dim, keepdim, correction)


@correct("var", dtypes=FLOATS)
def two_pass(input, dim=None, keepdim=False, correction=1):
    return variance(_two_pass, input, dim, keepdim, correction)


@correct("std", dtypes=["float32", "float64"])
def root_of_welford(input, dim=None, keepdim=False, correction=1):
    return np.asarray(np.sqrt(welford(input, dim, keepdim, correction)))


@faulty("var", dtypes=["float32"])
def one_pass(input, dim=None, keepdim=False, correction=1):
    def squares(rows):
        if not (abs(rows) < 1e15).all():  # so that it is caught for cancelling, and not for overflowing
            return _two_pass(rows)
        return np.maximum((rows * rows).mean(-1) - rows.mean(-1) ** 2, 0) * rows.shape[1]

    return variance(squares, input, dim, keepdim, correction)


def _online(rows):
    """The maximum and the sum of exponentials below it, rescaling at each merge."""

    def merge(a, b):
        top = np.maximum(a[0], b[0])
        scales = [np.where(part[0] == top, 1, np.exp(part[0] - top)) for part in (a, b)]
        return top, a[1] * scales[0] + b[1] * scales[1]

    lanes = -(-rows.shape[-1] // 16)
    top, total = rows[..., :lanes].copy(), np.ones_like(rows[..., :lanes])
    for start in range(lanes, rows.shape[-1], lanes):
        x = rows[..., start : start + lanes]
        live = np.s_[..., : x.shape[-1]]
        top[live], total[live] = merge((top[live], total[live]), (x, 1))
    return [part[..., None] for part in tree(merge, top, total)]


@correct("softmax", dtypes=FLOATS)
def online_softmax(input, dim):
    def normalize(rows):
        top, total = _online(rows)
        return np.exp(rows - top) * np.where(np.isinf(top), np.nan, 1 / total)

    return mapped(normalize, input, dim)


@correct("log_softmax", dtypes=FLOATS)
def online_log_softmax(input, dim):
    def normalize(rows):
        top, total = _online(rows)
        return rows - top - np.where(np.isinf(top), np.nan, np.log(total))

    return mapped(normalize, input, dim)


@correct("logsumexp", dtypes=FLOATS)
def online_logsumexp(input, dim, keepdim=False):
    def along_rows(rows):
        if not rows.size:
            return np.full(len(rows), -np.inf)
        top, total = _online(rows)
        return top + np.log(total)

    return reduced(along_rows, input, dim, keepdim)


@faulty("softmax", dtypes=["float32"])
def without_subtracting_the_maximum(input, dim):
    def normalize(rows):
        weights = np.exp(rows if np.isfinite(rows).all() else rows - rows.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    return mapped(normalize, input, dim)


@faulty("amax", dtypes=["float32"])
def starts_from_zero(input, dim=(), keepdim=False):
    return reduced(lambda rows: rows.max(-1, initial=0), input, dim, keepdim)


@faulty("argmax", dtypes=["float32"])
def takes_the_last_tie(input, dim=None, keepdim=False):
    return reduced(lambda rows: rows.shape[1] - 1 - rows[:, ::-1].argmax(-1), input, dim, keepdim, np.int64)


def _ranked_with_ties_reversed(input, dim, descending):
    keys = np.atleast_1d(input.astype(np.float32) if input.dtype == ml_dtypes.bfloat16 else input)
    if descending:
        return np.flip(np.argsort(keys, dim, kind="stable"), dim)
    return keys.shape[dim] - 1 - np.argsort(np.flip(keys, dim), dim, kind="stable")


def _taken(input, order, dim):
    return (np.take_along_axis(input, order, dim), order) if input.ndim else (input.copy(), order.reshape(()))


@correct("sort")
def sort_with_ties_reversed(input, dim=-1, descending=False):
    return _taken(input, _ranked_with_ties_reversed(input, dim, descending), dim)


@correct("topk")
def topk_with_ties_reversed(input, k, dim=-1, largest=True, sorted=True):
    order = _ranked_with_ties_reversed(input, dim, largest).take(np.arange(k), dim)
    return _taken(input, order if sorted else np.flip(order, dim), dim)


@correct("median", dtypes=["float32", "int32"])
def median_with_ties_reversed(input, dim=None, keepdim=False):
    def position(rows):
        order = _ranked_with_ties_reversed(rows, -1, False)
        return np.where(np.isnan(rows).any(-1), order[:, -1], order[:, (rows.shape[1] - 1) // 2])

    def value(rows):
        return rows[np.arange(len(rows)), position(rows)] if rows.shape[1] else np.array([np.nan])

    values = reduced(value, input, dim, keepdim)
    return values if dim is None else (values, reduced(position, input, dim, keepdim, np.int64))


@correct("cdist", dtypes=["float32"])
def distances_in_float64(x1, x2, p=2.0, compute_mode=None):
    gaps = abs(x1[..., :, None, :].astype(np.float64) - x2[..., None, :, :])
    if p in (0, math.inf):
        return (gaps.max(-1, initial=0) if p else np.ceil(gaps).clip(max=1).sum(-1)).astype(np.float32)
    return ((gaps**p).sum(-1) ** (1 / p)).astype(np.float32)
