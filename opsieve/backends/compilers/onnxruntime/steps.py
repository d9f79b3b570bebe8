"""From an exported program to an ONNX Runtime session."""

import ctypes
import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
import onnxscript
import torch
from onnx.helper import tensor_dtype_to_np_dtype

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

    def run(*inputs: Any) -> list[Any]:
        # Data crosses as bytes, since ONNX Runtime does not know NumPy's bfloat16.
        feed = {
            given.name: onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(x, given.type.tensor_type.elem_type)
            for given, x in zip(model.graph.input, inputs, strict=True)
        }
        return [to_numpy(output) for output in session.run_with_ort_values(None, feed)]

    return run


def to_numpy(value: Any) -> Any:
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(data, tensor_dtype_to_np_dtype(value.element_type())).reshape(value.shape())


@functools.cache
def warm_up() -> None:
    exporting.warm_up()
    exporting.remember(
        importlib.import_module("torch.onnx._internal.exporter._registration").ONNXRegistry, "from_torchlib"
    )
    to_onnx(exporting.export(lambda x: (x + 1,), [torch.ones(2).numpy()]))
