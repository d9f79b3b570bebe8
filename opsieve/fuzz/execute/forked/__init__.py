"""What is tested is not trusted: backends and torch run in worker processes."""

# oneDNN would keep the code for its last 1,024 shapes, and a worker would grow for as long as it met new ones.
SMALL_CACHES = dict.fromkeys(("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"), "32")
# The jobs fill the cores, and a thread pool does not survive a fork.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
