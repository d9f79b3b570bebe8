"""The math library's functions of one argument. Integers and bools give float32."""

from collections.abc import Callable

import numpy as np

from opsieve.case.dtypes import FLOAT64, FLOATS, Array, floating
from opsieve.reference.bounds.real import Real, real
from opsieve.reference.op import Is, op
from opsieve.reference.ops.elementwise import unary
from opsieve.reference.sampler import Args, Domain, Sampler

# The peak relative errors that Cephes, which SciPy uses, states for itself. They show only in float64.
_SCIPY_ERRORS = {"erf": 3.7e-16, "erfc": 5.7e-14}


def special(name: str, x: Real) -> Real:
    """Applies the library function `name`, which only SciPy has, and only in float64."""
    import scipy.special

    def function(v: Array) -> Array:
        y = np.array(getattr(scipy.special, name)(v.astype(FLOAT64)), x.work.wide)
        if name == "erfc":  # SciPy gives 0 from 26.642 on, where the result is still a subnormal
            far = v > 26
            y[far] = scipy.special.erfcx(v[far].astype(FLOAT64)) * np.exp(-np.square(v[far]))
        return y

    result = x.call(name, function)
    return result.widened(lambda v: _SCIPY_ERRORS[name] * abs(v)) if x.work.dtype == FLOAT64 else result


# sin, cos and tan are not monotone, but their operand here is one of the points that `call` tries:
# the exact value, or an end of its range.
FUNCTIONS: dict[str, Callable[[Real], Real]] = {
    "acos": lambda x: x.call("acos", np.arccos, (-1, 1)),
    "acosh": lambda x: x.call("acosh", np.arccosh, (1, np.inf)),
    "asin": lambda x: x.call("asin", np.arcsin, (-1, 1)),
    "asinh": lambda x: x.call("asinh", np.arcsinh),
    "atan": lambda x: x.call("atan", np.arctan),
    "atanh": lambda x: x.call("atanh", np.arctanh, (-1, 1)),
    "cos": lambda x: x.call("cos", np.cos),
    "cosh": lambda x: abs(x).call("cosh", np.cosh),
    "erf": lambda x: special("erf", x),
    "expm1": lambda x: x.call("expm1", np.expm1),
    "log": Real.log,
    "log10": lambda x: x.call("log10", np.log10, (0, np.inf)),
    "log1p": lambda x: x.call("log1p", np.log1p, (-1, np.inf)),
    "log2": lambda x: x.call("log2", np.log2, (0, np.inf)),
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: x.rsqrt().hull(1 / x.sqrt().or_stored()),
    "sin": lambda x: x.call("sin", np.sin),
    "sinh": lambda x: x.call("sinh", np.sinh),
    "sqrt": Real.sqrt,
    "tan": lambda x: x.call("tan", np.tan),
    "tanh": lambda x: x.call("tanh", np.tanh),
}


def _sample_near_zero(g: Sampler) -> Args:
    """Any value is valid, but most would give NaN."""
    return unary(g) if g.flag() else {"input": g.tensor(g.shape(), g.dtype(), Domain((-1, 1)))}


def _declare(name: str, function: Callable[[Real], Real]) -> None:
    properties = Is.POINTWISE | Is.UNSIGNED | (Is.IN_PLACE if name == "tanh" else Is.WRITING)
    properties |= Is.PLAIN if name in ("cos", "sin", "tan") else Is.MONOTONE
    properties |= Is.SIGN_SENSITIVE if name in ("reciprocal", "rsqrt") else Is.PLAIN
    sample = _sample_near_zero if name in ("acos", "asin", "atanh") else unary

    @op(sample, properties, name=name, destinations=FLOATS)
    def reference(input: Array) -> Real:
        return function(real(input, floating(input.dtype))).with_signed_zero()


for _name, _function in FUNCTIONS.items():
    _declare(_name, _function)
