"""Backward kernels on NumPy. Each is right unless told to make its mistake."""

import math
from functools import partial

import numpy as np
from scipy.special import erfc

from tests.oracle.variants import correct, faulty


def _declared(op, mistake):
    """Declares the kernel both ways, so that a catch is known to be of the mistake."""

    def declare(kernel):
        for declarer, name, errs in ((correct, "plain", False), (faulty, mistake, True)):
            variant = partial(np.errstate(all="ignore")(kernel), errs)
            variant.__name__ = name
            declarer(op)(variant)

    return declare


def _wide(x):
    return x.astype(np.float64 if x.dtype == np.float64 else np.float32)


def _pair(size):
    return np.broadcast_to(size, 2).tolist()


@_declared("adaptive_avg_pool2d_backward", "windows_that_never_overlap")
def _adaptive(errs, grad_output, input):
    def spread(x, extent):
        out, size = np.zeros((*x.shape[:-1], extent), x.dtype), x.shape[-1]
        for place in range(size):
            start = place * extent // size
            end = max((place + 1) * extent // size, start + 1) if errs else -(-(place + 1) * extent // size)
            out[..., start:end] += x[..., place, None] / (end - start)
        return out.swapaxes(-1, -2)

    grad = grad_output.astype(np.longdouble)
    return spread(spread(grad, input.shape[-1]), input.shape[-2]).astype(np.float64).astype(input.dtype)


@_declared("avg_pool2d_backward", "overhang_counted")
def _average(errs, grad_output, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override):
    places, sizes = [], []
    for axis, k, s, p in zip((-2, -1), _pair(kernel_size), _pair(stride or kernel_size), _pair(padding), strict=True):
        extent, along = input.shape[axis], np.arange(grad_output.shape[axis])[:, None] * s - p + np.arange(k)
        inside = (along >= 0) & (along < extent)
        places.append((np.nonzero(inside)[0], along[inside]))
        sizes.append((((along < extent + p) | errs) if count_include_pad else inside).sum(1))
    shares, out = _wide(grad_output), _wide(np.zeros_like(input))
    shares /= divisor_override or np.outer(*sizes)
    (rows, ys), (columns, xs) = places
    np.add.at(out, (..., ys[:, None], xs), shares[..., rows[:, None], columns])
    return out.astype(input.dtype)


@_declared("max_pool2d_with_indices_backward", "shared_maximum_overwritten")
def _maximum(errs, grad_output, input, kernel_size, stride, padding, dilation, ceil_mode, indices):
    planes, area = np.arange(math.prod(input.shape[:-2])), math.prod(input.shape[-2:])
    targets, out = planes.reshape(*input.shape[:-2], 1, 1) * area + indices, _wide(np.zeros(input.size, input.dtype))
    (np.put if errs else np.add.at)(out, targets, _wide(grad_output))
    return out.reshape(input.shape).astype(input.dtype)


@_declared("convolution_backward", "weight_from_the_first_image_alone")
def _convolution(errs, grad_output, input, weight, _, stride, padding, dilation, transposed, __, groups, output_mask):
    def grouped(x):
        return _wide(x).reshape(len(x), groups, x.shape[1] // groups, *x.shape[2:])

    rank, filters = input.ndim - 2, _wide(weight).reshape(groups, -1, *weight.shape[1:])
    image, pooled = map(grouped, (grad_output, input) if transposed else (input, grad_output))
    of_input, of_weight = np.zeros_like(pooled if transposed else image), np.zeros_like(filters)
    sizes = [np.broadcast_to(size, rank) for size in (stride, padding, dilation)]
    for tap in np.ndindex(weight.shape[2:]):
        reads = [np.arange(n) * s + k * d - p for n, k, s, p, d in zip(pooled.shape[3:], tap, *sizes, strict=True)]
        kept = [(along >= 0) & (along < n) for along, n in zip(reads, image.shape[3:], strict=True)]
        windows, read = (..., *np.ix_(*kept)), (..., *np.ix_(*map(np.compress, kept, reads)))
        x, y, w = image[read], pooled[windows], filters[(..., *tap)]
        if transposed:
            of_input[windows] += np.einsum("ngi...,goi->ngo...", x, w)
        else:
            of_input[read] += np.einsum("ngo...,goi->ngi...", y, w)
        x, y = (each.reshape(*each.shape[:3], math.prod(each.shape[3:]))[: 1 if errs else None] for each in (x, y))
        of_weight[(..., *tap)] = np.einsum("ngip,ngop->goi", x, y)
    of_bias = _wide(grad_output).sum((0, *range(2, input.ndim)))
    gradients = of_input.reshape(input.shape), of_weight.reshape(weight.shape), of_bias
    return tuple(each.astype(input.dtype) for each, is_wanted in zip(gradients, output_mask, strict=True) if is_wanted)


@_declared("embedding_dense_backward", "first_row_never_padding")
def _embedding(errs, grad_output, indices, num_weights, padding_idx, scale_grad_by_freq):
    table = _wide(np.zeros((num_weights, grad_output.shape[-1]), grad_output.dtype))
    np.add.at(table, indices, _wide(grad_output))
    if scale_grad_by_freq:
        table /= np.maximum(np.bincount(indices.ravel(), minlength=num_weights), 1)[:, None]
    if padding_idx >= errs:
        table[padding_idx] = 0
    return table.astype(grad_output.dtype)


def _norm(errs, grad_out, input, mean, rstd, weight, view, shape, output_mask):
    grad, count = _wide(grad_out).reshape(view), math.prod(view[2:])
    centre, inverse = (_wide(each).reshape(*view[:2], 1, 1) for each in (mean, rstd))
    y = (_wide(input).reshape(view) - centre) * inverse
    h = grad if weight is None else grad * _wide(weight).reshape(*view[1:3], 1)
    level, slope = (each.sum((2, 3), keepdims=True) / count for each in (grad if errs else h, h * y))
    of_input = ((h - (level + y * slope)) * inverse).reshape(input.shape).astype(input.dtype)
    gradients = of_input, *(each.sum((0, 3)).reshape(shape).astype(mean.dtype) for each in (grad * y, grad))
    return tuple(each for each, is_wanted in zip(gradients, output_mask, strict=True) if is_wanted)


@_declared("native_layer_norm_backward", "mean_without_the_weight")
def _layer_norm(errs, grad_out, input, normalized_shape, mean, rstd, weight, bias, output_mask):
    view = mean.size, 1, math.prod(normalized_shape), 1
    return _norm(errs, grad_out, input, mean, rstd, weight, view, normalized_shape, output_mask)


@_declared("native_group_norm_backward", "mean_without_the_weight")
def _group_norm(errs, grad_out, input, mean, rstd, weight, N, C, HxW, group, output_mask):
    return _norm(errs, grad_out, input, mean, rstd, weight, (N, group, C // group, HxW), C, output_mask)


@_declared("softmax_backward_data", "products_in_16_bits")
def _softmax(errs, grad_output, output, dim, input_dtype):
    products = _wide(grad_output * output) if errs else _wide(grad_output) * _wide(output)
    return np.asarray(products - _wide(output) * products.sum(dim, keepdims=True)).astype(input_dtype)


@_declared("log_softmax_backward_data", "exponentials_in_16_bits")
def _log_softmax(errs, grad_output, output, dim, input_dtype):
    grad, shares = _wide(grad_output), np.exp(output if errs else _wide(output))
    return np.asarray(grad - _wide(shares) * grad.sum(dim, keepdims=True)).astype(input_dtype)


@_declared("gelu_backward", "rounded_coefficient")
def _gelu(errs, grad_output, input, approximate="none"):
    x, scale = _wide(input), math.sqrt(2 / math.pi)
    if approximate == "tanh":
        gate = 1 / (1 + np.exp(-2 * scale * (x + 0.044715 * x**3)))
        slope = gate + 2 * x * gate * (1 - gate) * scale * (1 + (0.134 if errs else 0.134145) * x * x)
    else:
        slope = erfc(-x / math.sqrt(2)) / 2 + x * np.exp(-x * x / 2) * (scale / 2)
    return np.asarray(_wide(grad_output) * slope).astype(input.dtype)
