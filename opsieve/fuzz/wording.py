"""A finding as a person reads it, wherever it is shown."""

from collections.abc import Iterator

from opsieve.backends.loading import is_built_in
from opsieve.corpus.entry import Entry, Finding, Settings
from opsieve.fuzz import traits
from opsieve.fuzz.report import Reported
from opsieve.fuzz.text import show_array, show_case

_DECLARATIONS = {
    traits.VIEW: "contiguous=True",
    traits.BROADCASTING: "broadcast=False",
    "a Python scalar": "broadcast=False",
    "mixed dtypes": "mixed_dtypes=False",
    "an empty tensor": "empty=False",
    "NaN": "finite=True",
    "infinity": "finite=True",
    "a 0-d tensor": "its ranks",
}


def headline(reported: Reported) -> str:
    return f"{reported.op} on {reported.backend}: {reported.kind} ({reported.stored.id})"


def call_lines(entry: Entry) -> Iterator[str]:
    yield from (f"    {line}" for line in show_case(entry.case))
    changed = {name: value for name, value in vars(entry.settings).items() if value != getattr(Settings, name)}
    if route := changed.pop("route", ""):
        yield f"    through {route}"
    if changed:
        yield "    with " + " ".join(f"--{name} {value}".removesuffix(" True") for name, value in changed.items())


def cause_lines(finding: Finding) -> Iterator[str]:
    if traits.FLAKY in finding.cause.needs:
        share = f"{finding.rate:.0%}" if finding.rate >= 0.01 else "under 1%"
        yield f"flaky: fails in {share} of runs" if finding.rate < 1 else "flaky: the same run can pass"
    if not finding.minimized:
        yield from [f"what matters: needs {traits.STATE}"] * (traits.STATE in finding.cause.needs)
        yield "not fully minimized; `opsieve minimize` goes on from here"
    elif finding.facts and finding.facts.told:
        yield f"what matters: {'; '.join(finding.facts.told)}"
    elif needs := finding.cause.needs - {traits.FLAKY}:
        yield f"what matters: needs {', '.join(sorted(needs))}"


def failure_lines(reported: Reported) -> Iterator[str]:
    failure, finding = reported.failure, reported.stored.entry.finding
    lines = (
        [f"expected {show_array(failure.shown[0])}", f"got      {show_array(failure.shown[1])}"]
        if failure.shown
        else []
    )
    lines += [*failure.message.split("\n"), *(cause_lines(finding) if finding else ())]
    if finding and finding.minimized and not is_built_in(reported.backend):
        ways_out = {_DECLARATIONS[need]: None for need in sorted(finding.cause.needs) if need in _DECLARATIONS}
        lines += [f"if the kernel is not meant for this, declare {' or '.join(ways_out)}"] * bool(ways_out)
        told = finding.facts.told if finding.facts else ()
        suiting = [fact.removeprefix("passes with ") for fact in told if fact.startswith("passes with ")]
        lines += [f"if the kernel means to compute in 16 bits, declare {declaration}" for declaration in suiting]
    return (f"  {line}" for line in lines)


def whole(reported: Reported) -> str:
    return "\n".join([headline(reported), *call_lines(reported.stored.entry), *failure_lines(reported)])
