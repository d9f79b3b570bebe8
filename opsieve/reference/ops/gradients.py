"""What the backward ops share.

A saved result of the forward op is an operand like any other: its numbers are taken as they are, and a bound does
not allow for the forward op's error.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from opsieve.case import Array, Shape, Tensor
from opsieve.case.dtypes import is_float
from opsieve.errors import require
from opsieve.reference.bounds.real import Real, real
from opsieve.reference.bounds.sums import summed
from opsieve.reference.sampler import Args, Sampler

Mask: TypeAlias = Sequence[bool]  # whether the gradients of the input, the weight and the bias are wanted


def gradient(grad_output: Array, shape: Shape, *others: Array) -> Real:
    """The gradient of a forward result of this shape. The other tensors must have its dtype."""
    require(is_float(grad_output.dtype), "a gradient must hold floats")
    require(all(other.dtype == grad_output.dtype for other in others), "the tensors must have one dtype")
    require(grad_output.shape == shape, f"the gradient must have the forward result's shape, {list(shape)}")
    return real(grad_output, grad_output.dtype)


def total(x: Real, *axes: int) -> Real:
    """The sums over these axes, which are kept."""
    return summed(lambda v: np.sum(v, axes, keepdims=True), x)


def draw_fitting(g: Sampler, draw: Callable[[], tuple[Args, Shape]]) -> tuple[Args, Shape]:
    """A forward call and its result's shape, drawn again while only the result is too large to be an argument."""
    while True:
        args, shape = draw()
        if math.prod(shape) <= g.most or any(isinstance(x, Tensor) and x.size > g.most for x in args.values()):
            return args, shape


def draw_mask(g: Sampler, has_weight: bool, has_bias: bool) -> Mask:
    """Mostly all the gradients that there are, as in training, and never none."""
    there = (True, has_weight, has_bias)
    fewer = g.options(output_mask=lambda: tuple(each and not (g.flag() and g.flag()) for each in there))
    mask: Mask = fewer.get("output_mask", there)
    return mask if any(mask) else there


def wanted(output_mask: Mask, *gradients: Callable[[], Real]) -> tuple[Real, ...]:
    require(len(output_mask) == 3 and all(type(each) is bool for each in output_mask), "output_mask takes three bools")
    return tuple(compute() for compute, is_wanted in zip(gradients, output_mask, strict=True) if is_wanted)
