"""Takes a case and a backend, and gives a verdict."""
