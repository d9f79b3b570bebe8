import jax
import jax.numpy as jnp
import torch

import opsieve


def step(x, at_zero):
    """As in NumPy. torch's own gives 0 for NaN."""
    return torch.where(x.isnan(), x, torch.where(x == 0, at_zero, (x > 0).to(x.dtype)))


opsieve.implements(step, example=(torch.randn(4, 8), torch.randn(4, 8)), arrays="jax")(jax.jit(jnp.heaviside))
