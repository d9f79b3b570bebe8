"""The command line: parse, call, print."""

import os
import sys
from typing import NoReturn

from opsieve.fuzz.execute.forked import ONE_THREAD


def main() -> NoReturn:
    if not hasattr(os, "fork"):
        print("opsieve: this system cannot fork, so it is not supported; on Windows, use WSL", file=sys.stderr)
        sys.exit(2)
    os.environ.update(ONE_THREAD | os.environ)  # before NumPy reads it: workers are forked from this process

    from opsieve.cli.commands import run

    run()
