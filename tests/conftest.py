import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FAULTS = ROOT / "examples" / "faults"
BACKENDS = Path(__file__).with_name("backends")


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


class Workspace:
    """An empty folder in which the real command runs."""

    def __init__(self, folder):
        self.folder = folder
        self.corpus = folder / "opsieve-corpus"

    def command(self, *args):
        return [sys.executable, "-P", "-m", "opsieve", *map(str, args)]

    def run(self, *args, env=None):
        report = self.folder / "report.out"
        report.unlink(missing_ok=True)
        extra = ["--json", report] if args[0] in ("fuzz", "replay") else []
        done = self.spawn(self.command(*args, *extra), env)
        assert "Traceback" not in done.stderr, done.stderr
        return Run(
            done.returncode, done.stdout, done.stderr, json.loads(report.read_text()) if report.exists() else None
        )

    def spawn(self, command, env=None):
        environment = os.environ | (env or {})
        return subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, timeout=600)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return name

    def kernel(self, body, name="kernel.py"):
        """A backend file whose float32 `exp` runs `body` first."""
        head = "import ctypes, os, sys, time\nimport numpy as np\nimport opsieve\n\n"
        head += '@opsieve.implements("exp", dtypes=["float32"])\ndef exp(x):\n'
        tail = "    return np.exp(x.astype(np.float64)).astype(np.float32)\n"
        return self.write(name, head + textwrap.indent(textwrap.dedent(body).strip(), "    ") + "\n" + tail)

    def run_repro(self, case, backend, prelude=""):
        script = self.run("repro", case, "--backend", backend)
        assert script.status == 0, script.err
        (self.folder / "script.py").write_text(script.out)
        return self.spawn([sys.executable, "-c", f"{prelude}\nimport runpy; runpy.run_path('script.py')"])


@pytest.fixture
def here(tmp_path):
    return Workspace(tmp_path)
