"""Whole runs: what to try next, what came of it, and how to go on after a stop."""
