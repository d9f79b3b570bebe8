"""The `corpus` commands."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from opsieve.backends.loading import label
from opsieve.cli import cases, printing, terminal
from opsieve.corpus.store import Corpus, Stored, read_all
from opsieve.errors import UsageError
from opsieve.fuzz.campaign.replay import validate
from opsieve.fuzz.triage import acceptance
from opsieve.reports import wording


def _status(problems: Sequence[str]) -> int:
    for problem in problems:
        printing.complain(problem)
    return 2 if problems else 0


def _row(stored: Stored) -> list[object]:
    entry, finding = stored.entry, stored.entry.finding
    origin = finding.backend if finding else "shipped" if stored.is_shipped else ""
    accepted = "; ".join(f"on {backend}: {each.reason}" for backend, each in entry.accepted.items())
    ops = ", ".join(call.op for call in entry.case.calls)
    kind, severity = (finding.cause.kind, finding.cause.severity or "") if finding else ("", "")
    return [stored.id, ops, kind, str(severity), origin, entry.case.elements, accepted]


def list_cases(corpus: Corpus) -> int:
    listed, problems = corpus.read(shipped=True)
    printing.table(
        ["id", "op", "kind", "severity", "from", "elements", "accepted"], map(_row, listed), numeric=["elements"]
    )
    return _status(problems)


def show(case: str, corpus: Corpus) -> None:
    stored = corpus.find(case)
    validate(stored)
    printing.say(stored.path, "bold")
    if stored.entry.note:
        printing.say(stored.entry.note)
    terminal.show_stored(stored)
    if finding := stored.entry.finding:
        severity = f", severity {finding.cause.severity!s}" * bool(finding.cause.severity)
        printing.say(f"{finding.cause.kind} on {finding.backend}{severity}: {finding.message}")
        for line in wording.cause_lines(finding):
            printing.say(line)
        printing.say("found with " + ", ".join(f"{name} {value}" for name, value in finding.found_with.items()))
    for backend, each in stored.entry.accepted.items():
        printing.say(f"accepted on {backend}: {each.reason}", "yellow")


def accept(case: str, reason: str | None, revoke: bool, backend: str | None, timeout: float, corpus: Corpus) -> None:
    stored = corpus.find(case)
    finding, accepted = stored.entry.finding, dict(stored.entry.accepted)
    name = label(backend) if backend else finding.backend if finding else None
    if name is None:
        raise UsageError(f"{stored.id} names no backend; pass --backend")
    if revoke:
        if accepted.pop(name, None) is None:
            raise UsageError(f"{stored.id} is not accepted on {name}")
    elif not reason or not reason.strip():
        raise UsageError("say why the failure may stay, with --reason")
    elif finding and not backend:
        accepted[name] = acceptance.of_finding(finding, reason)
    else:
        assert backend
        with cases.replayer(timeout) as replayer:
            accepted[name] = replayer.acceptance(stored, backend, reason)
    stored = corpus.update(stored, replace(stored.entry, accepted=accepted))
    printing.say(f"{stored.path} is {'no longer ' * revoke}accepted on {name}")


def merge(sources: Sequence[Path], corpus: Corpus) -> int:
    corpus.check_writable()
    incoming, problems = read_all(sources)
    added, unreadable = corpus.merge(incoming)
    printing.say(f"added {added} of {len(incoming)} cases to {corpus.folder}")
    return _status(problems + unreadable)
