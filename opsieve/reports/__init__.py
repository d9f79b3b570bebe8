"""A run's report as files, a module for each format."""

import importlib

from opsieve.fuzz.report import Report

FORMATS = {
    "json": "a report for programs",
    "markdown": "a job summary",
    "html": "a page with every finding",
    "junit": "JUnit XML",  # last, so that it tells of a report that could not be written
}


def rendered(name: str, report: Report) -> str:
    text: str = importlib.import_module(f"{__name__}.{name}").render(report)
    return text
