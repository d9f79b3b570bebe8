"""Runs a backend's Triton kernels: on a GPU if there is one, and otherwise in an interpreter that checks them.

Nothing here imports Triton. It is patched once the backend has imported it.
"""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_kernels: set[str] = set()  # the names of those defined so far
_blocks: list[ExitStack] = []


@functools.cache
def is_interpreted() -> bool:
    import torch

    return not torch.accelerator.is_available()


def has_kernels() -> bool:
    """Whether any code in this process has defined a kernel, apart from Triton's own and torch's."""
    return bool(_kernels)


@contextmanager
def supported() -> Iterator[None]:
    """Around a backend's code. Once that has a kernel and no GPU, its tensors pass for those of a CUDA device."""
    _patch_on_import()
    with ExitStack() as block:
        _blocks.append(block)
        block.callback(_blocks.pop)
        if _kernels:
            _imitate_cuda()
        yield


def note_kernel(module: str, name: str) -> None:
    if module.partition(".")[0] not in ("triton", "torch"):
        if _blocks and not _kernels:
            _imitate_cuda()
        _kernels.add(name)


def _imitate_cuda() -> None:
    if is_interpreted():
        from opsieve.backends.triton.device import imitated

        _blocks[-1].enter_context(imitated())


@functools.cache
def _patch_on_import() -> None:
    from wrapt import register_post_import_hook

    register_post_import_hook(_refuse_stock_interpreter, "triton.knobs")
    register_post_import_hook("opsieve.backends.triton.patches:patch", "triton")


def _refuse_stock_interpreter(knobs: Any) -> None:
    """TRITON_INTERPRET would choose Triton's own, which checks no address and gets bfloat16 wrong."""
    knobs.runtime.interpret = False
