"""Keeps Python from losing a Ctrl-C or a SIGTERM.

Either raises KeyboardInterrupt in whatever code is running. In a `__del__`, or a callback of a weak reference or of
the garbage collector, there is no caller to pass it to, so Python prints it and goes on. Hypothesis has such a
callback, and signals that arrive during a collection land in it.
"""

import contextlib
import sys
from collections.abc import Iterator
from types import FrameType


@contextlib.contextmanager
def never_lost() -> Iterator[None]:
    """Raises a swallowed KeyboardInterrupt again, as soon as the code that swallowed it has ended."""
    before = sys.unraisablehook

    def swallowed(error: "sys.UnraisableHookArgs") -> None:
        if issubclass(error.exc_type, KeyboardInterrupt):
            # A new signal would land in this very hook. A profiler gets its turn at the next call or return.
            sys.setprofile(interrupt)
        else:
            before(error)

    def interrupt(frame: FrameType, event: str, _: object) -> None:
        # Like a real signal, it never keeps a built-in from starting: that may be the release of a lock.
        if frame.f_code is not swallowed.__code__ and event != "c_call":
            raise KeyboardInterrupt  # which also removes the profiler

    sys.unraisablehook = swallowed
    try:
        yield
    finally:
        sys.unraisablehook = before
