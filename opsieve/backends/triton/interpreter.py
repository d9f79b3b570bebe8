"""Runs the programs of one launch, one after another, from the IR that Triton's front end made."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from opsieve.backends.instrumentation import Watch
from opsieve.backends.triton.arithmetic import function_of, on_unsigned
from opsieve.backends.triton.ir import Block, Module, Operation, branches, symbol
from opsieve.backends.triton.memory import Lanes, Memory
from opsieve.backends.triton.races import Races
from opsieve.case import Array
from opsieve.errors import DeviceFault, TooLarge, Unsupported

Values = dict[str, Any]

# For one call. Steps are counted and not timed, so that a verdict is the same on every machine. These take seconds.
MOST_STEPS = 1_000_000
_STEPS_AN_ACCESS = 10
_SAMPLED = 4  # programs at each end of a grid that is too large

_UPDATES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["add", "fadd"], np.add),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "max": np.maximum,
    "min": np.minimum,
    "umax": on_unsigned(np.maximum),
    "umin": on_unsigned(np.minimum),
    "exch": lambda old, new: new,
}
_ENDS = ("tt.return", "scf.yield", "scf.condition", "tt.reduce.return", "tt.scan.return", "tt.map_elementwise.return")
_WITHOUT_EFFECT = ("llvm.intr.assume", "tt.print", "gpu.barrier", "ttg.barrier", "ttg.local_barrier")


class _OutOfSteps(Exception):
    pass


class _Waiting(Exception):
    """The program is in a loop that nothing but another program can end."""


class Launch:
    def __init__(self, module: Module, args: Sequence[Any], grid: Sequence[int], watch: Watch) -> None:
        self._module, self._args, self._grid, self._watch = module, args, grid, watch
        self._races = Races() if math.prod(grid) > 1 else None
        self._memory = Memory(module, watch, self._races, self._name)
        self._waiting: list[tuple[int, Operation, tuple[Lanes, Array] | None]] = []
        self._operation, self._steps = module.kernel, watch.steps

    @np.errstate(all="ignore")
    def run(self) -> None:
        kernel, count = self._module.kernel, math.prod(self._grid)
        parameters = zip(kernel.operands, self._module.parameter_types, self._args, strict=True)
        values = {name: self._argument(name, each.dtype, arg) for name, each, arg in parameters}
        try:
            try:
                self._programs(range(count), values)
            except _OutOfSteps:
                # An offset that wraps, or a missing mask, shows in the last programs.
                self._steps = MOST_STEPS // 2
                self._programs(range(max(count - _SAMPLED, self._memory.program + 1), count), values)
                raise
            self._end_waits()
        except _OutOfSteps:
            self._give_up(TooLarge("it would take too long in the Triton interpreter"))
        except DeviceFault:
            raise
        except Exception as error:  # the kernel has compiled, so this is no fault of its own
            line = self._module.line(self._operation)
            self._give_up(Unsupported(f"the Triton interpreter cannot run this kernel: {error} ({line})"))
        finally:
            self._watch.steps = self._steps

    def _give_up(self, reason: TooLarge | Unsupported) -> None:
        """A fault that was found before is still worth reporting."""
        if not self._watch.faults:
            raise reason
        self._watch.gave_up = reason

    def _argument(self, name: str, dtype: Any, arg: Any) -> Any:
        if hasattr(arg, "data_ptr"):
            whole = arg.unwrap() if hasattr(arg, "unwrap") else arg  # a wrapper may have strides of its own
            whole = getattr(whole, "base", whole)
            return self._memory.pointer_to(name.removeprefix("%"), whole) + (arg.data_ptr() - whole.data_ptr())
        return np.array(arg).astype(dtype)[()]

    def _ids(self, program: int) -> list[int]:
        return [program // math.prod(self._grid[:axis]) % self._grid[axis] for axis in range(3)]

    def _name(self, program: int) -> str:
        """Its ids, up to the last axis that has several."""
        rank = max((axis + 1 for axis in range(3) if self._grid[axis] > 1), default=1)
        return str(self._ids(program)[0] if rank == 1 else tuple(self._ids(program)[:rank]))

    def _programs(self, programs: range, values: Values) -> None:
        began = self._steps
        for done, program in enumerate(programs):
            if done >= _SAMPLED and began + (self._steps - began) * len(programs) // done > 2 * MOST_STEPS:
                raise _OutOfSteps
            self._spend()
            self._memory.program, self._id = program, list(map(np.int32, self._ids(program)))
            if self._races:
                self._races.begin(program)
            try:
                self._region(self._module.kernel.regions[0], values)
            except _Waiting:
                self._waiting.append((program, self._operation, self._memory.polled))

    def _spend(self, expected: int = 0) -> None:
        if self._steps + expected > MOST_STEPS:
            raise _OutOfSteps

    def _end_waits(self) -> None:
        for _, loop, polled in self._waiting:
            if polled and not np.array_equal(polled[0].elements[polled[0].at], polled[1]):
                self._operation = loop
                raise NotImplementedError("a program waits for one that runs after it")
        for program, loop, _ in self._waiting:
            self._memory.program = program
            raise self._memory.fault("race", "deadlock", "in a loop that no program ends", loop)

    def _region(self, blocks: Sequence[Block], values: Values, *args: Any) -> list[Any]:
        """Gives the operands of the operation that ends it."""
        block = blocks[0]
        while True:
            values.update(zip(block.arguments, args, strict=False))
            self._steps += block.steps
            for op in block.operations:
                self._operation = op
                if op.function:
                    result = op.function(*[values[name] for name in op.operands])
                elif op.name in _ENDS:
                    return [values[name] for name in op.operands]
                elif op.name in ("cf.br", "cf.cond_br"):
                    label, names = branches(op)[op.name == "cf.cond_br" and not values[op.operands[0]]]
                    block, args = next(b for b in blocks if b.label == label), tuple(values[name] for name in names)
                    break
                elif method := _METHODS.get(op.name):
                    result = method(self, op, values)
                else:
                    op.function = (lambda *_: ()) if op.name in _WITHOUT_EFFECT else function_of(op)
                    result = op.function(*[values[name] for name in op.operands])
                if type(result) in (list, tuple):
                    values.update(zip(op.results, result, strict=True))
                else:
                    values[op.results[0]] = result
            else:
                return []

    def _if(self, op: Operation, values: Values) -> list[Any]:
        if (condition := values[op.operands[0]]).shape:  # in the function of a reduction, which runs on whole blocks
            pairs = zip(*(self._region(blocks, values) for blocks in op.regions), strict=True)
            return [np.where(condition, a, b) for a, b in pairs]
        return self._region(op.regions[not condition], values) if condition or op.regions[1:] else []

    def _for(self, op: Operation, values: Values) -> list[Any]:
        counter, start, stop, step, *pairs = op.operands
        counts, carried = range(values[start], values[stop], max(values[step], 1)), [values[x] for x in pairs[1::2]]
        kind, body = values[start].dtype.type, op.regions[0]
        self._spend(len(counts) * body[0].steps)
        for count in counts:
            values.update(zip([counter, *pairs[::2]], [kind(count), *carried], strict=True))
            carried = self._region(body, values)
        return carried

    def _while(self, op: Operation, values: Values) -> list[Any]:
        """Until something is found, its steps have no limit, so that a loop that never ends is a timeout."""
        carried, steps = [values[name] for name in op.operands[1::2]], self._steps
        while True:
            if self._watch.faults:
                self._spend()
            before, changes = carried, self._memory.changes
            values.update(zip(op.operands[::2], carried, strict=True))
            goes_on, *results = self._region(op.regions[0], values)
            if not goes_on:
                return results
            carried = self._region(op.regions[1], values, *results)
            if changes == self._memory.changes and all(map(_are_same, before, carried)):
                self._operation, self._steps = op, steps
                raise _Waiting

    def _call(self, op: Operation, values: Values) -> list[Any]:
        function = self._module.functions[symbol(op)]
        return self._region(function.regions[0], dict(zip(function.operands, _given(op, values), strict=True)))

    def _combining(self, op: Operation, values: Values) -> Callable[..., Any]:
        """The function of a reduction or a scan. A ufunc, if one does the same with no rounding to 16 bits."""
        first, *rest = op.regions[0][0].operations
        if len(rest) == 1 and first.results and values[op.operands[0]].itemsize > 2:
            first.function = first.function or function_of(first)
            if isinstance(first.function, np.ufunc):
                return first.function
        return functools.partial(self._region, op.regions[0], values)

    def _reduce(self, op: Operation, values: Values) -> list[Any]:
        combine, axis, blocks = self._combining(op, values), op.axis, _given(op, values)
        if isinstance(combine, np.ufunc):
            return [combine.reduce(blocks[0], axis, blocks[0].dtype)]
        blocks = [np.moveaxis(x, axis, 0) for x in blocks]
        while len(blocks[0]) > 1:  # lengths are powers of two
            blocks = combine(*(x[::2] for x in blocks), *(x[1::2] for x in blocks))
        return [x[0] for x in blocks]

    def _scan(self, op: Operation, values: Values) -> list[Any]:
        combine, axis, way = self._combining(op, values), op.axis, -1 if "reverse = true" in op.text else 1
        blocks = [np.moveaxis(x, axis, 0)[::way] for x in _given(op, values)]
        if isinstance(combine, np.ufunc):
            return [np.moveaxis(combine.accumulate(blocks[0], 0, blocks[0].dtype)[::way], 0, axis)]
        for gap in itertools.takewhile(len(blocks[0]).__gt__, (2**power for power in itertools.count())):
            later = combine(*(x[:-gap] for x in blocks), *(x[gap:] for x in blocks))
            blocks = [np.concatenate([x[:gap], y]) for x, y in zip(blocks, later, strict=True)]
        return [np.moveaxis(x[::way], 0, axis) for x in blocks]

    def _load(self, op: Operation, values: Values) -> Any:
        self._steps += _STEPS_AN_ACCESS
        return self._memory.load(op, op.pointee, *_given(op, values))

    def _store(self, op: Operation, values: Values) -> Iterable[Any]:
        self._steps += _STEPS_AN_ACCESS
        self._memory.store(op, *_given(op, values))
        return ()

    def _atomic(self, op: Operation, values: Values) -> Any:
        self._steps += 3 * _STEPS_AN_ACCESS
        pointers, operand, *rest = _given(op, values)
        if op.name == "tt.atomic_cas":
            return self._memory.update(op, _swapped, pointers, None, operand, *rest)
        function = _UPDATES[op.text.split(",")[0].strip()]
        return self._memory.update(op, function, pointers, rest[0] if rest else None, operand)

    def _assert(self, op: Operation, values: Values) -> Iterable[Any]:
        """Triton keeps these only with `debug=True`."""
        if not values[op.operands[0]].all():
            raise self._memory.fault("crash", "device_assert", "fails", op)
        return ()


def _given(op: Operation, values: Values) -> list[Any]:
    return [values[name] for name in op.operands]


def _are_same(a: Any, b: Any) -> bool:
    return bool(a.tobytes() == b.tobytes())


def _swapped(old: Array, expected: Array, new: Array) -> Array:
    return np.where(old.view(f"u{old.itemsize}") == expected.view(f"u{old.itemsize}"), new, old)


def _axis(op: Operation) -> int:
    return "xyz".index(op.text[1])


_METHODS: dict[str, Callable[[Launch, Operation, Values], Any]] = {
    "scf.if": Launch._if,
    "scf.for": Launch._for,
    "scf.while": Launch._while,
    "tt.call": Launch._call,
    "tt.reduce": Launch._reduce,
    "tt.scan": Launch._scan,
    "tt.assert": Launch._assert,
    **dict.fromkeys(["tt.load", "tt.atomic_load"], Launch._load),
    **dict.fromkeys(["tt.store", "tt.atomic_store"], Launch._store),
    **dict.fromkeys(["tt.atomic_rmw", "tt.atomic_cas"], Launch._atomic),
    "tt.map_elementwise": lambda launch, op, values: launch._region(op.regions[0], values, *_given(op, values)),
    "tt.get_program_id": lambda launch, op, values: launch._id[_axis(op)],
    "tt.get_num_programs": lambda launch, op, values: np.int32(launch._grid[_axis(op)]),
    "tt.ptr_to_int": lambda launch, op, values: launch._memory.addresses(*_given(op, values)),
    "tt.int_to_ptr": lambda launch, op, values: launch._memory.pointers(*_given(op, values)),
}
