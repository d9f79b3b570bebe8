"""A finding as a person reads it, wherever it is shown."""

import math
import shlex
from collections.abc import Iterator

from opsieve.backends.loading import is_built_in, label
from opsieve.case.printer import show_array
from opsieve.corpus.causes import Severity, Trait, in_words
from opsieve.corpus.entry import Entry, Error, Finding, Settings
from opsieve.fuzz.triage.diagnosis import sentences
from opsieve.fuzz.triage.reported import Reported
from opsieve.reference.source import show_case


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def kind(reported: Reported) -> str:
    return "refused a valid call" if reported.failure.is_refusal else reported.kind


def headline(reported: Reported) -> str:
    return f"{reported.op} on {reported.backend}: {kind(reported)}, severity {reported.severity} ({reported.stored.id})"


def error_size(error: Error | None) -> str:
    """Empty where it has no size to speak of, as for a NaN."""
    if not error or not 0 < error.ulps < math.inf:
        return ""
    ulps = f"{error.ulps:,.0f}" if error.ulps < 1e6 else f"{error.ulps:.2g}"
    share = f"{error.relative:.0%} of" if 0.01 <= error.relative < 100 else f"{error.relative:.2g} times"
    in_proportion = f", or {share} the largest expected value" * (error.relative < math.inf)
    return f"off by {ulps} ULP{'s' * (ulps != '1')}{in_proportion}"


def call_lines(entry: Entry) -> Iterator[str]:
    yield from (f"    {line}" for line in show_case(entry.case))
    changed = {name: value for name, value in vars(entry.settings).items() if value != getattr(Settings, name)}
    if route := changed.pop("route", ""):
        yield "    run one op at a time" if route == "eager" else f"    compiled with {route}"
    if changed:
        yield "    with " + " ".join(f"--{name} {value}".removesuffix(" True") for name, value in changed.items())


def facts(finding: Finding) -> list[str]:
    """A gross fault is not to be declared away, so there a declaration is only one more fact."""
    told = [sentences.SPELLED_OUT.get(fact, fact) for fact in finding.facts.told] if finding.facts else []
    is_fact = finding.declaration and finding.cause.severity == Severity.WRONG
    return [f"the result itself is right: the call passes if the kernel declares {finding.declaration}"] * bool(
        is_fact
    ) + told


def cause_lines(finding: Finding) -> Iterator[str]:
    needs = finding.cause.needs
    if Trait.FLAKY in needs:
        share = f"{finding.rate:.0%}" if finding.rate >= 0.01 else "under 1%"
        yield f"flaky: fails in {share} of runs" if finding.rate < 1 else "flaky: the same call sometimes passes"
    if not finding.minimized:
        yield from _what_matters(sentences.needing(*in_words(needs & {Trait.STATE})))
        yield "not fully minimized; run `opsieve minimize` on this case to shrink it further"
    else:
        yield from _what_matters(facts(finding) or sentences.needing(*in_words(needs - {Trait.FLAKY})))


def _what_matters(told: list[str]) -> list[str]:
    return ["what matters:", *(f"- {fact}" for fact in told)] if told else []


def result_lines(reported: Reported) -> Iterator[str]:
    failure = reported.failure
    if failure.shown and reported.severity == Severity.WRONG:
        yield from (f"expected {show_array(failure.shown[0])}", f"got      {show_array(failure.shown[1])}")
    first, *rest = failure.message.split("\n")
    yield "; ".join(filter(None, [first, error_size(failure.error) * (failure.kind == "value")]))
    yield from rest


def explanation_lines(reported: Reported) -> Iterator[str]:
    finding = reported.stored.entry.finding
    if reported.objection:
        command = shlex.join(["opsieve", "corpus", "accept", reported.stored.id, "--backend", reported.backend])
        yield f"worse than before: {reported.objection}; `{command}` accepts it as it is now"
    yield from cause_lines(finding) if finding else ()
    yield from reported.remarks
    is_own = finding and finding.backend == label(reported.backend)
    if finding and is_own and reported.severity < Severity.WRONG and finding.cause.severity != Severity.WRONG:
        yield from _advice(reported, finding.declaration)


def _advice(reported: Reported, declaration: str) -> Iterator[str]:
    if is_built_in(reported.backend):
        yield from [f"this would not be a finding for a kernel that declares {declaration}"] * bool(declaration)
    elif reported.failure.is_refusal:
        remedy = f"declare {declaration}" if declaration else "raise opsieve.Unsupported instead"
        yield f"if the kernel is meant to refuse such calls, {remedy}"
    elif declaration and reported.severity == Severity.INEXACT:
        yield f"if the kernel is meant to be only this accurate, declare {declaration}"
    elif declaration:
        yield f"if the kernel is not meant to handle this, declare {declaration}"


def account(reported: Reported) -> list[str]:
    """All but the headline. A lesser finding has its call on one line."""
    call = list(call_lines(reported.stored.entry))
    if reported.severity < Severity.WRONG:
        call = ["    " + "; ".join(line.strip() for line in call)]
    return [*call, *(f"  {line}" for line in (*result_lines(reported), *explanation_lines(reported)))]


def whole(reported: Reported) -> str:
    return "\n".join([headline(reported), *account(reported)])
