"""Who is to blame when a worker dies, hangs or grows too large."""

import signal
from dataclasses import replace
from typing import Self

from opsieve.fuzz.execute.heartbeat import Heartbeat
from opsieve.fuzz.judge.verdict import EXHAUSTED, Failure, Side, Verdict


class Lost(Exception):
    """A worker has ended, or has been ended."""

    def __init__(self, failure: Failure, code: int = 0) -> None:
        """`code` is its exit status, or minus its signal."""
        self.failure, self.code = failure, code

    @classmethod
    def by_exit(cls, code: int) -> Self:
        if code >= 0:
            return cls(Failure("crash", f"the process exited with status {code}", "exit"), code)
        name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
        return cls(Failure("crash", f"the process was killed by {name}", name), code)


def blame(lost: Lost, heartbeat: Heartbeat, is_repeat: bool, is_first: bool, is_sanitized: bool) -> Verdict | None:
    """The verdict on the case that was running, or None if it must be run again to tell.

    `is_repeat` says that it has ended a worker before, and `is_first` that this worker had run no other case.
    """
    failure, side, is_alone = lost.failure, heartbeat.side, is_repeat or is_first
    if failure.detail in (EXHAUSTED, "SIGKILL") and (heartbeat.large or (is_alone and side < Side.BACKEND)):
        return Verdict("skipped", reason="it needs more than --memory")
    if failure.kind == "timeout" and is_sanitized:
        return Verdict("undecided", reason="too slow under the sanitizer")
    if failure.kind == "crash" and heartbeat.stage == "compile" and not heartbeat.route and not is_repeat:
        return None  # a driver can die reading its cache while another process builds the same kernel
    if side != Side.BACKEND and not is_alone:
        return None  # an earlier case may have damaged the judge's process
    if heartbeat.excuses(-lost.code):
        return Verdict("undecided", reason="torch dies the same way, by a listed dispute", disputed=True, excused=True)
    message = f"in {heartbeat.stage}, " * bool(heartbeat.route and heartbeat.stage) + failure.message
    if side == Side.BACKEND:  # minimizing makes the fatal call the last
        return Verdict("failed", replace(failure, message=message, route=heartbeat.route, call=-1))
    if side == Side.TORCH_MAY_DIE:
        return Verdict("undecided", reason="torch dies on this invalid call")
    return Verdict("undecided", disputed=True, unlisted=f"in {side.name.lower()}, {message}")
