"""The command line: parse, call, print."""

import os
from typing import NoReturn

from opsieve.fuzz.execute.forked import ONE_THREAD


def main() -> NoReturn:
    os.environ.update(ONE_THREAD | os.environ)  # before NumPy reads it: workers are forked from this process

    from opsieve.cli.commands import run

    run()
