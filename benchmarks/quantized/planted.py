"""Low-precision faults. Each is one replacement in the source of a right kernel."""

from pathlib import Path
from typing import NamedTuple

_KERNELS, _EXAMPLES = Path(__file__).with_name("kernels.py"), Path(__file__).parents[2] / "examples" / "quantized"
SOURCES = {
    **dict.fromkeys(["to", "scaled_mm", "int_mm", "packed_int4"], _KERNELS),
    **dict.fromkeys(["to_int8", "to_float8"], _EXAMPLES / "dynamic_rows.py"),
    "int4_linear": _EXAMPLES / "int4_weights.py",
    "mxfp4_linear": _EXAMPLES / "mxfp4.py",
}


class Fault(NamedTuple):
    op: str
    right: str
    wrong: str

    @property
    def source(self) -> str:
        before, after = SOURCES[self.op].read_text().split(self.right)
        return before + self.wrong + after


_STEP, _SCALED = "sums + x[:, k : k + 32] @ y[k : k + 32]", "np.ldexp(size, digits - exponent)"
FAULTS = {
    "truncating_cast": Fault("to", f"np.rint({_SCALED})", f"np.floor({_SCALED})"),
    "ties_away_from_zero": Fault("to", f"np.rint({_SCALED})", f"np.floor({_SCALED} + 0.5)"),
    "rounded_through_float16": Fault("to", "abs(x.astype(np.float32))", "abs(x.astype(np.float16).astype(float))"),
    "bias_of_the_other_e4m3": Fault("to", "E4M3: (3, 7,", "E4M3: (3, 8,"),
    "maximum_of_240": Fault("to", "7, 0x7E)", "7, 0x77)"),
    "undeclared_saturation": Fault("to", "15, 0x7C)", "15, 0x7B)"),
    "subnormals_read_as_zero": Fault("to", "(1 << digits), fraction)", "(1 << digits), 0)"),
    "scale_of_the_previous_block": Fault("scaled_mm", "right[block]", "right[max(block - 1, 0)]"),
    "scale_as_a_power_of_two": Fault("scaled_mm", "left[:, block, None]", "2 ** np.log2(left[:, block, None]).round()"),
    "first_row_scale_for_all": Fault("scaled_mm", "left[:, block, None]", "left[:1, block, None]"),
    "float16_accumulator": Fault("scaled_mm", _STEP, f"({_STEP}).astype(np.float16).astype(np.float32)"),
    "undeclared_13_bit_accumulator": Fault("scaled_mm", _STEP, f"(({_STEP}).view(np.int32) & -1024).view(np.float32)"),
    "int16_accumulator": Fault("int_mm", "a.astype(np.int32) @ b.astype(np.int32)", "np.int32(np.int16(a) @ b)"),
    "odd_last_element_dropped": Fault("packed_int4", "= codes[..., 2 * pairs :]", "= 0"),
    "swapped_nibbles": Fault("int4_linear", "even, odd =", "odd, even ="),
    "zero_point_of_the_first_group": Fault("int4_linear", "zeros[:, group, None]", "zeros[:, 0, None]"),
    "zero_point_wraps_in_a_byte": Fault("int4_linear", "(pairs >> 4) - zero", "((pairs >> 4) - zero.byte()).float()"),
    "exponent_bias_of_128": Fault("mxfp4_linear", "exponents.int() << 23", "exponents.int() - 1 << 23"),
    "half_read_as_zero": Fault("mxfp4_linear", "(codes & 7) << 9", "(codes & 7) * (codes & 6 > 0) << 9"),
    "truncating_quantizer": Fault("to_int8", "libdevice.rint(scaled)", "scaled"),
    "bfloat16_reciprocal": Fault("to_int8", "(1 / scale)", "(1 / scale).to(tl.bfloat16)"),
    "rounded_through_bfloat16": Fault("to_float8", "scaled.to(out", "scaled.to(tl.bfloat16).to(out"),
}
