"""Records a forward pass and its backward pass on one tape."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from opsieve.reference.gradients import resampling, ties  # noqa: F401 - the first adds its formulas
from opsieve.reference.gradients.formulas import FORMULAS, PRIMITIVES
from opsieve.reference.traced.kinds import Kind
from opsieve.reference.traced.recording import Recorder, aten, copied, tensors
from opsieve.reference.traced.tape import Step

_KINKS = ("lt", "le", "gt", "ge", "sign")
_UNROUNDED = (*_KINKS, "eq", "ne", "sgn", "threshold_backward", "copy_")  # they do not compute with a saved tensor


def _memory(x: Tensor) -> int:
    return int(x.untyped_storage()._cdata)


def _node() -> Any:
    return torch._C._current_autograd_node()


class BackwardRecorder(Recorder):  # type: ignore[no-untyped-call]
    formulas = FORMULAS

    def __init__(self, forced: Mapping[int, Any], is_narrow: bool) -> None:
        super().__init__(forced)
        self._is_narrow, self._depth = is_narrow, 0
        self._computed: set[int] = set()  # the memories that the forward pass filled
        self._rectified: dict[tuple[int, object], Tensor] = {}  # by where its result lies, the input of a relu
        self._factors: dict[int, Sequence[Tensor]] = {}  # by memory, those of a matrix product in the backward pass
        self._scores: dict[int, Tensor] = {}  # by the memory of its result, the input of a softmax
        self._picking: list[Any] = []  # autograd's nodes that deal a gradient out among tied elements
        self._unhooked: tuple[Tensor, Callable[..., Any]] | None = None  # such an op's result, and its node's hook

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, is_outer, node = op._opname, not self._depth, _node()
        if self._unhooked and (picking := self._unhooked[0].grad_fn):  # a result has its node only by the next op
            picking.register_hook(self._unhooked[1])
            self._picking.append(picking)
        self._unhooked = None
        self._depth += 1
        try:
            before = self._value(args[0]) if name in ("relu", "relu_") and is_outer else None
            result = super().__torch_dispatch__(op, types, args, kwargs)
        finally:
            self._depth -= 1
        outputs = tensors(result)
        if before is not None:
            self._rectified[_memory(result), result.storage_offset()] = before
        if name in ("_softmax", "_safe_softmax"):
            self._scores[_memory(result)] = args[0]
        if is_outer and not node and not op.is_view:
            self._computed.update(map(_memory, outputs))
            if name in ties.RULES and any(x.requires_grad and x.numel() for x in tensors(args)) and outputs[0].numel():
                named = dict(zip((argument.name for argument in op._schema.arguments), args, strict=False))
                self._unhooked = outputs[0], functools.partial(_hook, ties.RULES[name], named | (kwargs or {}), outputs)
        elif node and name in ("mm", "bmm"):
            self._factors[_memory(result)] = args
        elif name == "_to_copy" and _memory(args[0]) in self._factors and result.stride() == args[0].stride():
            self._factors[_memory(result)] = self._factors[_memory(args[0])]
        return result

    def _value(self, x: Tensor) -> Tensor:
        with self:
            return x.clone()

    def _note(self, op: Any, args: Any, kwargs: Any, inputs: list[Tensor], result: Any) -> Any:
        name, node = op._opname, _node()
        if (is_picking := node in self._picking) and not op.is_view and name != "copy_":
            args = self._changed(args, Kind.SETTLED, lambda x: not x.is_floating_point())
        if name in PRIMITIVES and PRIMITIVES[name][0] != Kind.DOT:
            self._add(PRIMITIVES[name][0], name, PRIMITIVES[name][1], args, {}, [result])
            return result
        if name == "threshold_backward":  # autograd kept relu's result, which does not tell zero from less
            before = self._rectified.get((_memory(args[1]), args[1].storage_offset()), args[1])
            args = [args[0], before if before.shape == args[1].shape else args[1], *args[2:]]
        if name == "_softmax_backward_data" and (product := self._magnitudes(args[0])):
            args = [*args, *product, self._scores.get(_memory(args[1]))]
        if node and self._is_narrow and self._depth == 1 and not (op.is_view or name in _UNROUNDED or is_picking):
            # A kernel may save a value in the dtype of its inputs, or compute it again.
            args = self._changed(args, Kind.OPERAND, lambda x: x.is_floating_point() and _memory(x) in self._computed)
        if name in PRIMITIVES:
            self._by_rule(Kind.DOT, op, args, kwargs, [result])
            self.tape.steps[-1].function = PRIMITIVES[name][1]
            return result
        return super()._note(op, args, kwargs, inputs, result)

    def _changed(self, args: Any, kind: Kind, applies: Callable[[Tensor], bool]) -> Any:
        """With those tensors passed through a step of this kind."""
        if isinstance(args, list | tuple):
            return [self._changed(each, kind, applies) for each in args]
        if not isinstance(args, Tensor) or not applies(args):
            return args
        self._add(kind, kind.name.lower(), copied, [args], {}, [other := args.clone()])
        return other

    def _magnitudes(self, x: Tensor) -> list[Any]:
        """If it is a matrix product, the sum of each element's terms without their signs, and how many those are."""
        if _memory(x) not in self._factors:
            return []
        a, b = self._factors[_memory(x)]
        with self:
            return [aten.as_strided(a.abs() @ b.abs(), x.shape, x.stride(), x.storage_offset()), a.shape[-1]]

    def _add(self, kind: Kind, name: str, function: Any, args: Any, kwargs: Any, outputs: Sequence[Tensor]) -> Step:
        step = super()._add(kind, name, function, args, kwargs, outputs)
        step.is_backward = bool(node := _node())
        if name in _KINKS and (floats := [x for x in tensors(args) if x.is_floating_point()]):
            step.is_kink = node not in self._picking if node else any(x.requires_grad for x in floats)
        return step


def _hook(rule: Any, args: dict[str, Any], outputs: Sequence[Tensor], made: Any, given: Any) -> Any:
    return None if given[0] is None else tuple(rule(args, outputs, made, given))
