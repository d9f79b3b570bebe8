"""ONNX Runtime on the CPU, through torch's exporter."""

from functools import partial

from opsieve.backends.compilers.route import Route
from opsieve.backends.contract import Contract
from opsieve.case.dtypes import ALL
from opsieve.reference.op import CATALOGUE
from opsieve.reference.ops import BACKWARD

OFFERED = CATALOGUE.keys() - BACKWARD - {"scaled_mm"}  # it has only float8
NEEDS = {"": {"onnxruntime": "onnxruntime", "onnxscript": "onnxscript"}}

# A model that ONNX Runtime calls invalid is not declined: the exporter should not have made it.
_DECLINES = (
    r"No ONNX function found|only 4D query"  # the exporter
    r"|NOT_IMPLEMENTED|[Uu]nsupported (\w+ )*type|type is not supported|mode only supports?\b"
)


def preload() -> None:
    from opsieve.backends.compilers.onnxruntime import steps

    steps.warm_up()


def routes(variant: str) -> list[Route]:
    from opsieve.backends.compilers import exporting
    from opsieve.backends.compilers.onnxruntime import steps
    from opsieve.backends.compilers.torch_ops import TORCH

    preload()
    return [
        Route(
            steps.VERSION,
            Contract().asked_for(ALL).taking(contiguous=True).calling(route=name, symbolic=symbolic),
            TORCH,
            [
                ("export", partial(exporting.export, symbolic=symbolic)),
                ("import", steps.to_onnx),
                ("compile", steps.load),
            ],
            f"{exporting.DECLINES}|{_DECLINES}",
            fits=exporting.fits,
        )
        for name, symbolic in [("static shapes", False), ("symbolic shapes", True)]
    ]
