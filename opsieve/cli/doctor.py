"""The `doctor` command: what works, and how to fix the rest."""

import click

from opsieve.backends.loading import BUILT_IN, installed
from opsieve.backends.opencl import sanitizer
from opsieve.backends.opencl.health import remedies, survey
from opsieve.cli import options, terminal
from opsieve.config import read_config
from opsieve.errors import UsageError


@click.command()
def doctor() -> int:
    """Check OpenCL devices and backends. Exits with 2 if a backend cannot start."""
    terminal.say("OpenCL devices", "bold")
    devices = survey()
    for name, problem in devices:
        terminal.say(f"  broken  {name}: {problem}" if problem else f"  works   {name}", "red" if problem else "green")
    if all(problem for _, problem in devices):
        terminal.say("  No listed device can run a kernel." if devices else "  No OpenCL driver lists a device.", "red")
        for line in remedies():
            terminal.say(f"  {line}")
    if sanitizer.driver():
        terminal.say("  found   Oclgrind, for --sanitize", "green")
    else:
        terminal.say(f"  {sanitizer.MISSING}", "yellow")
    terminal.say("Backends", "bold")
    status = 0
    with options.replayer() as replayer:
        for backend in dict.fromkeys([*BUILT_IN, *installed(), *read_config().backends]):
            try:
                worker = replayer.worker(backend)
                terminal.say(f"  works   {backend}: {len(worker.scopes)} ops on {worker.device}", "green")
            except UsageError as error:
                terminal.say(f"  broken  {str(error).removesuffix('; run `opsieve doctor`')}", "red")
                status = 2
    return status
