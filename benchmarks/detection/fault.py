"""A fault is a kernel with a switch: with `bug` it makes its mistake, and without it is its own control."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import opsieve
from opsieve.backends.kernel import Backend, collecting
from opsieve.case import Call

Function = Callable[..., Any]

FAULTS: dict[str, "Fault"] = {}
CACHES: dict[bool, dict[Any, Any]] = {True: {}, False: {}}  # by `bug`: what kernels keep between calls


@dataclass(frozen=True)
class Fault:
    function: Function  # takes `bug` first
    op: str
    declared: Mapping[str, Any] = field(default_factory=dict)
    project: str = ""  # where it was reported
    is_small: bool = True  # whether it can show in 16 elements
    size: str = "mixed"
    chain: int = 1
    fuses: Sequence[str] = ()  # for a compiler, its other ops
    overflows: Callable[[Call], bool] | None = None  # for a fault past 2^31 elements, whether a call is worth gigabytes

    @property
    def flags(self) -> str:
        return f"--chain {self.chain}" if self.chain > 1 else "--size huge" * (self.size == "huge")

    def backend(self, bug: bool) -> Backend:
        with collecting() as kernels:
            if self.fuses:
                opsieve.compiler(ops=[self.op, *self.fuses], **self.declared)(partial(self.function, bug))
            else:
                opsieve.implements(self.op, **{"arrays": "torch", **self.declared})(partial(self.function, bug))
        return Backend(kernels)


def fault(op: str, adapt: Callable[[str, Function], Function] | None = None, **about: Any) -> Function:
    """`about` has fields of a Fault and the kernel's declaration. `adapt` makes a whole kernel of a part of one."""
    fields = {name: about.pop(name) for name in Fault.__annotations__.keys() & about.keys()}

    def declare(function: Function) -> Function:
        FAULTS[function.__name__] = Fault(adapt(op, function) if adapt else function, op, about, **fields)
        return function

    return declare


def forget() -> None:
    """As if the kernels were in a new process."""
    for cache in CACHES.values():
        cache.clear()
