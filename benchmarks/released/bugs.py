"""Wrong results that projects released and then fixed, chosen from their histories before any run."""

from typing import NamedTuple

# For a project's release, the wheels to install.
WHEELS = {
    "liger": "liger-kernel=={0}",
    "bitsandbytes": "bitsandbytes=={0}",
    "mlx": "mlx=={0} mlx-cpu=={0}",
    "jax": "jax=={0} jaxlib=={0}",
    "fla": "fla-core=={0} triton==3.6.0 einops==0.8.2",
}
REPOSITORIES = {
    "liger": "linkedin/Liger-Kernel",
    "bitsandbytes": "bitsandbytes-foundation/bitsandbytes",
    "mlx": "ml-explore/mlx",
    "jax": "jax-ml/jax",
    "fla": "fla-org/flash-linear-attention",
}


class Bug(NamedTuple):
    project: str
    release: str
    fixed_in: str
    fix: int  # the number of the pull request
    flags: str  # all that the run is told; a file is one of `adapters`
    what: str
    sign: str  # tells its finding from others that the same release fixed, as a pattern. The run never sees it

    @property
    def link(self) -> str:
        return f"https://github.com/{REPOSITORIES[self.project]}/pull/{self.fix}"


# fmt: off
BUGS = {
    "liger-kl-div": Bug(
        "liger", "0.3.0", "0.3.1", 262, "liger_kl_div.py",
        "the mean divides by the number of rows, and the gradient is scaled wrongly", "^value",
    ),
    "liger-layer-norm": Bug(
        "liger", "0.5.3", "0.5.4", 582, "liger_layer_norm.py",
        "the lanes past the end of a row count in its variance", "^value",
    ),
    "liger-cross-entropy": Bug(
        "liger", "0.5.8", "0.5.9", 680, "liger_cross_entropy.py",
        "every row is scaled by the first incoming gradient", "^value.*none.*grad",
    ),
    "liger-linear-cross-entropy": Bug(
        "liger", "0.8.1", "0.8.2", 1298, "liger_linear_cross_entropy.py",
        "every row is scaled by the first incoming gradient", "^value.*none.*grad",
    ),
    "bnb-quantize": Bug(
        "bitsandbytes", "0.49.2", "0.50.2", 1996, "bnb_quantizers.py --op blockwise",
        "a strided input is read in the order of its memory", "^value.*strided",
    ),
    "bnb-dequantize-subnormal": Bug(
        "bitsandbytes", "0.49.2", "0.50.2", 1968, "bnb_quantizers.py --op through_nf4",
        "a result that should round to the least float16 becomes zero", "^value.*float16.*expected -?6e-08",
    ),
    "bnb-dequantize-shape": Bug(
        "bitsandbytes", "0.50.2", "0.51.0", 2048, "bnb_quantizers.py --op through_nf4",
        "a vector comes back as a matrix", r"^shape.*expected shape \[\d+\],",
    ),
    "mlx-sort": Bug(
        "mlx", "0.31.1", "0.31.2", 3269, "mlx --op sort --grad",
        "16-bit floats with NaN among them are not sorted", "^value.*NaN.*float16",
    ),
    "mlx-sort-gradient": Bug(
        "mlx", "0.31.2", "0.32.1", 3700, "mlx --op sort --grad",
        "the gradient is permuted as the input is, and not by the inverse", r"^value.*\.grad",
    ),
    "mlx-take": Bug(
        "mlx", "0.31.1", "0.32.1", 3647, "mlx --op index_select --grad",
        "slices of a transposed array come out transposed", "^value.*strided",
    ),
    "mlx-norm": Bug(
        "mlx", "0.31.1", "0.32.1", 3827, "mlx_linalg.py",
        "a matrix norm over negative axes reduces the wrong one", r"^(value|shape).*\((-\d, -?|\d, -)\d\)",
    ),
    "mlx-remainder": Bug(
        "mlx", "0.31.1", "0.32.1", 3976, "mlx --op remainder --grad",
        "a 16-bit result does not take the divisor's sign", "^value.*float16.*; output",
    ),
    "mlx-logsumexp": Bug(
        "mlx", "0.31.1", "0.32.1", 3708, "mlx --op logsumexp --grad",
        "the forward-mode derivative is not summed along the axis", "forward mode",
    ),
    "mlx-eigvalsh": Bug(
        "mlx", "0.31.1", "0.32.1", 3834, "mlx_eigenvalues.py",
        "it reads the other triangle of the matrix", "^value",
    ),
    "jax-heaviside": Bug(
        "jax", "0.10.1", "0.10.2", 38106, "jax_heaviside.py",
        "NaN gives the value at zero", "^value.*NaN",
    ),
    "jax-floor-divide": Bug(
        "jax", "0.10.1", "0.10.2", 38017, "jax --op floor_divide",
        "a division by zero gives NaN, and not an infinity", "^value.*expected -?inf, got nan",
    ),
    "jax-cumsum": Bug(
        "jax", "0.10.1", "0.10.2", 38039, "jax --op cumsum",
        "with dtype=bool, integers are added before they are converted", "^value.*bool",
    ),
    "fla-norm-gate": Bug(
        "fla", "0.5.2", "0.6.0", 1071, "fla_norm_gate.py",
        "the gradient of the linear layer's weight leaves out the gate", r"^value.*weight\.grad",
    ),
    "fla-l2-warp": Bug(
        "fla", "0.5.1", "0.5.2", 963, "fla_l2_warp.py",
        "the penalty's gradient ignores the incoming gradient", r"^value.*logits\.grad",
    ),
}
# fmt: on
