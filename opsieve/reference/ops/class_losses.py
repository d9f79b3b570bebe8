"""Losses for classification. The classes lie along the second axis, or along the only one."""

import math

import numpy as np

from opsieve.case import Shape
from opsieve.case.dtypes import BOOL, FLOATS, INT64, Array, is_float
from opsieve.errors import require
from opsieve.reference.bounds.expected import Between
from opsieve.reference.bounds.overflow import or_overflowed
from opsieve.reference.bounds.real import Real, choose, real, staged
from opsieve.reference.bounds.sums import summed
from opsieve.reference.op import op
from opsieve.reference.ops.losses import (
    PROBABILITIES,
    Reduction,
    one_float_dtype,
    reduced,
    sample_reduction,
    sample_weights,
    total,
    weighted,
)
from opsieve.reference.ops.softmax import exponentials, peak, with_masked_run
from opsieve.reference.sampler import Args, Domain, Sampler

IGNORED = -100


def _without_classes(shape: Shape) -> Shape:
    return shape[:1] + shape[2:] if len(shape) > 1 else ()


def sample_nll_loss(g: Sampler) -> Args:
    shape = g.shape(2, 2) if g.flag() else g.shape(1, 5)
    along = int(len(shape) > 1)
    classes, dtype = shape[along] or 1, g.dtype()
    input = with_masked_run(g, g.tensor((*shape[:along], classes, *shape[along + 1 :]), dtype), along)
    options = g.options(
        weight=lambda: sample_weights(g, (classes,), dtype),
        ignore_index=lambda: g.integer(0, classes - 1) if g.flag() else g.choice([-1, classes, IGNORED]),
    )
    target = g.tensor(_without_classes(shape), INT64, Domain((0, classes - 1)))
    if target.size <= g.most and g.flag():
        is_padding = g.tensor(target.shape, BOOL).array
        target = g.holding(np.where(is_padding, options.get("ignore_index", IGNORED), target.array))
    return {"input": input, "target": target, **options, **sample_reduction(g)}


class _Targets:
    """What a loss needs to know of class indices. It takes scores with the classes last."""

    def __init__(self, input: Array, target: Array, weight: Real | None, ignore_index: int) -> None:
        require(target.dtype == INT64, "class indices must be int64")
        require(target.shape == _without_classes(input.shape), "there must be one target for each row of classes")
        self._is_kept = target != ignore_index
        self._classes = np.where(self._is_kept, target, 0)
        require(((self._classes >= 0) & (self._classes < _rows(input).shape[-1])).all(), "a target is out of range")
        self._weights = weight and weight[self._classes]

    def picked(self, scores: Real) -> Real:
        x = scores.select(lambda v: np.take_along_axis(v, self._classes[..., None], -1)[..., 0])
        return self.kept(weighted(self._weights, x) if self._weights else x)

    def kept(self, losses: Real) -> Real:
        return choose(self._is_kept, losses, losses.constant(0))

    def count(self, like: Real) -> Real:
        return total(self.kept(self._weights)) if self._weights else like.constant(int(self._is_kept.sum()))


def _rows(x: Array) -> Array:
    require(x.ndim and x.shape[x.ndim > 1], "the input needs an axis with at least one class")
    return np.moveaxis(x, int(x.ndim > 1), -1)


def _class_weights(input: Array, weight: Array | None, like: Real) -> Real | None:
    require(weight is None or weight.shape == _rows(input).shape[-1:], "there must be a weight for each class")
    return None if weight is None else like.operand(weight)


@op(sample_nll_loss, dtypes=FLOATS, aten=[], auxiliary=["target"], home="F")
def nll_loss(
    input: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: int = IGNORED,
    reduction: Reduction = "mean",
) -> Real | Between:
    """A mean divides by the weights of the targets that count, so it is NaN if none does."""

    def formula(x: Real) -> Real:
        targets = _Targets(input, target, _class_weights(input, weight, x), ignore_index)
        return reduced(targets.picked(-x).or_stored(), reduction, targets.count(x))

    return or_overflowed(formula, real(_rows(input), one_float_dtype(input, weight)))


def sample_cross_entropy(g: Sampler) -> Args:
    args = sample_nll_loss(g)
    if "ignore_index" not in args and g.rarely():
        args["target"] = g.tensor(args["input"].shape, args["input"].dtype, PROBABILITIES)
    return args | g.options(label_smoothing=lambda: g.choice([0.1, 0.5, 0.25, 0.0, 1.0]))


@op(sample_cross_entropy, dtypes=FLOATS, aten=[], auxiliary=["target"], home="F")
def cross_entropy(
    input: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: int = IGNORED,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
) -> Real | Between:
    """The target holds class indices or, with the input's shape and dtype, their probabilities."""
    is_soft = is_float(target.dtype)
    dtype, classes = one_float_dtype(input, weight, target if is_soft else None), _rows(input).shape[-1]
    require(0 <= label_smoothing <= 1, "label_smoothing must be from 0 to 1")
    require(not is_soft or (target.shape == input.shape and ignore_index < 0), "probabilities do not suit this call")

    def formula(scores: Real) -> Real:
        top = peak(scores, (-1,))
        logarithm = exponentials(scores, (input.ndim - 1,))[1].log() if input.size else top
        # Fused kernels add the maximum back before they subtract a score.
        surprise = (logarithm - (scores - top)).hull((top + logarithm) - scores)
        surprise = staged(surprise.or_stored())
        weights, share = _class_weights(input, weight, surprise), surprise.constant(label_smoothing)

        def over_classes(x: Real) -> Real:
            return summed(lambda v: np.sum(v, -1), weighted(weights, x) if weights else x).rounded()

        if is_soft:
            t = surprise.operand(_rows(target))
            t = t * (1 - share) + share.times_reciprocal(classes) if label_smoothing else t
            losses = over_classes(weighted(t, surprise))
            return reduced(losses, reduction, math.prod(_without_classes(input.shape)))
        targets = _Targets(input, target, weights, ignore_index)
        own, count = targets.picked(surprise), targets.count(surprise).rounded()
        if not label_smoothing:
            return reduced(own, reduction, count)
        # They also sum the scores themselves, and take that from as many logarithms.
        whole = (top + logarithm).select(lambda v: np.broadcast_to(v, np.shape(scores.value)))
        by_scores = over_classes(whole) - over_classes(scores)
        spread = over_classes(surprise)
        spread = targets.kept(choose(np.isfinite(by_scores.high - by_scores.low), spread.hull(by_scores), spread))

        def mixed(own: Real, spread: Real) -> Real:
            return weighted(1 - share, own) + spread * share.times_reciprocal(classes)

        apart = mixed(reduced(own, reduction, count), reduced(spread, reduction, count))
        result = reduced(mixed(own, spread), reduction, count).hull(apart)
        # Weights that are all -0 may add up to either zero, so a mean by them may be either infinity.
        are_negative = weight is not None and np.signbit(weight[target[target != ignore_index]]).all()
        is_free = are_negative and reduction == "mean" and count.value == 0 and np.isinf(result.value)
        return result.hull(-result) if is_free else result

    return or_overflowed(formula, real(_rows(input), dtype))
