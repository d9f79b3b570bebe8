"""The command line: parse, call, print."""

from opsieve.cli.commands import main

__all__ = ["main"]
