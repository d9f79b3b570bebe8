"""Runs a backend's Triton kernels: on a GPU if there is one, and otherwise in an interpreter that checks them.

Nothing here imports Triton. It is patched once the backend has imported it.
"""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_users: set[str] = set()  # the modules that have defined a kernel, or asked Triton for its device
_blocks: list[ExitStack | None] = []  # None for one in which CUDA is not to be imitated


@functools.cache
def is_interpreted() -> bool:
    import torch

    return not torch.accelerator.is_available()


def has_kernels() -> bool:
    """Whether any code in this process uses Triton, apart from torch's own."""
    return bool(_users)


def is_imitating() -> bool:
    return bool(_users and _blocks and _blocks[-1]) and is_interpreted()


@contextmanager
def supported(imitates_cuda: bool = True) -> Iterator[None]:
    """Around a backend's code. Once that has a kernel and no GPU, its tensors pass for those of a CUDA device."""
    _patch_on_import()
    with ExitStack() as block:
        _blocks.append(block if imitates_cuda else None)
        block.callback(_blocks.pop)
        _imitate_cuda()
        yield


def note_use(module: str) -> None:
    if module.partition(".")[0] not in ("triton", "torch", "opsieve"):
        is_first = not _users
        _users.add(module)
        if is_first:
            _imitate_cuda()


def _imitate_cuda() -> None:
    if is_imitating() and (block := _blocks[-1]):
        from opsieve.backends.triton.device import imitated

        block.enter_context(imitated())


@functools.cache
def _patch_on_import() -> None:
    from wrapt import register_post_import_hook

    register_post_import_hook(_refuse_stock_interpreter, "triton.knobs")
    register_post_import_hook("opsieve.backends.triton.patches:patch", "triton")


def _refuse_stock_interpreter(knobs: Any) -> None:
    """TRITON_INTERPRET would choose Triton's own, which checks no address and gets bfloat16 wrong."""
    knobs.runtime.interpret = False
