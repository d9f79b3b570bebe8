"""The OpenCL runtime, and the `opencl` backend that is built on it."""
