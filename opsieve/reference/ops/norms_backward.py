"""The gradients of layer and group normalization, from their saved statistics.

Both are worked out on the axes (batch, group, channel, place). A layer norm has one group, and one place a channel.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from opsieve.case import Shape, Tensor
from opsieve.case.dtypes import FLOAT64, FLOATS, Array, DType, cast
from opsieve.case.storage import HUGE
from opsieve.errors import require
from opsieve.reference.bounds import accuracy
from opsieve.reference.bounds.real import Real, after_roundings, choose, real
from opsieve.reference.op import op
from opsieve.reference.ops.gradients import Mask, draw_mask, gradient, total, wanted
from opsieve.reference.ops.norms import folded, parameters, sample_group_norm, sample_layer_norm, trailing_axes
from opsieve.reference.ops.operands import insisting
from opsieve.reference.sampler import Args, Domain, Sampler


@dataclass
class _Groups:
    """Each gradient allows two formulas. One centres x first. The other sums g and g x over each channel's places
    and centres those sums, so its error grows with mean / deviation, as that of the folded forward op does."""

    grad: Real
    x: Real
    mean: Real
    rstd: Real
    weight: Real | None

    @cached_property
    def _normalized(self) -> Real:
        return folded(self.x, self.mean, self.rstd, None)

    @cached_property
    def _sums(self) -> tuple[Real, Real]:
        return total(self.grad, 3), total(self.grad * self.x, 3)

    def _weighted(self, x: Real) -> Real:
        return x * self.weight if self.weight else x

    def of_input(self) -> Real:
        """rstd (h - mean(h) - y mean(h y)), where h is the gradient times the weight, and y is the normalized x."""
        count, rstd, y = math.prod(np.shape(self.x.value)[2:]), self.rstd, self._normalized
        if not np.size(y.value):
            return y

        def term(x: Real) -> Real:
            """Kernels place the factors rstd and 1 / count freely: a division, three products and two sums."""
            return after_roundings(2 * accuracy.ulps("divide", x.work) + 5, x)

        h = self._weighted(self.grad)
        level, slope = (total(each, 2, 3).times_reciprocal(count) for each in (h, after_roundings(2, h * y)))
        centred = (term(h) - term(level) - term(y * slope)) * rstd

        plain, moment = (total(after_roundings(1, self._weighted(each)), 2) for each in self._sums)
        moment = moment.hull(total(h * self.x, 2, 3))
        scale = ((plain * self.mean - moment) * rstd * rstd * rstd).times_reciprocal(count)
        shift = term(plain * rstd.times_reciprocal(count)).hull(term((plain * rstd).times_reciprocal(count)))
        direct = (h * rstd).hull(self._weighted(rstd) * self.grad).hull(self._weighted(self.grad * rstd))
        scale, direct = term(scale), term(direct)
        result = centred.hull(folded(self.x, self.mean, scale, direct - shift))
        # A kernel may add the same four terms in these pairs, whose sums can overflow with opposite signs. torch's CPU
        # kernel gives NaN there. Where this order stays finite, it adds nothing to the bound.
        paired = (direct + self.x * scale) - (self.mean * scale + shift)
        return choose(np.isfinite(paired.low) & np.isfinite(paired.high), result, result.hull(paired))

    def of_weight(self) -> Real:
        plain, moment = self._sums
        by_sums = total((moment - plain * self.mean) * self.rstd, 0)
        return total(after_roundings(2, self.grad * self._normalized), 0, 3).hull(by_sums)

    def of_bias(self) -> Real:
        return total(self.grad, 0, 3)


def _gradients(
    grad_out: Array,
    input: Array,
    statistics: tuple[Array, Array],
    weight: Array | None,
    view: Shape,
    parameter_shape: Shape,
    output_mask: Mask,
) -> tuple[Real, ...]:
    """`view` is the input's shape on the four axes."""
    grad, dtype = gradient(grad_out, input.shape, input).select(lambda v: v.reshape(view)), statistics[0].dtype
    require(weight is None or weight.dtype == dtype, "the weight must have the dtype of the statistics")
    mean, rstd = parameters(input, statistics[0].shape, (*view[:2], 1, 1), *statistics)
    (gain,) = parameters(input, parameter_shape, (*view[1:3], 1), weight)
    assert mean and rstd
    groups = _Groups(grad, real(input.reshape(view), input.dtype), mean, rstd, gain)

    def as_parameter(x: Real) -> Real:
        return replace(x.select(lambda v: v.reshape(parameter_shape)), dtype=dtype)

    return wanted(
        output_mask,
        lambda: groups.of_input().select(lambda v: v.reshape(input.shape)),
        lambda: as_parameter(groups.of_weight()),
        lambda: as_parameter(groups.of_bias()),
    )


@np.errstate(all="ignore")
def _saved(g: Sampler, forward: Args, shape: Shape, dtype: DType) -> Args:
    """The arguments that both ops begin with. The statistics have this shape, and an element for each group."""
    input: Tensor = forward["input"]
    args = {"grad_out": g.tensor(input.shape, input.dtype), "input": input}
    if input.size > HUGE:  # too many to read, and the formulas hold for any numbers
        return args | {"mean": g.tensor(shape, dtype, Domain((-8, 8))), "rstd": g.tensor(shape, dtype, Domain((0, 8)))}
    rows = cast(input.array, FLOAT64).reshape(*shape, -1) if input.size else np.zeros((*shape, 1))
    rstd = 1 / np.sqrt(rows.var(-1) + forward.get("eps", 1e-5))
    return args | {"mean": g.holding(cast(rows.mean(-1), dtype)), "rstd": g.holding(cast(rstd, dtype))}


