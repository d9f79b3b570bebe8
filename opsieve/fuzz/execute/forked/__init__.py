"""What is tested is not trusted: backends and torch run in worker processes."""

# The jobs fill the cores, and a thread pool does not survive a fork.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
