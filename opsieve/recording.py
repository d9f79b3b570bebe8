"""`opsieve.record`: notes which calls a model makes."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from opsieve.case import Call
from opsieve.corpus.recorded import Recording, blank
from opsieve.errors import UsageError
from opsieve.reference import ops
from opsieve.reference.capture import capture
from opsieve.reference.op import named_dtype

_SYNONYMS = {
    **{"truediv": "div", "floordiv": "floor_divide", "mod": "remainder", "concat": "cat", "clip": "clamp"},
    **{"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "invert": "bitwise_not"},
    **{"linalg_vector_norm": "vector_norm", "log_sigmoid": "logsigmoid", "type_as": "to"},
}
_CONVERSIONS = {"float": torch.float32, "double": torch.float64, "half": torch.float16, "bfloat16": torch.bfloat16}
_SPREADING = ("view", "expand", "permute", "repeat", "flip", "einsum")  # they take their list as separate arguments too
_WITHOUT_EFFECT = {"inplace": False, "_stacklevel": 3, "size_average": None, "reduce": None, "weight": None}


def record(model: Callable[..., Any], /, *inputs: Any, **keywords: Any) -> Recording:
    """Calls the model, or any function, once. Notes the shapes, dtypes, strides and keywords of its calls to torch."""
    recorder = _Recorder()
    with recorder:
        model(*inputs, **keywords)
    return recorder.recording


class _Recorder(torch.overrides.TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.recording = Recording()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, call = kwargs or {}, None
        name = getattr(function, "__name__", "").removeprefix("__").removesuffix("__").removeprefix("_")
        with contextlib.suppress(UsageError):  # before the call, which may reshape an argument
            call = _call(name, args, kwargs)
        result = function(*args, **kwargs)
        if call:
            self.recording.add(call)
        elif isinstance(result, torch.Tensor) and name != "get":
            self.recording.other_functions[name] += 1
        return result


def _call(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    if name in _CONVERSIONS:
        name, args = "to", (args[0], _CONVERSIONS[name])
    elif name in _SPREADING and args[1:] and (args[2:] or not isinstance(args[1], list | tuple | torch.dtype)):
        args = args[0], args[1:]
    op = ops.named(_SYNONYMS.get(name, name))
    kwargs = {k: x for k, x in kwargs.items() if not (k in _WITHOUT_EFFECT and x is _WITHOUT_EFFECT[k])}
    call = capture(op.name, _without_data(args), {k: _without_data(x) for k, x in kwargs.items() if k != "inplace"})
    if op.name == "to" and isinstance(call.args["dtype"], str):
        raise UsageError("it moves a tensor to a device")
    # A kernel need not have a keyword that the model leaves at its default.
    return Call(
        op.name, {k: x for k, x in call.args.items() if k in op.required or repr(x) != repr(op.defaults.get(k))}
    )


def _without_data(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_without_data, value))
    if not isinstance(value, torch.Tensor):
        return value
    if value.layout != torch.strided or value.is_nested:
        raise UsageError("a case holds only tensors with strides")
    dtype = named_dtype(str(value.dtype).removeprefix("torch."))
    return blank(dtype, tuple(value.shape), value.stride(), int(value.storage_offset()))
