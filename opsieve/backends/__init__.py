"""What is tested: kernels, the array libraries they take, and the built-in backends."""
