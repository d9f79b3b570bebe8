"""Runs a backend's kernels and reports what they did. It knows no right answer."""

import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from opsieve.backends.arrays import Arrays
from opsieve.backends.buffers import Backward, DeviceBuffers, argument_name, as_tuple
from opsieve.backends.compilers.route import Route
from opsieve.backends.contract import Contract
from opsieve.backends.instrumentation import Seen, Trial, Watch
from opsieve.backends.kernel import Backend, Kernel
from opsieve.backends.limits import use_limits
from opsieve.backends.offers import Offers
from opsieve.case import Array, Call, Storage, Tensor
from opsieve.errors import CompiledOnly, DeviceFault, StageError, TooLarge, Unsupported
from opsieve.fuzz.judge.compare import crash, headline
from opsieve.fuzz.judge.verdict import Failure
from opsieve.reference.state import State, destination

EARLIER = "the result of an earlier call"

_HELD = 64  # results, so that a kernel that keeps a buffer for each shape meets a shape again
_LARGEST_HELD = 2**22  # bytes


class Job(NamedTuple):
    """One call, a compiler's whole program, or one step of a chain."""

    kernel: int  # the number of its offer
    calls: Sequence[Call]  # of a chain: all of them with the first step, and none with the later ones
    trial: Trial | None = None
    step: int | None = None
    overwrites: Sequence[str] = ()  # to try, in place of what the kernel declares


class Answer(NamedTuple):
    outputs: Sequence[Array] = ()
    changed: Sequence[str] = ()  # in words, what the kernel changed and must not
    shared: Sequence[tuple[int, str]] = ()  # each output that is not in fresh memory, and in words whose that is
    crash: Failure | None = None
    error: str = ""  # the exception behind the crash, without its place
    fault: DeviceFault | None = None
    gave_up: Exception | None = None  # why the outputs are unfinished, after that fault
    groups: int = 0  # the most work-groups of a launch that could have run at once
    launched: bool = False
    backward: Backward | None = None
    seen: Seen | None = None


class Runner(Protocol):
    limits: str | None  # on launches

    @property
    def compiles(self) -> int:
        """So far in the backend's process."""

    @property
    def is_spent(self) -> bool:
        """Whether that process must be replaced."""

    @property
    def offers(self) -> Offers: ...

    def run(self, job: Job) -> Answer:
        """Raises Unsupported, CompiledOnly or TooLarge."""

    def expect(self, jobs: Mapping[int, Job]) -> None:
        """These will be run next, so it may begin. They are given by the number of their case."""


def next_step(state: State, call: Call, contracts: Sequence[Contract]) -> Call:
    """A call of a chain, on what its arguments now hold. What a kernel may overwrite is a copy."""
    call = state.resolved(call, any(contract.takes.contiguous for contract in contracts))
    overwritten = (x for contract in contracts for x in contract.takes.overwritten(call) if x != destination(call))
    copies = {t: Tensor(Storage.of(t.storage.data), t.shape, t.strides, t.offset) for t in overwritten}
    return call.replacing(copies) if copies else call


class _Chain:
    """Gives each call the very arrays that earlier ones made or wrote."""

    def __init__(self, calls: Sequence[Call], offers: Offers) -> None:
        self._calls, self._offers, self._state, self._by_library = calls, offers, State(), dict[Arrays, DeviceBuffers]()
        self.outputs: Sequence[Array] = ()  # of the latest step

    def step(self, place: int, arrays: Arrays) -> tuple[Call, DeviceBuffers]:
        if place:
            self._advance(self._calls[place - 1])
        call = self._calls[place]
        self._call: Call = next_step(self._state, call, self._offers.contracts_of(call.op))
        self._buffers: DeviceBuffers = self._by_library.setdefault(arrays, DeviceBuffers(arrays))
        self._buffers.begin_call()
        return self._call, self._buffers

    def _advance(self, call: Call) -> None:
        self._state.advance(call, self.outputs)
        if target := destination(call):
            written = self._buffers.flat(destination(self._call).storage)
            self._buffers.copies[self._state.written[target.storage]] = written
        else:
            self._buffers.keep(self._state.results[-1])


