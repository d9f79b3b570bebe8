"""Runs a kernel's backward pass through autograd, and notes what it did."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opsieve.backends.arrays.functional import FunctionalArrays
from opsieve.backends.buffers import FORWARD_MODE, Backward, DeviceBuffers, downloaded
from opsieve.backends.contract import Constraints
from opsieve.case import Array, Call, Tensor
from opsieve.reference.gradients.calls import differentiated, incoming


def track(call: Call, buffers: DeviceBuffers, takes: Constraints) -> None:
    """Before the forward pass, makes the tensors that require a gradient."""
    from opsieve.reference.gradients import autograd

    for tensor in differentiated(call):
        leaf, buffers.results[tensor] = autograd.tracked(buffers.view(tensor), tensor in takes.overwritten(call))
        buffers.leaves.append(leaf)


def differentiate(call: Call, buffers: DeviceBuffers, takes: Constraints) -> list[Array]:
    """After the forward pass, gives its outputs and then the gradients, with zeros for one that is missing."""
    from opsieve.reference.gradients import autograd

    outputs, given = _copies(buffers.returned, buffers), incoming(call)
    zeros = [np.zeros(x.shape, x.dtype) for x in differentiated(call)]
    if not _fit(given, outputs):
        return outputs + zeros
    gradients = [x and (buffers.view(x) if x in buffers.results else buffers.native(x)) for x in given]

    def backward() -> list[Array]:
        found = autograd.backward(buffers.returned, gradients, buffers.leaves)
        seen.missing = seen.missing or [len(outputs) + place for place, x in enumerate(found) if x is None]
        return [zero if x is None else _copies(x, buffers)[0] for x, zero in zip(found, zeros, strict=True)]

    seen = buffers.backward = Backward("the backward pass")
    first = backward()
    if not takes.overwrites:  # a kernel that may overwrite what it saved cannot be asked to use that again
        seen.changed_output = not _are_same(outputs, downloaded(buffers.returned, buffers.arrays))
        if not seen.changed_output and not buffers.changed([call]):
            seen.stage = seen.second = "a second backward pass under retain_graph"
            seen.again = () if _are_same(first, second := backward()) else outputs + second
    seen.stage = ""
    return outputs + first


def pull_back(call: Call, buffers: DeviceBuffers, arrays: FunctionalArrays, run: Callable[[], Any]) -> list[Array]:
    """The same in a library that takes gradients of functions. `run` makes the forward pass."""
    buffers.returned, wanted = run(), list(differentiated(call))
    outputs, given = _copies(buffers.returned, buffers), incoming(call)
    if not _fit(given, outputs):
        return outputs + [np.zeros(x.shape, x.dtype) for x in wanted]

    def function(*tracked: Any) -> Any:
        buffers.results.update(zip(wanted, tracked, strict=True))
        return run()

    arguments = function, list(map(buffers.view, wanted)), [x and buffers.view(x) for x in given]
    seen = buffers.backward = Backward("the backward pass")
    first = _copies(tuple(arrays.gradients(*arguments)), buffers)
    seen.stage = seen.second = FORWARD_MODE
    if found := arrays.gradients_in_forward_mode(*arguments):
        seen.again = () if _are_same(first, second := _copies(tuple(found), buffers)) else outputs + second
    seen.stage = ""
    return outputs + first


def _fit(given: Sequence[Tensor | None], outputs: Sequence[Array]) -> bool:
    """If not, the forward result is what is wrong."""
    fits = (not g or (g.shape, g.dtype) == (y.shape, y.dtype) for g, y in zip(given, outputs, strict=True))
    return len(outputs) == len(given) and all(fits)


def _copies(result: Any, buffers: DeviceBuffers) -> list[Array]:
    return [np.array(x) for x in downloaded(result, buffers.arrays)]


def _are_same(a: Sequence[Array], b: Sequence[Array]) -> bool:
    return all(x.tobytes() == y.tobytes() for x, y in zip(a, b, strict=True))
