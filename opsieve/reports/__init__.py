"""A run's report as files, a module for each format."""

import importlib

from opsieve.fuzz.report import Report

FORMATS = {
    "json": "a report for programs",
    "junit": "JUnit XML",
    "markdown": "a job summary",
    "html": "a page with every finding",
}


def rendered(name: str, report: Report) -> str:
    text: str = importlib.import_module(f"{__name__}.{name}").render(report)
    return text
