"""A kernel can say how it computes. That lets its own rounding pass, and no wrong answer."""

import pytest

HALVES = 'dtypes=["float16", "bfloat16"], arrays="torch", finite=True, between=(-8, 8), mixed_dtypes=False'
# The op, the declaration that its kernel needs, the kernel, and a wrong one.
KERNELS = [
    ("sigmoid", 'arithmetic="input"', "lambda x: 1 / (1 + torch.exp(-x))", "lambda x: 1 / (1 + torch.exp(-x * 1.1))"),
    (
        "sum",
        'accumulate="input"',
        "lambda x: sum(x.flatten(), x.new_zeros(()))",
        "lambda x: sum(x.flatten()[1:], x.new_zeros(()))",
    ),
]


@pytest.mark.parametrize(("op", "declaration", "right", "wrong"), KERNELS)
def test_finding_names_the_declaration_and_a_wrong_kernel_still_fails(here, op, declaration, right, wrong):
    def fuzzed(name, function, declared=""):
        source = f'opsieve.implements("{op}", {HALVES}, {declared})({function})'
        return here.fuzz(here.backend(source, name), "--minimize", "3s")

    plain = fuzzed("plain.py", right)
    assert plain.status == 1 and f"declare {declaration}" in plain.out
    assert fuzzed("declared.py", right, declaration).status == 0
    assert fuzzed("wrong.py", wrong, declaration).status == 1
