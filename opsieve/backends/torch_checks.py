"""Poison and red zones for any kernel on torch tensors, and more conditions for one that launches Triton."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from opsieve.backends import triton
from opsieve.backends.instrumentation import POISON, POISONS, Trial, Watch
from opsieve.case.printer import show_call

_TUNES_ONE_IN = 5  # cases


@dataclass(frozen=True)
class TorchInstrumentation:
    imitates_cuda: bool = True  # for Triton kernels that have no GPU

    trials = (Trial(),)

    def in_turn(self, turn: int) -> Trial:
        config, poison = divmod(turn, len(POISONS))
        return Trial(poison=POISONS[poison], config=config, tunes=turn % _TUNES_ONE_IN == _TUNES_ONE_IN - 1)

    @contextmanager
    def watch(self, trial: Trial) -> Iterator[Watch]:
        from opsieve.backends.red_zones import guarding

        launches = Watch.launches
        trial = trial if triton.has_kernels() else replace(trial, poison=POISON)  # others are not run under both
        with Watch(trial) as watch, guarding(watch), triton.supported(self.imitates_cuda):
            yield watch
        if Watch.launches > launches:
            ways = [*((poison, False) for poison in POISONS), *[(POISON, True)] * watch.tunes]
            every = itertools.product(range(watch.configs), ways)
            watch.seen.trials = [replace(trial, config=n, poison=way[0], tunes=way[1]) for n, way in every]
            watch.seen.undefined = _undefined(sorted(watch.undefined))

    def script(self, trial: Trial) -> str:
        usual = vars(Trial())
        names = [name for name in ("red_zones", "poison", "config", "tunes") if vars(trial)[name] != usual[name]]
        given = {name: repr(vars(trial)[name]) for name in names}
        return show_call("checked", (), given if self.imitates_cuda else given | {"imitates_cuda": "False"})

    def sanitize(self) -> None:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # which leaves Triton to the interpreter

    def is_spent(self) -> bool:
        return False


def _undefined(loads: list[str]) -> str:
    said = "the answer changes with the poison, which fills new tensors"
    return "\n".join([f"{said} and the masked lanes of a load without `other`:", *loads]) if loads else said


@contextmanager
def checked(
    red_zones: bool = True, poison: int = POISON, config: int = 0, tunes: bool = False, imitates_cuda: bool = True
) -> Iterator[None]:
    """Runs the block under one set of the conditions that fuzzing varies, then raises its first DeviceFault."""
    trial = Trial(red_zones=red_zones, poison=poison, config=config, tunes=tunes)
    with TorchInstrumentation(imitates_cuda).watch(trial) as watch:
        yield
    if watch.faults:
        raise watch.faults[0]
