"""Fills new torch tensors with poison, and puts more of it before and after each, where nothing may write."""

import functools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch

from opsieve.backends.instrumentation import Watch, poison_for
from opsieve.errors import DeviceFault

_ZONE = 1024  # bytes. It keeps the alignment of any device
_LARGEST = 2**26  # bytes of a tensor that gets zones, since it is allocated twice
_MOST_HELD = 2**28  # bytes of such tensors in one call, since they are held until it ends
_ALLOCATORS = torch.ops.aten.empty.memory_format, torch.ops.aten.empty_strided.default  # all the others call these


class _Zoned(NamedTuple):
    whole: torch.Tensor  # bytes
    name: str
    poison: int


class _Zones:
    def __init__(self, watch: Watch) -> None:
        self.watch, self.zoned, self.size = watch, list[_Zoned](), 0


_open: list[_Zones] = []


@contextmanager
def guarding(watch: Watch) -> Iterator[None]:
    """It hooks torch's dispatcher, and so reaches what a C++ extension allocates too."""
    originals, library = _originals(), torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    _open.append(zones := _Zones(watch))
    try:
        with warnings.catch_warnings(action="ignore"):  # that a kernel is overridden
            for op, original in zip(_ALLOCATORS, originals, strict=True):
                library.impl(op, functools.partial(_allocate, original), "BackendSelect", with_keyset=True)  # type: ignore[no-untyped-call]
        yield
    finally:
        library._destroy()  # type: ignore[no-untyped-call]
        _open.pop()
    with suppress(RuntimeError):  # after a bad access, which the kernel has raised, CUDA refuses all work
        watch.faults += filter(None, map(_stray_write, zones.zoned))


def name_input(tensor: torch.Tensor) -> None:
    """Of the tensor that was just allocated."""
    for zones in _open[-1:]:
        if zones.zoned and zones.zoned[-1].whole.data_ptr() + _ZONE == tensor.data_ptr():
            zones.zoned[-1] = zones.zoned[-1]._replace(name="an input")


@functools.cache
def _originals() -> list[Any]:
    return [torch.library.get_kernel(op, "BackendSelect") for op in _ALLOCATORS]


def _allocate(original: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
    with torch._C.DisableTorchFunction():
        tensor = original.call_boxed(keys, *args, **kwargs)
        is_plain = tensor.layout == torch.strided and not (tensor.is_meta or kwargs.get("pin_memory"))
        if _open and is_plain and not tensor.is_quantized and (size := tensor.untyped_storage().nbytes()):
            _guard(tensor, size, keys, _open[-1])
        return tensor


def _guard(tensor: torch.Tensor, size: int, keys: Any, zones: _Zones) -> None:
    trial = zones.watch.trial
    poison = poison_for(str(tensor.dtype), trial.poison)
    if trial.red_zones and size <= _LARGEST and zones.size < _MOST_HELD:
        whole = _originals()[0].call_boxed(keys, [size + 2 * _ZONE], dtype=torch.uint8, device=tensor.device)
        tensor.set_(whole.fill_(poison).untyped_storage()[_ZONE:-_ZONE], 0, tensor.shape, tensor.stride())
        zones.zoned.append(_Zoned(whole, "a new tensor", poison))
        zones.watch.allocations.append(whole[_ZONE:-_ZONE])
        zones.size += whole.numel()
    else:
        tensor.untyped_storage().fill_(poison)  # type: ignore[attr-defined]
    if tensor.is_cuda and not torch.cuda.is_current_stream_capturing():
        torch.cuda.current_stream(tensor.device).synchronize()  # the kernel may write from another stream


def _stray_write(zoned: _Zoned) -> DeviceFault | None:
    whole, clean = zoned.whole, bytes([zoned.poison])
    before, after = (zone.numpy(force=True).tobytes() for zone in (whole[:_ZONE], whole[-_ZONE:]))
    for where, left in ("past the end", after.lstrip(clean)), ("before the start", before.rstrip(clean)):
        gap = _ZONE - len(left)
        if left:
            place = f"{gap:,} bytes {where}" if gap else f"just {where}"
            message = f"stray write {place} of {zoned.name} of {len(whole) - 2 * _ZONE:,} bytes"
            return DeviceFault("memory", f"write {where} of {zoned.name}", message)
    return None
