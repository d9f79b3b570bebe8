"""The commands that run stored cases: `replay`, `minimize` and `repro`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import click

from opsieve import reports
from opsieve.cli import printing, terminal
from opsieve.config import read_config
from opsieve.corpus import files
from opsieve.corpus.causes import Severity
from opsieve.corpus.store import Corpus, Stored, read_all
from opsieve.defaults import DEFAULT_TIMEOUT
from opsieve.fuzz.campaign.replay import Replayer, default_backends
from opsieve.fuzz.campaign.report import Report
from opsieve.fuzz.execute.forked.fork_server import ForkServer
from opsieve.fuzz.execute.forked.worker import Worker
from opsieve.fuzz.triage.reported import Reported
from opsieve.reports.repro import script, with_script


@contextmanager
def replayer(timeout: float = DEFAULT_TIMEOUT, memory: int | None = None) -> Iterator[Replayer]:
    with ForkServer(fork=True) as fork_server, Replayer(partial(Worker, fork_server), timeout, memory or 0) as made:
        yield made


def replay(
    paths: Sequence[Path],
    backends: Sequence[str],
    fail_on: str,
    timeout: float,
    memory: int | None,
    corpus: Corpus,
    **wanted: Path | None,
) -> int:
    report, trusted = Report(fail_on=Severity.named(fail_on)), read_config().backends
    cases, report.problems = read_all(paths) if paths else corpus.read(shipped=True)
    try:
        with replayer(timeout, memory) as replaying, terminal.Display(report) as display:
            replaying.enrich = with_script if reports.are_detailed(wanted) else None
            for done, stored in enumerate(cases, 1):
                with report.noting_problems():
                    replaying.replay(stored, backends or default_backends(stored, trusted), report)
                display.update(done / len(cases))
    except KeyboardInterrupt:
        report.interrupted = True
    reports.write(report, wanted)
    terminal.show_summary(report)
    return report.status


def minimize(
    case: str, backend: str | None, output: Path | None, timeout: float, memory: int | None, corpus: Corpus
) -> int:
    stored = corpus.find(case)
    backend = backend or default_backends(stored, read_config().backends)[0]
    with replayer(timeout, memory) as replaying:
        if not (failure := replaying.failure(stored, backend)):
            printing.say(f"{stored.id} passes on {backend}, so there is nothing to minimize")
            return 0
        entry, failure = replaying.minimized(stored.entry, backend, failure)
    if output:
        files.save(entry, output)
    reported = Reported(Stored(output, entry) if output else corpus.replace_case(stored, entry), backend, failure)
    printing.say(f"{stored.entry.case.elements:,} elements became {entry.case.elements:,}, in {reported.stored.path}")
    terminal.show_finding(reported)
    return 0 if reported.acceptance else 1


def repro(case: str, backend: str | None, timeout: float, memory: int | None, corpus: Corpus) -> None:
    stored = corpus.find(case)
    backend = backend or default_backends(stored, read_config().backends)[0]
    with replayer(timeout, memory) as replaying:
        failure = replaying.failure(stored, backend)
        click.echo(script(stored.entry, replaying.executor(backend), failure), nl=False)
