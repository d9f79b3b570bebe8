"""The exceptions that cross package boundaries."""

import difflib
import re
from collections.abc import Iterable

# Fillers, joiners and variation selectors: Python calls them printable, but they draw nothing.
_BLANK = re.compile(r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")


class UsageError(ValueError):
    """Bad input from the user. The command line prints the message as one line and exits with 2."""


class Invalid(UsageError):
    """A call that torch rejects or leaves undefined, so that it has no right answer."""


class TooLarge(Invalid):
    """A call whose reference would take too much time or memory."""


class Unsupported(Exception):
    """Raised by a kernel to decline a case. The case counts as unsupported, not as failed."""


class OutOfScope(Unsupported):
    """A call that no kernel's declaration takes, so that none was asked."""


class LaunchError(Exception):
    """A kernel launch that breaks a limit. `limit` names which, without the figures."""

    def __init__(self, limit: str, message: str) -> None:
        super().__init__(message)
        self.limit = limit


class StageError(Exception):
    """A compiler raised `error` on a valid program."""

    def __init__(self, stage: str, error: BaseException) -> None:
        super().__init__(stage, error)
        self.stage, self.error = stage, error


class CompiledOnly(Exception):
    """The program compiled and its launches are within limits, but nothing here can run it."""


class DeviceFault(Exception):
    """A stray access or a race in a kernel. `detail` names which, without the figures."""

    def __init__(self, kind: str, detail: str, message: str, is_between_stores: bool = False) -> None:
        super().__init__(message)
        self.kind, self.detail, self.is_between_stores = kind, detail, is_between_stores

    def __reduce__(self) -> tuple[object, ...]:
        return DeviceFault, (self.kind, self.detail, str(self), self.is_between_stores)


def printable(text: object) -> str:
    """Text from kernels and files, with controls, bidi overrides and other invisible characters spelled out."""

    def shown(match: re.Match[str]) -> str:
        return match[0] if match[0].isprintable() and not _BLANK.match(match[0]) else ascii(match[0])[1:-1]

    return re.sub(r"[^\n\t -~\N{IDEOGRAPHIC SPACE}]", shown, str(text))


def require(condition: object, message: str) -> None:
    if not condition:
        raise Invalid(message)


def unknown(what: str, name: object, known: Iterable[str]) -> UsageError:
    """The error for a name that is not among `known`, suggesting the nearest."""
    names = sorted(known)
    near = difflib.get_close_matches(str(name), names, n=1)
    if near:
        return UsageError(f"unknown {what} {name!r}; did you mean {near[0]!r}?")
    listed = ", ".join(names)
    return UsageError(f"unknown {what} {name!r}" + f"; choose from {listed}" * (len(listed) < 200))
