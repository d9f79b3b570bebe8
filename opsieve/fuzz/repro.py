"""Writes a case as a script that needs only NumPy, torch and the backend.

Whatever comes from a case file or a path enters the script through `repr`, so it stays text.
"""

import base64
import functools
import inspect
import math
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opsieve.backends.compilers.program import Program
from opsieve.backends.compilers.standalone import standalone
from opsieve.backends.kernel import Backend, Compiled
from opsieve.backends.loading import installed, is_built_in, is_file
from opsieve.backends.scope import Scope
from opsieve.corpus.contents import MAX_LISTED
from opsieve.corpus.entry import Entry
from opsieve.errors import UsageError
from opsieve.fuzz.repro_text import CHECK, HEAD, LIBRARIES, TORCH_FUNCTION, USERS_BACKEND
from opsieve.fuzz.text import show_arguments, show_tuple
from opsieve.fuzz.traits import FLAKY
from opsieve.fuzz.verdict import Failure
from opsieve.fuzz.workers.worker import Worker
from opsieve.reference import ops
from opsieve.reference.case import Call, Result, Tensor
from opsieve.reference.dtypes import FLOAT64, Array, cast
from opsieve.reference.expected import Positions
from opsieve.reference.op import Op
from opsieve.reference.oracle import Oracle, invalidity, oracles
from opsieve.reference.storage import Storage

_MOST_CHECKED = 256  # elements of an output; those seen to be wrong come first


def script(entry: Entry, worker: Worker, failure: Failure | None) -> str:
    calls, backend = entry.case.calls, worker.backend
    route = failure.route if failure else entry.settings.route
    chosen = [_kernel(call, worker.scopes.get(call.op, ()), route, backend) for call in calls]
    route = chosen[0][1].route
    rules = chosen[0][1].rules(entry.settings.accuracy == "relaxed")
    is_huge, is_invalid = entry.case.is_huge, bool(invalidity(entry.case))
    if is_huge and not (failure and len(calls) == 1):
        raise UsageError("a script for a huge case checks the elements seen to be wrong, and this one passes")
    evaluated = [] if is_huge or is_invalid else oracles(entry.case, rules)
    libraries = {scope.arrays for _, scope in chosen}
    if len(libraries) > 1:
        raise UsageError(f"the kernels of {backend} for this case take different array libraries")
    sanitize = "\nopencl.use_sanitizer()" * entry.settings.sanitize
    options = {"device": chosen[0][1].device or "cpu", "limits": entry.settings.limits, "sanitize": sanitize}
    library = LIBRARIES[libraries.pop()].format(**options)
    names = {storage: f"s{place}" for place, storage in enumerate(entry.case.storages)}

    def argument(value: Any) -> str:
        if isinstance(value, tuple):
            return show_tuple([argument(item) for item in value])
        if isinstance(value, Tensor):
            return f"view({names[value.storage]}, {value.shape}, {value.strides}, {value.offset})"
        if isinstance(value, Result):
            return _output(evaluated, value.call, value.output)
        return f"dtype({value.name!r})" if isinstance(value, np.dtype) else repr(value)

    lines = [f"{name} = {_storage(storage)}" for storage, name in names.items()]
    lines += [
        f"inputs = [{', '.join(names.values())}]",
        "before = [host(flat).tobytes() for flat in inputs]",
        "",
    ]
    for place, (call, (number, scope)) in enumerate(zip(calls, chosen, strict=True)):
        op = ops.named(call.op)
        texts = {name: argument(value) for name, value in scope.complete(op, call).args.items()}
        text = f"{_callee(backend, op, number)}{show_arguments(*scope.split(op, texts))})"
        if route:
            lines.append(f"given = {argument(tuple(dict.fromkeys(entry.case.tensors)))}")
            several = is_invalid or is_huge or evaluated[place].context.several
            text = "tuple(compiled(given)(*given))" + "[0]" * (not several)
        if is_invalid:
            lines += ["try:", f"    {text}", "except Exception:", "    pass", "else:"]
            lines.append('    sys.exit("answered a call that torch refuses")')
            break
        lines.append(f"out{place} = {text}")
        if is_huge:
            lines += _spot_check(failure)
            break
        # Later calls are judged on what the backend gave; here their bounds hold only after exact outputs.
        exact_inputs = place == 0 or all(_is_exact(earlier) for earlier in evaluated[:place])
        lines += _checks(evaluated, place, failure, with_values=exact_inputs or bool(failure and failure.call == place))
    lines += [
        "if before != [host(flat).tobytes() for flat in inputs]:",
        '    sys.exit("an input was changed")',
    ]
    lines = _under_conditions(lines, entry, None if route else failure)
    lines.append('print("right")')
    source = worker.ask(functools.partial(_compiler, entry, route)) if route else _import(backend, calls)
    return "\n".join([HEAD + library, source, CHECK, *lines, ""]).replace("\n\n\n", "\n\n")


def _under_conditions(lines: list[str], entry: Entry, failure: Failure | None) -> list[str]:
    """Within the OpenCL trial that showed the failure, and as often as a flaky one needs."""
    heads = []
    if (finding := entry.finding) and FLAKY in finding.cause.needs:
        heads.append(
            f"for attempt in range({min(max(math.ceil(30 / finding.rate), 100), 5000)}):  # not every run fails"
        )
    if failure and (trial := failure.trial):
        heads.append(f"with opencl.checked({show_arguments((), {k: repr(v) for k, v in vars(trial).items()})}):")
    for head in reversed(heads):
        lines = [head, *(f"    {line}".rstrip() for line in lines)]
    return lines


