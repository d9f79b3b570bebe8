"""The `corpus` commands."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from opsieve.backends.loading import label
from opsieve.cli import options, terminal
from opsieve.corpus.entry import Acceptance
from opsieve.corpus.store import Corpus, Stored, read_all
from opsieve.errors import UsageError
from opsieve.fuzz import wording
from opsieve.fuzz.replay import validate


@click.group("corpus")
def corpus_group() -> None:
    """List, show, accept and merge saved cases."""


def _status(problems: Sequence[str]) -> int:
    for problem in problems:
        terminal.complain(problem)
    return 2 if problems else 0


def _row(stored: Stored) -> list[object]:
    entry, finding = stored.entry, stored.entry.finding
    origin = finding.backend if finding else "shipped" if stored.is_shipped else ""
    accepted = "; ".join(f"on {backend}: {acceptance.reason}" for backend, acceptance in entry.accepted.items())
    ops = ", ".join(call.op for call in entry.case.calls)
    return [stored.id, ops, finding.cause.kind if finding else "", origin, entry.case.elements, accepted]


@corpus_group.command("list")
@options.corpus
def list_cases(corpus: Corpus) -> int:
    """List the shipped cases and those in the corpus."""
    cases, problems = corpus.read(shipped=True)
    terminal.table(["id", "op", "kind", "from", "elements", "accepted"], map(_row, cases), numeric=["elements"])
    return _status(problems)


@corpus_group.command()
@click.argument("case")
@options.corpus
def show(case: str, corpus: Corpus) -> None:
    """Show a case, given by path or id."""
    stored = corpus.find(case)
    validate(stored)
    terminal.say(stored.path, "bold")
    if stored.entry.note:
        terminal.say(stored.entry.note)
    terminal.show_stored(stored)
    if finding := stored.entry.finding:
        terminal.say(f"{finding.cause.kind} on {finding.backend}: {finding.message}")
        for line in wording.cause_lines(finding):
            terminal.say(line)
        terminal.say("found with " + ", ".join(f"{name} {value}" for name, value in finding.found_with.items()))
    for backend, acceptance in stored.entry.accepted.items():
        terminal.say(f"accepted on {backend}: {acceptance.reason}", "yellow")


@corpus_group.command()
@click.argument("case")
@click.option("--reason", help="Why this failure may stay.")
@click.option("--revoke", is_flag=True, help="End the acceptance instead.")
@options.backend
@options.timeout
@options.corpus
def accept(case: str, reason: str | None, revoke: bool, backend: str | None, timeout: float, corpus: Corpus) -> None:
    """Let a known failure pass, on the backend that it was found on or on --backend."""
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
        accepted[name] = Acceptance(finding.cause.kind, reason)
    else:
        assert backend
        with options.replayer(timeout) as replayer:
            failure = replayer.failure(stored, backend)
        if failure is None:
            raise UsageError(f"{stored.id} passes on {backend}, so there is nothing to accept")
        accepted[name] = Acceptance(failure.kind, reason)
    stored = corpus.update(stored, replace(stored.entry, accepted=accepted))
    terminal.say(f"{stored.path} is {'no longer ' * revoke}accepted on {name}")


@corpus_group.command()
@click.argument("sources", nargs=-1, required=True, type=options.PATH)
@options.corpus
def merge(sources: Sequence[Path], corpus: Corpus) -> int:
    """Copy cases from other folders into the corpus, without duplicates."""
    corpus.check_writable()
    incoming, problems = read_all(sources)
    added, unreadable = corpus.merge(incoming)
    terminal.say(f"added {added} of {len(incoming)} cases to {corpus.folder}")
    return _status(problems + unreadable)
