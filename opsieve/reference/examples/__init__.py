"""An op from a torch function and an example: which other calls are valid, and how both sides are called."""
