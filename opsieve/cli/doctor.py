"""The `doctor` command: what works, and how to fix the rest."""

from collections.abc import Sequence

import click

from opsieve.backends import compilers
from opsieve.backends.loading import installed
from opsieve.backends.opencl import sanitizer
from opsieve.backends.opencl.health import remedies, survey
from opsieve.cli import options, terminal
from opsieve.config import read_config
from opsieve.errors import UsageError


@click.command()
@click.option("--backend", "backends", metavar="B", multiple=True, help="Start this backend too, such as a compiler.")
def doctor(backends: Sequence[str]) -> int:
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
        for backend in dict.fromkeys(["opencl", "torch", *installed(), *read_config().backends, *backends]):
            try:
                worker = replayer.worker(backend)
                terminal.say(f"  works   {backend}: {len(worker.scopes)} ops on {worker.device}", "green")
            except UsageError as error:
                terminal.say(f"  broken  {str(error).removesuffix('; run `opsieve doctor`')}", "red")
                status = 2
    for name in compilers.NAMES:
        try:
            compilers.check(name)
            terminal.say(f"  found   {name}; `opsieve doctor --backend {name}` starts it", "green")
        except UsageError as error:
            terminal.say(f"  absent  {error}", "yellow")
    return status
