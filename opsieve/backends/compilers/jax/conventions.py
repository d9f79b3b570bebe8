"""Where the library means to differ from torch."""

from opsieve.backends.contract import Convention

CONVENTIONS: list[Convention] = []
