"""The gradients of activation functions."""

from typing import Literal

import numpy as np

from opsieve.case.dtypes import FLOATS, Array
from opsieve.reference.bounds.real import Real, after_roundings, choose, real
from opsieve.reference.op import Is, op
from opsieve.reference.ops.activations import CUBIC, PI, SATURATED, gelu_cubic, gelu_gate, logistic, sample_gelu
from opsieve.reference.ops.functions import FUNCTIONS
from opsieve.reference.ops.gradients import gradient
from opsieve.reference.sampler import Args, Sampler


def sample_gelu_backward(g: Sampler) -> Args:
    args = sample_gelu(g)
    return {"grad_output": g.tensor(args["input"].shape, args["input"].dtype), **args}


@op(sample_gelu_backward, Is.POINTWISE, dtypes=FLOATS, home="torch.ops.aten")
def gelu_backward(grad_output: Array, input: Array, approximate: Literal["none", "tanh"] = "none") -> Real:
    """gelu is x times a gate, so its slope is the gate plus x times the gate's slope."""
    grad, x = gradient(grad_output, input.shape, input), real(input, input.dtype)
    return grad * (gelu_gate(x, approximate) + (_by_tanh(x) if approximate == "tanh" else _by_erf(x)))


def _by_erf(x: Real) -> Real:
    """x exp(-x² / 2) / sqrt(2 pi). The exponent may be the square of x / sqrt(2), which takes five roundings."""
    bell = (-after_roundings(5, abs(x).map(lambda v: v * v / 2))).exp()
    return after_roundings(3, x * (bell * x.work.wide.type(1 / np.sqrt(2 * PI))))


def _by_tanh(x: Real) -> Real:
    """x z' (1 - tanh(z)²) / 2, which is also 2 x z' s (1 - s) for the sigmoid s of 2 z."""
    z, scale = gelu_cubic(x), x.work.wide.type(np.sqrt(2 / PI))
    rise = after_roundings(7, abs(x).map(lambda v: scale * (1 + 3 * CUBIC * v * v)))
    doubled = z.map(lambda v: 2 * v)
    gate, tanh = logistic(doubled), FUNCTIONS["tanh"](z)
    bell = gate * logistic(-doubled)
    cancelling = (1 - tanh.square()).map(lambda v: v / 4).hull(gate * (1 - gate))
    bell = bell.hull(choose(bell.value < SATURATED, x.constant(0), cancelling))
    return after_roundings(2, (x * rise * 2) * bell)
