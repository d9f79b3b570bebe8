"""The `doctor` command: what works, and how to fix the rest."""

import importlib.util
from collections.abc import Sequence

from opsieve.backends import compilers
from opsieve.backends.loading import installed
from opsieve.backends.opencl import sanitizer
from opsieve.backends.opencl.health import remedies, survey
from opsieve.cli import cases, printing
from opsieve.config import read_config
from opsieve.defaults import COMPILERS
from opsieve.errors import UsageError


def doctor(backends: Sequence[str]) -> int:
    printing.say("OpenCL devices", "bold")
    devices = survey()
    for name, problem in devices:
        printing.say(f"  broken  {name}: {problem}" if problem else f"  works   {name}", "red" if problem else "green")
    if all(problem for _, problem in devices):
        printing.say("  No listed device can run a kernel." if devices else "  No OpenCL driver lists a device.", "red")
        for line in remedies():
            printing.say(f"  {line}")
    if sanitizer.driver():
        printing.say("  found   Oclgrind, for --sanitize", "green")
    else:
        printing.say(f"  {sanitizer.MISSING}", "yellow")
    printing.say("Backends", "bold")
    status = 0
    with cases.replayer() as replayer:
        for backend in dict.fromkeys(["opencl", "torch", *installed(), *read_config().backends, *backends]):
            try:
                worker = replayer.executor(backend)
                printing.say(f"  works   {backend}: {len(worker.contracts)} ops on {worker.device}", "green")
            except UsageError as error:
                printing.say(f"  broken  {str(error).removesuffix('; run `opsieve doctor`')}", "red")
                status = 2
    if importlib.util.find_spec("triton"):
        printing.say("  found   Triton; without a GPU, its kernels run in opsieve's interpreter", "green")
    for name in COMPILERS:
        try:
            compilers.check(name)
            printing.say(f"  found   {name}; `opsieve doctor --backend {name}` starts it", "green")
        except UsageError as error:
            printing.say(f"  absent  {error}", "yellow")
    return status
