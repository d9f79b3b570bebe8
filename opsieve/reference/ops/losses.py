"""Losses that compare two tensors element by element, and then may reduce the result to one number."""

from collections.abc import Callable, Sequence
from typing import Literal, get_args

import numpy as np

from opsieve.case import Shape, Tensor
from opsieve.case.dtypes import FLOATS, Array, DType
from opsieve.errors import require
from opsieve.reference.bounds.expected import Between
from opsieve.reference.bounds.overflow import or_overflowed
from opsieve.reference.bounds.real import Real, choose, factor, real, staged
from opsieve.reference.bounds.sums import summed
from opsieve.reference.op import op
from opsieve.reference.ops.activations import soft_ramp
from opsieve.reference.sampler import ANY, Args, Domain, Sampler
from opsieve.reference.shapes import broadcast, stretch

Reduction = Literal["none", "sum", "mean"]
PROBABILITIES = Domain((0, 1))


def sample_reduction(g: Sampler, more: Sequence[str] = ()) -> Args:
    return g.options(reduction=lambda: g.choice(["none", "none", "sum", "mean", *more]))


def sample_weights(g: Sampler, shape: Shape, dtype: DType) -> Tensor:
    """Weights of both signs are valid, though nobody means them, and their sum may cancel."""
    return g.tensor(shape, dtype, ANY if g.rarely() else Domain((0, 16)))


def one_float_dtype(*tensors: Array | None) -> DType:
    dtype, *others = {tensor.dtype for tensor in tensors if tensor is not None}
    require(not others and dtype in FLOATS, "the tensors must have one float dtype")
    return dtype


def weighted(weight: Real, x: Real) -> Real:
    """Their product. A kernel may skip a term whose weight is zero, even where that term is not finite."""
    product = weight * x
    return choose(weight.value == 0, product.hull(x.constant(0)), product)


def total(x: Real) -> Real:
    return summed(np.sum, x)


def reduced(losses: Real, reduction: str, count: Real | int) -> Real:
    """`count` is what a mean divides by."""
    require(reduction in get_args(Reduction), f"{reduction!r} is no reduction")
    if reduction == "none":
        return losses
    return total(losses) if reduction == "sum" else total(losses).times_reciprocal(count)


def _loss(formula: Callable[[Real], Real], x: Real, reduction: str, count: int | None = None) -> Real | Between:
    """The losses may be stored before a second kernel reduces them."""

    def whole(x: Real) -> Real:
        losses = formula(x).or_stored()
        return reduced(losses, reduction, np.size(losses.value) if count is None else count)

    return or_overflowed(whole, x)


def _sample_pair(g: Sampler, first: Domain = ANY, second: Domain = ANY) -> Args:
    shape, dtype = g.shape(), g.dtype()
    other = g.broadcastable(shape) if g.rarely() else shape
    return {"input": g.tensor(shape, dtype, first), "target": g.tensor(other, dtype, second)}


def _difference(input: Array, target: Array) -> Real:
    broadcast(input, target)
    dtype = one_float_dtype(input, target)
    return (real(input, dtype) - real(target, dtype)).or_stored()


@op(lambda g: _sample_pair(g) | sample_reduction(g), dtypes=FLOATS, aten=[], home="F")
def mse_loss(input: Array, target: Array, *, reduction: Reduction = "mean") -> Real | Between:
    return _loss(Real.square, _difference(input, target), reduction)


def sample_smooth_l1(g: Sampler) -> Args:
    return _sample_pair(g) | sample_reduction(g) | g.options(beta=lambda: g.choice([0.5, 2.0, 0.1, 0.0, 1.0, 100.0]))


@op(sample_smooth_l1, dtypes=FLOATS, aten=[], home="F")
def smooth_l1_loss(input: Array, target: Array, *, reduction: Reduction = "mean", beta: float = 1.0) -> Real | Between:
    require(0 <= beta < np.inf, "beta must be finite, and not negative")

    def formula(gap: Real) -> Real:
        edge = gap.constant(beta).hull(factor(beta, gap.dtype))
        inner, outer = (gap.square() * 0.5).times_reciprocal(edge), gap - edge * 0.5
        return choose(gap.low < edge.high, inner, outer).hull(choose(gap.high < edge.low, inner, outer))

    return _loss(formula, abs(_difference(input, target)), reduction)


def sample_kl_div(g: Sampler) -> Args:
    options = g.options(log_target=g.flag) | sample_reduction(g, ["batchmean", "batchmean"])
    logarithms = Domain((-30, 0))
    meant = logarithms if options.get("log_target") else PROBABILITIES
    return _sample_pair(g, ANY if g.flag() else logarithms, ANY if g.rarely() else meant) | options


@op(sample_kl_div, dtypes=FLOATS, aten=[], home="F")
def kl_div(
    input: Array, target: Array, *, reduction: Literal[Reduction, "batchmean"] = "mean", log_target: bool = False
) -> Real | Between:
    """The input holds logarithms. A target of zero adds nothing."""
    broadcast(input, target)
    one_float_dtype(input, target)

    def formula(x: Real) -> Real:
        t = x.operand(target)
        if log_target:
            return weighted(t.exp(), t - x)
        logarithm = choose(t.value == 0, t.constant(0), t.log())
        return (t * logarithm - weighted(t, x)).hull(weighted(t, logarithm - x))

    if reduction == "batchmean":
        return _loss(formula, staged(real(input, input.dtype)), "mean", len(input) if input.ndim else 1)
    return _loss(formula, staged(real(input, input.dtype)), reduction)


def sample_binary_cross_entropy(g: Sampler) -> Args:
    shape, dtype = g.shape(), g.dtype()
    args = {"input": g.tensor(shape, dtype), "target": g.tensor(shape, dtype, PROBABILITIES)}

    def weights() -> Tensor:
        return sample_weights(g, g.broadcastable(shape), dtype)

    return args | g.options(weight=weights, pos_weight=weights) | sample_reduction(g)


@op(sample_binary_cross_entropy, dtypes=FLOATS, aten=[], home="F")
def binary_cross_entropy_with_logits(
    input: Array,
    target: Array,
    weight: Array | None = None,
    *,
    reduction: Reduction = "mean",
    pos_weight: Array | None = None,
) -> Real | Between:
    """As its definition, as torch's shorter formula, as TensorFlow's, or as MLX's."""
    require(input.shape == target.shape, "the target must have the input's shape")
    one_float_dtype(input, target, weight, pos_weight)
    weight, pos_weight = (None if each is None else stretch(each, input.shape) for each in (weight, pos_weight))

    def formula(x: Real) -> Real:
        t, miss = x.operand(target), soft_ramp(-x)
        if pos_weight is None:
            ramp = x.map(lambda v: np.maximum(v, 0))
            losses = ((1 - t) * x + miss).hull(ramp - x * t + soft_ramp(-abs(x)))
            losses = losses.hull(weighted(t, miss) + weighted(1 - t, soft_ramp(x))).hull(soft_ramp(x) - x * t)
        else:
            gain = x.operand(pos_weight)
            losses = (1 - t) * x + ((gain - 1) * t + 1) * miss
            losses = losses.hull(weighted(gain * t, miss) + weighted(1 - t, soft_ramp(x)))
        return losses if weight is None else weighted(x.operand(weight), losses)

    return _loss(formula, staged(real(input, input.dtype)), reduction)
