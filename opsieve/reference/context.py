"""What surrounds one evaluation of a reference, kept out of its signature so that it matches torch's."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from opsieve.case import Array

HOPPER_BITS = 13  # of the float8 accumulator in NVIDIA's Ada and Hopper, by MMA-Sim (arXiv 2511.10909)


@dataclass(frozen=True, slots=True)
class Rules:
    """What a correct kernel may do, beyond OpenCL C's usual accuracy."""

    accuracy: str = "strict"  # of library functions: also "cuda", or "relaxed", which flushes subnormals too
    tf32: bool = False  # cut the float32 operands of matrix products to TF32
    flush: bool = False  # flush subnormals, and otherwise be strict
    narrow_steps: bool = False  # round 16-bit floats after every step, though long sums run in float32
    narrow_sums: bool = False  # and run long sums and products in 16 bits too
    tolerance: tuple[float, float] | None = None  # err by this much more: relative, absolute
    accumulator_bits: int = 0  # cut the sums of matrix products to so many fraction bits, as tensor cores do for float8
    saturate: bool | None = None  # give the greatest float8 for what is too large; None is as torch may do
    # No kernel is held to this one. It tells whether sloppy rounding explains an error.
    coarse: bool = False  # round the inputs and every step to bfloat16, whatever the dtype


@dataclass(slots=True)
class Context:
    """It is the current one within a `with` on it."""

    rules: Rules = Rules()
    # Each tensor that the reference broadcast, and to what shape: minimizing tries to do without.
    stretched: list[tuple[Array, tuple[int, ...]]] = field(default_factory=list)
    several: bool = False  # whether the op gave a tuple of outputs, even of one
    names: Sequence[str] = ()  # of the outputs, where some are arguments that were written
    gradients: int = 0  # how many of the last outputs are gradients
    views: Sequence[bool] = ()  # for a reference in torch, which outputs share memory with an argument
    _tokens: list[Any] = field(default_factory=list)

    def name(self, output: int) -> str:
        return self.names[output] if self.names else f"outputs[{output}]" if self.several else "output"

    def __enter__(self) -> None:
        self._tokens.append(_CURRENT.set(self))

    def __exit__(self, *_: object) -> None:
        _CURRENT.reset(self._tokens.pop())


_CURRENT: ContextVar[Context] = ContextVar("opsieve.reference.context")


def current() -> Context:
    return _CURRENT.get(None) or Context()
