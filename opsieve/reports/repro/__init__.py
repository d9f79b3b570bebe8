"""Writes a case as a script that needs only NumPy, torch and the backend.

Whatever comes from a case file or a path enters the script through `repr`, so it stays text.
"""

import functools
import inspect
import math
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np

from opsieve.backends import triton
from opsieve.backends.arrays import library_named
from opsieve.backends.arrays.functional import FunctionalArrays
from opsieve.backends.arrays.torch import FULL_PRECISION
from opsieve.backends.buffers import FORWARD_MODE
from opsieve.backends.compilers.program import Dialect, Program
from opsieve.backends.compilers.route import Compiled
from opsieve.backends.compilers.standalone import standalone
from opsieve.backends.contract import Contract
from opsieve.backends.instrumentation import Trial
from opsieve.backends.kernel import Backend
from opsieve.backends.loading import Files, installed, is_built_in, is_file
from opsieve.case import Call, Case, Result, Tensor
from opsieve.case.printer import Printer, show_call
from opsieve.corpus.causes import Trait
from opsieve.corpus.entry import Entry
from opsieve.errors import UsageError
from opsieve.fuzz.execute.executor import Executor, OutOfTime
from opsieve.fuzz.judge.verdict import Failure
from opsieve.fuzz.triage.reported import Reported
from opsieve.reference import disputes, ops
from opsieve.reference.bounds.expected import Positions
from opsieve.reference.gradients.calls import differentiated, forward, has_backward, incoming
from opsieve.reference.op import Op
from opsieve.reference.oracle import Answers, Oracle, invalidity, oracles
from opsieve.reference.programs.fused import Fused
from opsieve.reference.programs.spans import Opaque
from opsieve.reference.state import destination, programs
from opsieve.reports.repro.data import storage_text
from opsieve.reports.repro.text import (
    CHECK,
    HEAD,
    LAYOUTS,
    MAY_USE_CHECKS,
    NEEDS_CHECKS,
    OUTSIDE,
    SHARES,
    SOLUTION,
    USERS_BACKEND,
)

_MOST_CHECKED = 256  # elements of an output; those seen to be wrong come first


def with_script(reported: Reported, executor: Executor) -> Reported:
    try:
        return replace(reported, script=script(reported.stored.entry, executor, reported.failure))
    except (UsageError, OutOfTime):
        return reported


def script(entry: Entry, executor: Executor, failure: Failure | None) -> str:
    return _Script(entry, executor, failure).text()


