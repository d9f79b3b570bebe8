"""The facts whose wording is the same for every finding. No verdict, id or acceptance depends on their words."""

ANY_VALUES = "the input values do not matter: all others that were tried fail too"
SOME_VALUES = "the input values matter: some others pass"
ANY_DTYPE = "the dtype does not matter: all others that were tried fail too"
ANY_FLOAT = "fails in every float dtype that was tried"
CONTIGUOUS = "strides are not the cause: it fails on contiguous tensors"
OTHER_AXES = "making another axis longer does not cause the failure"
EXAMPLE = "passes on the example that you gave"

LEAST_TELLING = frozenset([ANY_VALUES, SOME_VALUES, ANY_DTYPE, ANY_FLOAT, CONTIGUOUS])

# Case files that earlier releases wrote hold these short forms.
SPELLED_OUT = {
    "any values": ANY_VALUES,
    "some other values pass": SOME_VALUES,
    "any dtype": ANY_DTYPE,
    "any float dtype": ANY_FLOAT,
    "contiguous too": CONTIGUOUS,
    "the other axes may be long": OTHER_AXES,
    "passes at the example's shape": EXAMPLE,
}


def needing(*things: str) -> list[str]:
    return [f"the failure needs {thing}" for thing in things]
