"""Importing a module declares its faults. Those with a `project` are models of bugs that were reported to it."""

import importlib
import pkgutil

from benchmarks.detection.fault import FAULTS

__all__ = ["FAULTS"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
