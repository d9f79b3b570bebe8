"""Options that several commands share, and the checks on them."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from opsieve.backends.loading import check
from opsieve.cli.config import read_config
from opsieve.corpus.files import write_atomically
from opsieve.corpus.store import Corpus
from opsieve.errors import UsageError
from opsieve.fuzz.report import Report
from opsieve.fuzz.workers.worker import DEFAULT_TIMEOUT

PATH = click.Path(path_type=Path)


class Duration(click.ParamType):  # type: ignore[type-arg]
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([smh]?)\s*", str(value).lower())
        if not match or not float(match[1]):
            self.fail(f"{value!r} is not a duration above zero, such as 90s, 15m or 2h", param, ctx)
        return float(match[1]) * {"m": 60, "h": 3600}.get(match[2], 1)


def _checked_backends(_: click.Context, __: click.Parameter, value: str | Sequence[str] | None) -> Any:
    for backend in [value] if isinstance(value, str) else value or ():
        check(backend)
    return value


def _checked_output(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    """Refuses a report path now that would fail after the run."""
    if path and path.is_dir():
        raise UsageError(f"cannot write {path}: it is a folder")
    if path and not path.exists():
        write_atomically(path, b"")
        path.unlink()
    return path


_BACKEND_HELP = "opencl or torch, with an optional :variant; a Python file; or a module."

backends = click.option(
    "--backend", "backends", metavar="B", multiple=True, callback=_checked_backends, help=_BACKEND_HELP
)
backend = click.option("--backend", metavar="B", callback=_checked_backends, help=_BACKEND_HELP)
corpus = click.option(
    "--corpus",
    type=PATH,
    metavar="DIR",
    callback=lambda _, __, folder: Corpus(folder or read_config().corpus),
    help="The corpus folder.  [default: ./opsieve-corpus]",
)
timeout = click.option(
    "--timeout",
    type=Duration(),
    default=DEFAULT_TIMEOUT,
    metavar="SECONDS",
    show_default=True,
    help="The limit for one case.",
)
json_report = click.option(
    "--json", "json_path", type=PATH, metavar="FILE", callback=_checked_output, help="Write a report."
)


def write_report(report: Report, path: Path | None) -> None:
    if path:
        write_atomically(path, (json.dumps(report.as_json(), indent=2) + "\n").encode())
