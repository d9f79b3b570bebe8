"""Each loss is computed and reduced in the working type, and rounded once."""

from opsieve.backends.opencl.ops.elementwise import add, logsigmoid, mul, ne, neg, where
from opsieve.backends.opencl.ops.indexing import converted, gather, index
from opsieve.backends.opencl.ops.maps import mapped
from opsieve.backends.opencl.ops.reductions import sum
from opsieve.backends.opencl.ops.softmax import log_softmax
from opsieve.backends.opencl.ops.views import selected
from opsieve.backends.opencl.plan import along, working
from opsieve.backends.opencl.tensor import Tensor
from opsieve.case.dtypes import DType, is_float


def _reduced(losses: Tensor, dtype: DType, reduction: str, count: Tensor | int | None = None) -> Tensor:
    if reduction in ("none", "sum"):
        return converted(losses if reduction == "none" else sum(losses), dtype)
    return mapped("div", dtype, sum(losses), losses.size if count is None else count)


def _wide(x: Tensor) -> Tensor:
    return converted(x, working(x.dtype))


def mse_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    return _reduced(mapped("squared_error", working(input.dtype), input, target), input.dtype, reduction)


def smooth_l1_loss(input: Tensor, target: Tensor, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    return _reduced(mapped("smooth_l1", working(input.dtype), input, target, a=beta), input.dtype, reduction)


def kl_div(input: Tensor, target: Tensor, reduction: str = "mean", log_target: bool = False) -> Tensor:
    losses = mapped("log_divergence" if log_target else "divergence", working(input.dtype), input, target)
    return _reduced(losses, input.dtype, reduction, (*input.shape, 1)[0] if reduction == "batchmean" else None)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    x, t = _wide(input), _wide(target)
    hits = mul(mul(t, _wide(pos_weight)) if pos_weight else t, logsigmoid(x))
    losses = neg(add(hits, mul(add(neg(t), 1), logsigmoid(neg(x)))))
    return _reduced(mul(losses, _wide(weight)) if weight else losses, input.dtype, reduction)


def _by_class(x: Tensor) -> Tensor:
    return along(x, [int(x.ndim > 1)])


def _class_loss(
    scores: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, smoothing: float = 0
) -> tuple[Tensor, Tensor]:
    """The losses, and what their mean divides by. `scores` are logarithms, with the classes last."""
    is_kept = ne(target, ignore_index)
    classes = where(is_kept, target, 0)
    picked = selected(gather(scores, -1, classes.view((*classes.shape, 1), (*classes.strides, 0), 0)), -1, 0)
    weights = index(weight, [classes]) if weight else None
    losses = mul(picked, weights) if weights else picked
    if smoothing:
        spread = sum(mul(scores, weight) if weight else scores, -1)
        losses = add(mul(losses, 1 - smoothing), mul(spread, smoothing / scores.shape[-1]))
    return where(is_kept, neg(losses), 0), sum(where(is_kept, weights, 0) if weights else is_kept)


def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    losses, count = _class_loss(_by_class(_wide(input)), target, weight and _wide(weight), ignore_index)
    return _reduced(losses, input.dtype, reduction, count)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    scores, weight = log_softmax(_by_class(input), -1, working(input.dtype)), weight and _wide(weight)
    if not is_float(target.dtype):
        losses, count = _class_loss(scores, target, weight, ignore_index, label_smoothing)
        return _reduced(losses, input.dtype, reduction, count)
    shares = add(mul(_by_class(_wide(target)), 1 - label_smoothing), label_smoothing / scores.shape[-1])
    terms = mul(shares, scores)
    return _reduced(neg(sum(mul(terms, weight) if weight else terms, -1)), input.dtype, reduction)
