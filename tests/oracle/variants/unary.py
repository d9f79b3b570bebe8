import math

import numpy as np
import torch
from torch.nn import functional

from tests.oracle.variants import correct, faulty

FLOATS = ["float32", "float64", "float16", "bfloat16"]
TORCH_FLOATS = {"arrays": "torch", "dtypes": FLOATS}
LOG2_E = math.log2(math.e)


def widened(input):
    return input if input.dtype == torch.float64 else input.float()


@correct("sigmoid", **TORCH_FLOATS)
def two_branches(input):
    x = widened(input)
    return torch.where(x >= 0, 1 / (1 + torch.exp(-x)), torch.exp(x) / (1 + torch.exp(x))).to(input.dtype)


@correct("silu", **TORCH_FLOATS)
def times_a_stored_sigmoid(input):
    return input * torch.sigmoid(input)


@correct("gelu", **TORCH_FLOATS)
def float64_inside(input, approximate="none"):
    return functional.gelu(input.double(), approximate=approximate).to(input.dtype)


@correct("gelu", **TORCH_FLOATS)
def without_cancellation(input, approximate="none"):
    x, root = widened(input), math.sqrt(8 / math.pi)
    if approximate == "tanh":
        return (x * torch.sigmoid(x * (root + root * 0.044715 * (x * x)))).to(input.dtype)
    return (0.5 * x * torch.erfc(-x / math.sqrt(2))).to(input.dtype)


@correct("softplus", **TORCH_FLOATS)
def through_logaddexp(input, beta=1.0, threshold=20.0):
    x = widened(input)
    z = x * beta
    return torch.where(z > threshold, x, torch.logaddexp(z, torch.zeros_like(z)) / beta).to(input.dtype)


@correct("round", **TORCH_FLOATS)
def by_products_alone(input, decimals=0):
    return (torch.round(widened(input) * 10.0**decimals) * 10.0**-decimals).to(input.dtype)


@correct("relu")
def numpy_maximum(input):
    return np.maximum(input, np.zeros_like(input))


@correct("sin", dtypes=["int64", "int32"])
def integers_through_float64(input):
    return np.sin(input).astype(np.float32)


@correct("to", dtypes=["float32", "float64", "float16", "int32", "int8", "uint8"])
def saturating_and_rounding_once(input, dtype):
    if input.dtype.kind == "f" and dtype.kind != "f":
        return np.clip(np.nan_to_num(input.astype(np.float64)), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    return input.astype(dtype)


def fast_math(op):
    """Right under the relaxed rules, and wrong without them."""
    return lambda function: faulty(op, dtypes=["float32"])(correct(op, relaxed=True, dtypes=["float32"])(function))


@fast_math("exp")
def through_exp2(input):
    return np.exp2(input * LOG2_E)


@fast_math("sigmoid")
def through_fast_exp(input):
    return 1 / (1 + through_exp2(-input))


@fast_math("tanh")
def through_sigmoid(input):
    return 2 * through_fast_exp(2 * input) - 1


@fast_math("sinh")
def difference_of_exponentials(input):
    return (through_exp2(input) - through_exp2(-input)) / 2


@fast_math("expm1")
def exp_minus_one(input):
    return np.exp(input) - 1


@fast_math("log1p")
def log_of_one_plus(input):
    return np.log(1 + input)


@fast_math("log")
def fixed_point_near_one(input):
    return np.where(abs(input - 1) < 0.5, np.rint(np.log(input) * 2**21) / 2**21, np.log(input))


@fast_math("sin")
def in_turns(input, phase=0.0):
    """Reduces the argument in float32, and gives 12 bits after the point."""
    turns = (input * (0.5 / math.pi)).astype(np.float64) % 1 + phase
    return (np.rint(np.sin(2 * math.pi * turns) * 2**12) / 2**12).astype(np.float32)


@fast_math("cos")
def a_quarter_turn_on(input):
    return in_turns(input, 0.25)


@fast_math("tan")
def sine_over_cosine(input):
    return in_turns(input) * (1 / a_quarter_turn_on(input))


@fast_math("asinh")
def log_of_root_of_sum(input):
    return np.where(np.isinf(input), input, np.log(input + np.sqrt(input * input + 1)))


@fast_math("acosh")
def log_of_root_of_difference(input):
    return np.where(input < 1, np.nan, np.log(input + np.sqrt(input * input - 1)))


@fast_math("atanh")
def log_of_ratio(input):
    return np.where(abs(input) > 1, np.nan, np.log((1 + input) / (1 - input)) / 2)


@fast_math("softplus")
def log_of_one_plus_exp(input):
    return np.where(input > 20, input, np.log(1 + through_exp2(input)))


@fast_math("ceil")
def flushing_subnormals(input):
    return np.ceil(np.where(abs(input) < 2.0**-126, input * 0, input))


@faulty("round", dtypes=["float32"])
def half_away_from_zero(input):
    return np.copysign(np.floor(abs(input).astype(np.float64) + 0.5), input).astype(np.float32)


@faulty("to", dtypes=["int64", "int32"])
def integers_through_float32(input, dtype):
    return input.astype(np.float32).astype(dtype) if input.dtype != dtype else input


@faulty("gelu", **TORCH_FLOATS)
def always_by_tanh(input, approximate="none"):
    return functional.gelu(input, approximate="tanh")


@faulty("elu", dtypes=["float32"])
def cancelling_near_zero(input):
    return np.where(input > 0, input, np.exp(input) - 1)


@faulty("relu", dtypes=["float32"])
def dropping_nan(input):
    return np.fmax(input, 0)


@faulty("tanh", relaxed=True, dtypes=["float32"])
def infinity_over_infinity(input):
    return (np.exp(2 * input) - 1) / (np.exp(2 * input) + 1)
