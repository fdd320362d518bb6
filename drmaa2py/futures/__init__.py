"""Run Python callables as jobs, through the interface of `concurrent.futures`."""

from drmaa2py.futures._call import Continue, warned
from drmaa2py.futures._executor import JobExecutor
from drmaa2py.futures._future import JobFailedError

__all__ = ["Continue", "JobExecutor", "JobFailedError", "warned"]