class LocalRunner:
    limits: str | None = None
    is_spent = False

    def __init__(self, backend: Backend) -> None:
        self.offers, self._backend, self._pid = backend.offers, backend, os.getpid()
        self._held = deque[tuple[range, Any]](maxlen=_HELD)  # results, with their addresses

    @property
    def compiles(self) -> int:
        return Route.compiles

    def expect(self, jobs: Mapping[int, Job]) -> None:
        """Nothing runs beside the judge here."""

    def run(self, job: Job) -> Answer:
        kernel, answer = self._backend.kernels[job.kernel], Answer()
        use_limits(self.limits)
        try:
            return (answer := self._run(kernel, job))
        finally:
            is_broken = bool(answer.crash) and not self._backend.still_works()
            instrumentation = kernel.contract.called.instrumentation
            self.is_spent = is_broken or bool(instrumentation and instrumentation.is_spent())

    def _run(self, kernel: Kernel, job: Job) -> Answer:
        if job.overwrites:
            kernel = replace(kernel, contract=kernel.contract.taking(overwrites=frozenset(job.overwrites)))
        if job.step is None:
            return self._watched(kernel, job.calls, DeviceBuffers(kernel.arrays), job.trial)
        if job.step == 0:
            self._chain = _Chain(job.calls, self.offers)
        call, buffers = self._chain.step(job.step, kernel.arrays)
        answer = self._watched(kernel, [call], buffers, job.trial)
        self._chain.outputs = answer.outputs
        return answer

    def _watched(self, kernel: Kernel, calls: Sequence[Call], buffers: DeviceBuffers, trial: Trial | None) -> Answer:
        launches, instrumentation = Watch.launches, kernel.contract.called.instrumentation
        if not trial or not instrumentation:
            answer = self._answer(kernel, calls, buffers)
            return answer._replace(launched=True) if Watch.launches > launches else answer
        with instrumentation.watch(trial) as watch:
            answer = self._answer(kernel, calls, buffers)
        fault = min(watch.faults, key=lambda fault: fault.is_between_stores, default=None)
        seen = watch.seen if watch.seen.trials else None
        launched, groups = Watch.launches > launches, watch.most_groups
        return answer._replace(fault=fault, gave_up=watch.gave_up, groups=groups, launched=launched, seen=seen)

    def _answer(self, kernel: Kernel, calls: Sequence[Call], buffers: DeviceBuffers) -> Answer:
        overwritten = [tensor for call in calls for tensor in kernel.contract.takes.overwritten(call)]
        try:
            outputs = self._in_one_process(kernel, calls, buffers)
            changed, shared = buffers.changed(calls, overwritten), list(self._shared(calls, buffers, overwritten))
            changed += ["its result, in the backward pass"] * bool(buffers.backward and buffers.backward.changed_output)
            return Answer(outputs, changed, shared, backward=buffers.backward)
        except (Unsupported, CompiledOnly, TooLarge):
            raise
        except BaseException as error:  # sys.exit in a kernel is its crash, not ours
            if excuse := kernel.arrays.excuse(error.error if isinstance(error, StageError) else error):
                raise excuse from None
            failure = crash(error)
            if buffers.backward and (stage := buffers.backward.stage):
                failure = replace(
                    failure, message=f"in {stage}, {failure.message}", detail=f"{stage}: {failure.detail}"
                )
            return Answer(crash=failure, error=headline(error.error if isinstance(error, StageError) else error))

    def _in_one_process(self, kernel: Kernel, calls: Sequence[Call], buffers: DeviceBuffers) -> list[Array]:
        """If the kernel forks and its child comes back here, the child ends as it would in a script."""
        status = 1
        try:
            outputs, status = kernel.run(calls, buffers), 0
            return outputs
        except SystemExit as leaving:
            status = leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)
            raise
        finally:
            if os.getpid() != self._pid:
                os._exit(status)

    def _shared(
        self, calls: Sequence[Call], buffers: DeviceBuffers, overwritten: Sequence[Tensor]
    ) -> Iterator[tuple[int, str]]:
        """Holds on to the other results, as a caller would, so that their memory is not free to be used again."""
        if len(calls) == 1 and destination(calls[0]):
            return
        given, fresh = list(buffers.arguments_memory()), []
        for place, result in enumerate(as_tuple(buffers.returned)):
            if not (span := buffers.arrays.placement(result).span):
                continue
            start, stop = span.start, span.stop
            if owners := [tensor for tensor, other in given if other and other.start < stop and start < other.stop]:
                yield from [(place, argument_name(calls, owners[0]))] * (owners[0] not in overwritten)
            elif [None for other, _ in self._held if other.start < stop and start < other.stop]:
                yield place, EARLIER
            elif stop - start <= _LARGEST_HELD:
                fresh.append((span, result))
        self._held.extend(fresh)
