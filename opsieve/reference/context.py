"""What surrounds one evaluation of a reference, kept out of its signature so that it matches torch's."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Rules:
    """What a correct kernel may do, beyond OpenCL C's usual accuracy."""

    relaxed: bool = False  # use fast math, and flush subnormals
    tf32: bool = False  # cut the float32 operands of matrix products to TF32
    narrow: bool = False  # round 16-bit floats after every step, instead of computing in float32


@dataclass(slots=True)
class Context:
    rules: Rules = Rules()
    # The shapes to which the reference broadcast a smaller tensor: minimizing tries to do without.
    targets: list[tuple[int, ...]] = field(default_factory=list)
    several: bool = False  # whether the op gave a tuple of outputs, even of one


_CURRENT: ContextVar[Context] = ContextVar("opsieve.reference.context")


def current() -> Context:
    return _CURRENT.get(None) or Context()


@contextmanager
def using(context: Context) -> Iterator[None]:
    token = _CURRENT.set(context)
    try:
        yield
    finally:
        _CURRENT.reset(token)
