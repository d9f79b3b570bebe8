"""The `opencl` backend: the host side of each op. It plans and launches; the device computes."""

import importlib
import pkgutil

from opsieve.backends.arrays import OpenCLArrays
from opsieve.backends.kernel import Kernel
from opsieve.backends.scope import Scope
from opsieve.reference.ops import OPS

_FAMILIES = [importlib.import_module(f"{__name__}.{family.name}") for family in pkgutil.iter_modules(__path__)]
FUNCTIONS = {name: getattr(family, name) for family in _FAMILIES for name in family.__all__}


def kernels(device: str = "") -> list[Kernel]:
    arrays = OpenCLArrays(device)
    return [
        Kernel(op, FUNCTIONS[name], arrays, Scope(arrays="opencl")) for name, op in OPS.items() if name in FUNCTIONS
    ]
