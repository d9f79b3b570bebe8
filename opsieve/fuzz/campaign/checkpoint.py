"""How far a run has come, kept in a hidden folder of its corpus until the run ends."""

import contextlib
import fcntl
import json
import os
import shutil
import time
import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import field

from opsieve.backends.loading import label
from opsieve.corpus.files import parse, write_atomically
from opsieve.corpus.store import Stored
from opsieve.errors import UsageError
from opsieve.fuzz.campaign.report import Report
from opsieve.fuzz.campaign.schedule import Target
from opsieve.schema import Record, checked

VERSION = 2  # version 1 lacks `sources`, `spoiled`, and `compared` in a tally
_HOME, _FILE = ".checkpoints", "checkpoint"
_INTERVAL = 1.0  # seconds


class _Tally(Record):
    bound_used: float | None = None
    compared: int | None = None
    dtypes: dict[str, dict[str, int]] = field(default_factory=dict)
    axes: tuple[tuple[str | int, tuple[int, int]], ...] = ()
    backward: dict[str, int] = field(default_factory=dict)


class _State(Record, omit_defaults=False):
    """The keys that name a target or a finding are made by `_key`."""

    version: int
    flags: dict[str, Any]
    seconds: float = 0
    lanes: dict[str, tuple[int, float, float]] = field(default_factory=dict)  # by target: done, clock and lost
    findings: dict[str, list[str]] = field(default_factory=dict)
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    tallies: dict[str, _Tally] = field(default_factory=dict)
    disputes: dict[str, str] = field(default_factory=dict)
    declined: dict[str, str] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)  # the digests of the backends' files
    spoiled: dict[str, int] = field(default_factory=dict)


class Checkpoint:
    """Its folder is locked while its run lives, so that no other takes it over."""

    def __init__(self, folder: Path, state: _State) -> None:
        self._folder, self._state, self._saved = folder, state, time.monotonic()
        self.flags, self.seconds, self.sources = state.flags, state.seconds, state.sources  # as they were at the stop
        self._lock, self._made = -1, list[Path]()

    @classmethod
    def new(cls, corpus: Path, flags: Mapping[str, Any]) -> Self:
        checkpoint = cls(corpus / _HOME / uuid.uuid4().hex[:12], _State(VERSION, dict(flags)))
        checkpoint._made = [folder for folder in (corpus, *corpus.parents) if not folder.exists()]
        try:
            checkpoint._folder.mkdir(parents=True)
        except OSError as error:
            raise UsageError(f"cannot write to the corpus folder {corpus}: {error.strerror}") from None
        checkpoint.claim()
        checkpoint._write()
        return checkpoint

    @classmethod
    def stored(cls, corpus: Path) -> list[Self]:
        """The latest first."""
        found = []
        for path in corpus.glob(f"{_HOME}/*/{_FILE}"):
            try:
                found.append((path.stat().st_mtime, cls(path.parent, _checked(parse(path)))))
            except (UsageError, OSError) as error:
                if path.exists():  # or its run has just ended
                    raise UsageError(f"{path}: {error}; delete its folder to do without it") from None
        return [checkpoint for _, checkpoint in sorted(found, key=lambda timed: -timed[0])]

    def claim(self) -> bool:
        """False if its run is alive."""
        try:
            self._lock = os.open(self._folder, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, FileNotFoundError):
            return False
        except OSError:  # a file system without locks
            pass
        return True

    def release(self) -> None:
        os.close(self._lock)

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._saved > _INTERVAL

    def save(self, report: Report, targets: Sequence[Target], with_progress: bool) -> None:
        """In the middle of a case only findings are added, and that case is met again on resuming."""
        state = self._state
        state.seconds = round(report.seconds, 3)
        for target in targets:
            if names := [reported.stored.id for reported in target.triage.ledger.findings]:
                state.findings[_key(target.backend, target.stream.op)] = names
        if with_progress:
            state.lanes = {_key(x.backend, x.stream.op): (x.done, x.clock, x.lost) for x in targets}
            state.counts = _copied(report.counts)
            state.disputes, state.declined = {**report.disputes}, {**report.declined}
            state.tallies = {
                _key(*key): _Tally(t.bound_used, t.compared, _copied(t.dtypes), tuple(t.axes.items()), dict(t.backward))
                for key, t in report.tallies.items()
            }
            state.spoiled = {_key(*key): count for key, count in report.spoiled.items()}
        self._write()

    def restore_counts(self, report: Report) -> None:
        report.counts.update({op: Counter(counts) for op, counts in self._state.counts.items()})
        report.disputes.update(self._state.disputes)
        report.declined.update(self._state.declined)

    def restore_target(self, report: Report, target: Target, stored: Sequence[Stored]) -> None:
        key, tally = _key(target.backend, target.stream.op), report.tally(target.backend, target.stream.op)
        target.done, target.clock, target.lost = self._state.lanes.get(key, (target.done, 0, 0))
        target.handed = target.done
        saved, counts = self._state.tallies.get(key, _Tally()), report.counts[target.stream.op]
        tally.bound_used, tally.reason = saved.bound_used, report.declined.get(target.stream.op, "")
        tally.compared = counts["elements"] - counts["unjudged"] if saved.compared is None else saved.compared
        tally.axes.update(saved.axes)
        tally.backward.update(saved.backward)
        tally.dtypes.update({dtype: Counter(counts) for dtype, counts in saved.dtypes.items()})
        for name in self._state.findings.get(key, ()):
            for item in [item for item in stored if item.id == name and item.entry.finding][:1]:
                target.triage.ledger.restore(item)
                report.spoiled[target.backend, name] = self._state.spoiled.get(_key(target.backend, name), 0)

    def discard(self) -> None:
        """Leaves no folder that it alone needed."""
        shutil.rmtree(self._folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            for folder in (self._folder.parent, *self._made):
                folder.rmdir()

    def _write(self) -> None:
        self._state.version, self._state.sources = VERSION, dict(self.sources)
        write_atomically(self._folder / _FILE, json.dumps(msgspec.to_builtins(self._state)).encode())
        self._saved = time.monotonic()


def _copied(counts: Mapping[str, Counter[str]]) -> dict[str, dict[str, int]]:
    return {name: dict(each) for name, each in counts.items()}


def _key(backend: str, name: str) -> str:
    """For an op or a finding."""
    return f"{name} on {label(backend)}"


def _checked(state: Any) -> _State:
    if isinstance(state, dict) and checked(state.get("version"), int, "'version'") > VERSION:
        raise UsageError(f"checkpoint version {state['version']} is newer than this opsieve reads; upgrade opsieve")
    return checked(state, _State, "the checkpoint")
