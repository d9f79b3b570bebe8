"""torch.export, the first step to TVM and to ONNX Runtime."""

import functools
import importlib
import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

# What torch.export says of a program that it cannot trace.
DECLINES = r"GuardOnDataDependentSymNode|DataDependentOutputException|PendingUnbackedSymbolNotFound"


def export(program: Callable[..., Any], inputs: Sequence[Any], symbolic: bool = False) -> Any:
    class Module(torch.nn.Module):
        def forward(self, *inputs: Any) -> Any:
            return program(*inputs)

    axes = tuple(dict.fromkeys(range(x.ndim), torch.export.Dim.AUTO) for x in inputs)
    return torch.export.export(Module(), examples(inputs), dynamic_shapes=(axes,) if symbolic and inputs else None)


def examples(inputs: Sequence[Any]) -> tuple[torch.Tensor, ...]:
    return tuple(torch.empty(x.shape, dtype=getattr(torch, x.dtype.name)) for x in inputs)


def fits(exported: Any, inputs: Sequence[Any]) -> bool:
    """Whether the shapes meet all that was assumed in tracing."""
    return bool(_guards(exported)(examples(inputs)))


@functools.lru_cache(4)
def _guards(exported: Any) -> Callable[[Sequence[torch.Tensor]], Any]:
    """From the tracer, since the program's own guards lack what an importer's decompositions assumed later."""
    names = exported.graph_signature.user_inputs
    traced = [node.meta["val"] for node in exported.graph.nodes if node.name in names]
    if not any(isinstance(extent, torch.SymInt) for tensor in traced for extent in tensor.shape):
        shapes = [tensor.shape for tensor in traced]
        return lambda tensors: [tensor.shape for tensor in tensors] == shapes
    tracer = traced[0].fake_mode.shape_env
    code = tracer.produce_guards_expression(traced, ignore_static=False) or "True"
    return functools.partial(tracer.evaluate_guards_expression, code)


def remember(owner: Any, name: str) -> None:
    """Makes a function run once. torch rebuilds its tables of ops for each program, which is most of its time."""
    if hasattr(owner, name):
        setattr(owner, name, staticmethod(functools.cache(getattr(owner, name))))


@functools.cache
def warm_up() -> None:
    """Does the imports that torch puts off, and quiets its advice."""
    warnings.filterwarnings("ignore")
    logging.disable(logging.ERROR)
    tables = importlib.import_module("torch._export.utils")
    remember(tables, "_collect_all_valid_cia_ops_for_namespace")
    export(lambda x: (x + 1,), [torch.ones(2).numpy()], symbolic=True).run_decompositions()
