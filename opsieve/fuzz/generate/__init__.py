"""Draws cases: shapes, layouts, values, chains and invalid calls."""
