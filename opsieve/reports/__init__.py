"""A run's report as files, a module for each format."""

import importlib
from collections.abc import Mapping
from typing import Any

from opsieve.corpus.files import write_atomically
from opsieve.defaults import REPORTS
from opsieve.fuzz.campaign.report import Report


def rendered(name: str, report: Report) -> str:
    text: str = importlib.import_module(f"{__name__}.{name}").render(report)
    return text


def are_detailed(paths: Mapping[str, Any]) -> bool:
    """Whether any is for people."""
    return any(paths[name] for name in REPORTS if name != "json")


def write(report: Report, paths: Mapping[str, Any]) -> bool:
    """As many as can be. False if not all."""
    before = len(report.problems)
    for name in REPORTS:
        with report.noting_problems():
            if path := paths[name]:
                write_atomically(path, rendered(name, report).encode())
    return len(report.problems) == before
