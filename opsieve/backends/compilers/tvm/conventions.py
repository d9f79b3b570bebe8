"""What TVM says that it does not implement, and where it documents another answer than torch's."""

from opsieve.backends.compilers.route import Convention

DECLINES = r"Unsupported function types|not (yet )?supported|[Oo]nly supports?\b"

CONVENTIONS: list[Convention] = []
