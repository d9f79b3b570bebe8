"""Runs cases on a backend: in this process, in forked ones, or on a Dask cluster."""
