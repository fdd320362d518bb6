"""Train a model at each learning rate, twenty at once and through time limits, and collect the losses later.

python examples/parameter_sweep.py $(seq 0.01 0.01 0.4) 3    # submits what is new, and exits
python examples/parameter_sweep.py                           # prints the results
"""

import os
import sys
import time

from drmaa2py import JobTemplate, Retry
from drmaa2py.futures import Continue, JobExecutor, warned


def train(rate, step=0, weight=0.0):
    while step < 50:
        if warned():
            raise Continue(rate, step, weight)
        time.sleep(0.1)  # stands for the real work
        step, weight = step + 1, weight + rate * (1 - weight)
        if abs(weight) > 100:
            raise ValueError(f"diverged in step {step}")
    return (1 - weight) ** 2


template = JobTemplate(time_limit="1m", warning_time="57s", retry=Retry(attempts=20))
executor = JobExecutor(template, session_name="sweep", max_workers=20, python=os.getenv("SWEEP_PYTHON"))
if rates := sys.argv[1:]:
    executor.submit_many(train, map(float, rates), keys=rates)
else:
    for rate, future in executor.futures().items():
        print(rate, future.exception() or future.result())
