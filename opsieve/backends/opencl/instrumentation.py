"""Guard pages, poison, group sizes and the sanitizer, for OpenCL kernels."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from opsieve.backends.instrumentation import Trial, Watch
from opsieve.backends.opencl import pages, sanitizer
from opsieve.case.printer import show_call
from opsieve.errors import unknown

GUARDS = ("end", "start", None)


@dataclass(frozen=True)
class OpenCLInstrumentation:
    trials = Trial("end", 64), Trial("start", 64), Trial("end", 4), Trial("start", 16), Trial("end", 256)

    def in_turn(self, turn: int) -> Trial:
        return self.trials[turn % len(self.trials)]

    @contextmanager
    def watch(self, trial: Trial) -> Iterator[Watch]:
        # A library may launch kernels of its own on our buffers, and those may need alignment too.
        with Watch(trial) as watch, pages.Catching(()) if pages.AVAILABLE else nullcontext():
            yield watch
        watch.most_groups *= not sanitizer.is_on()  # it finds races without threads

    def script(self, trial: Trial) -> str:
        names = "guard", "lanes", "threaded", "alignment"
        return show_call("opencl.checked", (), {name: repr(vars(trial)[name]) for name in names})

    def sanitize(self) -> None:
        sanitizer.use_sanitizer()

    def is_spent(self) -> bool:
        return sanitizer.is_spent()


@contextmanager
def checked(guard: str | None = "end", lanes: int = 64, threaded: bool = False, alignment: int = 1) -> Iterator[None]:
    """Runs the block under one set of the conditions that fuzzing varies, then raises its first DeviceFault."""
    if guard not in GUARDS:
        raise unknown("guard", guard, map(str, GUARDS))
    with Watch(Trial(guard, lanes, threaded, alignment)) as watch:
        yield
    if watch.faults:
        raise watch.faults[0]
