"""Takes a call's gradients from torch's autograd, through the reference in torch or the op's own torch function."""

import contextlib
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from opsieve.case import Call, DType, Shape, Tensor
from opsieve.case.dtypes import cast, is_narrow
from opsieve.errors import Invalid, require
from opsieve.reference import disputes, ops
from opsieve.reference.bounds.expected import Expected
from opsieve.reference.context import Rules
from opsieve.reference.disputes import onednn
from opsieve.reference.examples.function import as_numpy, as_torch, as_usual
from opsieve.reference.examples.reference import raising_is_invalid
from opsieve.reference.gradients import autograd
from opsieve.reference.gradients.bound import Gradient, GradientAnalysis
from opsieve.reference.gradients.calls import differentiated, float_tensors, forward, incoming, with_backward
from opsieve.reference.gradients.recording import BackwardRecorder
from opsieve.reference.op import GRAD_OUTPUTS, Is
from opsieve.reference.traced.recording import record
from opsieve.reference.traced.replay import replay
from opsieve.reference.traced.rounding import numpy_dtype
from opsieve.reference.traced.tape import Tape

Form = tuple[Shape, DType]


def _copysign(input: torch.Tensor, other: Any) -> torch.Tensor:
    """torch's own backward pass divides by the input, which hides the kink at zero."""
    sign = torch.copysign(torch.ones_like(input), other)
    return input.to(sign.dtype).abs() * sign


def _spread(function: Any, input: torch.Tensor, **options: Any) -> Any:
    """For an empty list of dims, torch's own backward pass counts no axes."""
    result = function(input, **options | ({"dim": None} if options.get("dim") in ((), []) else {}))
    correction = options.get("unbiased", True) if options.get("correction") is None else options["correction"]
    is_defined = not input.numel() or input.numel() > correction * result.numel()
    require(is_defined, "a variance without degrees of freedom has no gradient")
    return result


_REWRITTEN: dict[str, Any] = {name: functools.partial(_spread, getattr(torch, name)) for name in ("var", "std")}
_REWRITTEN["copysign"] = _copysign


class _Run:
    """Of one call, on torch tensors of its own."""

    def __init__(self, call: Call, wanted: Collection[Tensor]) -> None:
        self._op = op = ops.named(call.op)
        require(op.is_differentiable and not op.written(call), f"opsieve takes no gradient of such a call of {op.name}")
        # torch's backward kernels have faults of their own on other layouts, and some of those end the process.
        plain = {x: x if op.has(Is.BY_STRIDES) else Tensor.of(x.array) for x in call.tensors}
        fatal = disputes.applying([call.replacing(plain)], has_answer=False)  # oneDNN is off here
        require(all(each in onednn.FAULTS for each in fatal), "torch has no answer to take gradients of")
        views = dict(zip(plain, as_torch({"": tuple(plain.values())})[""], strict=True))
        written = [call.args.get(name) for name in op.traced.destroyed] if op.traced else []
        self._views, self._wanted, self._written, self._call = views, wanted, written, call

    @torch.enable_grad()
    def forward(self) -> Sequence[torch.Tensor]:
        pairs = {x: autograd.tracked(self._views[x], x in self._written) for x in self._wanted}
        self.leaves, views = [leaf for leaf, _ in pairs.values()], self._views | {x: p[1] for x, p in pairs.items()}
        args = as_torch(forward(self._call).mapped_args(lambda x: views[x] if isinstance(x, Tensor) else x))
        if self._op.traced:
            return self._op.traced.run(args)
        positional, keywords = self._op.split(args)
        with as_usual():
            result = (_REWRITTEN.get(self._op.name) or self._op.in_torch(torch))(*positional, **keywords)
        return list(result) if isinstance(result, tuple | list) else [result]

    def gradients(self) -> list[torch.Tensor]:
        outputs = self.forward()
        # The recorder needs some op between the two passes.
        given = [x and self._views[x].detach() for x in incoming(self._call)]
        fits = (x is None or (x.shape, x.dtype) == (y.shape, y.dtype) for x, y in zip(given, outputs, strict=False))
        require(len(given) == len(outputs) and all(fits), f"{GRAD_OUTPUTS} must have the outputs' shapes and dtypes")
        # Autograd hands a kernel zeros for an output that has no gradient, and those may meet an infinity.
        given = [torch.zeros_like(y) if x is None else x for x, y in zip(given, outputs, strict=True)]
        with as_usual():
            found = autograd.backward(outputs, given, self.leaves)
        return [torch.zeros_like(leaf) if x is None else x for leaf, x in zip(self.leaves, found, strict=True)]


def output_forms(call: Call, names: Collection[str]) -> list[Form | None]:
    """Of the outputs that have a gradient by these arguments, and None for the others. Raises Invalid if none has."""
    run = _Run(with_backward(call, list(names), []), float_tensors(call, names))
    with raising_is_invalid():
        outputs = run.forward()
        with as_usual():  # some ops refuse only once their backward pass is reached
            autograd.backward(outputs, list(map(torch.ones_like, outputs)), run.leaves)
    require(any(leaf.grad is not None for leaf in run.leaves), "no output depends on a tensor that requires a gradient")
    return [(tuple(y.shape), numpy_dtype(y.dtype)) if y.requires_grad else None for y in outputs]


def expected(call: Call, rules: Rules) -> Sequence[Expected]:
    """For each tensor that requires a gradient."""
    is_in_16_bits = any(is_narrow(tensor.dtype) for tensor in call.tensors)
    recorder = functools.partial(BackwardRecorder, is_narrow=is_in_16_bits)

    def recorded(forced: Mapping[int, Any]) -> tuple[Tape, Sequence[torch.Tensor]]:
        run = _Run(call, differentiated(call))
        with raising_is_invalid():
            return record(run.gradients, forced, recorder)

    tape, results = recorded({})
    analysis, values = GradientAnalysis(tape, lambda forced: recorded(forced)[0], rules), list(map(as_numpy, results))
    if not ops.named(call.op).traced:  # torch's own kernel is under test, so its answer must not pass unseen
        with np.errstate(all="ignore"), contextlib.suppress(RuntimeError, IndexError, Invalid):
            values = [cast(x.numpy(), own.dtype) for x, own in zip(replay(tape), values, strict=True)]
    given = [x.array for x in incoming(call) if x]
    is_lost = len(given) == 1 and not given[0].ndim and not np.isfinite(given[0])
    return [Gradient(value, analysis, place, is_lost) for place, value in enumerate(values)]
