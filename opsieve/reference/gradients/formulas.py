"""Backward ops, written in simpler ones. Each formula's errors cover those of the usual backward kernels."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from opsieve.reference.traced import decompositions
from opsieve.reference.traced.decompositions import LIBRARY
from opsieve.reference.traced.kinds import Kind

aten: Any = torch.ops.aten
own: Any = torch.ops.opsieve

PRIMITIVES: dict[str, tuple[Kind, Callable[..., Tensor]]] = {}
FORMULAS = dict(decompositions.FORMULAS)
del FORMULAS["_euclidean_dist"]  # its backward pass divides by a distance that a matrix product gave

formula = functools.partial(decompositions.formula, table=FORMULAS)


def _primitive(schema: str, kind: Kind, function: Callable[..., Tensor]) -> None:
    name = LIBRARY.define(f"{schema} -> Tensor")
    LIBRARY.impl(name, function, "CompositeExplicitAutograd")
    PRIMITIVES[name] = kind, function


def _convolution_gradient(place: int, gradient: Tensor, other: Tensor, shape: list[int], *options: Any) -> Tensor:
    operands = [other, other.new_zeros(shape)] if place else [other.new_zeros(shape), other]
    return aten.convolution_backward(gradient, *operands, None, *options, [not place, bool(place), False])[place]  # type: ignore[no-any-return]


def _first(x: Tensor, *_: Any) -> Tensor:
    return x.clone()


_OPTIONS = "int[] shape, int[] stride, int[] padding, int[] dilation, bool transposed, int[] extra, int groups"
_primitive(f"convolution_input(Tensor g, Tensor w, {_OPTIONS})", Kind.DOT, functools.partial(_convolution_gradient, 0))
_primitive(f"convolution_weight(Tensor g, Tensor x, {_OPTIONS})", Kind.DOT, functools.partial(_convolution_gradient, 1))
# The identity, where a kernel may get x by another sum, of so many terms whose magnitudes add up to `size`.
_primitive("resummed(Tensor x, Tensor size, int terms)", Kind.RESUM, _first)
# The identity, where the gradient of `x` may be dealt out otherwise among equal elements that have one label.
_primitive("tied(Tensor gradient, Tensor x, Tensor labels, bool of_maximum)", Kind.TIE, _first)
_primitive("settled(Tensor mask)", Kind.SETTLED, _first)


def softmax_backward(gradient: Tensor, y: Tensor, dim: int, size: Any = None, terms: int = 0, x: Any = None) -> Tensor:
    """If the gradient is a matrix product, `size` has its magnitudes, and `x` the scores.

    Flash attention then gets the inner sum from the rounded output, with errors that do not cancel against it. That
    sum also lacks the error that y has from the saved logarithm of its total.
    """
    inner = (gradient * y).sum(dim, True)
    if x is not None and x.numel():
        top = torch.where((top := x.amax(dim, True)).abs() < math.inf, top, 0)
        inner = inner * own.shifted(top, top).exp()
    size = gradient.abs() if size is None else size
    count = terms + (y.shape[dim] if y.ndim else 1)
    return y * (gradient - own.resummed(inner, (size * y).sum(dim, True), count))  # type: ignore[no-any-return]


@formula("_softmax_backward_data")
def _softmax_backward(gradient: Tensor, y: Tensor, dim: int, dtype: Any, *product: Any) -> Tensor:
    return softmax_backward(gradient, y, dim, *product)


@formula("_log_softmax_backward_data")
def _log_softmax_backward(gradient: Tensor, y: Tensor, dim: int, dtype: Any) -> Tensor:
    return gradient - y.exp() * gradient.sum(dim, True)


@formula("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(
    gradient: Tensor, q: Tensor, k: Tensor, v: Tensor, *saved: Any, attn_mask: Any = None, scale: Any = None
) -> list[Tensor]:
    group, scale = q.shape[1] // k.shape[1], q.shape[-1] ** -0.5 if scale is None else scale
    k, v = (x.repeat_interleave(group, 1) if group > 1 else x for x in (k, v))
    weights = decompositions.safe_softmax(x := decompositions.scores(q, k, saved[3], attn_mask, scale), -1)
    scores = softmax_backward(gradient @ v.mT, weights, -1, gradient.abs() @ v.abs().mT, v.shape[-1], x) * scale
    shared = scores.mT @ q, weights.mT @ gradient
    return [scores @ k, *(x.unflatten(1, (-1, group)).sum(2) if group > 1 else x for x in shared)]


@formula("convolution_backward")
def _convolution_backward(gradient: Tensor, x: Tensor, weight: Tensor, _: Any, *options: Any) -> list[Tensor]:
    *options, wanted = options  # type: ignore[assignment]
    makers = (
        lambda: own.convolution_input(gradient, weight, x.shape, *options),
        lambda: own.convolution_weight(gradient, x, weight.shape, *options),
        lambda: gradient.sum([0, *range(2, gradient.ndim)]),
    )
    return [make() if is_wanted else None for make, is_wanted in zip(makers, wanted, strict=True)]  # type: ignore[misc, no-untyped-call]


def _norm_backward(gradient: Tensor, normal: Tensor, scale: Tensor, dims: list[int]) -> Tensor:
    """`gradient` is that of the normalized values."""
    return (gradient - gradient.mean(dims, True) - normal * (gradient * normal).mean(dims, True)) * scale


@formula("native_layer_norm_backward")
def _layer_norm_backward(gradient: Tensor, x: Tensor, shape: list[int], mean: Tensor, scale: Tensor, *rest: Any) -> Any:
    weight, _, wanted = rest
    normal, dims = (x - mean) * scale, list(range(-len(shape), 0))
    weighted = gradient if weight is None else gradient * weight
    return [
        _norm_backward(weighted, normal, scale, dims) if wanted[0] else None,
        _over_rows(gradient * normal, shape) if wanted[1] else None,
        _over_rows(gradient, shape) if wanted[2] else None,
    ]


def _over_rows(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x.sum(list(range(x.ndim - len(shape)))) if x.ndim > len(shape) else x.clone()


@formula("native_group_norm_backward")
def _group_norm_backward(gradient: Tensor, x: Tensor, mean: Tensor, scale: Tensor, weight: Any, *rest: Any) -> Any:
    n, channels, area, groups, wanted = rest
    shape, scale = (n, groups, channels // groups, area), scale[..., None, None]
    gradient, normal = gradient.reshape(shape), (x.reshape(shape) - mean[..., None, None]) * scale
    # A kernel sums over each channel before it applies the weight, so what underflows there grows with the weight.
    weighted = gradient if weight is None else own.carried(gradient, 1) * weight.reshape(*shape[1:3], 1)
    return [
        _norm_backward(weighted, normal, scale, [2, 3]).reshape(x.shape) if wanted[0] else None,
        (gradient * normal).sum([0, 3]).reshape(channels) if wanted[1] else None,
        gradient.sum([0, 3]).reshape(channels) if wanted[2] else None,
    ]


@formula("gelu_backward")
def _gelu_backward(gradient: Tensor, x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        root = math.sqrt(2 / math.pi)
        t = torch.tanh(root * (x + 0.044715 * x * x * x))
        return gradient * (0.5 * (1 + t) + 0.5 * x * (1 - t * t) * (root * (1 + 3 * 0.044715 * x * x)))
    density = torch.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    return gradient * (0.5 * (1 + torch.erf(x * math.sqrt(0.5))) + x * density)


def _distance_slopes(gaps: Tensor, p: float, distances: Tensor, gradient: Tensor) -> Tensor:
    """The gradient of each difference. Those that make up one distance lie along the last axis."""
    distances, gradient = distances[..., None], gradient[..., None]
    if p == math.inf:
        sizes = gaps.abs()
        is_greatest = own.settled(sizes == sizes.amax(-1, True))
        labels = torch.arange(distances.numel()).view(distances.shape).expand(gaps.shape)
        shares = torch.where(is_greatest, gradient / is_greatest.sum(-1, True), 0)
        return gaps.sign() * own.tied(shares, sizes, labels, True)  # type: ignore[no-any-return]
    if p in (0, 1):
        return gaps.sign() * gradient if p else torch.zeros_like(gaps)
    slopes = gaps / distances if p == 2 else gaps.sign() * gaps.abs() ** (p - 1) / distances ** (p - 1)
    return torch.where(gaps == 0, 0, slopes * gradient)


@formula("_cdist_backward")
def _distances_backward(gradient: Tensor, a: Tensor, b: Tensor, p: float, distances: Tensor) -> Tensor:
    gaps = a[..., :, None, :] - b[..., None, :, :]
    return (_distance_slopes(gaps, p, distances, gradient) if gaps.numel() else gaps).sum(-2)


@formula("_pdist_backward")
def _pairwise_distances_backward(gradient: Tensor, x: Tensor, p: float, distances: Tensor) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1)
    gaps = x[first] - x[second]
    slopes = _distance_slopes(gaps, p, distances, gradient) if gaps.numel() else gaps
    return torch.zeros_like(x).index_add(0, torch.cat([first, second]), torch.cat([slopes, -slopes]))


def _per_element(gradient: Tensor, x: Tensor, reduction: int) -> Tensor:
    """ATen's reductions are 0 for none, 1 for the mean and 2 for the sum."""
    return gradient / x.numel() if reduction == 1 else gradient


