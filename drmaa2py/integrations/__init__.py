"""Adapters for Dask, Parsl and joblib, each in the module of that name and behind its extra."""
