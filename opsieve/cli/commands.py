"""The top-level commands."""

import json
import os
import secrets
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import click

from opsieve.backends import compilers
from opsieve.backends.loading import check, is_built_in
from opsieve.backends.opencl.limits import PROFILES
from opsieve.cli import options, terminal
from opsieve.cli.corpus import corpus_group
from opsieve.cli.doctor import doctor
from opsieve.config import read_config
from opsieve.corpus import files
from opsieve.corpus.entry import Settings
from opsieve.corpus.store import Corpus, Stored, read_all
from opsieve.errors import UsageError
from opsieve.fuzz.campaign import MOST_LINES, Campaign, Plan
from opsieve.fuzz.diagnose import BUDGET, COMPILER_BUDGET
from opsieve.fuzz.replay import default_backends
from opsieve.fuzz.report import Report, Reported
from opsieve.fuzz.repro import script
from opsieve.fuzz.sizes import SIZES
from opsieve.fuzz.workers.nursery import Nursery
from opsieve.reference import dtypes, ops
from opsieve.reference.context import ACCURACIES

DEFAULT_CASES, HUGE_CASES = 1000, 20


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


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _finish(report: Report, json_path: Path | None) -> int:
    with report.noting_problems():
        options.write_report(report, json_path)
    terminal.show_summary(report)
    return report.status


@opsieve.command()
@options.backends
@click.option("--op", "op_names", metavar="NAME", multiple=True, help="[default: all that the backend offers]")
@click.option("--dtype", "dtype_names", metavar="D", multiple=True, help="Limit data tensors to these dtypes.")
@click.option(
    "--cases",
    type=click.IntRange(1),
    help=f"Per op and backend.  [default without --time: {DEFAULT_CASES}; {HUGE_CASES} huge]",
)
@click.option(
    "--time", "seconds", type=options.seconds_in, metavar="DURATION", help="Bound the whole run: 90s, 15m, 2h."
)
@click.option("--seed", type=int, help="[default: a new one]")
@click.option(
    "--jobs",
    type=click.IntRange(1, 256),
    help="Worker processes.  [default: one per core, up to 8; one for --size huge]",
)
@click.option(
    "--size",
    type=click.Choice(list(SIZES)),
    help="small: 256 elements; mixed, the default: up to 2^17; huge: to past 2^31.",
)
@click.option("--limits", type=click.Choice(list(PROFILES)), help="Check OpenCL launches against these limits.")
@click.option("--accuracy", type=click.Choice(ACCURACIES), default="strict", help="relaxed is for fast-math kernels.")
@click.option("--invalid/--no-invalid", help="Also try calls that torch refuses; answering one is a finding.")
@click.option("--sanitize/--no-sanitize", help="Run OpenCL kernels in Oclgrind, at --size small by default.")
@click.option(
    "--minimize",
    type=options.seconds_in,
    metavar="DURATION",
    help=f"The most for minimizing one case.  [default: {BUDGET:g}s; {COMPILER_BUDGET:g}s on a compiler]",
)
@options.timeout
@options.memory
@options.corpus
@options.json_report
def fuzz(
    backends: Sequence[str],
    op_names: Sequence[str],
    dtype_names: Sequence[str],
    cases: int | None,
    seconds: float | None,
    seed: int | None,
    jobs: int | None,
    size: str | None,
    limits: str | None,
    accuracy: str,
    invalid: bool,
    sanitize: bool,
    minimize: float | None,
    timeout: float,
    memory: int | None,
    corpus: Corpus,
    json_path: Path | None,
) -> int:
    """Generate cases, judge a backend on them, and save each cause of failure minimized."""
    plan = Plan(
        backends=backends or read_config().backends or ["opencl"],
        corpus=corpus.folder,
        seed=secrets.randbelow(10**6) if seed is None else seed,
        ops=op_names,
        dtypes=[dtypes.named(name) for name in dtype_names],
        cases=cases or (None if seconds else HUGE_CASES if size == "huge" else DEFAULT_CASES),
        seconds=seconds,
        jobs=jobs or (1 if size == "huge" else min(_cores(), 8)),
        size=size or ("small" if sanitize else "mixed"),
        timeout=timeout,
        settings=Settings(limits, accuracy, invalid, sanitize),
        minimize=minimize or 0,
        memory=memory or 0,
    )
    for backend in plan.backends:
        check(backend)
    for name in op_names if all(map(is_built_in, plan.backends)) else ():  # others may declare ops
        ops.named(name)

    def show_progress() -> None:
        while campaign.remarks:
            terminal.say(campaign.remarks.pop(0))
        display.update(campaign.fraction_done)

    campaign = Campaign(plan, show_progress)
    with Nursery(MOST_LINES, fork=True) as nursery, terminal.Display(campaign.report) as display:
        try:
            campaign.run(nursery)
        except UsageError as error:
            if not campaign.report.total():
                raise
            campaign.report.problems.append(str(error))
    return _finish(campaign.report, json_path)


@opsieve.command()
@click.argument("paths", nargs=-1, type=options.PATH)
@options.backends
@options.timeout
@options.memory
@options.corpus
@options.json_report
def replay(
    paths: Sequence[Path],
    backends: Sequence[str],
    timeout: float,
    memory: int | None,
    corpus: Corpus,
    json_path: Path | None,
) -> int:
    """Run case files and folders again; without a path, the shipped cases and the corpus."""
    report, trusted = Report(), read_config().backends
    cases, report.problems = read_all(paths) if paths else corpus.read(shipped=True)
    try:
        with options.replayer(timeout, memory) as replayer, terminal.Display(report) as display:
            for done, stored in enumerate(cases, 1):
                with report.noting_problems():
                    replayer.replay(stored, backends or default_backends(stored, trusted), report)
                display.update(done / len(cases))
    except KeyboardInterrupt:
        report.interrupted = True
    return _finish(report, json_path)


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
    from opsieve.backends.opencl.ops import FUNCTIONS

    ops.load_plugins()
    listed = [
        {
            "name": name,
            "aten": list(op.aten),
            "dtypes": [dtype.name for dtype in op.dtypes],
            "backends": ["opencl"] * (name in FUNCTIONS)
            + ["torch"] * op.is_in_torch
            + [c for c in compilers.NAMES if name in compilers.named(c).OFFERED],
            "signature": op.usage,
        }
        for name, op in sorted(ops.OPS.items())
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
