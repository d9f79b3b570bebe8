"""tinygrad on its OpenCL device."""

OFFERED: dict[str, str] = {}
NEEDS = {"": {"tinygrad": "tinygrad"}}
