"""Composite ops, written in simpler ones. Each formula is one whose errors cover those of the usual algorithms.

They get the op's ATen arguments, with 16-bit floats widened. An op that is not here takes torch's own decomposition.
A formula returns NotImplemented for a call that has a rule as it stands.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._decomp import decomposition_table

F = TypeVar("F", bound=Callable[..., Any])

FORMULAS: dict[str, Callable[..., Any]] = {}

LIBRARY: Any = torch.library.Library("opsieve", "FRAGMENT")  # type: ignore[no-untyped-call]
# The identity, where a kernel may round the value once for each of so many terms.
LIBRARY.define("carried(Tensor x, int terms) -> Tensor")
LIBRARY.impl("carried", lambda x, terms: x.clone(), "CompositeExplicitAutograd")
# The scores of a softmax less their greatest, which cancels better than a difference of any two numbers.
LIBRARY.define("shifted(Tensor x, Tensor top) -> Tensor")
LIBRARY.impl("shifted", torch.sub, "CompositeExplicitAutograd")


def formula(*names: str, table: dict[str, Callable[..., Any]] = FORMULAS) -> Callable[[F], F]:
    def register(function: F) -> F:
        table.update(dict.fromkeys(names, function))
        return function

    return register


def _count(x: Tensor, reduced: Tensor) -> int:
    return x.numel() // max(reduced.numel(), 1)


def _number(x: Any) -> Any:
    """torch subtracts nothing from a bool."""
    return x.long() if isinstance(x, Tensor) and x.dtype == torch.bool else x


def _real(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.double()


@formula("add")
def _add(a: Any, b: Any, alpha: float = 1) -> Any:
    return NotImplemented if alpha == 1 else a + b * alpha


@formula("sub")
def _sub(a: Any, b: Any, alpha: float = 1) -> Any:
    return NotImplemented if alpha == 1 else a - b * alpha


@formula("rsub")
def _rsub(a: Tensor, b: Any, alpha: float = 1) -> Any:
    return -(a if alpha == 1 else a * alpha) + b


@formula("div")
def _div(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    return NotImplemented if not rounding_mode else _floored(a, b) if rounding_mode == "floor" else torch.trunc(a / b)


def _floored(a: Any, b: Any) -> Tensor:
    """A negative quotient is below zero even where it is too small for a float."""
    quotient = a / b
    return torch.where((quotient == 0) & quotient.signbit() & (a != 0), -1.0, quotient.floor())


@formula("pow")
def _pow(x: Any, exponent: Any) -> Any:
    if isinstance(exponent, Tensor) or exponent not in (2, 3, 0.5, -0.5, -1):
        return NotImplemented
    return x * x if exponent == 2 else x * x * x if exponent == 3 else 1 / x if exponent == -1 else _root(x, exponent)


def _root(x: Tensor, exponent: float) -> Tensor:
    return x.sqrt() if exponent > 0 else x.rsqrt()


FORMULAS.update(
    floor_divide=_floored,
    remainder=lambda a, b: _number(a) - b * torch.floor(a / b),
    fmod=lambda a, b: _number(a) - b * torch.trunc(a / b),
    reciprocal=lambda x: torch.div(torch.ones(()), x),
    exp2=lambda x: torch.exp(x * math.log(2)),
    sgn=torch.sign,
    copysign=lambda a, b: torch.where(torch.signbit(torch.as_tensor(b)) != torch.signbit(a), -_real(a), _real(a)),
    round=lambda x, decimals=0: torch.round(x * 10.0**decimals) / 10.0**decimals if decimals else NotImplemented,
    logical_not=lambda x: x == 0,
    logical_and=lambda a, b: (a != 0) & (b != 0),
    logical_or=lambda a, b: (a != 0) | (b != 0),
    logical_xor=lambda a, b: (a != 0) ^ (b != 0),
    any=lambda x, *dim: (x != 0).any(*dim),
    all=lambda x, *dim: (x != 0).all(*dim),
    silu=lambda x: x * torch.sigmoid(x),
    leaky_relu=lambda x, slope=0.01: torch.relu(x) + slope * x.clamp(max=0),
    lerp=lambda a, b, weight: a + weight * (b - a),
    addcmul=lambda x, a, b, value=1: x + value * (a * b),
    addcdiv=lambda x, a, b, value=1: x + value * (a / b),
    mv=lambda a, b: torch.mm(a, b[:, None])[:, 0],
    dot=lambda a, b: torch.mm(a[None], b[:, None])[0, 0],
    trace=lambda x: x.diagonal().sum(),
)


@formula("_cdist_forward", "_euclidean_dist")
def _distances(a: Tensor, b: Tensor, p: float = 2, mode: int | None = None) -> Tensor:
    return _norm(a[..., :, None, :] - b[..., None, :, :], p, [-1])


@formula("_pdist_forward")
def _pairwise_distances(x: Tensor, p: float = 2) -> Tensor:
    return _distances(x, x, p)[tuple(torch.triu_indices(len(x), len(x), 1))]


@formula("linalg_vector_norm", "norm")
def _norm(x: Tensor, order: Any = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    order, dim = 2 if order is None else order, dim or None
    if abs(order) == math.inf and x.numel():
        return (torch.amax if order > 0 else torch.amin)(x.abs(), dim or (), keepdim)
    if order in (0, 1) or abs(order) == math.inf:
        return (x.abs() if order else (x != 0).to(x.dtype)).sum(dim, keepdim)
    return ((x if order == 2 else x.abs()) ** order).sum(dim, keepdim) ** (1 / order)  # type: ignore[no-any-return]


@formula("gelu")
def _gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + torch.erf(x * math.sqrt(0.5)))


@formula("addmm", "baddbmm", "addmv")
def _product_plus(plus: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    product = a @ b if alpha == 1 else alpha * (a @ b)
    return _with_bias(product, plus if beta == 1 else beta * plus, a.shape[-1]) if beta else product


@formula("_scaled_mm")
def _scaled_product(a: Tensor, b: Tensor, left: Tensor, right: Tensor, bias: Any = None, *_: Any, **__: Any) -> Tensor:
    product = a @ b * left * right
    return product if bias is None else _with_bias(product, bias, a.shape[-1])


@formula("convolution")
def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Any:
    if bias is None:
        return NotImplemented
    product = torch.ops.aten.convolution(x, weight, None, *options)
    return _with_bias(product, bias.view(-1, *[1] * (x.ndim - 2)), weight.numel() // max(len(bias), 1))


def _with_bias(product: Tensor, bias: Tensor, terms: int) -> Tensor:
    """A kernel may start its sum from the bias, which is then rounded again with each term."""
    return product + torch.ops.opsieve.carried(bias.expand(product.shape), terms)  # type: ignore[no-any-return]


@formula("mean")
def _mean(x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    total = (x if x.is_floating_point() else x.to(dtype)).sum(dim, keepdim)
    return total / _count(x, total)


@formula("var_mean")
def _moments(x: Tensor, dim: Any = None, correction: Any = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    mean = _mean(x, dim, True)
    # Welford's method takes each deviation from another running mean, and each of those has an error of its own.
    deviations = x - torch.ops.opsieve.carried(mean.expand(x.shape), math.isqrt(_count(x, mean)))
    squares = (deviations * deviations).sum(dim, keepdim)
    return squares / max(_count(x, mean) - (1 if correction is None else correction), 0), mean.view(squares.shape)


FORMULAS.update(
    var=lambda *args, **kwargs: _moments(*args, **kwargs)[0],
    std=lambda *args, **kwargs: _moments(*args, **kwargs)[0].sqrt(),
)


def _normalized(x: Tensor, dims: Sequence[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    variance, mean = _moments(x, dims, 0, True)
    scale = torch.rsqrt(variance + eps)
    return (x - mean) * scale, mean, scale


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Sequence[int]) -> Tensor:
    x = x if weight is None else x * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


@formula("native_layer_norm")
def _layer_norm(x: Tensor, shape: list[int], weight: Tensor | None, bias: Tensor | None, eps: float) -> Any:
    y, *statistics = _normalized(x, list(range(-len(shape), 0)), eps)
    return _affine(y, weight, bias, shape), *statistics


@formula("native_group_norm")
def _group_norm(x: Tensor, weight: Any, bias: Any, n: int, channels: int, area: int, groups: int, eps: float) -> Any:
    y, mean, scale = _normalized(x.reshape(n, groups, channels // groups * area), [-1], eps)
    return _affine(y.reshape(x.shape), weight, bias, [-1, *[1] * (x.ndim - 2)]), mean[..., 0], scale[..., 0]


@formula("logsumexp")
def _logsumexp(x: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    if not (x := _real(x)).numel():
        return x.sum(dim, keepdim).log()
    top = x.amax(dim, True)
    top = torch.where(top.isinf(), 0.0, top)
    total = torch.exp(x - top).sum(dim, keepdim)
    return total.log() + top.view(total.shape)


@formula("logaddexp")
def _logaddexp(a: Tensor, b: Tensor) -> Tensor:
    return _logsumexp(torch.stack(torch.ops.aten.broadcast_tensors([a, b])), 0)


def _shifted(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The scores less their greatest, and a zero with the error of going through the logarithm of their total."""
    x = torch.ops.opsieve.carried(x, 2)  # a kernel may scale each score, as for exp2
    top = x.amax(dim, True) if x.numel() else x
    return torch.ops.opsieve.shifted(x, top), torch.ops.opsieve.shifted(top, top)


