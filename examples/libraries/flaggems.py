"""FlagGems 5.0.2, which replaces ATen's ops with Triton kernels. They need no GPU.

pip install --no-deps flag-gems sqlalchemy pyyaml
opsieve fuzz --backend examples/libraries/flaggems.py --size small
"""

import functools
import importlib
import os
from contextlib import ExitStack

import torch
import triton
import triton.language as tl
from torch.utils._python_dispatch import TorchDispatchMode

import opsieve

os.environ["GEMS_VENDOR"] = "nvidia"
triton.runtime.driver.active.get_current_target()  # FlagGems counts the GPUs before it defines a kernel
gems = importlib.import_module("flag_gems")

# FlagGems keeps the config that it timed best, on disk too. Without its two caches, the cases take each in turn.
launchers = importlib.import_module("flag_gems.utils.libentry")
launchers.LibTuner.run = triton.runtime.Autotuner.run
launchers.LibEntry.run = lambda entry, *args, **kwargs: entry.fn.run(*args, **kwargs)

# Triton 3.9 has no block pointers. This is how FlagGems writes its elementwise kernels for devices without them.
importlib.import_module("flag_gems.utils.codegen_config_utils").get_codegen_config().prefer_block_pointer = False


@functools.wraps(tl.load)
def load(pointer, mask=None, other=None, **kwargs):
    """FlagGems takes masked lanes for zeros. Triton calls them undefined, but clears them on NVIDIA's GPUs."""
    return load.__wrapped__(pointer, mask, 0 if other is None and mask is not None else other, **kwargs)


tl.load = load

KERNELS = {f"aten::{name}": function for name, function, *_ in gems._FULL_CONFIG}


class Gems(TorchDispatchMode):
    """Does for tensors on any device what `flag_gems.use_gems()` does for those on CUDA."""

    def __init__(self):
        super().__init__()
        self.modes, self.used = torch.overrides._get_current_function_mode_stack(), False

    def __torch_dispatch__(self, op, types, args, kwargs):
        if op.name() not in KERNELS:
            return op(*args, **kwargs)
        self.used = True
        with ExitStack() as stack:
            for mode in self.modes:  # torch has left them by now, and one of them imitates CUDA
                stack.enter_context(mode)
            return KERNELS[op.name()](*args, **kwargs)


def in_torch(name):
    """The function whose signature opsieve's op has."""
    if name == "index":
        return lambda input, indices: input[tuple(slice(None) if index is None else index for index in indices)]
    if name.startswith("native_"):
        return lambda *args: tuple(x for x in getattr(torch.ops.aten, name)(*args) if x is not None)
    homes = torch.nn.functional, torch, torch.Tensor, torch.linalg, torch.ops.aten
    return next(getattr(home, each) for home in homes for each in (name, f"_{name}") if hasattr(home, each))


def through_aten(name):
    function = in_torch(name)

    def kernel(*args, **kwargs):
        with Gems() as mode:
            result = function(*args, **kwargs)
        if not mode.used:
            raise opsieve.Unsupported("FlagGems leaves this overload to torch")
        return result

    return kernel


implements = functools.partial(opsieve.implements, arrays="torch", mixed_dtypes=False, empty=False, finite=True)
FLOATS = {"dtypes": ["float32", "float16", "bfloat16"], "subnormals": False}
NUMBERS = FLOATS | {"dtypes": [*FLOATS["dtypes"], "int32", "int64"]}

for names, declared in {
    "sum prod amax max min argmax argmin all any cumsum cummax cummin sort topk nonzero": NUMBERS,
    "gather scatter index index_put index_add index_select masked_fill masked_scatter where": NUMBERS,
    "cat stack flip roll repeat tril triu slice_scatter select_scatter": NUMBERS,
    "div floor_divide remainder pow clamp round arange add sub addcmul maximum atan2 ceil": NUMBERS,
    "eq lt logical_and logical_not sqrt sigmoid log1p_ full full_like fill scatter_add_": NUMBERS,
    "addcdiv hardsigmoid selu silu tanh expm1 gelu_backward": FLOATS,
    "mean var std vector_norm softmax log_softmax softmax_backward_data log_softmax_backward_data": FLOATS,
    "layer_norm native_layer_norm_backward group_norm native_group_norm_backward batch_norm": FLOATS,
    "nll_loss mse_loss embedding embedding_dense_backward interpolate": FLOATS,
    "avg_pool2d avg_pool2d_backward max_pool2d mm bmm addmm glu softplus lerp logaddexp elu gelu": FLOATS,
}.items():
    for name in names.split():
        implements(name, **declared)(through_aten(name))

# torch takes these apart before a dispatch mode sees them, so they are called by their names in FlagGems.
for name in "conv1d", "conv2d":
    implements(name, grad=True, **FLOATS)(getattr(gems, name))
implements("conv3d", **FLOATS)(gems.conv3d)
implements("pad", **NUMBERS)(gems.pad)
implements("one_hot")(gems.one_hot)
implements("bincount")(gems.bincount)
implements("rms_norm", grad=True, present=["weight", "eps"], **FLOATS)(gems.rms_norm)
implements("cross_entropy", grad=["input"], **FLOATS)(gems.cross_entropy_loss)


@implements("repeat_interleave", **NUMBERS)
def repeat_interleave(input, repeats, dim=None):
    function = gems.repeat_interleave_self_tensor if torch.is_tensor(repeats) else gems.repeat_interleave_self_int
    return function(input, repeats, dim)


@implements("instance_norm", grad=True, **FLOATS)
def instance_norm(input, running_mean=None, running_var=None, weight=None, bias=None, use_input_stats=True, eps=1e-5):
    running = [x if x is None else x.clone() for x in (running_mean, running_var)]
    return gems.instance_norm(input, weight, bias, *running, use_input_stats, eps=eps)
