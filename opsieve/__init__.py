"""Finds wrong answers in tensor kernels.

The public API is the names below, `opsieve.opencl`, `opsieve.ops`, `opsieve.strategies`, `opsieve.torch`,
`opsieve.values` and `opsieve.reference.evaluate`. Every other module may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opsieve.backends.compilers.declared import compiler
    from opsieve.backends.kernel import implements
    from opsieve.cases import Case
    from opsieve.checking import check
    from opsieve.errors import Unsupported
    from opsieve.recording import record

__all__ = ["Case", "Unsupported", "check", "compiler", "implements", "record"]

_HOMES = {
    "Case": "cases",
    "Unsupported": "errors",
    "check": "checking",
    "compiler": "backends.compilers.declared",
    "implements": "backends.kernel",
    "record": "recording",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, since pytest loads this package in every run for the sake of its plugin."""
    if name in _HOMES:
        return getattr(importlib.import_module(f"opsieve.{_HOMES[name]}"), name)
    if name in ("opencl", "ops", "reference", "strategies", "torch", "values"):
        return importlib.import_module(f"opsieve.{name}")
    raise AttributeError(f"module 'opsieve' has no attribute {name!r}")
