"""A norm in JAX with a backward pass of its own, tested against a reference in torch.

opsieve fuzz --backend examples/jax_function.py
"""

import jax
import jax.numpy as jnp
import torch

import opsieve


def norm(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def forward(x, weight):
    scale = jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6)
    return x * scale * weight, (x * scale, scale, weight)


def backward(saved, dy):
    normal, scale, weight = saved
    weighted = dy * weight
    dx = (weighted - normal * jnp.mean(weighted * normal, -1, keepdims=True)) * scale
    return dx, (dy * normal).sum(range(dy.ndim - 1))


kernel = jax.custom_vjp(lambda x, weight: forward(x, weight)[0])
kernel.defvjp(forward, backward)
opsieve.implements(norm, example=(torch.randn(4, 64), torch.randn(64)), arrays="jax", grad=True)(jax.jit(kernel))
