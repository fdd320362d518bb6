"""Jobs on Slurm that run while no caller has their session open."""

import contextlib
import os
import time
from pathlib import Path

import drmaa2py

from .support import PATIENCE, run, until

_WAITING_TO_RESTART = ("PENDING", "BeginTime")


class Unwatched:
    """One session, and the jobs whose working directory is the test's."""

    def __init__(self, **settings):
        self._settings = drmaa2py.Settings(poll_interval=1, **settings)
        self._next_look = 0

    def session(self):
        return drmaa2py.create_job_session("night", "slurm", exist_ok=True, settings=self._settings)

    def rows(self, *options):
        """The id, state, reason, submission time and name of each job that the controller knows."""
        layout = "--Format=JobArrayID:|,State:|,Reason:|,SubmitTime:|,Name:|,WorkDir:"
        listed = run(
            "/usr/bin/env", "SLURM_TIME_FORMAT=%s", "squeue", "--me", "--all", "--noheader", *options, layout
        )
        rows = [line.strip().split("|") for line in listed.splitlines()]
        return [row[:-1] for row in rows if row[-1] == os.getcwd()]

    def until(self, condition, what):
        """Meanwhile it spares requeued jobs most of the two minutes that Slurm makes them wait."""

        def look():
            if time.monotonic() < self._next_look:
                return False
            self._next_look = time.monotonic() + 0.5
            for job_id, *state, submitted, _ in self.rows():
                if tuple(state) == _WAITING_TO_RESTART and time.time() - int(submitted) > 3:
                    with contextlib.suppress(Exception):  # it may have been cancelled since
                        run("scontrol", "update", f"JobId={job_id}", "StartTime=now")
            return condition()

        return until(look, what)

    def until_idle(self):
        self.until(lambda: not self.rows(), "all jobs to end")

    def until_forgotten(self):
        self.until(lambda: not self.rows("--states=all"), "the controller to forget all jobs")

    def outcomes(self, *keys):
        """Such as "FAILED MEMORY_LIMIT 2", with the attempt, as a caller then finds these jobs, or all."""
        with self.session() as session:
            jobs = [session.find_job(key) for key in keys] or session.get_jobs()
            infos = [job.wait_terminated(PATIENCE) for job in jobs]
        return [f"{i.job_state.name} {i.termination_reason.name} {i.attempt}" for i in infos]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(Exception):  # a private cluster may have stopped
            run("scancel", *(row[0].partition("_")[0] for row in self.rows()))


def lines(name):
    return Path(name).read_text().splitlines() if Path(name).exists() else []
