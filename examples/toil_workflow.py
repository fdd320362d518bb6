"""A Toil workflow of one job, on whichever scheduler is found. It needs the extra `toil`."""

from toil.common import Toil
from toil.job import Job


def square(n):
    return n * n


if __name__ == "__main__":
    options = Job.Runner.getDefaultOptions("jobstore")
    options.batchSystem = "drmaa2py"
    with Toil(options) as toil:
        print(toil.start(Job.wrapFn(square, 7, memory="200M", disk="1M")))