class _Script:
    def __init__(self, entry: Entry, executor: Executor, failure: Failure | None) -> None:
        self._entry, self._case, self._executor, self._failure = entry, entry.case, executor, failure
        wanted = failure.route if failure else entry.settings.route
        self._kernels = [
            _kernel(call, executor.contracts.get(call.op, ()), wanted, executor.backend) for call in self._case.calls
        ]
        self._contract = self._kernels[0][1]
        called = self._contract.called
        self._is_functional = issubclass(library_named(called.arrays), FunctionalArrays)
        self._has_triton = called.has_triton or (_is_checked_on_torch(self._contract) and executor.ask(_has_triton))
        is_usual = self._has_triton and not called.has_accuracy and entry.settings.accuracy == "strict"
        self._rules = self._contract.rules("cuda" if is_usual else entry.settings.accuracy)
        self._names = {storage: f"s{place}" for place, storage in enumerate(self._case.storages)}
        self._tracked: dict[Tensor, str] = {}
        self._printer = Printer(
            lambda t, _: self._tracked.get(t) or f"view({self._names[t.storage]}, {t.shape}, {t.strides}, {t.offset})",
            "dtype({!r})",
            lambda call: self._oracles[call].context.several,
        )
        self._is_invalid = bool(invalidity(self._case))
        if self._case.is_huge and not (failure and len(self._case.calls) == 1):
            raise UsageError("a script for a huge case checks the elements seen to be wrong, and this one passes")
        if len({contract.called.arrays for _, contract in self._kernels}) > 1:
            raise UsageError(f"the kernels of {executor.backend} for this case take different array libraries")
        self._oracles = [] if self._case.is_huge or self._is_invalid else oracles(self._case, self._rules)
        is_standalone = self._contract.called.route and is_built_in(executor.backend)
        self._sources = [] if is_standalone else [_import(executor.backend, self._case.calls)]

    def text(self) -> str:
        settings, targets = self._entry.settings, list(filter(None, map(destination, self._case.calls)))
        calls = zip(self._case.calls, self._kernels, strict=True)
        targets += [tensor for call, (_, contract) in calls for tensor in contract.takes.overwritten(call)]
        helpers, memory_checks = self._memory_checks()
        contents = [
            f"outside({name}, {views})"
            if (views := [(t.shape, t.strides, t.offset) for t in targets if t.storage is storage])
            else f"host({name}).tobytes()"
            for storage, name in self._names.items()
        ]
        lines = [
            *(f"{name} = {storage_text(storage)}" for storage, name in self._names.items()),
            f"inputs = lambda: [{', '.join(contents)}]",
            "before = inputs()",
            "",
            *(self._by_program() if self._contract.called.route else self._by_call()),
            *memory_checks,
            "if before != inputs():",
            '    sys.exit("an input was changed")',
        ]
        lines = _under_conditions(lines, self._entry, self._failure, self._contract, self._has_triton)
        sanitize = "\nopencl.use_sanitizer()" * settings.sanitize
        library = library_named(self._contract.called.arrays).script.format(
            device=self._contract.called.device or "cpu", limits=settings.limits, sanitize=sanitize
        )
        library += FULL_PRECISION * self._contract.called.device.startswith("cuda")
        if _is_checked_on_torch(self._contract) and (self._failure or self._has_triton):
            library += NEEDS_CHECKS if self._failure and _needs_checks(self._failure) else MAY_USE_CHECKS
            self._sources[0] = f"with checked():\n{textwrap.indent(self._sources[0], '    ')}"
        checks = CHECK + OUTSIDE * bool(targets) + helpers
        parts = [HEAD + library, *self._sources, checks, *lines, 'print("right")', ""]
        return "\n".join(parts).replace("\n\n\n", "\n\n")

    def _memory_checks(self) -> tuple[str, list[str]]:
        """The functions and the lines that show a result in used memory, or an argument that was reshaped."""
        failure, place = self._failure, library_named(self._contract.called.arrays).place
        if failure and failure.signature == ("mutation", "layout"):
            changed = "if any(layout(array) != before for array, before in views):"
            return LAYOUTS.format(place=place), [changed, '    sys.exit("the shape or strides of an input changed")']
        if not failure or failure.kind != "aliasing":
            return "", []
        if self._contract.called.route:  # only the results of its programs have names
            results = [f"out{start}" for start, _ in programs(self._case) if start <= failure.call]
        else:
            results = [f"out{place}" for place in range(failure.call + 1)]
        used = ", ".join([*self._names.values(), *(f"*tupled({name})" for name in results[:-1])])
        shared = f"if any(shares(result, used) for result in tupled({results[-1]}) for used in [{used}]):"
        return SHARES.format(place=place), [shared, '    sys.exit("the result is not in fresh memory")']

    def _by_call(self) -> Iterator[str]:
        for place, (call, (number, contract)) in enumerate(zip(self._case.calls, self._kernels, strict=True)):
            op = ops.named(call.op)
            yield from self._tracking(call, contract)
            texts = self._printer.arguments(contract.called.complete(op, forward(call)))
            held = f"[{', '.join(f'host({self._printer.argument(result)}).tobytes()' for result in call.results)}]"
            yield from [f"held = {held}"] * bool(call.results)
            text = show_call(_callee(self._executor.backend, op, number), *contract.called.split(op, texts))
            if op.traced:
                text = self._like_reference(
                    op, number, {k: x for k, x in texts.items() if k not in contract.called.unsent}
                )
                text += "[0]" * bool(self._oracles and not self._oracles[place].context.several)
            yield from self._checked(place, text)
            yield from [f"if held != {held}:", '    sys.exit("an input was changed")'] * bool(call.results)

    def _tracking(self, call: Call, contract: Contract) -> Iterator[str]:
        """From here on, a tensor that requires a gradient has a name."""
        if not has_backward(call):
            return
        from opsieve.reference.gradients import autograd

        self._sources += [] if self._is_functional else [_source(autograd)]
        self._incoming = self._printer.argument(incoming(call))
        for place, tensor in enumerate(differentiated(call)):
            text, is_written = self._printer.argument(tensor), ", True" * (tensor in contract.takes.overwritten(call))
            yield (
                f"x{place} = {text}" if self._is_functional else f"leaf{place}, x{place} = tracked({text}{is_written})"
            )
            self._tracked[tensor] = f"x{place}"

    def _with_gradients(self, names: list[str], forward_pass: str) -> Iterator[str]:
        """Runs the backward pass, and puts the names of the gradients in place of the last ones."""
        count, failure = len(self._tracked), self._failure
        names[-count:] = [f"grad{place}" for place in range(count)]
        if self._is_functional:
            inputs, found = ", ".join(self._tracked.values()), ", ".join(names[-count:])
            mode = "_in_forward_mode" * bool(failure and FORWARD_MODE in failure.detail)
            yield f"{found}, = gradients{mode}(lambda {inputs}: {forward_pass}, [{inputs}], {self._incoming})"
            return
        leaves = ", ".join(f"leaf{place}" for place in range(count))
        gradients = f"backward(out0, {self._incoming}, [{leaves}])"
        is_mutation = bool(failure and failure.kind == "mutation")
        results = f"[host(x).tobytes() for x in ({', '.join(names[:-count])},)]"
        yield from [f"results = {results}"] * is_mutation
        yield from [gradients] * bool(failure and "second backward pass" in failure.detail)
        yield f"{', '.join(names[-count:])}, = {gradients}"
        yield from [f"if results != {results}:", '    sys.exit("the backward pass changed a result")'] * is_mutation
        for place in range(count):
            yield f"grad{place} = torch.zeros_like(leaf{place}) if grad{place} is None else grad{place}"

    def _like_reference(self, op: Op, number: int, texts: dict[str, str]) -> str:
        from opsieve.reference.examples import calling

        assert op.traced
        self._sources += {_source(calling)} - set(self._sources)
        place = self._executor.ask(functools.partial(_place, op.name, number))
        args = ", ".join(f"{name!r}: {text}" for name, text in texts.items())
        return f"called(declared[{place}][1], {{{args}}}, {dict(op.traced.plan)!r}, declared[{place}][0])"

    def _by_program(self) -> Iterator[str]:
        compiled: dict[object, str] = {}
        for start, part in programs(self._case):
            source, dialect, lifts_floats = self._executor.ask(
                functools.partial(_compiler, part, self._contract.called.route, self._entry)
            )
            program = Program.of(list(map(forward, part.calls)), dialect, lifts_floats)
            yield from self._tracking(part.calls[0], self._contract)
            yield f"given = {self._printer.argument(tuple(program.inputs))}"
            if (key := (source, self._contract.form(part.tensors))) not in compiled:
                compiled[key], function = f"run{start or ''}", f"program{start or ''}"
                self._sources.append(source.replace("def program(", f"def {function}("))
                making = f"compiled({function}, given)"
                yield from [] if self._is_invalid else [f"{compiled[key]} = {making}"]
            given = self._printer.argument(tuple(program.inputs)) if self._is_functional and self._tracked else "given"
            text = f"tuple({making if self._is_invalid else compiled[key]}(*{given}))"
            if len(part.calls) > 1:
                yield from self._whole(start, part, text)
            else:
                is_single = self._oracles and not (self._oracles[start].context.several or destination(part.calls[0]))
                yield from self._checked(start, text + "[0]" * bool(is_single))

    def _checked(self, place: int, text: str) -> Iterator[str]:
        if self._is_invalid:
            yield from ["try:", f"    {text}", "except Exception:", "    pass", "else:"]
            yield '    sys.exit("answered a call that torch refuses")'
            return
        target, failure = destination(self._case.calls[place]), self._failure
        yield from [text, f"out{place} = {self._printer.argument(target)}"] if target else [f"out{place} = {text}"]
        if self._case.is_huge:
            yield from _spot_check(failure)
            return
        # Later calls are judged on what the backend gave; here their bounds hold only after exact outputs.
        failure = failure if failure and failure.call == place else None
        with_values = bool(failure) or all(map(_is_exact, self._oracles[:place]))
        with_values &= not _is_disputed([self._oracles[place].call], self._failure)
        names = [self._printer.argument(Result(place, output)) for output in range(len(self._oracles[place].values))]
        yield from self._with_gradients(names, text) if self._tracked else ()
        yield from _checks(self._oracles[place], names, failure, with_values)
        if failure and failure.wrong and (limit := failure.wrong.limit):
            terms = [
                (name, weights.tolist()) for name, weights in zip(names, limit.weights, strict=True) if weights.any()
            ]
            total = " + ".join(f"np.nansum(host({name}) * np.array({weights}))" for name, weights in terms)
            yield f"if {total} > {limit.most}:  # no subgradient has a greater sum"
            yield '    sys.exit("the gradients together are no subgradient")'

    def _whole(self, start: int, part: Case, text: str) -> Iterator[str]:
        try:
            fused = Fused(part.calls, self._rules)
        except Opaque as reason:
            raise UsageError(f"no bound holds for the whole program: {reason}") from None
        written = dict.fromkeys(self._names[target.storage] for call in part.calls if (target := destination(call)))
        yield f"out{start} = {text}"
        names = [*(f"out{start}[{place}]" for place in range(len(fused.values) - len(written))), *written]
        with_values = not _is_disputed([step.call for step in fused.steps], self._failure)
        is_here = self._failure and start <= self._failure.call < start + len(part.calls)
        yield from _checks(fused, names, self._failure if is_here else None, with_values)


