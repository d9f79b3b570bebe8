"""Checks what a user declares about a kernel, and reads the rest from the function's signature."""

import inspect
import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict

from opsieve.backends.arrays import Arrays, library_named
from opsieve.backends.arrays.functional import FunctionalArrays
from opsieve.backends.contract import Calling, Constraints, Contract, Extents, all_gradients, usual_accuracy
from opsieve.backends.torch_checks import TorchInstrumentation
from opsieve.case.dtypes import ALL, RARE, DType, in_words
from opsieve.defaults import ACCURACIES
from opsieve.errors import UsageError, unknown
from opsieve.reference import ops
from opsieve.reference.capture import plain_arguments
from opsieve.reference.context import Rules
from opsieve.reference.op import GRAD_OUTPUTS, OF_BACKWARD, Op, listed_dtypes
from opsieve.reference.sampler import Args, Sampler
from opsieve.reference.shapes import MAX_RANK

Numbers = int | Iterable[int]


class Declaration(TypedDict, total=False):
    """The keywords of `implements`, `check` and `strategies.cases`. Shapes are those of the op's main tensors."""

    dtypes: Iterable[Any] | None  # of data, not of indices or masks
    arrays: str  # "numpy", "torch", "jax", "mlx" or "opencl"
    device: str  # of torch tensors
    ranks: Numbers | Mapping[str, Numbers]  # or by argument
    multiple_of: int | Sequence[int]  # of the last axis, or of the last few
    extents: Mapping[Any, Any]  # by axis, counted from the back; or such a dict by argument
    tiles: Numbers  # sizes to aim at, on and beside their multiples; no limit
    contiguous: bool
    broadcast: bool  # if false, operands are tensors of one shape
    mixed_dtypes: bool
    empty: bool
    fixed: Mapping[str, Any]  # arguments that always have this value
    absent: Iterable[str]  # optional keywords that are never given
    present: Iterable[str]  # and those that always are
    finite: bool
    between: tuple[float, float]  # the least and greatest value in data tensors
    subnormals: bool  # if false, none is given, and results may be flushed
    accuracy: str  # of library functions: "strict", "cuda" or "relaxed"
    tolerance: tuple[float, float]  # rtol and atol, by which every bound is widened
    tf32: bool  # whether matrix products cut their float32 operands to TF32
    arithmetic: str  # "input" if each step may round to the inputs' dtype; long sums still run in float32
    accumulate: str | int  # "input" if sums and products may run in that dtype too; or a tensor core's fraction bits
    saturate: bool  # whether a number too large for float8 becomes the greatest one, and not an infinity or NaN
    overwrites: Iterable[str]  # arguments that the kernel may destroy, or return
    grad: bool | Iterable[str]  # whether gradients are judged too, or those of which arguments
    # For a reference that is written in torch.
    example: Any  # the arguments of one valid call, or a list of such tuples
    name: str
    shapes: Mapping[str, str]  # named axes, by argument
    values: Mapping[str, Any]  # what a tensor may hold, from `opsieve.values`
    sample: Callable[[Sampler], Args]  # in place of an example


_LAST_AXIS = "normalized_shape"  # a kernel that lacks it normalizes the last axis
_PRESENCE = ("absent", "present")
_OF_REFERENCE = ("example", "name", "shapes", "values", "sample")
_FLAGS = ("contiguous", "broadcast", "mixed_dtypes", "empty", "subnormals")


def op_for(op: object, declared: Declaration) -> tuple[Op, Declaration]:
    """The op that a name or a torch function stands for, and the rest of the declaration."""
    rest: Any = {key: value for key, value in declared.items() if key not in _OF_REFERENCE}
    own: Any = {key: value for key, value in declared.items() if key in _OF_REFERENCE}
    if isinstance(op, str):
        if own:
            raise UsageError(f"{min(own)} is for a reference that is written in torch, and not for the name of an op")
        return ops.named(op), rest
    if not callable(op):
        raise UsageError(f"an op is a name, a torch function or a module, not a {type(op).__name__}")
    from opsieve.reference.examples.declare import traced_op

    return traced_op(op, **own), rest


