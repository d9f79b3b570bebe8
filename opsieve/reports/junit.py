"""JUnit XML, in the elements and attributes of Jenkins' schema. It is red exactly when the exit status is."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from opsieve.errors import printable
from opsieve.fuzz.campaign.report import Report
from opsieve.fuzz.triage.reported import Reported
from opsieve.reports import matrix, outline, wording

_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class _Test(NamedTuple):
    suite: str
    name: str
    result: str = ""  # the tag; none for a pass
    message: str = ""
    text: str = ""
    kind: str = ""


def render(report: Report) -> str:
    tests = [*_errors(report), *(_replayed(report) if report.seed is None else _fuzzed(report))]
    suites = defaultdict(list)
    for test in tests:
        suites[test.suite].append(test)
    root = _element("testsuites", name=outline.command(report), time=f"{report.seconds:.3f}", **_counts(tests))
    del root.attrib["skipped"]  # the schema has it for a suite only
    notes = "\n".join(outline.notes(report)) or None
    for name, own in suites.items():
        root.append(suite := _element("testsuite", name=name, time="0", **_counts(own)))
        suite.append(properties := _element("properties"))
        for key, value in {"device": report.devices.get(name), "seed": report.seed, "notes": notes}.items():
            if value is not None:
                properties.append(_element("property", name=key, value=str(value)))
        suite.extend(map(_testcase, own))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _errors(report: Report) -> Iterator[_Test]:
    for number, error in enumerate(outline.errors(report), 1):
        yield _Test("opsieve", f"error {number}", "error", error, error)


def _fuzzed(report: Report) -> Iterator[_Test]:
    for reported in report.in_order:
        yield _finding(report, reported, reported.stored.id)
    untested = {(backend, op): why for backend, op, why in report.untested}
    for backend, rows in matrix.rows(report).items():
        for row in rows:
            counts = outline.outcomes(row.total)
            if row.new:  # neither green, nor a second failure for one cause
                yield _Test(backend, row.op, "skipped", f"{counts}; see {', '.join(f.stored.id for f in row.new)}")
            elif why := untested.get((backend, row.op)):  # it is among the errors
                yield _Test(backend, row.op, "skipped", f"untested: {why}")
            elif (row.total["passed"] and row.tally.compared) or row.total["compiled"]:
                yield _Test(backend, row.op, text=counts)
            else:
                reason = "" if row.findings else report.declined.get(row.op, "")
                yield _Test(backend, row.op, "skipped", f"{counts}: {reason}".removesuffix(": "))


def _replayed(report: Report) -> Iterator[_Test]:
    findings = {(reported.stored.path, reported.backend): reported for reported in report.in_order}
    now_passing = {(stored.path, backend) for stored, backend in report.now_passing}
    ids = Counter((stored.id, backend) for stored, backend, *_ in report.replayed)
    places = {key: place for place, key in enumerate(findings)}  # the worst first, and then the cases that passed
    replayed = sorted(report.replayed, key=lambda each: places.get((each[0].path, each[1]), len(places)))
    for stored, backend, outcome, reason in replayed:
        name = stored.id if ids[stored.id, backend] == 1 else str(stored.path)  # CI servers merge tests of one name
        if reported := findings.get((stored.path, backend)):
            yield _finding(report, reported, name)
        elif outcome == "passed":
            yield _Test(backend, name, text="accepted, but now passes" * ((stored.path, backend) in now_passing))
        elif outcome == "compiled":
            yield _Test(backend, name, text="compiled only")
        else:
            yield _Test(backend, name, "skipped", f"{outcome}: {reason}".removesuffix(": "))


def _finding(report: Report, reported: Reported, name: str) -> _Test:
    text = outline.account(report, reported)
    message = f"{reported.severity}: {reported.failure.message.splitlines()[0]}"
    if acceptance := reported.acceptance:
        return _Test(reported.backend, name, "skipped", f"accepted: {acceptance.reason}", text)
    if not report.fails(reported):
        return _Test(reported.backend, name, "skipped", f"below --fail-on {report.fail_on}; {message}", text)
    return _Test(reported.backend, name, "failure", message, text, wording.kind(reported))


def _counts(tests: Sequence[_Test]) -> dict[str, str]:
    results = Counter(test.result for test in tests)
    return {"tests": str(len(tests)), **{name: str(results[tag]) for name, tag in _COUNTED.items()}}


def _testcase(test: _Test) -> Element:
    case = _element("testcase", classname=test.suite, name=test.name, time="0")
    if test.result or test.text:
        case.append(_element(test.result or "system-out", test.text, message=test.message, type=test.kind))
    return case


def _element(tag: str, text: str = "", **attributes: str) -> Element:
    element = Element(tag, {name: printable(value) for name, value in attributes.items() if value})
    element.text = printable(text)
    return element
