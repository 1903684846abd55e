"""Doing rows on a Dask cluster."""