@formula("_log_softmax")
def _log_softmax(x: Tensor, dim: int, half_to_float: bool = False) -> Tensor:
    scores, zero = _shifted(x, dim)
    return scores - (scores.exp().sum(dim, True).log() + zero)


@formula("_softmax")
def _softmax(x: Tensor, dim: int, half_to_float: bool = False) -> Tensor:
    scores, zero = _shifted(x, dim)
    powers = scores.exp()
    return powers * (zero.exp() / powers.sum(dim, True))


@formula("_safe_softmax")
def safe_softmax(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    return torch.where((x == -math.inf).all(dim, True), 0.0, _softmax(x, dim))


@formula("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float = 0,
    is_causal: bool = False,
    attn_mask: Any = None,
    scale: Any = None,
) -> tuple[Tensor, Tensor]:
    if (group := q.shape[1] // k.shape[1]) > 1:
        k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
    given = scores(q, k, is_causal, attn_mask, q.shape[-1] ** -0.5 if scale is None else scale)
    return safe_softmax(given, -1) @ v, _logsumexp(given, -1)


def scores(q: Tensor, k: Tensor, is_causal: bool, mask: Tensor | None, scale: float) -> Tensor:
    products = q @ k.mT * scale
    if is_causal:
        products = products.masked_fill(torch.ones(products.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    return products if mask is None else products + mask


def _resized(op: Any, x: Tensor, size: list[int], corners: bool, *factors: float | None) -> Any:
    """torch's kernels copy an axis that keeps its length, whatever its factor. Its decompositions do not."""
    kept = [None if old == new else factor for old, new, factor in zip(x.shape[2:], size, factors, strict=False)]
    return decomposition_table[op](x, size, corners, *kept)


for _name in ("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"):
    FORMULAS[_name] = functools.partial(_resized, getattr(torch.ops.aten, _name).default)


@formula("scatter")
def _scatter(x: Tensor, dim: int, index: Tensor, source: Any, reduce: str | None = None) -> Any:
    if reduce is None:
        return NotImplemented
    source = source if isinstance(source, Tensor) else x.new_full(index.shape, source)
    return x.scatter_reduce(dim, index, source, "sum" if reduce == "add" else "prod")


@formula("scatter_reduce")
def _scatter_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True) -> Any:
    if reduce not in ("sum", "mean"):
        return NotImplemented
    ones = torch.ones_like(source)
    counts = torch.ones_like(x) if include_self else torch.ones_like(x).scatter(dim, index, 0.0)
    total = (x if include_self else x.scatter(dim, index, 0.0)).scatter_add(dim, index, source)
    return total if reduce == "sum" else total / counts.scatter_add(dim, index, ones)


@formula("_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(table: Tensor, indices: Tensor, offsets: Tensor, *options: Any) -> tuple[Tensor]:
    usual: list[Any] = [False, 0, False, None, False, -1]
    _, mode, _, weights, has_last, padding = [*options, *usual[len(options) :]]
    bags = torch.bucketize(torch.arange(len(indices)), offsets, right=True) - 1
    out = table.new_zeros(len(offsets) - has_last, table.shape[1])
    kept = (indices != padding) & (bags < len(out))
    rows = (table[indices] if weights is None else table[indices] * weights[:, None])[kept]
    places = bags[kept][:, None].expand(rows.shape)
    return (out.scatter_reduce(0, places, rows, ("sum", "mean", "amax")[mode], include_self=False),)
