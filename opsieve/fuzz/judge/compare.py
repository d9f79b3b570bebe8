"""Holds outputs, torch's or a backend's, against an oracle, and says what is wrong with them."""

import dis
import math
import re
import sys
import traceback
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from opsieve.backends.buffers import LAYOUT, WrongReturn
from opsieve.backends.instrumentation import POISONS
from opsieve.backends.pickled import is_installed
from opsieve.case import Array, DType, Shape
from opsieve.case.dtypes import INT32, INT64, UINT32, is_float
from opsieve.case.printer import show_value
from opsieve.errors import DeviceFault, LaunchError, StageError
from opsieve.fuzz.judge.measure import measured
from opsieve.fuzz.judge.verdict import Failure, Nature, Wrong
from opsieve.reference.bounds.expected import Range
from opsieve.reference.large.parts import Place
from opsieve.reference.oracle import Answers

_MOST_SHOWN = 64  # elements of an output
_MOST_ALLOWED = 8  # wrong elements whose right values a failure keeps
_PICTURED = 64  # cells along each side
_TELLING_WORDS = 8
_LIBRARIES = {"opsieve", "numpy", "scipy", "torch", "pyopencl", "triton", *sys.stdlib_module_names}
_PARTICULARS = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|\"[^\"]*\"|'[^' ]*'")
_DTYPE_WORD = re.compile(r"^(bool|float|double|half|int|long|short|char|byte)\W*$", re.IGNORECASE)


def compare(oracle: Answers, outputs: Sequence[Array]) -> Failure | None:
    """By the reference alone."""
    return misfit(oracle, outputs) or value_failure(oracle, outputs, oracle.wrong(outputs))


def with_int64(oracle: Answers, outputs: Sequence[Array]) -> list[Array]:
    """Widens the outputs that have 32 bits where torch has int64."""
    is_wide = {place for place, value in enumerate(oracle.values) if value.dtype == INT64}
    return [x.astype(INT64) if at in is_wide and x.dtype in (INT32, UINT32) else x for at, x in enumerate(outputs)]


def mutation(changed: Sequence[str]) -> Failure | None:
    if not changed:
        return None
    return Failure("mutation", f"the call changed {changed[0]}", "layout" * changed[0].startswith(LAYOUT))


def misfit(oracle: Answers, outputs: Sequence[Array], shapes: Sequence[Shape] = ()) -> Failure | None:
    """`shapes` are those of the outputs, where the oracle is of a part."""
    if len(outputs) != len(oracle.expected):
        return Failure("shape", f"outputs: expected {len(oracle.expected)}, got {len(outputs)}", "outputs")
    for place, (got, expected) in enumerate(zip(outputs, oracle.values, strict=True)):
        name = oracle.context.name(place)
        if got.shape != (shape := shapes[place] if shapes else expected.shape):
            return Failure("shape", f"{name}: expected shape {list(shape)}, got {list(got.shape)}")
        if got.dtype != expected.dtype:
            return Failure("dtype", f"{name}: expected dtype {expected.dtype}, got {got.dtype}")
    return None


def value_failure(
    oracle: Answers, outputs: Sequence[Array], masks: Sequence[Array] | None, place: Place = ()
) -> Failure | None:
    """`masks` mark the wrong elements. `place` is the part of the outputs that they and the oracle are of."""
    wrong = {output: mask for output, mask in enumerate(masks or ()) if mask.any()}
    if forward := [output for output in wrong if output < len(outputs) - oracle.context.gradients]:
        return worst(_in_output(oracle, outputs, output, wrong[output], place) for output in forward)
    return worst(_in_gradient(oracle, outputs, output, mask) for output, mask in wrong.items())


def _in_gradient(oracle: Answers, outputs: Sequence[Array], output: int, mask: Array) -> Failure:
    failure, name = _in_output(oracle, outputs, output, mask, ()), oracle.context.name(output).removesuffix(".grad")
    lines = [failure.message, f"the gradient of {name} is wrong, and the forward result is right"]
    if failure.wrong and (limit := oracle.expected[output].broken_limit(outputs)):
        lines.append("at a kink or a tie any subgradient passes, but these gradients together are none")
        failure = replace(failure, wrong=failure.wrong._replace(limit=limit))
    return replace(failure, message="\n".join(lines), detail=f"gradient of {name.partition('[')[0]}")


def worst(failures: Iterable[Failure | None]) -> Failure | None:
    """So that a small error does not hide a gross one."""
    return max(filter(None, failures), key=lambda f: f.wrong.nature if f.wrong else Nature.GROSS, default=None)


