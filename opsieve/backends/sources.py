"""The user's files that a backend is made from, so that a run can tell when one changes under it."""

import contextlib
import hashlib
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from opsieve.backends.pickled import is_installed

_SYSTEM = ("/usr/", "/lib/", "/lib64/", "/opt/")

_CLOCK_STEP = 0.02  # seconds by which the time on a file may lag

_recordings: list[dict[str, str]] = []


def read(path: Path) -> bytes:
    """The file's contents, which are noted if a backend is being loaded."""
    data = path.read_bytes()
    if _recordings and not is_installed(name := str(path.resolve())):
        _recordings[-1][name] = hashlib.sha256(data).hexdigest()
    return data


@contextlib.contextmanager
def recording() -> Iterator[dict[str, str]]:
    """Gathers a digest of each file that is `read`, imported or loaded as a library meanwhile."""
    before, started = _in_use(), time.time()
    _recordings.append(digests := dict[str, str]())
    try:
        yield digests
        for path in map(Path, _in_use() - before):
            with contextlib.suppress(OSError):
                # A file that the backend writes as it loads, such as an extension that it builds, is no source.
                if str(path.resolve()) not in digests and path.stat().st_mtime < started - _CLOCK_STEP:
                    read(path)
    finally:
        _recordings.pop()


def changed(digests: Mapping[str, str]) -> list[str]:
    """The files that are now otherwise."""
    present = (name for name in digests if Path(name).is_file())
    return [name for name in present if hashlib.sha256(Path(name).read_bytes()).hexdigest() != digests[name]]


def _in_use() -> set[str]:
    modules = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    maps = Path("/proc/self/maps")
    lines = maps.read_text("utf-8", "replace").splitlines() if maps.exists() else ()
    mapped = (line.split(None, 5)[-1] for line in lines)
    libraries = (name for name in mapped if name.endswith(".so") and not name.startswith(_SYSTEM))
    return {name for name in (*modules, *libraries) if isinstance(name, str) and not is_installed(name)}
