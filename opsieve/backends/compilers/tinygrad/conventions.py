"""Where tinygrad means to differ from torch. Its documentation is its source."""

from opsieve.backends.contract import Convention
from opsieve.case import Tensor, leaves
from opsieve.case.dtypes import FLOAT16, finfo, is_float, is_narrow, limits, promote, result_type
from opsieve.reference.sampler import Args

_PROMOTING = """
    add bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor clamp copysign div eq floor_divide
    fmod ge gt le lerp lt maximum minimum mul ne pow remainder sub where
"""


def _tensors(args: Args) -> list[Tensor]:
    return [leaf for value in args.values() for leaf in leaves(value) if isinstance(leaf, Tensor)]


def _ranks_decide_dtype(args: Args) -> bool:
    return any(result_type(a, b) != promote(a.dtype, b.dtype) for a in _tensors(args) for b in _tensors(args))


def _fill_promotes(args: Args) -> bool:
    fills = [args[name] for name in ("value", "min_val", "max_val") if args.get(name) is not None]
    return _ranks_decide_dtype(args) or result_type(args["input"], *fills) != args["input"].dtype


def _number_wraps(args: Args) -> bool:
    least, most = limits(result_type(args["input"], args["other"]))
    return type(args["other"]) is int and not least <= args["other"] <= most


def _has_subnormal_halves(args: Args) -> bool:
    sizes = [abs(tensor.values) for tensor in _tensors(args) if tensor.dtype == FLOAT16]
    return any(((size > 0) & (size < finfo(FLOAT16).smallest_normal)).any() for size in sizes)


CONVENTIONS = [
    Convention(
        _PROMOTING.split(),
        "a tensor without axes is promoted like any other, as in JAX",
        "tinygrad/dtype.py, promo_lattice",
        _ranks_decide_dtype,
    ),
    Convention(
        ["hardtanh", "masked_fill", "pad"],
        "a value to fill in promotes the input, as in JAX",
        "tinygrad/dtype.py, promo_lattice",
        _fill_promotes,
    ),
    Convention(
        ["eq", "ge", "gt", "le", "lt", "ne"],
        "a Python integer has no width, so it is compared without wrapping",
        "tinygrad/mixin/elementwise.py, _broadcasted and minimum",
        _number_wraps,
    ),
    Convention(
        ["copysign"],
        "copysign of integers is an integer",
        "tinygrad/mixin/elementwise.py, copysign",
        lambda args: not is_float(result_type(args["input"], args["other"])),
    ),
    Convention(
        ["avg_pool1d", "avg_pool2d", "avg_pool3d"],
        "a mean of integers is a float",
        "tinygrad/mixin/op.py, mean",
        lambda args: not is_float(args["input"].dtype),
    ),
    Convention(
        ["prod", "sum"],
        "dtype is also that of the accumulator",
        "tinygrad/mixin/reduce.py, sum and prod",
        lambda args: args["dtype"] is not None and is_narrow(args["dtype"]),
    ),
]
# On a device without float16.
EMULATED_HALF = Convention(
    [], "emulated float16 has no subnormals", "tinygrad/codegen/decomp/dtype.py, f2f", _has_subnormal_halves
)
