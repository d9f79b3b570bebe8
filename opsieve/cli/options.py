"""Options that several commands share, and the checks on them."""

import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from opsieve.config import read_config
from opsieve.defaults import BUILT_IN, DEFAULT_TIMEOUT, REPORTS, SEVERITIES
from opsieve.errors import UsageError

F = TypeVar("F", bound=Callable[..., Any])

PATH = click.Path(path_type=Path)
CASES = click.Path(path_type=Path, readable=False)  # an unreadable one is named later, and the other cases still run


def seconds_in(duration: object) -> float:
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([smh]?)\s*", str(duration).lower())
    if not match or not float(match[1]):
        raise UsageError(f"{duration!r} is not a duration above zero, such as 90s, 15m or 2h")
    return float(match[1]) * {"m": 60, "h": 3600}.get(match[2], 1)


def bytes_in(text: object) -> int:
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*([kmgt]?)(?:i?b)?\s*", str(text).lower())
    amount = int(float(match[1]) * 1024 ** "_kmgt".index(match[2] or "_")) if match else 0
    if amount < 2**20:
        raise UsageError(f"{text!r} is not an amount of memory from 1M up, such as 512M or 8G")
    return amount


def configured(command: click.Command, context: click.Context) -> dict[str, Any]:
    """The defaults that `[tool.opsieve]` gives the command's flags."""
    config, defaults = read_config(), {}
    for parameter in command.params:
        if (key := parameter.opts[0].removeprefix("--")) in config.options:
            try:
                defaults[str(parameter.name)] = parameter.type_cast_value(context, config.options[key])
            except click.BadParameter as error:
                raise UsageError(f"{config.path}: {key!r} in [tool.opsieve]: {error.message}") from None
    return defaults


def _checked_backends(_: click.Context, __: click.Parameter, value: str | Sequence[str] | None) -> Any:
    from opsieve.backends.loading import check

    for backend in [value] if isinstance(value, str) else value or ():
        check(backend)
    return value


def _checked_output(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    """Refuses a report path now that would fail after the run."""
    from opsieve.corpus.files import write_atomically

    if path and path.is_dir():
        raise UsageError(f"cannot write {path}: it is a folder")
    if path and not path.exists():
        write_atomically(path, b"")
        path.unlink()
    return path


def _opened(_: click.Context, __: click.Parameter, folder: Path | None) -> object:
    from opsieve.corpus.store import Corpus

    return Corpus(folder or read_config().corpus)


_BACKEND_HELP = f"{', '.join(BUILT_IN)}, with an optional :variant; a Python file; or a module."

backends = click.option(
    "--backend", "backends", metavar="B", multiple=True, callback=_checked_backends, help=_BACKEND_HELP
)
backend = click.option("--backend", metavar="B", callback=_checked_backends, help=_BACKEND_HELP)
corpus = click.option(
    "--corpus", type=CASES, metavar="DIR", callback=_opened, help="The corpus folder.  [default: ./opsieve-corpus]"
)
timeout = click.option(
    "--timeout",
    type=seconds_in,
    default=DEFAULT_TIMEOUT,
    metavar="SECONDS",
    show_default=True,
    help="The limit for one case.",
)
fail_on = click.option(
    "--fail-on",
    type=click.Choice(SEVERITIES),
    default=SEVERITIES[-1],
    show_default=True,
    help="The least severity of a finding that fails the run.",
)
memory = click.option(
    "--memory",
    type=bytes_in,
    metavar="SIZE",
    help="The cap for large cases: 512M, 8G.  [default: half of what is free]",
)


def problem(command: Callable[..., Any]) -> Callable[..., Any]:
    """Joins --reference and --pin to the backends, so that one name tells a worker all that it needs."""

    @click.option("--reference", metavar="FILE", help="A KernelBench problem, whose solution is the --backend.")
    @click.option("--pin", "pins", metavar="NAME[=SIZE]", multiple=True, help="Keep one of that problem's sizes fixed.")
    @functools.wraps(command)
    def joined(reference: str | None, pins: Sequence[str], **flags: Any) -> Any:
        key = "backends" if "backends" in flags else "backend"
        if reference or pins:
            given = [flags[key]] if isinstance(flags[key], str) else flags[key] or [""]
            names = tuple(_with_problem(backend, reference, pins) for backend in given)
            flags[key] = names if key == "backends" else names[0]
        return command(**flags)

    return joined


def _with_problem(backend: str, reference: str | None, pins: Sequence[str]) -> str:
    from opsieve.backends.loading import Files, check

    if not (backend.endswith(".py") and reference and reference.endswith(".py")):
        raise UsageError("a KernelBench problem is run as --reference problem.py --backend solution.py")
    for pin in pins:
        if not re.fullmatch(r"\w+(=[1-9]\d{0,9})?", pin, re.ASCII):
            raise UsageError(f"--pin takes the name of a size, or NAME=SIZE, not {pin!r}")
    check(name := str(Files(backend, reference, ",".join(pins))))
    return name


def reports(command: F) -> F:
    for name, what in reversed(REPORTS.items()):
        help = f"Write {what}."
        command = click.option(f"--{name}", type=PATH, metavar="FILE", callback=_checked_output, help=help)(command)
    return command
