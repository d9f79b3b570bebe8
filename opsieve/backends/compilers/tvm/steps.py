"""From an exported program to a function that TVM has compiled."""

from collections.abc import Callable
from typing import Any

import tvm
from tvm import relax
from tvm.relax.frontend.torch import from_exported_program

VERSION = f"TVM {tvm.__version__}"


def to_relax(exported: Any) -> Any:
    return from_exported_program(exported)


def build(module: Any) -> Callable[..., Any]:
    main = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())["main"]
    return lambda *inputs: [output.numpy() for output in main(*map(tvm.runtime.tensor, inputs))]
