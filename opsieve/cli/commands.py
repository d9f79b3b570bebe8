"""Every command with its flags. A command imports its work only when it runs, which keeps `--help` quick."""

import importlib
import io
import signal
import sys
from typing import Any, NoReturn

import click

from opsieve.backends.limits import PROFILES
from opsieve.cli import options
from opsieve.defaults import (
    ACCURACIES,
    BUDGET,
    COMPILER_BUDGET,
    DEFAULT_CASES,
    HUGE_CASES,
    MAX_CHAIN,
    MAX_JOBS,
    SIZE_CLASSES,
)
from opsieve.errors import UsageError
from opsieve.fuzz import interrupts


def _module(name: str) -> Any:
    return importlib.import_module(f"opsieve.cli.{name}")


def _reconfigure_output(**settings: Any) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # it is None when closed
        sys.stdout.reconfigure(**settings)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="opsieve")
@click.pass_context
def opsieve(context: click.Context) -> None:
    """Finds wrong answers in tensor kernels, and shrinks each to a tiny case that replays.

    Exit status: 0 nothing failed but accepted findings; 1 a finding; 2 wrong usage, a bad file,
    a backend that cannot start, or an untested op.
    """
    if (name := context.invoked_subcommand) in ("fuzz", "replay", "minimize", "repro"):
        context.default_map = {name: options.configured(opsieve.commands[name], context)}


@opsieve.command()
@options.backends
@options.problem
@click.option("--op", metavar="NAME", multiple=True, help="[default: all that the backend offers]")
@click.option("--dtype", metavar="D", multiple=True, help="Limit data tensors to these dtypes.")
@click.option(
    "--cases",
    type=click.IntRange(1),
    help=f"Per op and backend.  [default without --time: {DEFAULT_CASES}; {HUGE_CASES} huge]",
)
@click.option("--time", type=options.seconds_in, metavar="DURATION", help="Bound the whole run: 90s, 15m, 2h.")
@click.option("--seed", type=int, help="[default: a new one]")
@click.option(
    "--jobs", type=click.IntRange(1, MAX_JOBS), help="Worker processes.  [default: one per core; one for --size huge]"
)
@click.option(
    "--size",
    type=click.Choice(SIZE_CLASSES),
    help="small: 256 elements; mixed, the default: up to 2^17; huge: to past 2^31.",
)
@click.option("--like", metavar="FILE", help="Draw calls at and around those that opsieve.record saved.")
@click.option("--chain", type=click.IntRange(1, MAX_CHAIN), default=1, help="Draw programs of up to this many calls.")
@click.option("--limits", type=click.Choice(list(PROFILES)), help="Check OpenCL launches against these limits.")
@click.option(
    "--accuracy",
    type=click.Choice(ACCURACIES),
    default="strict",
    help="cuda is for GPU intrinsics, relaxed for fast math.",
)
@click.option("--invalid/--no-invalid", help="Also try calls that torch refuses; answering one is a finding.")
@click.option("--grad/--no-grad", help="Also run each kernel's backward pass, and judge the gradients.")
@click.option("--sanitize/--no-sanitize", help="Run OpenCL in Oclgrind, and Triton without the GPU.")
@click.option(
    "--minimize",
    type=options.seconds_in,
    metavar="DURATION",
    help=f"The most for minimizing one case.  [default: {BUDGET:g}s; {COMPILER_BUDGET:g}s on a compiler]",
)
@click.option("--resume", is_flag=True, help="Go on with the run that was stopped in this corpus.")
@click.option("--shard", default="1/1", metavar="I/N", help="Run only the Ith of N shares of the cases.")
@click.option("--scheduler", metavar="ADDRESS", help="Run the workers on this Dask cluster.")
@click.option("--send", type=options.PATH, multiple=True, help="A file or folder that the cluster needs too.")
@options.fail_on
@options.timeout
@options.memory
@options.corpus
@options.reports
def fuzz(**flags: Any) -> Any:
    """Generate cases, judge a backend on them, and save each cause of failure minimized."""
    flags["corpus"].check_writable()  # before a checkpoint is looked for or made there
    return _module("fuzz").fuzz(**flags)


@opsieve.command()
@click.argument("paths", nargs=-1, type=options.CASES)
@options.backends
@options.problem
@options.fail_on
@options.timeout
@options.memory
@options.corpus
@options.reports
def replay(**flags: Any) -> Any:
    """Run case files and folders again; without a path, the shipped cases and the corpus."""
    return _module("cases").replay(**flags)


@opsieve.command()
@click.argument("case")
@options.backend
@options.problem
@click.option("--output", type=options.PATH, metavar="FILE", help="[default: CASE itself, kept before as CASE.orig]")
@options.timeout
@options.memory
@options.corpus
def minimize(**flags: Any) -> Any:
    """Shrink a failing case, given by path or id."""
    return _module("cases").minimize(**flags)


@opsieve.command()
@click.argument("case")
@options.backend
@options.problem
@options.timeout
@options.memory
@options.corpus
def repro(**flags: Any) -> Any:
    """Print a standalone script that exits non-zero while the fault is there."""
    _reconfigure_output(encoding="utf-8")  # as Python will read it, whatever the terminal takes
    return _module("cases").repro(**flags)


@opsieve.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def ops(**flags: Any) -> Any:
    """List the ops, with their dtypes and built-in backends."""
    return _module("ops").show(**flags)


@opsieve.command()
@click.option("--backend", "backends", metavar="B", multiple=True, help="Start this backend too, such as a compiler.")
def doctor(**flags: Any) -> Any:
    """Check OpenCL devices and backends. Exits with 2 if a backend cannot start."""
    return _module("doctor").doctor(**flags)


@opsieve.group()
def corpus() -> None:
    """List, show, accept and merge saved cases."""


@corpus.command("list")
@options.corpus
def list_cases(**flags: Any) -> Any:
    """List the shipped cases and those in the corpus."""
    return _module("corpus").list_cases(**flags)


@corpus.command()
@click.argument("case")
@options.corpus
def show(**flags: Any) -> Any:
    """Show a case, given by path or id."""
    return _module("corpus").show(**flags)


@corpus.command()
@click.argument("case")
@click.option("--reason", help="Why this failure may stay.")
@click.option("--revoke", is_flag=True, help="End the acceptance instead.")
@options.backend
@options.problem
@options.timeout
@options.corpus
def accept(**flags: Any) -> Any:
    """Let a known failure pass, on the backend that it was found on or on --backend."""
    return _module("corpus").accept(**flags)


@corpus.command()
@click.argument("sources", nargs=-1, required=True, type=options.CASES)
@options.corpus
def merge(**flags: Any) -> Any:
    """Copy cases from other folders into the corpus, without duplicates."""
    return _module("corpus").merge(**flags)


def run() -> NoReturn:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a cancelled CI job ends as cleanly as Ctrl-C
    _reconfigure_output(errors="backslashreplace")  # for what the terminal cannot encode, as on standard error
    try:
        with interrupts.never_lost():
            status = opsieve.main(prog_name="opsieve", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = 2
    except (UsageError, click.ClickException) as error:
        _module("printing").complain(error.format_message() if isinstance(error, click.ClickException) else error)
        status = 2
    except (click.Abort, KeyboardInterrupt):
        status = 130
    sys.exit(status or 0)
