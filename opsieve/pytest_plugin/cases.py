"""The pytest plugin's tests: one for each case and backend."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from opsieve.checking import PREFIX
from opsieve.config import read_config
from opsieve.corpus import files
from opsieve.corpus.causes import Severity
from opsieve.corpus.store import Stored
from opsieve.defaults import DEFAULT_TIMEOUT
from opsieve.errors import UsageError, printable
from opsieve.fuzz.campaign.replay import Replayer, default_backends
from opsieve.fuzz.execute.forked.fork_server import ForkServer
from opsieve.fuzz.execute.forked.worker import Worker
from opsieve.fuzz.triage.reported import Reported
from opsieve.reports import wording

_REPLAYER = pytest.StashKey[Replayer]()


class CaseFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        try:
            stored = Stored(self.path, files.load(self.path))
            backends = self.config.getoption("opsieve_backend")
            if not backends and (finding := stored.entry.finding) and finding.backend.startswith(PREFIX):
                return  # its own `opsieve.check` replays it
            backends = backends or default_backends(stored, read_config(self.config.rootpath).backends)
        except UsageError as error:  # a failed test, since an error in collecting would stop all the others
            problem = str(error).replace("--backend", "--opsieve-backend")
            yield CaseTest.from_parent(self, name=self.path.stem, stored=problem, backend="")
            return
        for backend in backends:
            name = self.path.stem + f"[{backend}]" * (len(backends) > 1)
            yield CaseTest.from_parent(self, name=name, stored=stored, backend=backend)


class CaseTest(pytest.Item):
    def __init__(self, *, stored: Stored | str, backend: str, **node: Any) -> None:
        """`stored` is the case, or why there is none."""
        super().__init__(**node)
        self._stored, self._backend = stored, backend

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name

    def runtest(self) -> None:
        if problem := self._problem():
            pytest.fail(printable(problem), pytrace=False)

    def _problem(self) -> str:
        if isinstance(self._stored, str):
            return self._stored
        try:
            verdict = _replayer(self.config).judge(self._stored, self._backend)
        except UsageError as error:
            return str(error)
        if verdict.failure:
            reported = Reported(self._stored, self._backend, verdict.failure)
            if reported.acceptance:
                pytest.xfail(printable(reported.acceptance.reason))
            least = Severity.named(read_config(self.config.rootpath).options.get("fail-on", "inexact"))
            if reported.severity < least:
                pytest.xfail(f"{reported.severity}, which is below fail-on = {least}")
            return wording.whole(reported)
        if verdict.outcome != "passed":
            pytest.skip(printable(f"{verdict.outcome}: {verdict.reason or verdict.unlisted}"))
        return ""


def _replayer(config: pytest.Config) -> Replayer:
    if _REPLAYER not in config.stash:
        from opsieve.cli.options import seconds_in

        timeout = seconds_in(read_config(config.rootpath).options.get("timeout", DEFAULT_TIMEOUT))
        config.add_cleanup((stack := ExitStack()).close)
        config.stash[_REPLAYER] = Replayer(partial(Worker, stack.enter_context(ForkServer())), timeout)
    return config.stash[_REPLAYER]
