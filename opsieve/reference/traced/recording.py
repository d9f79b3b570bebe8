"""Records an eager run of a function on a tape, and takes each op apart into those that have a rule."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from opsieve.errors import TooLarge, UsageError
from opsieve.reference.traced import float8
from opsieve.reference.traced.decompositions import FORMULAS
from opsieve.reference.traced.kinds import KINDS, PRODUCTS, Kind
from opsieve.reference.traced.tape import Form, Slot, Step, Tape

MOST_STEPS = 20_000
MOST_ELEMENTS = 2**22  # of one intermediate

aten: Any = torch.ops.aten

_ARITHMETIC = (Kind.ADD, Kind.MULTIPLY, Kind.DIVIDE, Kind.FUNCTION)
_MISREADING = ("gather", "scatter_add", "scatter_reduce", "median")  # an expanded operand; see docs/disputes.md
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_UNSET = {"empty": "zeros", "empty_like": "zeros_like", "new_empty": "new_zeros"}
_UNSET |= {"empty_strided": "", "new_empty_strided": "", "empty_permuted": ""}


def record(
    function: Callable[[], Sequence[Tensor]],
    forced: Mapping[int, Any] = {},
    by: Callable[..., "Recorder"] | None = None,
) -> tuple[Tape, Sequence[Tensor]]:
    """Also gives the function's own results. `forced` has, by step, a discrete result to go on with instead."""
    with torch.no_grad(), (by or Recorder)(forced) as recorder:
        results = function()
    recorder.tape.results = list(map(recorder.slot, results))
    return recorder.tape, results


@functools.cache
def _is_composite(op: Any) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _COMPOSITE))


@functools.cache
def _takes_dtype(op: Any) -> bool:
    return any(argument.name == "dtype" and argument.kwarg_only for argument in op._schema.arguments)


