"""The choices, defaults and limits of a run. This imports nothing, so that `--help` need not wait for NumPy."""

COMPILERS = ("inductor", "jax", "mlx", "onnxruntime", "tinygrad", "tvm")
BUILT_IN = ("opencl", "torch", *COMPILERS)
ACCURACIES = ("strict", "cuda", "relaxed")  # each allows all that the one before does
SEVERITIES = ("wrong", "edge", "inexact")
SIZE_CLASSES = ("small", "mixed", "huge")
REPORTS = {
    "json": "a report for programs",
    "markdown": "a job summary",
    "html": "a page with every finding",
    "junit": "JUnit XML",  # last, so that it tells of a report that could not be written
}

DEFAULT_CASES, HUGE_CASES = 1000, 20
DEFAULT_TIMEOUT = 30.0  # seconds
BUDGET = 30.0  # seconds for minimizing one case
COMPILER_BUDGET = 90.0  # where each new shape is a compile
MAX_CHAIN, MAX_JOBS, MAX_SHARDS = 16, 256, 4096
