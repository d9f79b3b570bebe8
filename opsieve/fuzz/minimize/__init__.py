"""Makes a failing case as simple as it can be. It takes a predicate, and knows nothing about execution."""
