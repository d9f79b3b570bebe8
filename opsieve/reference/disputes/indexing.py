from opsieve.reference.disputes.table import Dispute, in_16_bits, listed

listed(
    Dispute(
        "16-bit accumulation",
        ["index_put"],
        "torch rounds the running sum to float16 or bfloat16 after each write. Whatever that can give passes.",
        in_16_bits,
    ),
)
