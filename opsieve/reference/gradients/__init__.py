"""Calls that go on with a backward pass, and the gradients that are right for them."""
