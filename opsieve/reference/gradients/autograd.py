"""Runs a backward pass. Reproducers carry a copy, so it imports nothing of opsieve."""

from collections.abc import Sequence
from typing import Any

import torch
import torch._functorch.config


class _Alias(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor) -> torch.Tensor:
        return x.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return gradient


def tracked(x: torch.Tensor, is_written: bool = False) -> tuple[torch.Tensor, torch.Tensor]:
    """A leaf in the same memory, and the tensor to pass for it. Autograd lets nobody write to a leaf itself."""
    # A compiled backward pass that reuses its saved tensors would refuse to run twice.
    torch._functorch.config.donated_buffer = False
    leaf = x.detach().requires_grad_()
    return leaf, _Alias.apply(leaf) if is_written else leaf  # type: ignore[no-untyped-call]


def backward(outputs: Any, incoming: Sequence[Any], leaves: Sequence[torch.Tensor]) -> list[torch.Tensor | None]:
    """The gradient of each leaf, or None where it got none. The graph is kept, so that this can be done again."""
    outputs = outputs if isinstance(outputs, tuple | list) else [outputs]
    pairs = [(y, gradient) for y, gradient in zip(outputs, incoming, strict=True) if gradient is not None]
    for leaf in leaves:
        leaf.grad = None
    if pairs := [(y, gradient) for y, gradient in pairs if y.requires_grad]:
        torch.autograd.backward([y for y, _ in pairs], [gradient for _, gradient in pairs], retain_graph=True)
    return [leaf.grad.to_dense() if leaf.grad is not None and leaf.grad.is_sparse else leaf.grad for leaf in leaves]
