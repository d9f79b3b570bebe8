"""Lets a fault be written for the rows of a matrix. torch takes the empty tensors."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.detection.fault import Function
from opsieve.reference.shapes import axes


def reducing(op: str, function: Function) -> Function:
    """For a function that gives one number a row."""

    def kernel(bug: bool, input: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
        if not input.numel() or not input.ndim or (op, dim) == ("any", ()):
            return getattr(torch, op)(input, dim=() if dim is None and op[:2] == "am" else dim, keepdim=keepdim)
        over = sorted(axes(dim, input.ndim))
        shape = [1 if axis in over else n for axis, n in enumerate(input.shape) if keepdim or axis not in over]
        rows = input.movedim(over, list(range(-len(over), 0))).flatten(-len(over))
        return _narrowed(function(bug, rows.reshape(-1, rows.shape[-1])), input).reshape(shape)

    return kernel


def along(op: str, function: Function) -> Function:
    """For a function that gives rows again, or a tuple of them. It gets the op's other keywords."""

    def kernel(bug: bool, input: Tensor, dim: int = -1, **options: Any) -> Any:
        if not input.numel() or not input.ndim:
            return getattr(torch, op)(input, dim=dim, **options)
        moved = input.movedim(dim, -1)

        def restored(rows: Tensor) -> Tensor:
            return _narrowed(rows, input).reshape(*moved.shape[:-1], -1).movedim(-1, dim)

        result = function(bug, moved.reshape(-1, moved.shape[-1]), **options)
        return tuple(map(restored, result)) if isinstance(result, tuple) else restored(result)

    return kernel


def _narrowed(result: Tensor, input: Tensor) -> Tensor:
    return result.to(input.dtype) if result.is_floating_point() and input.is_floating_point() else result


def wide(x: Tensor) -> Tensor:
    """In the dtype that kernels compute in."""
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def blocks(rows: Tensor, width: int, padding: float) -> Tensor:
    """Each row as blocks of this width, with the last one filled up."""
    return F.pad(rows, (0, -rows.shape[-1] % width), value=padding).unflatten(-1, (-1, width))
