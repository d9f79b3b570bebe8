"""From an exported program to a function that TVM has compiled."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tvm
from tvm import relax
from tvm.relax.frontend.torch import from_exported_program

from opsieve.backends.instrumentation import POISON

VERSION = f"TVM {tvm.__version__}"


def to_relax(exported: Any) -> Any:
    return from_exported_program(exported)


def build(module: Any, narrow: bool = False) -> Callable[..., Any]:
    main = relax.VirtualMachine(executable(module, tvm.target.Target("llvm"), narrow), tvm.cpu())["main"]
    return lambda *inputs: [output.numpy() for output in main(*map(padded, inputs))]


def padded(array: Any, device: Any = None) -> Any:
    """A tensor with poison after it, so that a read past its end gives the same wrong answer in any process."""
    flat = np.full((2 * array.size + 256) * array.itemsize, POISON, np.uint8).view(array.dtype)
    flat[: array.size] = array.ravel()
    return tvm.runtime.tensor(flat, device or tvm.cpu())._create_view(array.shape)


def executable(module: Any, target: Any, narrow: bool) -> Any:
    """With `narrow`, scheduled kernels get int32 extents and indices."""
    if not narrow:
        return tvm.compile(module, target)
    scans = relax.backend.DispatchSortScan
    passes = [
        scans(index_bits=32) if "index_bits" in str(scans.__doc__) else scans(),  # as its docs ask, since 0.27
        *relax.pipeline.library_dispatch_passes(target),
        *relax.pipeline.legalize_passes(target),
        tvm.tirx.transform.ForceNarrowIndexToInt32(),
        *relax.backend.gpu_generic.dataflow_lower_passes(target),  # these two are alike for all targets
        *relax.backend.gpu_generic.finalize_passes(target),
    ]
    return tvm.compile(module, target, relax_pipeline=tvm.transform.Sequential(passes))
