"""The loop that every executor runs in the end: it draws the cases of a request and judges them."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from opsieve.case import Case
from opsieve.errors import Invalid, TooLarge, Unsupported
from opsieve.fuzz.execute.ahead import drawn
from opsieve.fuzz.execute.combinations import UNKNOWN, combination, lengths, widen
from opsieve.fuzz.execute.executor import Progress, Request
from opsieve.fuzz.execute.heartbeat import Heartbeat
from opsieve.fuzz.generate.stream import Stream
from opsieve.fuzz.judge.compare import crash
from opsieve.fuzz.judge.judge import Judge
from opsieve.fuzz.judge.prepared import Prepared
from opsieve.fuzz.judge.runner import Runner
from opsieve.fuzz.judge.trials import Conditions
from opsieve.fuzz.judge.verdict import Verdict
from opsieve.reference import large
from opsieve.reference.oracle import invalidity

_SILENCE = 1.0  # seconds, after which progress is told
_COMPILES_A_GROUP = 3  # a compiler may fix extents that were meant to be symbolic


class Options(NamedTuple):
    """What an executor adds to a request."""

    measures: bool = False
    memory: float = math.inf  # bytes
    alignment: int = 1  # that the op's kernels have turned out to need


def progress_on(request: Request, options: Options, runner: Runner, heartbeat: Heartbeat) -> Iterator[Progress]:
    """Plain passes are told many at a time. The last has no verdict."""
    progress, due = Progress(), time.monotonic() + _SILENCE
    for index, verdict, case in _verdicts(request, options, runner, heartbeat):
        progress.counting(verdict)
        kind = combination(case) if case else UNKNOWN
        for axis, length in lengths(case) if case and verdict.outcome in ("passed", "failed") else ():
            widen(progress.axes, axis, length, length)
        if verdict.is_plain_pass and time.monotonic() < due:
            progress.passed += 1
            progress.tried[kind] += 1
            heartbeat.set_untold(progress.passed, index, progress.elements, progress.unjudged)
        else:
            heartbeat.set_untold(0, index, 0, 0)
            yield replace(progress, index=index, verdict=verdict, combination=kind)
            progress, due = Progress(), time.monotonic() + _SILENCE
    yield progress


def _verdicts(
    request: Request, options: Options, runner: Runner, heartbeat: Heartbeat
) -> Iterator[tuple[int, Verdict, Case | None]]:
    most_compiles, runner.limits = 0, request.settings.limits
    judge = Judge(runner, request.settings.accuracy, heartbeat.enter, heartbeat.excuse, supposing=request.supposing)
    judge.memory, judge.measures = options.memory, options.measures
    judge.conditions = Conditions(alignment=options.alignment)
    for index, case, ready, _ in drawn(request, judge, heartbeat):
        heartbeat.begin()
        # An end before the backend's turn blames nobody, and the case goes to a new worker.
        if runner.is_spent:
            raise EOFError
        if index in (request.source.compile_group(index).start, request.indices.start):
            most_compiles = runner.compiles + _COMPILES_A_GROUP
        if runner.compiles < most_compiles:
            judge.conditions = Conditions(index if isinstance(request.source, Stream) else None, options.alignment)
            yield index, *_verdict(request, index, case, ready, judge, heartbeat)
        else:
            yield index, Verdict("skipped", reason="its shapes need a compile of their own"), None


def _verdict(
    request: Request, index: int, case: Case | None, ready: Prepared | None, judge: Judge, heartbeat: Heartbeat
) -> tuple[Verdict, Case | None]:
    source = request.source
    stream = source if isinstance(source, Stream) else None
    try:
        case = case or source.case(index)
        if not ready and any(map(large.is_large, case.calls)):
            heartbeat.set_large(case.elements)
        verdict = _on_routes(judge, case, ready, source.route(index), request.settings.invalid, heartbeat)
        return verdict, case
    except Unsupported as reason:
        return Verdict("unsupported", reason=str(reason)), None
    except Exception as error:  # not the backend's, so it must not be blamed
        if isinstance(error, MemoryError | TooLarge) or (
            isinstance(error, Invalid) and stream and stream.size == "huge"
        ):
            return Verdict("skipped", reason=str(error)), None
        return Verdict("undecided", disputed=True, unlisted=f"the reference raised {crash(error).message}"), None


def _on_routes(
    judge: Judge, case: Case, ready: Prepared | None, wanted: str, may_be_invalid: bool, heartbeat: Heartbeat
) -> Verdict:
    reason, ended = may_be_invalid and not ready and invalidity(case), []
    for route in judge.runner.offers.routes_for(case.calls[-1].op, wanted):
        if route:
            heartbeat.set_route(route)
            judge = replace(judge, route=route)
        verdict = judge.refusal(case, reason) if reason else judge.verdict(case, ready)
        if verdict.failure:
            return verdict._replace(failure=replace(verdict.failure, route=route))
        ended.append(verdict)
    return next((verdict for verdict in ended if verdict.outcome != "unsupported"), verdict)