def contract_of(op: Op, declared: Declaration) -> Contract:
    given: dict[str, Any] = {key: value for key, value in declared.items() if value is not None}
    if op.traced:
        given = {"arrays": "torch", "dtypes": op.traced.dtypes} | given
        given["overwrites"] = _overwritten(op, given).union(op.traced.destroyed)
    for key, value in given.items():
        if key not in Declaration.__annotations__:
            raise unknown("declaration", key, Declaration.__annotations__)
        if key in (*_FLAGS, "finite", "tf32", "saturate") and value not in (True, False):
            raise UsageError(f"{key} must be True or False")
        if key == "arithmetic" and value != "input":
            raise UsageError(f'{key} can only be "input", not {value!r}')
        if key == "accumulate" and value != "input" and not (type(value) is int and 7 <= value <= 23):
            raise UsageError(f'{key} can only be "input", or a number of fraction bits from 7 to 23, not {value!r}')
    library, device = library_named(given.get("arrays", "numpy")), str(given.get("device", ""))
    if device and not library.has_devices:
        raise UsageError('device is for arrays="torch"')
    instrumentation = TorchInstrumentation(imitates_cuda=False) if device == "cpu" else library.instrumentation
    device = library.best_device() if device == "auto" else device
    if not library.can_write and (op.in_place_of or given.get("overwrites")):
        raise UsageError(f"arrays of {library.name} cannot be written to")
    given |= {} if library.has_strides else {"contiguous": True}
    fixed, ranks = _mapping(given, "fixed"), given.get("ranks", {})
    ranks = ranks if isinstance(ranks, Mapping) else dict.fromkeys(op.main, ranks)
    _names([*fixed, *ranks], op.signature.parameters, f"argument of {op.name}")
    optional = [*op.defaults, *["out"] * op.takes_out]
    absent, present = (_names(given.get(key, ()), optional, f"optional argument of {op.name}") for key in _PRESENCE)
    takes = Constraints(
        dtypes=_dtypes(given, library),
        unasked=RARE.intersection(() if "dtypes" in given else library.dtypes()),
        absent=absent,
        present=present - {"out"} if op.takes_out else present,
        out="always" if op.takes_out and "out" in present else "",
        fixed=tuple(plain_arguments(fixed).items()),
        ranks=tuple((name, tuple(_numbers(value, "ranks", 0, MAX_RANK))) for name, value in ranks.items()),
        extents=_extents(op, given),
        tiles=tuple(_numbers(given["tiles"], "tiles")) if "tiles" in given else (),
        between=_between(given),
        overwrites=_overwritten(op, given),
        grad=_differentiated(op, given.get("grad"), library),
        **{key: given[key] for key in _FLAGS if key in given},
    )
    if clash := absent & (present | fixed.keys()):
        raise UsageError(f"{min(clash)} cannot be absent and also given")
    called = Calling(library.name, device, instrumentation=instrumentation, has_accuracy="accuracy" in given)
    called = replace(called, has_narrow_integers=issubclass(library, FunctionalArrays))
    return Contract(takes, amended(Rules(usual_accuracy(device)), given), called)


def amended(rules: Rules, given: Mapping[str, Any]) -> Rules:
    """With what these keywords of a declaration say about how a kernel computes."""
    if (accuracy := given.get("accuracy", rules.accuracy)) not in ACCURACIES:
        raise unknown("accuracy", accuracy, ACCURACIES)
    flush, tf32 = rules.flush or not given.get("subnormals", True), rules.tf32 or given.get("tf32", False)
    accumulate, saturate = given.get("accumulate"), given.get("saturate", rules.saturate)
    steps, sums = rules.narrow_steps or "arithmetic" in given, rules.narrow_sums or accumulate == "input"
    bits = accumulate if isinstance(accumulate, int) else rules.accumulator_bits
    return Rules(accuracy, tf32, flush, steps, sums, _tolerance(given) or rules.tolerance, bits, saturate)


