"""The versions and the device that a finding was made with."""

import functools
import platform
from importlib import metadata


@functools.cache
def environment(device: str) -> dict[str, str]:
    versions = {"python": platform.python_version(), "device": device}
    for package in ("opsieve", "numpy", "torch", "pyopencl"):
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            versions[package] = "unknown"
    return versions
