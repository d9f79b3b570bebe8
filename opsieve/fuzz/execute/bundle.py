"""The files that a user's backend needs on a machine that shares no disk with this one."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from opsieve.backends.loading import Files, installed, is_built_in, is_file
from opsieve.errors import UsageError

SOURCES = (".py", ".cl", ".h", ".hpp", ".c", ".cc", ".cpp", ".cu", ".cuh", ".metal", ".wgsl", ".so")
MAX_BYTES = 64 * 2**20


@dataclass(frozen=True)
class SourceBundle:
    backend: str  # as it is named from the folder that the files are unpacked in
    files: Mapping[str, bytes] | None

    @classmethod
    def of(cls, backend: str, extra: Sequence[Path] = ()) -> Self:
        """The sources beside and below a backend's file, or in its module if that is in the current folder."""
        if is_built_in(backend) or backend in installed():
            return cls(backend, {})
        backend, problem, pinned = Files.of(backend)
        extra = [*extra, *[Path(problem)] * bool(problem)]
        top = Path(backend.partition(".")[0])
        main = Path(backend) if is_file(backend) else top if top.is_dir() else top.with_suffix(".py")
        paths = [main, *_under(main.parent if main.is_file() else main, SOURCES)] if main.exists() else []
        for path in extra:
            if not path.exists():
                raise UsageError(f"--send {path}: no such file or folder")
            paths += _under(path, ("",)) if path.is_dir() else [path]
        files = {Path(os.path.abspath(path)) for path in paths if path.is_file()}  # noqa: PTH100 - links keep their names
        if sum(path.stat().st_size for path in files) > MAX_BYTES:
            raise UsageError(
                f"the files of {backend} are past the limit of {MAX_BYTES >> 20} MiB; give it a folder of its own"
            )
        root = Path(os.path.commonpath([main.absolute().parent, *(path.parent for path in files)]))
        name = f"./{os.path.relpath(main, root)}" if is_file(backend) else backend
        name = str(Files(name, problem and os.path.relpath(problem, root), pinned))
        try:
            return cls(name, {str(path.relative_to(root)): path.read_bytes() for path in files})
        except OSError as error:
            raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None

    @property
    def without_files(self) -> Self:
        return replace(self, files=None if self.files else {})

    def unpack(self, folder: Path) -> None:
        for name, data in (self.files or {}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)


def _under(folder: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """Not what is hidden, nor virtual environments."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name[0] != "." and not Path(parent, name, "pyvenv.cfg").exists()]
        yield from (Path(parent, name) for name in names if name[0] != "." and name.endswith(suffixes))
