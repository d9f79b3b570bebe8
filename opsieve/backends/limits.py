"""How large a launch may be on the platforms that `--limits` imitates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from opsieve.errors import LaunchError, unknown


@dataclass(frozen=True)
class Limits:
    """The most work-groups along x, y and z, and the most that one group may have."""

    groups: tuple[int, int, int]
    lanes: int
    lanes_along_z: int = 2**31
    local_memory: int = 2**63  # bytes

    def check(self, kernel: str, groups: Sequence[int], lanes: Sequence[int]) -> None:
        if len(groups) == 1 and groups[0] <= self.groups[0] and lanes[0] <= self.lanes:
            return
        for axis, count, most in zip("xyz", groups, self.groups, strict=False):
            if count > most:
                message = f"{kernel} is launched with {count:,} groups along {axis}; the limit is {most:,}"
                raise LaunchError(f"groups along {axis}", message)
        if math.prod(lanes) > self.lanes:
            message = f"{kernel} is launched with {math.prod(lanes):,} lanes a group; the limit is {self.lanes:,}"
            raise LaunchError("lanes", message)
        if len(lanes) > 2 and lanes[2] > self.lanes_along_z:
            message = f"{kernel} is launched with {lanes[2]:,} lanes along z; the limit is {self.lanes_along_z:,}"
            raise LaunchError("lanes along z", message)

    def check_local_memory(self, kernel: str, size: int) -> None:
        if size > self.local_memory:
            message = f"{kernel} needs {size:,} bytes of local memory; the limit is {self.local_memory:,}"
            raise LaunchError("local memory", message)


PROFILES = {
    # A CUDA kernel gets more shared memory only if it asks the driver, which OpenCL cannot.
    "cuda": Limits((2**31 - 1, 65_535, 65_535), 1024, 64, 48 * 1024),
    # WebGPU's default limits. Compilers for it, TVM among them, reserve z to extend x.
    "webgpu": Limits((65_535, 65_535, 1), 256, 64, 16 * 1024),
    # Brings the same overflows within reach of small inputs.
    "tiny": Limits((65_535, 15, 1), 16),
}

_profile: str | None = None


def use_limits(profile: str | None) -> None:
    """Holds later launches to "webgpu", "cuda" or "tiny"; with None, to the device's own limits."""
    global _profile
    if profile is not None and profile not in PROFILES:
        raise unknown("limits", profile, PROFILES)
    _profile = profile


def profile_in_use() -> str | None:
    return _profile