def _source(module: ModuleType) -> str:
    """Without its docstring."""
    return inspect.getsource(module).split('"""\n', 1)[1]


def _has_triton(backend: Backend) -> bool:
    """Runs in the executor, which has just run the case."""
    return triton.has_kernels()


def _needs_checks(failure: Failure) -> bool:
    return failure.kind in ("memory", "race", "launch") or "the poison" in failure.message


def _is_checked_on_torch(contract: Contract) -> bool:
    return contract.called.arrays == "torch" and bool(contract.called.instrumentation)


def _under_conditions(
    lines: list[str], entry: Entry, failure: Failure | None, contract: Contract, has_triton: bool
) -> list[str]:
    """Within the trial that showed the failure, and as often as a flaky one needs."""
    heads = []
    if (finding := entry.finding) and Trait.FLAKY in finding.cause.needs:
        attempts = min(max(math.ceil(30 / finding.rate), 100), 5000)
        heads.append(f"for attempt in range({attempts}):  # not every run fails")
    trial = (failure and failure.trial) or (Trial() if has_triton else None)
    if trial and contract.called.instrumentation and not contract.called.route:
        heads.append(f"with {contract.called.instrumentation.script(trial)}:")
    for head in reversed(heads):
        lines = [head, *(f"    {line}".rstrip() for line in lines)]
    return lines


