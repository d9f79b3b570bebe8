"""Finds out about one failure, by running the backend again."""
