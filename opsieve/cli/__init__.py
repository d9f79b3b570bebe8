"""The command line: parse, call, print."""

import os
import sys
from typing import NoReturn

from opsieve.defaults import UNSUPPORTED_SYSTEM
from opsieve.fuzz.execute.forked import ONE_THREAD


def main() -> NoReturn:
    if not hasattr(os, "fork"):
        print(f"opsieve: {UNSUPPORTED_SYSTEM}", file=sys.stderr)
        sys.exit(2)
    os.environ.update(ONE_THREAD | os.environ)  # before NumPy reads it: workers are forked from this process

    from opsieve.cli.commands import run

    run()
