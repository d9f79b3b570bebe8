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

from opsieve.backends.loading import label
from opsieve.corpus.fields import Fields, checked
from opsieve.corpus.files import parse, write_atomically
from opsieve.corpus.store import Stored
from opsieve.errors import UsageError
from opsieve.fuzz.report import Report
from opsieve.fuzz.schedule import Lane

VERSION = 2  # version 1 lacks `sources`, `spoiled`, and `compared` in a tally
_HOME, _FILE = ".checkpoints", "checkpoint"
_INTERVAL = 1.0  # seconds
_KEYS = (
    "version",
    "flags",
    "seconds",
    "lanes",
    "findings",
    "counts",
    "tallies",
    "disputes",
    "declined",
    "sources",
    "spoiled",
)


class Checkpoint:
    """Its folder is locked while its run lives, so that no other takes it over."""

    def __init__(self, folder: Path, state: dict[str, Any]) -> None:
        self._folder, self._state, self._saved = folder, state, time.monotonic()
        self.sources: dict[str, str] = state.setdefault("sources", {})  # the digests of the backends' files
        self._lock, self._made = -1, list[Path]()

    @classmethod
    def new(cls, corpus: Path, flags: Mapping[str, Any]) -> Self:
        state = {"version": VERSION, "flags": flags, "seconds": 0, "lanes": {}, "findings": {}}
        checkpoint = cls(corpus / _HOME / uuid.uuid4().hex[:12], state)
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
    def flags(self) -> dict[str, Any]:
        return dict(self._state["flags"])

    @property
    def seconds(self) -> float:
        return float(self._state["seconds"])

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._saved > _INTERVAL

    def save(self, report: Report, lanes: Sequence[Lane], with_progress: bool) -> None:
        """In the middle of a case only findings are added, and that case is met again on resuming."""
        self._state["seconds"] = round(report.seconds, 3)
        for lane in lanes:
            if names := [reported.stored.id for reported in lane.triage.ledger.findings]:
                self._state["findings"][_key(lane.backend, lane.stream.op)] = names
        if with_progress:
            self._state |= {
                "lanes": {_key(lane.backend, lane.stream.op): [lane.done, lane.clock, lane.lost] for lane in lanes},
                "counts": {op: dict(counts) for op, counts in report.counts.items()},
                "tallies": {
                    _key(*key): {
                        "bound_used": tally.bound_used,
                        "compared": tally.compared,
                        "dtypes": {d: dict(c) for d, c in tally.dtypes.items()},
                    }
                    for key, tally in report.tallies.items()
                },
                "disputes": dict(report.disputes),
                "declined": dict(report.declined),
                "spoiled": {_key(*key): count for key, count in report.spoiled.items()},
            }
        self._write()

    def restore_counts(self, report: Report) -> None:
        report.counts.update({op: Counter(counts) for op, counts in self._state.get("counts", {}).items()})
        report.disputes.update(self._state.get("disputes", {}))
        report.declined.update(self._state.get("declined", {}))
        self._report = report

    def restore_lane(self, lane: Lane, stored: Sequence[Stored]) -> None:
        key, tally = _key(lane.backend, lane.stream.op), self._report.tally(lane.backend, lane.stream.op)
        lane.done, lane.clock, lane.lost = self._state["lanes"].get(key, (lane.done, 0, 0))
        lane.handed, saved = lane.done, self._state.get("tallies", {}).get(key, {})
        counts = self._report.counts[lane.stream.op]
        tally.bound_used = saved.get("bound_used")
        tally.compared = saved.get("compared", counts["elements"] - counts["unjudged"])
        tally.reason = self._report.declined.get(lane.stream.op, "")
        tally.dtypes.update({dtype: Counter(counts) for dtype, counts in saved.get("dtypes", {}).items()})
        for name in self._state["findings"].get(key, ()):
            for item in [item for item in stored if item.id == name and item.entry.finding][:1]:
                lane.triage.ledger.restore(item)
                self._report.spoiled[lane.backend, name] = self._state.get("spoiled", {}).get(
                    _key(lane.backend, name), 0
                )

    def discard(self) -> None:
        """Leaves no folder that it alone needed."""
        shutil.rmtree(self._folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            for folder in (self._folder.parent, *self._made):
                folder.rmdir()

    def _write(self) -> None:
        write_atomically(
            self._folder / _FILE, json.dumps(self._state | {"version": VERSION, "sources": dict(self.sources)}).encode()
        )
        self._saved = time.monotonic()


def _key(backend: str, name: str) -> str:
    """For an op or a finding."""
    return f"{name} on {label(backend)}"


def _checked(state: Any) -> dict[str, Any]:
    if isinstance(state, dict) and checked(state.get("version"), int, "'version'") > VERSION:
        raise UsageError(f"checkpoint version {state['version']} is newer than this opsieve reads; upgrade opsieve")
    fields = Fields(state, "the checkpoint", *_KEYS)
    fields.get("flags", dict)
    shapes: dict[str, Any] = {
        "seconds": float,
        "lanes": {str: (int, float, float)},
        "findings": {str: [str]},
        "counts": {str: {str: int}},
        "tallies": {str: {"bound_used": float | None, "compared": int, "dtypes": {str: {str: int}}}},
        "disputes": {str: str},
        "declined": {str: str},
        "sources": {str: str},
        "spoiled": {str: int},
    }
    for key, shape in shapes.items():
        if not _has_shape(fields.get(key) if key in _KEYS[:5] else state.get(key, {}), shape):
            raise UsageError(f"{key!r} is damaged")
    return dict(state)


def _has_shape(value: Any, shape: Any) -> bool:
    if isinstance(shape, dict):
        items = value.items() if isinstance(value, dict) else [(None, None)]
        return all(key is not None and _has_shape(item, shape.get(key, shape.get(str, bytes))) for key, item in items)
    if isinstance(shape, list | tuple):
        shapes = shape * len(value) if isinstance(shape, list) and isinstance(value, list) else shape
        return isinstance(value, list) and len(value) == len(shapes) and all(map(_has_shape, value, shapes))
    return isinstance(value, shape) or (type(value) is int and isinstance(0.0, shape))
