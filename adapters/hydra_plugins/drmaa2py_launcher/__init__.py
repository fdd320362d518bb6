"""Hydra's launcher `drmaa2py`. Every Hydra program imports the modules here whose names have no underscore."""