def _wide(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype.is_floating_point else dtype


def tensors(value: Any) -> list[Tensor]:
    found: list[Tensor] = []
    for item in value if isinstance(value, (list, tuple)) else (value,):
        if isinstance(item, Tensor):
            found.append(item)
        elif type(item) is list:
            found += tensors(item)
    return found


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.is_floating_point() and value.itemsize < 4 else value


def _is_float8(x: Tensor) -> bool:
    return x.itemsize == 1 and x.is_floating_point()


def _makes_new_values(kind: Kind, args: Any, output: Tensor) -> bool:
    if kind == Kind.CAST:
        return [x.dtype for x in tensors(args)] != [output.dtype]
    return kind in PRODUCTS or any(type(x) is float for x in args)


def copied(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return x.to(dtype or x.dtype, copy=True)


def _spread(x: Tensor, dtype: torch.dtype, shape: Sequence[int]) -> Tensor:
    return x.new_empty(shape, dtype=dtype).copy_(x)


def _bits(x: Tensor, old: torch.dtype, new: torch.dtype) -> Tensor:
    return x.to(old).view(new).to(_wide(new), copy=True)


def _as_forced(function: Any, lost: Tensor, forced: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Gives the forced result, after the values that a sort gives too. Those are NaN where they are `lost`."""
    *values, last = tensors(function(*args, **kwargs))
    # A weight that has underflowed carries nothing, wherever it goes.
    values = [x.masked_fill(lost & (x.abs() > 2.0**-100), torch.nan) if x.is_floating_point() else x for x in values]
    return [*values, last.copy_(forced)]


def _on_contiguous(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return function(*[x.contiguous() if isinstance(x, Tensor) else x for x in args], **kwargs)


def _on_floats(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return function(*[x.double() if isinstance(x, Tensor) else x for x in args], **kwargs)


class Recorder(TorchDispatchMode):
    formulas = FORMULAS

    def __init__(self, forced: Mapping[int, Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.tape, self._forced = Tape(), forced
        self._slots: dict[int, tuple[Slot, Tensor]] = {}  # holding a tensor keeps its id its own
        self._memories: dict[int, int] = {}
        self._viewed: set[int] = set()  # storages that more than one tensor may show
        self._decomposing: list[Any] = []
        self._vectors: list[Tensor] = []  # of a spectrum, which torch computes here even if they are not asked for

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes seconds

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op._opname
        if torch.Tag.nondeterministic_seeded in op.tags and name not in self.formulas:
            raise UsageError(f"it draws random numbers, in {op._overloadpacket}")
        if op.namespace == "prims":
            with self:
                return op.impl_aten(*args, **kwargs)
        if op._schema.is_mutable and name not in ("copy_", "native_batch_norm"):
            with self:
                return self._in_place(op, args, kwargs)
        # Within this method autograd is off, and with it the step that takes these ops apart.
        if _is_composite(op):
            with self:
                return op._op_dk(_COMPOSITE, *args, **kwargs)
        inputs = tensors([*args, *kwargs.values()])
        for tensor in inputs:  # before the op can change one
            self.slot(tensor)
        saved = [x.clone() if isinstance(x, Tensor) else x for x in args] if name == "native_batch_norm" else args
        result = op(*saved, **kwargs)
        outputs = tensors(result)
        if len(self.tape.steps) > MOST_STEPS or any(x.numel() > MOST_ELEMENTS for x in outputs):
            raise TooLarge("its reference is too large to judge")
        if any(x.is_complex() for x in outputs):
            raise UsageError(f"opsieve has no rule for complex numbers, which {op._overloadpacket} gives")
        return self._note(op, args, kwargs, inputs, result)

    def _note(self, op: Any, args: Any, kwargs: Any, inputs: list[Tensor], result: Any) -> Any:
        name, outputs = op._opname, tensors(result)
        kind = KINDS.get(name)
        if kind == Kind.RANK and len(outputs) == 1 and not name.startswith("arg"):
            kind = Kind.SELECT  # it gives no positions
        if name == "copy_":
            target, source = args[:2]
            if (storage := target.untyped_storage()._cdata) not in self._viewed and target.is_contiguous():
                # Nothing else shows this memory, so the write only gives the tensor a new value.
                self._add(Kind.CAST, name, _spread, [source, _wide(target.dtype), list(target.shape)], {}, [target])
                return result
            self.tape.writes.add(storage)
            converted = source.to(target.dtype, copy=True)
            self._add(Kind.CAST, name, copied, [source, _wide(target.dtype)], {}, [converted])
            self._add(Kind.WRITE, name, op, [target, converted], {}, [])
        elif op is aten.view.dtype:
            self._add(Kind.JUMP, name, _bits, [args[0], args[0].dtype, args[1]], {}, outputs)
        elif op.is_view or name == "_unsafe_view":
            self._views(op, args, kwargs, outputs)
        elif name in _UNSET:
            zeros = functools.partial(torch.zeros, result.shape, dtype=_wide(result.dtype))
            self._add(Kind.MOVE, name, zeros, [], {}, [result.zero_()])
        elif name == "carried":
            self._add(Kind.SUM, name, copied, args[:1], {}, outputs).terms = args[1] + 1
        elif name == "shifted":
            self._add(Kind.ADD, name, torch.sub, args, {}, outputs)
        elif name in ("_linalg_eigh", "_linalg_svd"):
            spectrum = outputs.pop(name == "_linalg_svd")
            function, given = (torch.linalg.svdvals, args[:1]) if outputs[1:] else (torch.linalg.eigvalsh, args[:2])
            self._add(Kind.SPECTRUM, name, function, given, {}, [spectrum])
            self._vectors += outputs
        elif kind == Kind.READ:
            result = self._forced.get(len(self.tape.steps), result)
            self._add(kind, name, op, args, kwargs, []).read = result
        elif not outputs:  # a check that has passed, or an answer for Python
            if name == "equal" and args[0].shape == args[1].shape:
                with self:
                    return bool((args[0] == args[1]).all())
        elif not any(x.is_floating_point() for x in (*inputs, *outputs)):
            is_ruled = kind in (Kind.COMPARE, Kind.RANK, Kind.GATHER, Kind.SCATTER)
            self._add(kind if kind and is_ruled else Kind.DISCRETE, name, op, args, kwargs, outputs)
        elif not self._by_formula(name, args, kwargs, result):
            if kind:
                self._by_rule(kind, op, args, kwargs, outputs)
            elif not self._by_decomposition(op, args, kwargs, result):
                raise UsageError(f"opsieve has no rule for {op._overloadpacket}")
        return result

    def _by_decomposition(self, op: Any, args: Any, kwargs: Any, result: Any) -> bool:
        if op not in decomposition_table or op in self._decomposing:  # some lead back to the op itself
            return False
        self._decomposing.append(op)
        with self:
            made = decomposition_table[op](*args, **kwargs)
        self._decomposing.pop()
        if made is not NotImplemented:
            self._bind(made, result)
        return made is not NotImplemented

    def _by_formula(self, name: str, args: Any, kwargs: Any, result: Any) -> bool:
        if name not in self.formulas:
            return False
        # Most calls of these need no formula, and widening their operands first would add steps for nothing.
        if name in ("add", "sub", "div") and len(args) == 2 and not any(kwargs.values()):
            return False
        with self:
            made = self.formulas[name](*map(_widened, args), **{key: _widened(x) for key, x in kwargs.items()})
        if made is not NotImplemented:
            self._bind(made, result)
        return made is not NotImplemented

    def _bind(self, made: Any, result: Any) -> None:
        """The run goes on with the op's own results, and the tape with those of its formula."""
        sources, outputs = ([x] if isinstance(x, Tensor) else x for x in (made, result))
        for source, output in zip(sources, outputs, strict=False):
            if source is not None and output is not None and source.shape == output.shape:
                self._add(Kind.CAST, "cast", copied, [source, _wide(output.dtype)], {}, [output])

    def _by_rule(self, kind: Kind, op: Any, args: Any, kwargs: Any, outputs: list[Tensor]) -> None:
        name, dtype, function = op._opname, outputs[0].dtype, op
        if kind == Kind.DOT:
            factors = [x.clone() for x in args[:2]]
            for given, factor in zip(args, factors, strict=False):
                self._add(Kind.OPERAND, "operand", copied, [given], {}, [factor])
            args = [*factors, *args[2:]]
        elif kind in _ARITHMETIC and dtype.is_floating_point:  # promotion may round an operand
            with self:
                args = [x.to(dtype) if isinstance(x, Tensor) and x.dtype != dtype else x for x in args]
        elif name == "index_put" and (args[3:] and args[3]):
            kind = Kind.SUM
        elif name == "scatter_reduce" and args[4] == "prod":
            kind = Kind.PRODUCT
        if name == "index_add" and kwargs.get("alpha", 1) != 1:
            with self:
                args, kwargs = [*args[:3], args[3] * kwargs["alpha"]], {}
        if name in _MISREADING:
            function = functools.partial(_on_contiguous, op)
        if dtype.is_floating_point:
            if _takes_dtype(op):
                kwargs = {**kwargs, "dtype": torch.float64}
            elif not any(x.is_floating_point() for x in tensors(args)):
                function = functools.partial(_on_floats, op)
        self._add(kind, name, function, args, kwargs, outputs)

    def _views(self, op: Any, args: Any, kwargs: Any, outputs: list[Tensor]) -> None:
        self._viewed.add(args[0].untyped_storage()._cdata)
        if op._opname in ("detach", "lift_fresh", "alias"):  # an error goes through them like any other
            self._add(Kind.VIEW, "alias", aten.alias.default, args[:1], {}, outputs)
        elif len(outputs) == 1 and op._opname not in ("split", "split_with_sizes", "unbind", "unsafe_split"):
            self._add(Kind.VIEW, op._opname, op, args, kwargs, outputs)
        else:  # autograd lets none of several views be written to
            for view in outputs:
                placement = [list(view.shape), list(view.stride()), view.storage_offset()]
                self._add(Kind.VIEW, "as_strided", aten.as_strided.default, [args[0], *placement], {}, [view])

    def _in_place(self, op: Any, args: Any, kwargs: Any) -> Any:
        """As the op that makes a new tensor, and then a copy."""
        name = op._opname
        if name.startswith("_foreach_"):
            made = getattr(aten, name[:-1])(*args, **kwargs)
            for target, value in zip(args[0], made, strict=True):
                target.copy_(value)
            return None
        outs = [argument.name for argument in op._schema.arguments if argument.is_out]
        plain = {"zero_": "zeros_like", "_index_put_impl_": "index_put"}.get(name, name if outs else name[:-1])
        if torch.Tag.inplace_view in op.tags and hasattr(aten, plain):
            view = getattr(aten, plain)(*args, **kwargs)
            with torch._C._DisableTorchDispatch():
                op(*args, **kwargs)
            self._slots[id(args[0])] = self.slot(view), args[0]
            return args[0]
        if not hasattr(aten, plain):
            raise UsageError(f"opsieve has no rule for {op._overloadpacket}")
        targets = [kwargs.pop(out) for out in outs] or args[:1]
        for target, value in zip(targets, tensors(getattr(aten, plain)(*args, **kwargs)), strict=True):
            if target.shape != value.shape or not torch.can_cast(value.dtype, target.dtype):
                raise RuntimeError(f"the result of {name} does not fit its destination")
            target.copy_(value)
        return tuple(targets) if len(targets) > 1 else targets[0]

    def slot(self, tensor: Tensor) -> Slot:
        if known := self._slots.get(id(tensor)):
            return known[0]
        if any(tensor is each for each in self._vectors):
            raise UsageError("opsieve has no rule for eigenvectors or singular vectors, whose signs are free")
        storage = tensor.untyped_storage()
        if storage._cdata not in self._memories:
            with torch._C._DisableTorchDispatch():
                flat = tensor.detach().as_strided((storage.nbytes() // tensor.itemsize,), (1,), 0)
                self.tape.memories.append(flat.to("cpu", _wide(tensor.dtype), copy=True))
            self._memories[storage._cdata] = len(self.tape.memories) - 1
            self._viewed.add(storage._cdata)
        self.tape.given[slot := self._new(tensor)] = self._memories[storage._cdata], int(tensor.storage_offset())
        return slot

    def _new(self, tensor: Tensor) -> Slot:
        self._slots[id(tensor)] = (slot := Slot(len(self.tape.forms))), tensor
        self.tape.forms.append(Form(tensor.shape, tensor.stride(), tensor.dtype))
        return slot

    def _add(self, kind: Kind, name: str, function: Any, args: Any, kwargs: Any, outputs: Sequence[Tensor]) -> Step:
        if outputs and _is_float8(outputs[0]) and _makes_new_values(kind, args, outputs[0]):
            self._add(kind, name, function, args, kwargs, [wide := outputs[0].float()])
            return self._add(Kind.JUMP, float8.STEP, float8.quantized, [wide, outputs[0].dtype], {}, outputs)
        inputs: list[Slot] = []

        def marked(value: Any) -> Any:
            if isinstance(value, Tensor):
                inputs.append(slot := self.slot(value))
                return slot
            return list(map(marked, value)) if isinstance(value, list | tuple) else value

        args, kwargs = marked(args), {key: marked(value) for key, value in kwargs.items()}
        self.tape.steps.append(step := Step(kind, name, function, args, kwargs, inputs, list(map(self._new, outputs))))
        if outputs and (forced := self._forced.get(len(self.tape.steps) - 1)) is not None:
            outputs[-1].copy_(forced[-1])
            step.kind, step.function = Kind.DISCRETE, functools.partial(_as_forced, function, *forced)
        return step
