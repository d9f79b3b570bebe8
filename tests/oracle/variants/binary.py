import numpy as np
import torch

from tests.oracle.variants import correct, faulty

FLOATS = ["float32", "float64", "float16", "bfloat16"]
HALVES = ["float16", "bfloat16"]


def _promoted(*operands):
    """The result dtype, and the operands as tensors in the dtype to compute in. Scalars keep that precision."""
    dtype = torch.result_type(*operands[:2]) if len(operands) == 2 else torch.addcmul(*operands).dtype
    work = torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else dtype
    return dtype, [_tensor(operand).to(work) for operand in operands]


def _tensor(operand):
    return torch.tensor(operand, dtype=torch.float64) if isinstance(operand, float) else torch.as_tensor(operand)


@correct("add", dtypes=["float32", *HALVES], arrays="torch")
def alpha_fused_in_float64(input, other, alpha=1):
    return (input.double() + alpha * _tensor(other).double()).to(torch.result_type(input, other))


@correct("sub", dtypes=FLOATS, arrays="torch")
def alpha_unfused(input, other, alpha=1):
    dtype, (a, b) = _promoted(input, other)
    return (a - b * alpha).to(dtype)


@correct("lerp", dtypes=["float32"])
def weighted_mean(input, end, weight):
    weight = np.float32(weight)
    return np.asarray((1 - weight) * input + weight * end)


@correct("lerp", dtypes=["float64"])
def always_from_the_start(input, end, weight):
    return np.asarray(input + weight * (end - input))


@correct("addcmul", arrays="torch")
def tensors_multiplied_first(input, tensor1, tensor2, value=1):
    dtype, (x, a, b) = _promoted(input, tensor1, tensor2)
    return (x + (a * b) * _tensor(value).to(x.dtype)).to(dtype)


@correct("addcdiv", dtypes=FLOATS, arrays="torch")
def divided_first(input, tensor1, tensor2, value=1):
    dtype, (x, a, b) = _promoted(input, tensor1, tensor2)
    return (x + (a / b) * value).to(dtype)


@correct("remainder", arrays="torch")
def through_fmod(input, other):
    dtype, operands = _promoted(input, other)
    a, b = (operand.numpy() for operand in operands)
    rest = np.fmod(a, b)
    return torch.as_tensor(np.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)).to(dtype)


@correct("floor_divide", arrays="torch")
def as_python_does(input, other):
    dtype, (a, b) = _promoted(input, other)
    return torch.as_tensor(a.numpy() // b.numpy()).to(dtype)


@correct("div", dtypes=FLOATS, arrays="torch")
def scalar_through_its_reciprocal(input, other):
    dtype, (a, b) = _promoted(input, other)
    return (a / b if b.ndim else a * b.reciprocal()).to(dtype)


@correct("pow", dtypes=FLOATS, arrays="torch")
def library_pow_for_every_exponent(input, exponent):
    dtype, (a, b) = _promoted(input, exponent)
    return torch.as_tensor(np.float_power(a.numpy(), b.numpy())).to(dtype)


@correct("maximum", arrays="torch")
def by_selection(input, other):
    dtype, (a, b) = _promoted(input, other)
    return torch.where((a > b) | a.isnan(), a, b).to(dtype)


@correct("arange", dtypes=["float32"])
def stepped_in_float32(start, end=None, step=1, dtype=None):
    start, end = (0, start) if end is None else (start, end)
    index = np.arange(np.ceil((end - start) / step), dtype=np.float32)
    return np.float32(start) + index * np.float32(step)


@faulty("floor_divide", dtypes=["int16"], arrays="torch")
def truncating(input, other):
    return torch.div(input, other, rounding_mode="trunc")


@faulty("add", dtypes=["int64"], arrays="torch")
def integers_through_float64(input, other):
    right = torch.add(input, other)
    return right if right.is_floating_point() else (input.double() + _tensor(other).double()).long()


@faulty("maximum", arrays="torch")
def skipping_nan(input, other):
    return torch.fmax(input, other)


@faulty("lt", dtypes=["int32"], arrays="torch")
def fractional_scalar_cut(input, other):
    return input < (int(other) if isinstance(other, float) and abs(other) < 100 else other)


@faulty("mul", dtypes=["float16"], arrays="torch")
def scalar_rounded_to_float16(input, other):
    return input * _tensor(other).half()


@faulty("remainder", dtypes=["float32"], arrays="torch")
def through_a_rounded_quotient(input, other):
    rough = input - (input / other).floor() * other
    return torch.where(rough.isfinite(), rough, torch.remainder(input, other))


@faulty("copysign", dtypes=["float32"], arrays="torch")
def blind_to_negative_zero(input, other):
    other = _tensor(other)
    return torch.copysign(input, torch.where(other == 0, 1, other))


@faulty("clamp", dtypes=["float32"], arrays="torch")
def crossed_bounds_give_min(input, min=None, max=None):
    capped = input if max is None else input.clamp(max=max)
    return capped if min is None else capped.clamp(min=min)


@faulty("arange", dtypes=["float32"])
def running_sum(start, end=None, step=1, dtype=None):
    start, end = (0, start) if end is None else (start, end)
    terms = np.full(int(np.ceil((end - start) / step)), step, np.float32)
    terms[:1] = start
    return terms.cumsum()