def _in_output(oracle: Answers, outputs: Sequence[Array], output: int, mask: Array, place: Place) -> Failure:
    got, expected = outputs[output], oracle.values[output]
    natures, error = measured(oracle, [each[place] for each in outputs] if place else outputs, output, mask)
    start = np.array([cut.start or 0 for cut in place] + [0] * (got.ndim - len(place)), int)
    local = (every := np.argwhere(mask))[natures == natures.max()]
    indices = local + start
    pairs = zip(indices[:_MOST_ALLOWED].tolist(), local[:_MOST_ALLOWED].tolist(), strict=True)
    allowed = {tuple(index): oracle.ranges(output, tuple(within)) for index, within in pairs}
    index = next(iter(allowed))
    element = got[(*index, ...)]  # a view, in case it is no valid bool
    unwritten = got.itemsize > 1 and any(set(element.tobytes()) == {poison} for poison in POISONS)
    message = (
        f"{oracle.context.name(output)}{list(index) or ''}: expected {show_value(expected[tuple(local[0])])}, "
        f"got {show_value(element)}{', the poison in memory that nobody wrote' * unwritten}; "
        f"bound: {_show_ranges(allowed[index], got.dtype)} "
        f"({'at least ' * (mask.size < got.size)}{error.elements:,} of {got.size:,} wrong)"
    )
    # Of the milder ones too, which may show a second fault.
    spans = list(zip((every.min(0) + start).tolist(), (every.max(0) + start).tolist(), strict=True))
    picture, nature = _picture(indices, got.shape), Nature(natures.max())
    wrong = Wrong(output, got.dtype.name, got.shape, spans, allowed, picture, nature, error)
    shown = (expected, got.copy()) if 1 < got.size == mask.size <= _MOST_SHOWN else None
    return Failure("value", message, wrong=wrong, shown=shown)


def _picture(indices: Array, shape: Shape) -> Array:
    """The last axis runs across, and the others down."""
    columns, flat = (1, *shape)[-1], np.ravel_multi_index(tuple(indices.T), shape) if shape else np.zeros(1, int)
    rows = math.prod(shape[:-1])
    picture = np.zeros((min(rows, _PICTURED), min(columns, _PICTURED)), bool)
    picture[flat // columns * len(picture) // rows, flat % columns * picture.shape[1] // columns] = True
    return picture


def headline(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip()[:2000]}".removesuffix(": ")


def crash(error: BaseException) -> Failure:
    if isinstance(error, LaunchError):
        return Failure("launch", str(error), error.limit)
    if isinstance(error, DeviceFault):
        return Failure(error.kind, str(error), error.detail)
    if isinstance(error, WrongReturn):
        return Failure("crash", f"the kernel {error}", "wrong return")
    if isinstance(error, StageError):
        return _compiler_crash(error.stage, error.error)
    package = Path(__file__).parents[1]
    frames = traceback.extract_tb(error.__traceback__)
    foreign = [frame for frame in frames if not Path(frame.filename).is_relative_to(package)]
    first = min(foreign or frames, key=lambda frame: is_installed(frame.filename))  # a Module is entered through torch
    own = [frame for frame in foreign if frame.filename == first.filename] or frames
    message = f"{headline(error)} ({Path(own[-1].filename).name}, line {own[-1].lineno})"
    # The function and not the line, so that an accepted finding outlives an edit above it.
    return Failure("crash", message, f"{type(error).__name__} in {own[-1].name}", is_refusal=_is_on_purpose(error))


def _is_on_purpose(error: BaseException) -> bool:
    """Whether the kernel's own `raise` or `assert` began it. One in NumPy or torch shows that they were misused."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    if not trace or error.__context__ or not isinstance(error, Exception):
        return False
    package = str(trace.tb_frame.f_globals.get("__name__")).partition(".")[0]
    is_raise = dis.opname[trace.tb_frame.f_code.co_code[trace.tb_lasti]] == "RAISE_VARARGS"
    return isinstance(error, NotImplementedError) or (is_raise and package not in _LIBRARIES)


def _compiler_crash(stage: str, error: BaseException) -> Failure:
    """A compiler raises most errors from a few places, so their first words tell them apart."""
    text = " ".join(str(error).split())
    place = "".join(
        f" ({Path(f.filename).name}, line {f.lineno})" for f in traceback.extract_tb(error.__traceback__)[-1:]
    )
    bare = _PARTICULARS.sub(" ", text[:1000])
    words = [word for word in bare.split() if word.strip(".,:").isalpha() and not _DTYPE_WORD.search(word)]
    detail = f"{stage}: {type(error).__name__}: {' '.join(words[:_TELLING_WORDS])}"
    return Failure("crash", f"in {stage}, {type(error).__name__}: {text[:500]}{place}", detail)


def _show_ranges(ranges: Sequence[Range], dtype: DType) -> str:
    def end(value: Any) -> str:
        return show_value(np.array(value).astype(dtype) if is_float(dtype) else value)

    if len(ranges) == 1 and (ranges[0][0] == ranges[0][1] or math.isnan(ranges[0][0])):
        return "exact"
    parts = [end(high) if low == high or math.isnan(low) else f"{end(low)} to {end(high)}" for low, high in ranges[:6]]
    return " or ".join(dict.fromkeys(parts)) + " ..." * (len(ranges) > 6)
