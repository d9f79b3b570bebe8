from opsieve.reference.disputes.table import Dispute, in_16_bits, listed

listed(
    Dispute(
        "16-bit overlaps",
        ["fold"],
        "torch adds overlapping windows in float16 or bfloat16. Whatever such sums can give passes.",
        in_16_bits,
    ),
)