def _spot_check(failure: Failure | None) -> list[str]:
    if not failure or not (wrong := failure.wrong):
        return []
    output = f"(out0 if isinstance(out0, tuple) else [out0])[{wrong.output}]"
    return [f"check({output}, {wrong.dtype!r}, {wrong.shape}, {dict(wrong.allowed)})"]


def _compiler(case: Case, route: str, entry: Entry, backend: Backend) -> tuple[str, Dialect, bool]:
    """Runs in the executor."""
    way = next(k.route for k in backend.kernels if isinstance(k, Compiled) and k.contract.called.route == route)
    # Without our guard pages, it takes the sanitizer to show a stray access.
    sanitize = entry.settings.sanitize or bool(entry.finding and entry.finding.cause.kind == "memory")
    return (
        standalone(way, way.program(list(map(forward, case.calls))), entry.settings.limits, sanitize),
        way.dialect,
        way.lifts_floats,
    )


def _place(op: str, number: int, backend: Backend) -> int:
    """Runs in the executor. Gives the place of one of an op's kernels among all of the backend's."""
    return [place for place, kernel in enumerate(backend.kernels) if kernel.op.name == op][number]


def _kernel(call: Call, contracts: Sequence[Contract], route: str, backend: str) -> tuple[int, Contract]:
    for number, contract in sorted(enumerate(contracts), key=lambda numbered: numbered[1].called.route != route):
        if contract.takes.holds(ops.named(call.op), call):
            return number, contract
    raise UsageError(f"{backend} has no kernel for this call of {call.op}")


