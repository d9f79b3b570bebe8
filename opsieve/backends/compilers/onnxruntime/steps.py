"""From an exported program to an ONNX Runtime session."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import onnxruntime
import onnxscript
import torch

from opsieve.backends.compilers import exporting

VERSION = f"ONNX Runtime {onnxruntime.__version__}, onnxscript {onnxscript.__version__}"


def to_onnx(exported: Any) -> Any:
    converted = torch.onnx.export(exported, verbose=False)
    assert converted
    return converted.model_proto


def load(model: Any) -> Callable[..., Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    names = [given.name for given in model.graph.input]
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))


@functools.cache
def warm_up() -> None:
    exporting.warm_up()
    exporting.remember(
        importlib.import_module("torch.onnx._internal.exporter._registration").ONNXRegistry, "from_torchlib"
    )
    to_onnx(exporting.export(lambda x: (x + 1,), [torch.ones(2).numpy()]))
