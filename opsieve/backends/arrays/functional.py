"""What libraries such as JAX share: arrays are values, and a gradient is taken of a function."""

import inspect
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from opsieve.backends.arrays import Arrays, Placement


class FunctionalArrays(Arrays):
    can_write = False
    has_gradients = True
    place = ""

    def placement(self, array: Any) -> Placement:
        return Placement(0, (), (), 0)  # nothing can be written to, so sharing memory does no harm

    @abstractmethod
    def gradients(self, function: Callable[..., Any], inputs: Sequence[Any], incoming: Sequence[Any]) -> Sequence[Any]:
        """`incoming` has a gradient or None for each of the function's outputs."""

    def gradients_in_forward_mode(
        self, function: Callable[..., Any], inputs: Sequence[Any], incoming: Sequence[Any]
    ) -> Sequence[Any]:
        """The same by the rules of forward mode, in a library that has separate ones. Otherwise there are none."""
        return ()


def used(outputs: Any, incoming: Sequence[Any]) -> list[Any]:
    """The outputs that have an incoming gradient."""
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    return [output for output, gradient in zip(outputs, incoming, strict=True) if gradient is not None]


def script_of(*functions: Callable[..., Any]) -> str:
    """A reproducer has the very functions that a run uses."""
    head = 'NARROW_INTEGERS = ["int32", "uint32"]  # which this library gives where torch gives int64'
    return "\n".join([head, *map(inspect.getsource, (used, *functions))]).replace("{", "{{").replace("}", "}}")
