"""What TVM says that it does not implement, and where it documents another answer than torch's."""

from opsieve.backends.compilers.route import Convention

# A Relax op that refuses its operands is not declined: the importer should have converted them.
DECLINES = (
    r"Unsupported (function types|input dtype|(transposed )?convolution dimensionality)"
    r"|is not (yet )?supported|[Oo]nly supports?\b|supports only|Only a float mask"
)

CONVENTIONS: list[Convention] = []
