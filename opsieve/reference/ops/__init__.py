"""The catalogue: a module for each family. Importing a family declares its ops."""

import importlib
import pkgutil

from opsieve.errors import unknown
from opsieve.reference.op import OPS, Op

__all__ = ["OPS", "named"]

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")


def named(name: object) -> Op:
    if not isinstance(name, str) or name not in OPS:
        raise unknown("op", name, OPS)
    return OPS[name]
