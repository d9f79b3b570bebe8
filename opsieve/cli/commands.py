"""The top-level commands."""

import json
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import click

from opsieve.backends import compilers
from opsieve.cli import options, terminal
from opsieve.cli.corpus import corpus_group
from opsieve.cli.doctor import doctor
from opsieve.cli.fuzz import fuzz
from opsieve.config import read_config
from opsieve.corpus import files
from opsieve.corpus.store import Corpus, Stored, read_all
from opsieve.errors import UsageError
from opsieve.fuzz.replay import default_backends
from opsieve.fuzz.report import Report, Reported
from opsieve.fuzz.repro import script
from opsieve.reference import ops


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="opsieve")
@click.pass_context
def opsieve(context: click.Context) -> None:
    """Finds wrong answers in tensor kernels, and shrinks each to a tiny case that replays.

    Exit status: 0 nothing failed but accepted findings; 1 a finding; 2 wrong usage, a bad file,
    a backend that cannot start, or no case judged.
    """
    if (name := context.invoked_subcommand) in ("fuzz", "replay", "minimize", "repro"):
        context.default_map = {name: options.configured(opsieve.commands[name], context)}


opsieve.add_command(corpus_group)
opsieve.add_command(doctor)
opsieve.add_command(fuzz)


@opsieve.command()
@click.argument("paths", nargs=-1, type=options.PATH)
@options.backends
@options.timeout
@options.memory
@options.corpus
@options.reports
def replay(
    paths: Sequence[Path],
    backends: Sequence[str],
    timeout: float,
    memory: int | None,
    corpus: Corpus,
    **reports: Path | None,
) -> int:
    """Run case files and folders again; without a path, the shipped cases and the corpus."""
    report, trusted = Report(), read_config().backends
    cases, report.problems = read_all(paths) if paths else corpus.read(shipped=True)
    try:
        with options.replayer(timeout, memory) as replayer, terminal.Display(report) as display:
            replayer.detailed = options.is_detailed(reports)
            for done, stored in enumerate(cases, 1):
                with report.noting_problems():
                    replayer.replay(stored, backends or default_backends(stored, trusted), report)
                display.update(done / len(cases))
    except KeyboardInterrupt:
        report.interrupted = True
    options.write_reports(report, reports)
    terminal.show_summary(report)
    return report.status


@opsieve.command()
@click.argument("case")
@options.backend
@click.option("--output", type=options.PATH, metavar="FILE", help="[default: CASE itself, kept before as CASE.orig]")
@options.timeout
@options.memory
@options.corpus
def minimize(
    case: str, backend: str | None, output: Path | None, timeout: float, memory: int | None, corpus: Corpus
) -> int:
    """Shrink a failing case, given by path or id."""
    stored = corpus.find(case)
    backend = backend or default_backends(stored, read_config().backends)[0]
    with options.replayer(timeout, memory) as replayer:
        if not (failure := replayer.failure(stored, backend)):
            terminal.say(f"{stored.id} passes on {backend}, so there is nothing to minimize")
            return 0
        entry, failure = replayer.minimized(stored.entry, backend, failure)
    if output:
        files.save(entry, output)
    reported = Reported(Stored(output, entry) if output else corpus.replace_case(stored, entry), backend, failure)
    terminal.say(f"{stored.entry.case.elements:,} elements became {entry.case.elements:,}, in {reported.stored.path}")
    terminal.show_finding(reported)
    return 0 if reported.acceptance else 1


@opsieve.command()
@click.argument("case")
@options.backend
@options.timeout
@options.memory
@options.corpus
def repro(case: str, backend: str | None, timeout: float, memory: int | None, corpus: Corpus) -> None:
    """Print a standalone script that exits non-zero while the fault is there."""
    stored = corpus.find(case)
    backend = backend or default_backends(stored, read_config().backends)[0]
    with options.replayer(timeout, memory) as replayer:
        failure = replayer.failure(stored, backend)
        click.echo(script(stored.entry, replayer.worker(backend), failure), nl=False)


@opsieve.command("ops")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def list_ops(as_json: bool) -> None:
    """List the ops, with their dtypes and built-in backends."""
    ops.load_plugins()
    listed = [
        {
            "name": name,
            "aten": list(op.aten),
            "dtypes": [dtype.name for dtype in op.dtypes],
            "backends": ["opencl"] * op.is_built_in
            + ["torch"] * op.is_in_torch
            + [c for c in compilers.NAMES if name in compilers.named(c).OFFERED],
            "signature": op.usage,
        }
        for name, op in sorted((op.name, op) for op in ops.every_op())
    ]
    if as_json:
        click.echo(json.dumps(listed, indent=2))
    else:
        rows = [[op["signature"], ops.named(op["name"]).dtypes_in_words, ", ".join(op["backends"])] for op in listed]
        terminal.table(["op", "dtypes", "backends"], rows)


def run() -> NoReturn:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a cancelled CI job ends as cleanly as Ctrl-C
    try:
        status = opsieve.main(prog_name="opsieve", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = 2
    except (UsageError, click.ClickException) as error:
        terminal.complain(error.format_message() if isinstance(error, click.ClickException) else error)
        status = 2
    except click.Abort:
        status = 130
    sys.exit(status or 0)
