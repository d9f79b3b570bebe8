"""MLX on its default device."""

from opsieve.backends.arrays import library
from opsieve.backends.compilers.mlx.conventions import CONVENTIONS
from opsieve.backends.compilers.program import Dialect
from opsieve.backends.compilers.route import Route
from opsieve.backends.contract import Calling, Constraints, Contract

OFFERED = {"exp": "mx.exp"}
NEEDS = {"": {"mlx": "mlx[cpu]"}}


def preload() -> None:
    """MLX starts its threads when it is first used, and imports quickly."""


def routes(variant: str) -> list[Route]:
    from opsieve.backends.compilers.mlx import ops

    arrays = library("mlx")
    takes = Constraints(grad=None)
    takes = Constraints(
        takes.dtypes.intersection(arrays.dtypes()), unasked=takes.unasked.intersection(arrays.dtypes()), grad=None
    )
    contract = Contract(takes, called=Calling("mlx", route="eager", is_eager=True, has_narrow_integers=True))
    dialect = Dialect(ops.__name__, OFFERED, "mx_dtype({!r})")
    return [Route(arrays.start(), contract, dialect, [("compile", ops.evaluated)], conventions=CONVENTIONS)]
