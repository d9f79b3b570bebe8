"""Apache TVM."""

from functools import partial

from opsieve.backends.compilers.route import Route
from opsieve.backends.compilers.tvm.conventions import CONVENTIONS, DECLINES
from opsieve.backends.scope import Scope
from opsieve.reference.op import CATALOGUE

OFFERED = CATALOGUE
NEEDS = {"": {"tvm": "apache-tvm"}}


def preload() -> None:
    from opsieve.backends.compilers import exporting
    from opsieve.backends.compilers.tvm import steps  # noqa: F401

    exporting.warm_up()


def routes(variant: str) -> list[Route]:
    from opsieve.backends.compilers import exporting
    from opsieve.backends.compilers.torch_ops import TORCH
    from opsieve.backends.compilers.tvm import steps

    preload()
    return [
        Route(
            steps.VERSION,
            Scope(contiguous=True, route=name, symbolic=symbolic),
            TORCH,
            [
                ("export", partial(exporting.export, symbolic=symbolic)),
                ("import", steps.to_relax),
                ("compile", steps.build),
            ],
            f"{exporting.DECLINES}|{DECLINES}",
            CONVENTIONS,
            exporting.fits,
        )
        for name, symbolic in [("static shapes", False), ("symbolic shapes", True)]
    ]
