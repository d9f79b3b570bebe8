"""A corpus is a folder of case files. A file's name, less `.json`, is the case's id."""

import contextlib
import fcntl
import json
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from opsieve.corpus import files
from opsieve.corpus.causes import digest
from opsieve.corpus.entry import Entry
from opsieve.corpus.format import write_case
from opsieve.errors import UsageError, unknown

SHIPPED = Path(__file__).with_name("shipped")


@dataclass(frozen=True)
class Stored:
    path: Path
    entry: Entry

    @property
    def id(self) -> str:
        return self.path.stem

    @property
    def is_shipped(self) -> bool:
        return self.path.resolve().parent == SHIPPED.resolve()


def _names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(f"{folder}/."))  # noqa: PTH208 - the dot fails if it can be listed but not entered
    except OSError as error:
        raise UsageError(f"cannot read the folder {folder}: {error.strerror}") from None


def case_files(path: Path, problems: list[str]) -> Iterator[Path]:
    """The file itself, or the case files under a folder. Each unreadable folder adds a line to `problems`."""
    if not os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises behind a closed folder
        yield path
        return
    try:
        names = _names_in(path)
    except UsageError as error:
        problems.append(str(error))
        return
    for file in (path / name for name in names if not name.startswith(".")):  # editors' and systems' leavings
        if file.suffix.lower() == ".json":
            yield file
        if not file.is_symlink() and file.is_dir():
            yield from case_files(file, problems)


def read_all(paths: Iterable[Path]) -> tuple[list[Stored], list[str]]:
    """The cases at these paths, and a line for each file or folder that does not open."""
    stored, problems, given = [], list[str](), dict.fromkeys(paths)
    for file in dict.fromkeys(file for path in given for file in case_files(path, problems)):
        try:
            stored.append(Stored(file, files.load(file)))
        except UsageError as error:
            if file in given or os.path.lexists(file):  # or another run has just dropped a draft
                problems.append(str(error))
    return stored, list(dict.fromkeys(problems))


def fingerprint(entry: Entry) -> str:
    """The same for entries that run the same thing."""
    return json.dumps([vars(entry.settings), write_case(entry.case)])