def with_signature(contract: Contract, op: Op, function: Callable[..., Any]) -> Contract:
    """Adds the op's arguments that the function lacks, and the optional ones that it cannot do without."""
    if not callable(function):
        raise UsageError(f"a kernel must be a function, not a {type(function).__name__}")
    try:
        signature = inspect.signature(getattr(function, "forward", function))  # that of a torch Module
    except ValueError:  # a built-in, such as torch's own functions
        return contract
    fixed, parameters = dict(contract.takes.fixed), signature.parameters
    slots = [p for p in parameters.values() if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]
    by_position: list[str] = []
    for name in op.traced.plan["positional"] if op.traced else op.required:
        slot = next(iter(slots[len(by_position) :] or [p for p in slots if p.kind is p.VAR_POSITIONAL]), None)
        # One that cannot vary may be left out: then its place is missing, or has another argument's name.
        has_place = slot and (slot.name == name or slot.name not in op.signature.parameters)
        if has_place or name not in (*fixed, *[_LAST_AXIS] * (not op.traced)):
            by_position.append(name)
    state = [*op.traced.plan["positional"], *op.traced.plan["state"]] if op.traced else op.required
    by_keyword = [name for name in op.required if name not in state]  # a reference's keyword-only ones
    try:
        taken = signature.bind_partial(*by_position).arguments
        rest = {name: p for name, p in parameters.items() if name not in taken}
        named = {name: p for name, p in rest.items() if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        always = tuple(name for name in op.defaults if name in named and named[name].default is named[name].empty)
        out = contract.takes.out
        if op.takes_out and "out" in named and "out" not in contract.takes.absent:
            out = "always" if named["out"].default is named["out"].empty else out or "optionally"
        signature.bind(*by_position, **dict.fromkeys([*always, *by_keyword, *["out"] * bool(out)]))
    except TypeError as error:
        hint = "; an argument that it does without can be declared `fixed`" * ("too many" in str(error))
        raise UsageError(f"the kernel cannot be called as {op.usage}: {error}{hint}") from None
    lacking = set() if any(p.kind is p.VAR_KEYWORD for p in rest.values()) else op.defaults.keys() - named.keys()
    if missing := lacking & contract.takes.present:
        raise UsageError(f"{min(missing)} is declared present, but the kernel has no such parameter")
    unsent = frozenset(
        (fixed.keys() & lacking) | (set(state) - set(by_position) - set(op.traced.plan["state"] if op.traced else ()))
    )
    ranks = (*contract.takes.ranks, *[(_LAST_AXIS, (1,))] * (_LAST_AXIS in unsent - fixed.keys()))
    optional = op.defaults.keys() - fixed.keys() - contract.takes.present
    defaults = tuple((k, p.default) for k, p in named.items() if k in optional and _differs(p.default, op.defaults[k]))
    absent = contract.takes.absent | (lacking - unsent)
    return contract.taking(absent=absent, ranks=ranks, out=out).calling(always=always, unsent=unsent, defaults=defaults)


def _dtypes(given: Mapping[str, Any], library: type[Arrays]) -> frozenset[DType]:
    declared = frozenset(listed_dtypes(given.get("dtypes", ALL)))
    if "dtypes" in given and (lacking := declared.difference(library.dtypes())):
        raise UsageError(f"arrays of {library.name} have no {in_words(lacking)}, as the library is set up")
    return declared.intersection(library.dtypes())


def _overwritten(op: Op, given: Mapping[str, Any]) -> frozenset[str]:
    return _names(given.get("overwrites", ()), [*op.signature.parameters, GRAD_OUTPUTS], f"argument of {op.name}")


def _differentiated(op: Op, grad: Any, library: type[Arrays]) -> frozenset[str] | None:
    if not grad:
        return None if grad is None and library.has_gradients else frozenset()
    if not library.has_gradients:
        raise UsageError(f'arrays of {library.name} have no autograd, so grad needs arrays="torch", "jax" or "mlx"')
    if not op.is_differentiable:
        why = "it writes in place" if op.in_place_of else "it is a backward op" if op.is_built_in else "torch lacks it"
        clash = next((name for name in OF_BACKWARD if name in op.signature.parameters), None)
        raise UsageError(f"opsieve takes no gradient of {op.name}: {f'rename its argument {clash}' if clash else why}")
    if grad is not True and not isinstance(grad, Iterable):
        raise UsageError("grad must be True, False or a list of arguments")
    return all_gradients(op) if grad is True else _names(grad, op.signature.parameters, f"argument of {op.name}")


def _differs(own: Any, usual: Any) -> bool:
    """None or an object may be a kernel's own way to say "as usual"."""
    return isinstance(own, int | float | str) and own != usual


def _mapping(given: Mapping[str, Any], key: str) -> Mapping[Any, Any]:
    if not isinstance(value := given.get(key, {}), Mapping):
        raise UsageError(f"{key} must be a dict")
    return value


def _names(given: Iterable[str], known: Iterable[str], what: str) -> frozenset[str]:
    names = frozenset([given] if isinstance(given, str) else given)
    for name in names.difference(known):
        raise unknown(what, name, known)
    return names


def _numbers(given: Any, key: str, least: int = 1, most: int = sys.maxsize) -> Sequence[int]:
    """In ascending order. A range stays one, however long."""
    if isinstance(given, range):
        numbers: Sequence[Any] = given if given.step > 0 else given[::-1]
    else:
        numbers = list(given) if isinstance(given, Iterable) else [given]
        numbers = sorted(set(numbers)) if all(type(number) is int for number in numbers) else []
    if not numbers or not least <= numbers[0] <= numbers[-1] <= most:
        raise UsageError(f"{key} takes whole numbers from {least}{f' to {most}' * (most < sys.maxsize)}, not {given!r}")
    return numbers if isinstance(numbers, range) else tuple(numbers)


def _extents(op: Op, given: Mapping[str, Any]) -> tuple[Extents, ...]:
    steps = given.get("multiple_of", ())
    steps = [_numbers(step, "multiple_of")[0] for step in (steps if isinstance(steps, list | tuple) else [steps])]
    found = {("", axis): _numbers(range(step, 2**40, step), "") for axis, step in enumerate(steps, -len(steps))}
    for key, value in _mapping(given, "extents").items():
        by_argument = isinstance(value, Mapping) and _names([key], op.signature.parameters, f"argument of {op.name}")
        argument, by_axis = (key, value) if by_argument else ("", {key: value})
        for axis, allowed in by_axis.items():
            if type(axis) is not int or not -MAX_RANK <= axis < 0:
                raise UsageError(f"extents counts axes from the back, as -1 or -2, not {axis!r}")
            if found.get((argument, axis), [1])[0] > 1:
                raise UsageError(f"axis {axis} is in both multiple_of and extents; a range can say both")
            found[argument, axis] = _numbers(allowed, "extents")
    return tuple(Extents(axis, found[argument, axis], argument) for argument, axis in sorted(found))


def _tolerance(given: Mapping[str, Any]) -> tuple[float, float] | None:
    match given.get("tolerance"):
        case None:
            return None
        case (int(rtol) | float(rtol), int(atol) | float(atol)) if 0 <= rtol < math.inf and 0 <= atol < math.inf:
            return (rtol, atol) if rtol or atol else None
    raise UsageError(f"tolerance takes (rtol, atol), both finite and not negative, not {given['tolerance']!r}")


def _between(given: Mapping[str, Any]) -> tuple[float, float] | None:
    top = sys.float_info.max
    match given.get("between"):
        case None:
            return (-top, top) if given.get("finite") else None
        case (int(low) | float(low), int(high) | float(high)) if low <= high:
            return max(low, -top), min(high, top)
    raise UsageError(f"between takes the least and the greatest value, not {given['between']!r}")
