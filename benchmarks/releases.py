"""Runs the real command on other releases of a library than the one that is installed."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

OPSIEVE = [sys.executable, "-m", "opsieve"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/opsieve", help="for the releases")
    parser.add_argument("--keep", type=Path, help="a new folder for the corpora")
    parser.add_argument("--seed", type=int, default=1)


def environment(wheels: Sequence[str], cache: Path) -> dict[str, str]:
    """One in which these wheels come before what is installed."""
    folder = cache / wheels[0].replace("==", "-")
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder]
        subprocess.run([*pip, *wheels], check=True)
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])}


def replayed(case: Path, env: dict[str, str], *flags: str) -> dict[str, Any]:
    """The JSON report."""
    with TemporaryDirectory() as folder:
        report = Path(folder, "report")
        subprocess.run([*OPSIEVE, "replay", case, *flags, "--json", report], env=env, **QUIET, check=False)
        return json.loads(report.read_text())


def outcome(report: dict[str, Any]) -> str:
    (counts,) = report["ops"].values()
    return next(name for name in ("failed", "passed", "compiled", "unsupported", "undecided") if counts[name])
