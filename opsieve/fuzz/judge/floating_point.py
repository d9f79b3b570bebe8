"""The processor's floating-point mode, which a library can change for its whole thread."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

_LIBM = ctypes.CDLL(None)  # Python itself is linked with it
_DEFAULT = ctypes.c_void_p(-1)  # FE_DFL_ENV
_ROOM = 64  # bytes, more than an fenv_t takes


@contextmanager
def default_mode() -> Iterator[None]:
    """Rounds to nearest and keeps subnormals meanwhile, whatever a fast-math library has set."""
    _LIBM.fegetenv(saved := ctypes.create_string_buffer(_ROOM))
    _LIBM.fesetenv(_DEFAULT)
    try:
        yield
    finally:
        _LIBM.fesetenv(saved)
