"""The OpenCL runtime, and the `opencl` backend that is built on it."""

import atexit
import os
import tempfile
from pathlib import Path


def can_hold_a_cache(folder: Path) -> bool:
    """Whether the folder can be written to, or made."""
    nearest = next(filter(os.path.lexists, (folder, *folder.absolute().parents)))
    return os.access(nearest, os.W_OK | os.X_OK) and nearest.is_dir()


def _provide_a_cache() -> None:
    """Without a cache folder PoCL lists no device, and pyopencl raises. A container often has no home."""
    home = os.environ.get("HOME")
    is_usable = home and all(can_hold_a_cache(Path(home, ".cache", name)) for name in ("pocl", "pyopencl", "pytools"))
    if not is_usable and not os.environ.get("XDG_CACHE_HOME"):
        folder = tempfile.TemporaryDirectory(prefix="opsieve-cache-", ignore_cleanup_errors=True)
        atexit.register(folder.cleanup)
        os.environ["XDG_CACHE_HOME"] = folder.name  # all three read it, in this process and in its workers


_provide_a_cache()  # here, since it must come before any module imports pyopencl