@formula("mse_loss_backward")
def _squared_error_backward(gradient: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return 2 * (x - target) * _per_element(gradient, x, reduction)


@formula("smooth_l1_loss_backward")
def _smooth_l1_backward(gradient: Tensor, x: Tensor, target: Tensor, reduction: int, beta: float) -> Tensor:
    slopes = ((x - target) / beta).clamp(-1, 1) if beta else (x - target).sign()
    return slopes * _per_element(gradient, x, reduction)


@formula("masked_scatter_backward")
def _masked_scatter_backward(gradient: Tensor, mask: Tensor, shape: list[int]) -> Tensor:
    taken = gradient.masked_select(mask)
    return torch.cat([taken, taken.new_zeros(math.prod(shape) - len(taken))]).view(shape)


def _bags(gradient: Tensor, indices: Tensor, offsets: Tensor, padding: int) -> tuple[Tensor, Tensor]:
    """The places in `indices` that count, and the bag of each."""
    bags = torch.bucketize(torch.arange(len(indices)), offsets, right=True) - 1
    places = ((indices != padding) & (bags < len(gradient))).nonzero()[:, 0]
    return places, bags[places]


@formula("_embedding_bag_backward")
def _embedding_bag_backward(gradient: Tensor, indices: Tensor, offsets: Tensor, *rest: Any) -> Tensor:
    _, _, greatest, rows, by_frequency, mode, _, weights = rest[:8]
    padding = rest[8] if rest[8:] else -1
    total, (places, bags) = gradient.new_zeros(rows, gradient.shape[1]), _bags(gradient, indices, offsets, padding)
    sizes = torch.bincount(bags, minlength=len(gradient))
    if mode == 2:
        return total.scatter_add(0, greatest[: len(gradient)][sizes > 0].long(), gradient[sizes > 0])
    terms = gradient[bags] if weights is None else gradient[bags] * weights[places, None]
    terms = terms / sizes[bags, None] if mode else terms
    terms = terms / torch.bincount(indices)[indices[places], None] if by_frequency else terms
    return total.index_add(0, indices[places], terms)


@formula("_embedding_bag_per_sample_weights_backward")
def _bag_weights_backward(gradient: Tensor, table: Tensor, indices: Tensor, offsets: Tensor, *rest: Any) -> Tensor:
    places, bags = _bags(gradient, indices, offsets, [*rest, -1][2])
    return gradient.new_zeros(len(indices)).index_put([places], (gradient[bags] * table[indices[places]]).sum(1))
