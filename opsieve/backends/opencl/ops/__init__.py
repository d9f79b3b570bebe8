"""The `opencl` backend: the host side of each op. It plans and launches; the device computes."""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

from opsieve.backends.contract import Contract
from opsieve.backends.kernel import Kernel
from opsieve.backends.opencl.arrays import OpenCLArrays
from opsieve.backends.opencl.ops.maps import assign
from opsieve.backends.opencl.tensor import Tensor
from opsieve.reference.op import CATALOGUE
from opsieve.reference.ops import IN_PLACE, OPS, every_op

_FAMILIES = [importlib.import_module(f"{__name__}.{family.name}") for family in pkgutil.iter_modules(__path__)]
# A function that has an op's name is that op's kernel.
FUNCTIONS = {name: value for family in _FAMILIES for name, value in vars(family).items() if name in CATALOGUE}


def _writing(function: Callable[..., Tensor], in_place: bool) -> Callable[..., Tensor]:
    """The result is made apart and then copied, so the destination may be an operand."""

    @functools.wraps(function)
    def run(*args: Any, out: Tensor | None = None, **kwargs: Any) -> Tensor:
        result, destination = function(*args, **kwargs), args[0] if in_place else out
        return result if destination is None else assign(destination, result)

    return run


FUNCTIONS |= {name: _writing(FUNCTIONS[op.in_place_of], in_place=True) for name, op in IN_PLACE.items()}
FUNCTIONS |= {name: _writing(FUNCTIONS[name], in_place=False) for name, op in OPS.items() if op.takes_out}


def kernels(device: str = "") -> list[Kernel]:
    arrays = OpenCLArrays(device)
    contract = Contract().taking(out="optionally").calling(arrays="opencl", instrumentation=arrays.instrumentation)
    return [Kernel(op, FUNCTIONS[op.name], arrays, contract) for op in every_op() if op.is_built_in]