def _import(backend: str, calls: Sequence[Call]) -> str:
    name, _, variant = backend.partition(":")
    if is_file(backend):
        path = Path((files := Files.of(backend)).backend).resolve()
        return (SOLUTION if files.problem else USERS_BACKEND).format(
            folder=str(path.parent), runner="run_path", target=str(path)
        )
    if not is_built_in(backend):
        return USERS_BACKEND.format(
            folder=str(Path.cwd()), runner="run_module", target=installed().get(backend, backend)
        )
    if name == "opencl":
        device = f"import os\nos.environ['OPSIEVE_DEVICE'] = {variant!r}\n" if variant else ""
        return device + "from opsieve.backends.opencl.ops import FUNCTIONS as kernels\n"
    sources = {inspect.getsource(composed) for call in calls if (composed := ops.named(call.op).composed)}
    return "\n".join(["from functools import partial\n\nimport torch.nn.functional as F\n", *sorted(sources)])


def _callee(backend: str, op: Op, number: int) -> str:
    if not is_built_in(backend):
        return f"kernels[{op.name!r}][{number}]"
    if backend.startswith("opencl"):
        return f"kernels[{op.name!r}]"
    return f"partial({op.composed.__name__}, torch)" if op.composed else op.spelling


def _is_disputed(calls: Sequence[Call], failure: Failure | None) -> bool:
    """Then only the elements seen to be wrong are checked, since others may be excused."""
    return bool(failure and failure.wrong and disputes.applying(calls, has_answer=True))


def _is_exact(oracle: Oracle) -> bool:
    ranges = (oracle.ranges(k, index) for k, value in enumerate(oracle.values) for index in np.ndindex(value.shape))
    return all(value.size <= _MOST_CHECKED for value in oracle.values) and all(
        len(r) == 1 and not r[0][0] < r[0][1] for r in ranges
    )


def _checks(oracle: Answers, names: Sequence[str], failure: Failure | None, with_values: bool) -> Iterator[str]:
    for output, expected in enumerate(oracle.expected):
        value = expected.value
        wrong = failure and failure.wrong
        spread = np.linspace(0, value.size - 1, min(value.size, _MOST_CHECKED) * with_values, dtype=int).tolist()
        indices = [*(wrong.allowed if wrong and wrong.output == output else ())]
        indices += [tuple(int(i) for i in np.unravel_index(position, value.shape)) for position in spread]
        yield f"check({names[output]}, {value.dtype.name!r}, {value.shape}, {{"
        for index in dict.fromkeys(indices):
            yield f"    {index}: {oracle.ranges(output, index)},"
        yield f"}}, distinct_along={expected.ranked.axis})" if isinstance(expected, Positions) else "})"
