"""The GPU that launch code asks about, where there is none. Its tensors are those of the CPU."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from wrapt import FunctionWrapper

from opsieve.backends.triton import is_imitating, note_use

# An Ada GPU: it has float8, and Triton turns its tensor descriptors into plain loads. Four multiprocessors make
# a persistent kernel loop even on small inputs.
_MAJOR, _MINOR, _MULTIPROCESSORS, _SHARED_MEMORY, _REGISTERS, _WARP = 8, 9, 4, 101_376, 65_536, 32

_CPU, _GPU = torch.device("cpu"), torch.device("cuda", 0)
_PROPERTIES = SimpleNamespace(
    name="opsieve's interpreter",
    major=_MAJOR,
    minor=_MINOR,
    multi_processor_count=_MULTIPROCESSORS,
    shared_memory_per_block_optin=_SHARED_MEMORY,
    warp_size=_WARP,
    total_memory=2**34,
)
_ANSWERS = {
    "current_device": 0,
    "current_stream": SimpleNamespace(cuda_stream=0, synchronize=lambda: None),
    "device": nullcontext(),
    "device_count": 1,
    "get_device_capability": (_MAJOR, _MINOR),
    "get_device_name": _PROPERTIES.name,
    "get_device_properties": _PROPERTIES,
    "is_available": True,
    "is_bf16_supported": True,
    "is_current_stream_capturing": False,
    "set_device": None,
    "synchronize": None,
}
_OF_A_TENSOR = {torch.Tensor.device: _GPU, torch.Tensor.is_cuda: True, torch.Tensor.is_cpu: False}


def driver() -> Any:
    from triton.backends.compiler import GPUTarget

    properties = {"multiprocessor_count": _MULTIPROCESSORS, "max_shared_mem": _SHARED_MEMORY}
    properties |= {"max_num_regs": _REGISTERS, "warpSize": _WARP}
    return SimpleNamespace(
        get_current_target=_noting(lambda: GPUTarget("cuda", 10 * _MAJOR + _MINOR, _WARP)),
        get_current_device=_noting(lambda: 0),
        get_current_stream=lambda device=None: 0,
        get_active_torch_device=_noting(lambda: _GPU if is_imitating() else _CPU),
        get_benchmarker=lambda: lambda run, **_: run() or [1.0] * 3,  # for an autotuner of a library's own
        utils=SimpleNamespace(get_device_properties=lambda device: properties),
    )


def _noting(answer: Callable[[], object]) -> Callable[[], object]:
    """A library often asks for the device, and goes on to use CUDA, before it defines a kernel."""

    def asked() -> object:
        note_use(sys._getframe(1).f_globals.get("__name__", ""))
        return answer()

    return asked


@contextmanager
def imitated() -> Iterator[None]:
    answers: Any = {name: _answering(getattr(torch.cuda, name), answer) for name, answer in _ANSWERS.items()}
    with mock.patch.multiple(torch.cuda, **answers), _OnTheCpu():
        yield


def _answering(real: Callable[..., Any], answer: object) -> Any:
    """A proxy, since torch also takes `torch.cuda.device` for a class."""
    return FunctionWrapper(
        real, lambda _, __, args, kwargs: answer if _is_asked_by_backend() else real(*args, **kwargs)
    )


def _is_asked_by_backend() -> bool:
    """torch and opsieve themselves must not be misled."""
    return str(sys._getframe(2).f_globals.get("__name__")).partition(".")[0] not in ("torch", "opsieve")


class _OnTheCpu(TorchFunctionMode):
    """Puts on the CPU what is meant for CUDA, and says of every tensor that it is on CUDA."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.Tensor.cuda:
            return args[0]
        if function is torch.Tensor.as_strided and _is_asked_by_backend():
            view = function(*args, **kwargs or {})
            if 0 in view.stride():  # its kernel adds an offset of its own along that axis, as a gather does
                vars(view)["base"] = getattr(args[0], "base", args[0])  # where Triton's own wrappers keep theirs
            return view
        if function is torch.Tensor.to:
            args = map(_on_cpu, args)
        elif (
            getattr(function, "__name__", "") == "__get__"
            and function.__self__ in _OF_A_TENSOR
            and _is_asked_by_backend()
        ):
            return _OF_A_TENSOR[function.__self__]
        if kwargs and "device" in kwargs:
            kwargs = kwargs | {"device": _on_cpu(kwargs["device"])}
        return function(*args, **kwargs or {})


def _on_cpu(arg: object) -> object:
    is_cuda = type(arg) is int or (isinstance(arg, str | torch.device) and str(arg).startswith("cuda"))
    return _CPU if is_cuda else arg
