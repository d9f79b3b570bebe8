"""Implementations to try the oracle on: right but unlike torch's, and subtly wrong.

Each module here declares its family's with `@correct` and `@faulty`.
"""

import importlib
import pkgutil
from dataclasses import dataclass

from tests.oracle.harness import backend_of, fuzz


@dataclass(frozen=True)
class Variant:
    op: str
    function: object
    declaration: dict  # for opsieve.implements
    relaxed: bool

    def fuzz(self, cases, **options):
        backend = backend_of(self.op, self.function, **self.declaration)
        return fuzz(backend, self.op, cases, relaxed=self.relaxed, **options)


CORRECT, FAULTY = {}, {}


def _declarer(table):
    def declarer(op, *, relaxed=False, **declaration):
        def declare(function):
            table[f"{op}: {function.__name__}"] = Variant(op, function, declaration, relaxed)
            return function

        return declare

    return declarer


correct, faulty = _declarer(CORRECT), _declarer(FAULTY)

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