def _spot_check(failure: Failure | None) -> list[str]:
    if not failure or not (wrong := failure.wrong):
        return []
    output = f"(out0 if isinstance(out0, tuple) else [out0])[{wrong.output}]"
    return [f"check({output}, {wrong.dtype!r}, {wrong.shape}, {dict(wrong.allowed)})"]


def _compiler(entry: Entry, route: str, backend: Backend) -> str:
    """Runs in the worker."""
    kernel = backend.kernel_for(entry.case.calls[0], route)
    assert isinstance(kernel, Compiled)
    # Without our guard pages, it takes the sanitizer to show a stray access.
    sanitize = entry.settings.sanitize or bool(entry.finding and entry.finding.cause.kind == "memory")
    return standalone(kernel.route, Program.of(entry.case.calls, kernel.route.dialect), entry.settings.limits, sanitize)


def _kernel(call: Call, scopes: Sequence[Scope], route: str, backend: str) -> tuple[int, Scope]:
    for number, scope in sorted(enumerate(scopes), key=lambda numbered: numbered[1].route != route):
        if scope.holds(ops.named(call.op), call):
            return number, scope
    raise UsageError(f"{backend} has no kernel for this call of {call.op}")


def _import(backend: str, calls: Sequence[Call]) -> str:
    name, _, variant = backend.partition(":")
    if is_file(backend):
        path = Path(backend).resolve()
        return USERS_BACKEND.format(folder=str(path.parent), runner="run_path", target=str(path))
    if not is_built_in(backend):
        return USERS_BACKEND.format(
            folder=str(Path.cwd()), runner="run_module", target=installed().get(backend, backend)
        )
    if name == "opencl":
        device = f"import os\nos.environ['OPSIEVE_DEVICE'] = {variant!r}\n" if variant else ""
        return device + "from opsieve.backends.opencl.ops import FUNCTIONS as kernels\n"
    sources = {inspect.getsource(composed) for call in calls if (composed := ops.named(call.op).composed)}
    return "\n".join([TORCH_FUNCTION, *sorted(sources)])


def _callee(backend: str, op: Op, number: int) -> str:
    """The start of the call, up to its first argument."""
    if not is_built_in(backend):
        return f"kernels[{op.name!r}][{number}]("
    if backend.startswith("opencl"):
        return f"kernels[{op.name!r}]("
    if op.composed:
        return f"{op.composed.__name__}(torch, "
    return f"torch_function({op.name!r})("


def _storage(storage: Storage) -> str:
    word = f"int{8 * storage.dtype.itemsize}"
    if (recipe := storage.recipe) and 0 < recipe.period < storage.size:
        *once, last = recipe.make(storage.dtype, recipe.period + 1).view(word)
        bits = f"np.resize({_packed(np.array(once), word)}, {storage.size - (recipe.last is not None)})"
        bits = bits if recipe.last is None else f"np.append({bits}, np.{word}({last}))"
        return f"storage({bits}, {storage.dtype.name!r})"
    data = storage.data
    if storage.size > MAX_LISTED:
        return f"storage({_packed(data, word)}.copy(), {data.dtype.name!r})"
    with np.errstate(all="ignore"):
        values = data.tolist()
        readable = (
            data.dtype.kind != "V"
            and np.array([np.nan if x != x else x for x in values], data.dtype).tobytes() == data.tobytes()
        )
    if readable:
        return f"storage(np.array({values}, {data.dtype.name!r}), {data.dtype.name!r})"
    shown = f"  # the bits of {cast(data, FLOAT64).tolist()}" if data.size <= 8 else ""
    return f"storage(np.array({data.view(word).tolist()}, {word!r}), {data.dtype.name!r}){shown}"


def _packed(data: Array, word: str) -> str:
    packed = base64.b85encode(zlib.compress(data.tobytes()))
    return f"np.frombuffer(__import__('zlib').decompress(__import__('base64').b85decode({packed!r})), {word!r})"


def _output(evaluated: Sequence[Oracle], call: int, output: int) -> str:
    return f"out{call}[{output}]" if evaluated[call].context.several else f"out{call}"


def _is_exact(oracle: Oracle) -> bool:
    ranges = (oracle.ranges(k, index) for k, value in enumerate(oracle.values) for index in np.ndindex(value.shape))
    return all(value.size <= _MOST_CHECKED for value in oracle.values) and all(
        len(r) == 1 and not r[0][0] < r[0][1] for r in ranges
    )


def _checks(evaluated: Sequence[Oracle], call: int, failure: Failure | None, with_values: bool) -> Iterator[str]:
    oracle = evaluated[call]
    for output, expected in enumerate(oracle.expected):
        value = expected.value
        wrong = failure.wrong if failure and failure.call == call else None
        spread = np.linspace(0, value.size - 1, min(value.size, _MOST_CHECKED) * with_values, dtype=int).tolist()
        indices = [*(wrong.allowed if wrong and wrong.output == output else ())]
        indices += [tuple(int(i) for i in np.unravel_index(position, value.shape)) for position in spread]
        yield f"check({_output(evaluated, call, output)}, {value.dtype.name!r}, {value.shape}, {{"
        for index in dict.fromkeys(indices):
            yield f"    {index}: {oracle.ranges(output, index)},"
        yield f"}}, distinct_along={expected.ranked.axis})" if isinstance(expected, Positions) else "})"