def _with_weight(g: Sampler, forward: Args, shape: Shape) -> Args:
    """The forward call, with a weight more often than it was drawn: without one, there is less to differentiate."""
    if "weight" in forward:
        return forward
    return forward | insisting(g, 2, weight=lambda: g.tensor(shape, (forward.get("bias") or forward["input"]).dtype))


def sample_layer_norm_backward(g: Sampler) -> Args:
    forward = sample_layer_norm(g)
    forward = _with_weight(g, forward, forward["normalized_shape"])
    input, normalized, weight, bias = map(forward.get, ("input", "normalized_shape", "weight", "bias"))
    assert input and normalized
    dtype = (weight or input).dtype
    if bias and bias.dtype != dtype:
        bias = g.tensor(normalized, dtype)
    shape = input.shape[: -len(normalized)] + (1,) * len(normalized)
    mask = draw_mask(g, weight is not None, bias is not None)
    rest = {"normalized_shape": normalized, "weight": weight, "bias": bias, "output_mask": mask}
    return _saved(g, forward, shape, dtype) | rest


def torch_layer_norm_backward(torch: Any, *args: Any) -> tuple[Any, ...]:
    # On a CPU, ATen ignores the strides of the statistics, since its forward op makes them contiguous.
    mean, rstd = (each.contiguous() for each in args[3:5])
    gradients = torch.ops.aten.native_layer_norm_backward(*args[:3], mean, rstd, *args[5:])
    return tuple(gradients[place] for place in range(3) if args[-1][place])


@op(sample_layer_norm_backward, dtypes=FLOATS, composed=torch_layer_norm_backward, shaped=["grad_out", "input"])
def native_layer_norm_backward(
    grad_out: Array,
    input: Array,
    normalized_shape: Sequence[int],
    mean: Array,
    rstd: Array,
    weight: Array | None,
    bias: Array | None,
    output_mask: Mask,
) -> tuple[Real, ...]:
    """As in ATen, but it returns only the gradients that `output_mask` asks for, with no None for the others.

    `mean`, `rstd` and `bias` have the dtype of `weight`, or without one, of `input`. The `torch` backend makes
    `mean` and `rstd` contiguous, since ATen ignores their strides.
    """
    shape, leading = tuple(normalized_shape), input.shape[: trailing_axes(input, normalized_shape)[0]]
    require(mean.shape == leading + (1,) * len(shape), "the statistics need the input's shape, with 1 for each row")
    require(weight is not None or mean.dtype == input.dtype, "without a weight, statistics have the input's dtype")
    require(bias is None or (bias.shape, bias.dtype) == (shape, mean.dtype), "the bias must be like a weight")
    absent = (each is None and is_wanted for each, is_wanted in zip((weight, bias), output_mask[1:], strict=False))
    require(not any(absent), "an absent parameter has no gradient")
    view = math.prod(leading), 1, math.prod(shape), 1
    return _gradients(grad_out, input, (mean, rstd), weight, view, shape, output_mask)


def sample_group_norm_backward(g: Sampler) -> Args:
    forward = sample_group_norm(g)
    forward = _with_weight(g, forward, forward["input"].shape[1:2])
    input, groups, weight = forward["input"], forward["num_groups"], forward.get("weight")
    batch, channels, *places = input.shape
    dtype = (weight or forward.get("bias") or input).dtype
    mask = draw_mask(g, weight is not None, weight is not None)
    counts = {"N": batch, "C": channels, "HxW": math.prod(places), "group": groups}
    return _saved(g, forward, (batch, groups), dtype) | {"weight": weight, **counts, "output_mask": mask}


def torch_group_norm_backward(torch: Any, *args: Any) -> tuple[Any, ...]:
    # On a CPU, ATen takes the tensors to be dense, as autograd makes them. A copy also rules out its kernel for
    # channels last, which dies unless the input's gradient is wanted.
    tensors = (each if each is None else each.clone(memory_format=torch.contiguous_format) for each in args[:5])
    gradients = torch.ops.aten.native_group_norm_backward(*tensors, *args[5:])
    return tuple(gradients[place] for place in range(3) if args[-1][place])


@op(sample_group_norm_backward, dtypes=FLOATS, composed=torch_group_norm_backward, shaped=["grad_out", "input"])
def native_group_norm_backward(
    grad_out: Array,
    input: Array,
    mean: Array,
    rstd: Array,
    weight: Array | None,
    N: int,
    C: int,
    HxW: int,
    group: int,
    output_mask: Mask,
) -> tuple[Real, ...]:
    """As in ATen, but it returns only the gradients that `output_mask` asks for, with no None for the others.

    Without a weight, only the input has a gradient. The `torch` backend makes the tensors contiguous: ATen
    ignores their strides, and with channels last it dies unless the input's gradient is wanted.
    """
    require(all(type(n) is int for n in (N, C, HxW, group)), "N, C, HxW and group must be ints")
    require((*input.shape[:2], math.prod(input.shape[2:])) == (N, C, HxW), "N, C and HxW must be the input's")
    require(group > 0 and C % group == 0, "groups must divide channels")
    require(mean.shape == (N, group), "the statistics need the shape [N, group]")
    require(weight is not None or not any(output_mask[1:]), "an absent parameter has no gradient")
    return _gradients(grad_out, input, (mean, rstd), weight, (N, group, C // group, HxW), (C,), output_mask)
