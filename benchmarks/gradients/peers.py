"""The two usual tests of a backward pass. Each says whether a kernel passes on its example."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd.gradcheck import GradcheckError

from benchmarks.gradients.kernel import Differentiable


def _leaves(example: tuple[Any, ...], dtype: torch.dtype) -> tuple[Any, ...]:
    """Copies, since a fault may write to its inputs. Every float tensor requires a gradient."""
    return tuple(each.to(dtype, copy=True).requires_grad_() if _is_float(each) else each for each in example)


def _is_float(argument: Any) -> bool:
    return isinstance(argument, torch.Tensor) and argument.is_floating_point()


def passes_gradcheck(subject: Differentiable, bug: str) -> bool:
    """At its defaults. Given float64, the kernels compute in float64, which a real one often cannot."""
    try:
        return torch.autograd.gradcheck(subject.kernel(bug), _leaves(subject.example, torch.float64))
    except GradcheckError:
        return False


def _gradients_of_sum(function: Callable[..., Any], example: tuple[Any, ...]) -> list[torch.Tensor | None]:
    arguments = _leaves(example, torch.float32)
    outputs = function(*arguments)
    sum(each.sum() for each in (outputs if isinstance(outputs, tuple) else (outputs,))).backward()
    return [each.grad for each in arguments if _is_float(each)]


def passes_sum_test(subject: Differentiable, bug: str) -> bool:
    """`.sum().backward()` over all outputs in float32, compared with the reference."""
    got, expected = (_gradients_of_sum(each, subject.example) for each in (subject.kernel(bug), subject.reference))
    try:
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)
    except AssertionError:
        return False
    return True


PEERS = {"gradcheck": passes_gradcheck, "sum test": passes_sum_test}
