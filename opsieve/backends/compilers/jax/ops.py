"""JAX's functions under torch's signatures."""

import jax.numpy as jnp  # noqa: F401 - for programs
