"""What is tested is not trusted: backends and torch run in worker processes."""
