"""The reference for a case of several calls."""
