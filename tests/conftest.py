import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from opsieve.cli import main
from opsieve.fuzz.execute.forked import ONE_THREAD

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
FAULTS = EXAMPLES / "faults"
BACKENDS = Path(__file__).with_name("backends")

# Importing takes most of a short command's time, so commands are forked from a process that has done it.
os.environ.update(ONE_THREAD)
_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(
    [
        "torch",
        "scipy.special",
        "pyopencl",
        "opsieve.cli.commands",
        "opsieve.cli.fuzz",
        "opsieve.cli.corpus",
        "opsieve.fuzz.execute.forked.serve",
        "opsieve.fuzz.minimize.shrink",
        "tests.conftest",
    ]
)


def _command_line(args, folder, environment, streams, afresh):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate(streams, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    if afresh:
        os.execv(afresh[0], afresh)
    sys.argv[1:] = args
    main()


@dataclass
class Run:
    status: int
    out: str
    err: str
    report: dict | None

    @property
    def findings(self):
        return self.report["findings"]

    def refused(self, *words):
        """Exit 2 with one line that has these words."""
        return self.status == 2 and len(self.err.splitlines()) == 1 and all(word in self.err for word in words)


class Running:
    def __init__(self, workspace, args, environment, afresh):
        self._scratch = tempfile.TemporaryDirectory()
        self._out, self._err, self._report = (Path(self._scratch.name, name) for name in ("out", "err", "report"))
        args = [*map(str, args), *["--json", str(self._report)] * (args[0] in ("fuzz", "replay"))]
        for stream in (self._out, self._err):
            stream.touch()
        arguments = args, workspace.folder, environment, [self._out, self._err], afresh and workspace.command(*args)
        self._process = _SERVER.Process(target=_command_line, args=arguments)
        self._process.start()
        self.pid = self._process.pid

    @property
    def out(self):
        return self._out.read_text()

    def send(self, number):
        os.kill(self.pid, number)

    def wait(self):
        self._process.join(600)
        self._process.kill()
        with self._scratch:
            report = json.loads(self._report.read_text()) if self._report.exists() else None
            run = Run(self._process.exitcode, self.out, self._err.read_text(), report)
        assert "Traceback" not in run.err, run.err
        return run


class Workspace:
    """An empty folder in which the real command runs."""

    def __init__(self, folder):
        self.folder = folder
        self.corpus = folder / "opsieve-corpus"

    def command(self, *args):
        return [sys.executable, "-P", "-m", "opsieve", *map(str, args)]

    def run(self, *args, env=None, afresh=False):
        """`afresh` starts a new interpreter, as a shell would."""
        return self.start(*args, env=env, afresh=afresh).wait()

    def start(self, *args, env=None, afresh=False):
        return Running(self, args, os.environ | (env or {}), afresh)

    def processes(self):
        """The ids of those that work in this folder."""

        def works_here(process):
            try:
                return (process / "cwd").readlink() == self.folder
            except OSError:
                return False

        return [int(process.name) for process in Path("/proc").glob("[0-9]*") if works_here(process)]

    def spawn(self, command, env=None):
        environment = os.environ | (env or {})
        return subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, timeout=600)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return name

    def copy(self, source):
        """A file, or what is in a folder."""
        if source.is_dir():
            shutil.copytree(source, self.folder, dirs_exist_ok=True)
        else:
            shutil.copy(source, self.folder)

    def kernel(self, body, name="kernel.py"):
        """A backend file whose float32 `exp` runs `body` first."""
        head = "import ctypes, os, sys, time\nimport numpy as np\nimport opsieve\n\n"
        head += '@opsieve.implements("exp", dtypes=["float32"])\ndef exp(x):\n'
        tail = "    return np.exp(x.astype(np.float64)).astype(np.float32)\n"
        return self.write(name, head + textwrap.indent(textwrap.dedent(body).strip(), "    ") + "\n" + tail)

    def backend(self, source, name="kernel.py"):
        """A backend file, with the usual imports."""
        head = "import ctypes, os, sys, time\nimport numpy as np\nimport torch\nimport torch.nn.functional as F\n"
        return self.write(name, f"{head}import opsieve\n\n{textwrap.dedent(source)}")

    def fuzz(self, backend, *flags, cases=150, env=None):
        """A short run on small cases."""
        flags = "--seed", 1, "--size", "small", "--jobs", 1, *["--cases", cases] * bool(cases), *flags
        return self.run("fuzz", "--backend", backend, *flags, env=env)

    def run_repro(self, case, backend, prelude=""):
        script = self.run("repro", case, "--backend", backend)
        assert script.status == 0, script.err
        (self.folder / "script.py").write_text(script.out)
        return self.spawn([sys.executable, "-c", f"{prelude}\nimport runpy; runpy.run_path('script.py')"])


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def here(tmp_path):
    return Workspace(tmp_path)
