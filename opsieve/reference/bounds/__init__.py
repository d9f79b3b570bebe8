"""The accuracy rules: interval arithmetic, and the bounds that references are composed from."""