class Corpus:
    def __init__(self, folder: Path) -> None:
        if os.path.exists(folder) and not os.path.isdir(folder):  # noqa: PTH110, PTH112 - these never raise
            raise UsageError(f"the corpus {folder} is not a folder")
        self.folder = folder

    def _exists(self) -> bool:
        """False only if it is plainly not made yet. Behind a closed folder or a dangling link there may be cases."""
        try:
            os.fsencode(self.folder)
            os.stat(f"{self._nearest()}/.")  # noqa: PTH116 - the dot must stay
        except NotADirectoryError:
            return False
        except UnicodeEncodeError:
            raise UsageError(f"cannot read the folder {self.folder}: this locale cannot spell its name") from None
        except OSError as error:
            raise UsageError(f"cannot read the folder {self.folder}: {error.strerror}") from None
        return self.folder.exists()

    def _nearest(self) -> Path:
        """The folder, or its nearest parent that is there."""
        return next(filter(os.path.lexists, (self.folder, *self.folder.absolute().parents)))

    def check_writable(self) -> None:
        """Fails now, and not at the first finding. Leaves no folder behind if there was none."""
        if self._exists():
            _names_in(self.folder)
        try:
            tempfile.TemporaryFile(dir=self._nearest()).close()
        except OSError as error:
            raise UsageError(f"cannot write to the corpus folder {self.folder}: {error.strerror}") from None

    def read(self, *, shipped: bool = False) -> tuple[list[Stored], list[str]]:
        """The folder's cases; with `shipped`, also those that it has no copy of."""
        try:
            stored, problems = read_all([self.folder] if self._exists() else [])
        except UsageError as error:
            stored, problems = [], [str(error)]
        if not shipped:
            return stored, problems
        built_in, broken = read_all([SHIPPED])
        names = {item.id for item in built_in}
        copies = {(item.id, fingerprint(item.entry)) for item in stored if item.id in names}
        return [
            item for item in built_in if (item.id, fingerprint(item.entry)) not in copies
        ] + stored, broken + problems

    def find(self, name: str) -> Stored:
        """The case with this path, this id, or the only id that starts so."""
        if os.path.lexists(name) or name.endswith(".json") or "/" in name:
            return Stored(Path(name), files.load(Path(name)))
        folders, problems = [SHIPPED, *[self.folder] * self._exists()], list[str]()
        by_id = {path.stem: path for folder in folders for path in case_files(folder, problems)}
        if problems:  # the case that is meant may be in there
            raise UsageError(problems[0])
        matches = [name] if name in by_id else [known for known in by_id if known.startswith(name)]
        if not matches:
            raise unknown("case", name, by_id)
        if len(matches) > 1:
            raise UsageError(f"{name!r} starts several ids: {', '.join(matches[:5])}")
        return Stored(by_id[matches[0]], files.load(by_id[matches[0]]))

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Against other runs that share the folder."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.folder, os.O_RDONLY)
        except OSError as error:
            raise UsageError(f"cannot write to the corpus folder {self.folder}: {error.strerror}") from None
        try:
            with contextlib.suppress(OSError):  # a file system without locks
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def twin(self, name: str, entry: Entry, known: Collection[Path]) -> Stored | None:
        """The same finding, if another run has saved it meanwhile."""
        paths = sorted(path for path in self.folder.glob(f"{name}*.json") if path not in known)
        return next((item for item in read_all(paths)[0] if _have_one_cause(item.entry, entry)), None)

    def add(self, name: str, entry: Entry) -> Stored:
        """Saves a new file, never over another."""
        path = self.folder / f"{name}.json"
        while path.exists() or not files.save(entry, path, replace=False):
            path = self.folder / f"{name}-{digest(path.name + fingerprint(entry))[:4]}.json"
        return Stored(path, entry)

    def update(self, stored: Stored, entry: Entry) -> Stored:
        """Rewrites a case's file. A shipped case is copied into this folder instead."""
        if stored.is_shipped:
            self.check_writable()
            return self.add(stored.id, entry)
        files.save(entry, stored.path)
        return Stored(stored.path, entry)

    def replace_case(self, stored: Stored, entry: Entry) -> Stored:
        """Like `update`, but keeps the file as it was beside it."""
        original = stored.path.with_name(f"{stored.path.name}.orig")
        if not stored.is_shipped and fingerprint(entry) != fingerprint(stored.entry):
            while original.exists():
                original = original.with_name(f"{original.name}.orig")
            files.write_atomically(original, stored.path.read_bytes())
        return self.update(stored, entry)

    def merge(self, incoming: Iterable[Stored]) -> tuple[int, list[str]]:
        """Adds the cases that are new here. Gives their number, and unreadable files."""
        with self.locked():
            return self._merge(incoming)

    def _merge(self, incoming: Iterable[Stored]) -> tuple[int, list[str]]:
        present, problems = self.read()
        index = {_identity(item.entry): item for item in present}
        before = len(index)
        for item in incoming:
            key = _identity(item.entry)
            if (twin := index.get(key)) is None:
                index[key] = self.add(item.id, item.entry)
            elif (joined := _joined(twin.entry, item.entry)) != twin.entry:
                index[key] = self.update(twin, joined)
        return len(index) - before, problems


def _have_one_cause(a: Entry, b: Entry) -> bool:
    causes = [(each.backend, each.cause) for each in (a.finding, b.finding) if each and each.minimized]
    return len(causes) == 2 and causes[0] == causes[1]


def _identity(entry: Entry) -> object:
    """Equal ids or causes are not enough: a new fault may need just what one that was fixed did."""
    finding = entry.finding
    return fingerprint(entry), finding and (finding.backend, finding.cause.signature)


def _joined(kept: Entry, twin: Entry) -> Entry:
    """With what people have written on either. An acceptance says what it covers, so it hides no worse answer."""
    note = kept.note if twin.note in kept.note else f"{kept.note}\n{twin.note}".strip()
    finding = kept.finding
    if finding and twin.finding and finding.cause.severity != twin.finding.cause.severity:
        finding = max(finding, twin.finding, key=lambda each: each.cause.severity or 0)
    return replace(kept, finding=finding, accepted={**twin.accepted, **kept.accepted}, note=note)
