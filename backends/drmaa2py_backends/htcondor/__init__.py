"""HTCondor, from version 10."""

from drmaa2py_backends.htcondor.backend import HTCondorBackend

__all__ = ["HTCondorBackend"]
