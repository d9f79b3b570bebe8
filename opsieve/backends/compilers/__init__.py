"""Other projects' compilers, a package each. A package's own module imports its compiler only when asked for routes.

The modules that hold a compiler's steps and ops import nothing of opsieve but each other, since
`standalone` copies from them into reproducers.
"""

import importlib
import importlib.util
from collections.abc import Collection, Sequence
from typing import Protocol, cast

from opsieve.backends.compilers.route import Route
from opsieve.errors import UsageError, unknown


class Compiler(Protocol):
    """What each package has."""

    OFFERED: Collection[str]  # ops
    NEEDS: dict[str, dict[str, str]]  # by variant, the modules that it imports, and the packages that hold them

    def preload(self) -> None:
        """Does the slow imports, before workers are forked. It opens no device."""

    def routes(self, variant: str) -> Sequence[Route]:
        """The plainest first."""


def named(name: str) -> Compiler:
    return cast(Compiler, importlib.import_module(f"{__name__}.{name}"))


def check(name: str, variant: str = "") -> None:
    """Refuses a compiler that is not installed, without importing it."""
    needs = named(name).NEEDS
    if variant not in needs:
        raise unknown("backend", f"{name}:{variant}", [f"{name}:{known}".rstrip(":") for known in needs])
    if missing := [package for module, package in needs[variant].items() if not importlib.util.find_spec(module)]:
        raise UsageError(
            f"backend {name} is not installed: run `pip install {' '.join(missing)}`, or add opsieve's extra `{name}`"
        )
