"""A call with a backward pass has two more arguments: which tensors require a gradient, and the incoming gradients."""

from collections.abc import Collection, Sequence

from opsieve.case import Call, Tensor, leaves
from opsieve.case.dtypes import is_float
from opsieve.errors import require
from opsieve.reference import ops
from opsieve.reference.op import GRAD_OUTPUTS, OF_BACKWARD, REQUIRES_GRAD


def has_backward(call: Call) -> bool:
    return REQUIRES_GRAD in call.args and REQUIRES_GRAD not in ops.named(call.op).signature.parameters


def forward(call: Call) -> Call:
    """The call without its backward pass."""
    return Call(call.op, {k: x for k, x in call.args.items() if k not in OF_BACKWARD}) if has_backward(call) else call


def with_backward(call: Call, names: Sequence[str], incoming: Sequence[Tensor | None]) -> Call:
    return Call(call.op, {**call.args, REQUIRES_GRAD: tuple(names), GRAD_OUTPUTS: tuple(incoming)})


def incoming(call: Call) -> tuple[Tensor | None, ...]:
    """For each output its gradient, or None if the loss does not use that output."""
    given = call.args.get(GRAD_OUTPUTS)
    is_valid = isinstance(given, tuple) and any(given) and all(x is None or isinstance(x, Tensor) for x in given)
    require(is_valid, f"{GRAD_OUTPUTS} must list a tensor or None for each output, and at least one tensor")
    return tuple(given or ())


def differentiated(call: Call) -> dict[Tensor, str]:
    """The tensors that require a gradient, each with a name."""
    names = call.args[REQUIRES_GRAD]
    require(isinstance(names, tuple), f"{REQUIRES_GRAD} must list names of arguments")
    found = float_tensors(forward(call), names)
    require(bool(found), f"{REQUIRES_GRAD} names no float tensor")
    return found


def float_tensors(call: Call, names: Collection[str]) -> dict[Tensor, str]:
    """Of these arguments. A tensor that is another argument too is left out, since its gradient would mix the two."""
    others = {leaf for name, leaf in call.leaves() if name not in names and isinstance(leaf, Tensor)}
    found: dict[Tensor, str] = {}
    for name, value in call.args.items():
        for place, leaf in enumerate(leaves(value) if name in names else ()):
            if isinstance(leaf, Tensor) and is_float(leaf.dtype) and leaf not in others:
                found.setdefault(leaf, f"{name}[{place}]" if isinstance(value, tuple) else name)
    return found
