"""The catalogue: a module for each family. Importing a family declares its ops."""

import functools
import importlib
import pkgutil
from dataclasses import replace

from opsieve.errors import UsageError, unknown
from opsieve.reference.dtypes import FLOATS, NUMBERS
from opsieve.reference.op import CATALOGUE, IN_PLACE, OPS, TAKE_OUT, Op

__all__ = ["IN_PLACE", "OPS", "every_op", "load_plugins", "named"]

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
CATALOGUE.update(OPS)

_FLOAT_RESULTS = (
    *("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "copysign", "cos", "cosh", "erf", "exp", "expm1"),
    *("log", "log10", "log1p", "log2", "reciprocal", "rsqrt", "sigmoid", "sin", "sinh", "sqrt", "tan", "tanh"),
)
_BOTH = (
    *_FLOAT_RESULTS,
    *("abs", "add", "addcdiv", "addcmul", "addmm", "bitwise_and", "bitwise_left_shift", "bitwise_not", "bitwise_or"),
    *("bitwise_right_shift", "bitwise_xor", "ceil", "clamp", "cumprod", "cumsum", "div", "eq", "floor"),
    *("floor_divide", "fmod", "ge", "gt", "le", "lerp", "logical_and", "logical_not", "logical_or", "logical_xor"),
    *("lt", "mul", "ne", "neg", "pow", "remainder", "round", "sign", "sub", "tril", "triu", "trunc"),
)
_ONLY_IN_PLACE = (
    *("copy", "elu", "fill", "hardtanh", "index_add", "index_put", "leaky_relu", "masked_fill", "masked_scatter"),
    *("relu", "scatter", "scatter_add", "scatter_reduce"),
)
_DESTINATIONS = dict.fromkeys(_FLOAT_RESULTS, FLOATS) | dict.fromkeys(("cumprod", "cumsum", "div"), NUMBERS)
TAKE_OUT.update(_BOTH, ("amax", "amin", "bmm", "cat", "gather", "index_select", "maximum", "minimum", "mm", "stack"))
TAKE_OUT -= {"sigmoid", "tanh"}  # those of torch.nn.functional lack it
for _name in (*_BOTH, *_ONLY_IN_PLACE):
    _dtypes = _DESTINATIONS.get(_name, OPS[_name].dtypes)
    IN_PLACE[f"{_name}_"] = replace(
        OPS[_name], name=f"{_name}_", dtypes=_dtypes, in_place_of=_name, aten=(), composed=None
    )


def named(name: object) -> Op:
    if type(name) is str and name in OPS:
        return OPS[name]
    if isinstance(name, str) and name not in OPS and name not in IN_PLACE:
        load_plugins()
    if not isinstance(name, str) or not (found := OPS.get(name) or IN_PLACE.get(name)):
        raise unknown("op", name, [*OPS, *IN_PLACE])
    return found


def every_op() -> list[Op]:
    return list((OPS | IN_PLACE | OPS).values())  # a user's own op may have the name of an in-place one


@functools.cache
def load_plugins() -> None:
    """Imports the modules in which installed packages declare ops."""
    from importlib.metadata import entry_points

    for plugin in entry_points(group="opsieve.ops"):
        try:
            plugin.load()
        except Exception as error:
            raise UsageError(f"the ops of {plugin.value} cannot be loaded: {error!r}") from None
