"""Dependants and retries on OpenPBS and volclava, with the caller there and gone."""

import contextlib
import os
import re
import socket

import pytest

from drmaa2py import Retry
from drmaa2py.testing._lab import AT_GATE, FOR_EVER, Topic, outcome, sh, state

from .unattended import caller_gone, is_idle

KINDS = ("after_success", "after_failure", "after_any")
COUNTED = 'echo "$DRMAA2PY_ATTEMPT" >>"runs$DRMAA2PY_INDEX"'
# It holds 100 MB for long enough that the scheduler looks.
HOG = "perl -e '$x = 100e6; vec($held, $x, 8) = 1; sleep($ENV{DRMAA2PY_ATTEMPT} > 1 ? 6 : 99)'"
WATCHED = pytest.mark.parametrize("watched", [True, False], ids=["watched", "unwatched"])


def attempts(job):
    return [outcome(info) for info in job.get_attempts()]


def lines(lab, name):
    return (lab.folder / name).read_text().split() if lab.has(name) else []


class TestReruns(Topic):
    patience = 90

    @pytest.fixture(params=["pbs", "pbs-bare", "lsf"])
    def site(self, request, cluster):
        return cluster(request.param)

    @pytest.fixture
    def contact(self, site, monkeypatch):
        monkeypatch.setenv("DRMAA2PY_POLL_INTERVAL", "1")
        return site.contact

    def let_go(self, lab, jobs, *, watched):
        """Open the gate. Unwatched, the session stays closed until the scheduler has done all that it can."""
        job_ids = [job.job_id for job in jobs]
        with contextlib.nullcontext() if watched else caller_gone(lab):
            lab.open_gate()
            lab.until(lambda: is_idle(lab, job_ids), "the jobs to leave the queue", pause=1)
            unattended = lines(lab, "order")
        return [lab.session.get_job(job_id) for job_id in job_ids], unattended

    @WATCHED
    def test_dependants_agree_with_the_outcome(self, lab, watched):
        ends = {
            "done": (lab.run(AT_GATE), "DONE"),
            "exit": (lab.run(f"{AT_GATE}; exit 3"), "FAILED EXITED"),
            "memory": (
                lab.run(f"trap 'exit 0' INT TERM; {AT_GATE}; {HOG}", min_phys_memory="60M"),
                "FAILED MEMORY_LIMIT",
            ),
        }
        jobs = [job for job, _ in ends.values()]
        jobs += [lab.run(f"echo {name}.{k} >>order", **{k: ends[name][0]}) for name in ends for k in KINDS]
        jobs, ran = self.let_go(lab, jobs, watched=watched)
        fates = ["DONE", "FAILED DEPENDENCY", "DONE", *["FAILED DEPENDENCY", "DONE", "DONE"] * 2]
        assert lab.outcomes(*jobs) == [*(end for _, end in ends.values()), *fates]
        names = [f"{name}.{kind}" for name in ends for kind in KINDS]
        assert sorted(ran) == sorted(name for name, fate in zip(names, fates, strict=True) if fate == "DONE")

    def test_the_schedulers_word_stands_in_for_a_record_that_cannot_be_written(self, lab, site):
        if site.name == "pbs-bare":
            pytest.skip("without history PBS forgets a job at once")
        job = lab.running()
        jobs = [job, *(lab.run(f"echo {kind} >>order", **{kind: job}) for kind in KINDS[:2])]
        (record,) = lab.folder.with_name("state").rglob("*.rec")
        record.chmod(0o400)
        jobs, ran = self.let_go(lab, jobs, watched=False)
        assert (ran, lab.outcomes(*jobs)) == (["after_success"], ["DONE", "DONE", "FAILED DEPENDENCY"])

    @WATCHED
    def test_a_job_that_exits_75_goes_on_and_its_dependants_wait(self, lab, watched):
        script = f'{AT_GATE}; echo "$DRMAA2PY_ATTEMPT" >>order; [ "$DRMAA2PY_ATTEMPT" = 3 ] || exit 75'
        job = lab.run(script, retry=Retry(attempts=3))
        jobs = [job, *(lab.run(f"echo {kind} >>order", **{kind: job}) for kind in KINDS)]
        jobs, ran = self.let_go(lab, jobs, watched=watched)
        assert lab.outcomes(*jobs) == ["DONE", "DONE", "FAILED DEPENDENCY", "DONE"]
        assert attempts(jobs[0]) == ["FAILED EXITED", "FAILED EXITED", "DONE"]
        order = lines(lab, "order")
        assert (order[:3], sorted(order[3:])) == (["1", "2", "3"], ["after_any", "after_success"])
        if not watched:  # Only LSF lets a job requeue itself.
            assert ran == (order if lab.contact == "lsf" else ["1"])

    @WATCHED
    def test_time_and_memory_grow(self, lab, watched):
        late = lab.run(f"{AT_GATE}; sleep 12", time_limit=8, retry=Retry(attempts=2, time_factor=5))
        large = lab.run(f"{AT_GATE}; {HOG}", min_phys_memory="60M", retry=Retry(attempts=2, memory_factor=4))
        last = lab.run("echo last >>order", after_success=[late, large])
        (late, large, last), _ = self.let_go(lab, [late, large, last], watched=watched)
        assert lab.outcomes(late, large, last) == ["DONE"] * 3
        assert [attempts(late), attempts(large)] == [
            ["FAILED TIME_LIMIT", "DONE"],
            ["FAILED MEMORY_LIMIT", "DONE"],
        ]
        assert lines(lab, "order") == ["last"]

    @pytest.mark.slow
    def test_native_limits_that_the_scheduler_keeps_grow_for_a_later_caller(self, lab):
        lab.patience = 240
        short = {"pbs": ["-l", "walltime=20"], "lsf": ["-W", "1"]}
        small = {"pbs": ["-l", "select=1:mem=60mb"], "lsf": ["-M", "60"]}
        retry = Retry(attempts=2, time_factor=6, memory_factor=4)
        late = lab.run("sleep 65" if lab.contact == "lsf" else "sleep 30", native_options=short, retry=retry)
        large = lab.run(f"{AT_GATE}; {HOG}", native_options=small, retry=retry)
        jobs, _ = self.let_go(lab, [late, large], watched=False)
        assert lab.outcomes(*jobs) == ["DONE"] * 2
        assert [attempts(job)[0] for job in jobs] == ["FAILED TIME_LIMIT", "FAILED MEMORY_LIMIT"]

    @WATCHED
    def test_only_the_failed_task_runs_again(self, lab, watched):
        script = f'{AT_GATE}; {COUNTED}; [ "$DRMAA2PY_INDEX$DRMAA2PY_ATTEMPT" != 21 ] || exit 75'
        array = lab.session.run_bulk_jobs(sh(script, retry=Retry(attempts=2)), 1, 3)
        last = lab.run("cat runs2", after_success=array)
        jobs, _ = self.let_go(lab, [*array.jobs, last], watched=watched)
        assert lab.outputs(*jobs)[-1] == "1\n2\n"
        assert [lines(lab, f"runs{index}") for index in (1, 2, 3)] == [["1"], ["1", "2"], ["1"]]

    @WATCHED
    def test_a_cancel_from_outside_is_never_retried(self, lab, watched):
        job = lab.running(FOR_EVER, f"trap 'exit 75' INT TERM; {COUNTED}", retry=Retry(attempts=3))
        job_ids = [job.job_id, lab.run(after_success=job).job_id, lab.run(after_failure=job).job_id]
        with contextlib.nullcontext() if watched else caller_gone(lab):
            lab.shell('"$@"', "qdel" if lab.contact == "pbs" else "bkill", job_ids[0])
            lab.until(lambda: is_idle(lab, job_ids), "the jobs to leave the queue", pause=1)
        jobs = map(lab.session.get_job, job_ids)
        assert lab.outcomes(*jobs) == ["FAILED CANCELLED", "FAILED DEPENDENCY", "DONE"]
        assert lab.shell("cat runs*") == "1\n"

    def test_a_requeued_job_that_is_cancelled_has_no_status(self, lab, site):
        job = lab.running(FOR_EVER, "trap 'exit 3' INT TERM", rerunnable=True)
        if lab.contact == "pbs":
            lab.shell('qhold "$1"', job.job_id)
            site.admin(["qrerun", job.job_id])
        else:
            lab.shell('brequeue -H "$1"', job.job_id)
        lab.until(lambda: state(job) == "REQUEUED_HELD", "the requeue")
        job.terminate()
        (info,) = lab.finish(job)
        assert (outcome(info), info.exit_status, info.terminating_signal) == ("FAILED CANCELLED", None, None)

    def test_a_held_duplicate_is_removed(self, lab, site, monkeypatch):
        program = "qsub" if lab.contact == "pbs" else "bsub"
        real = f"{site.program_folders[0]}/{program}"
        twice = f'in=$(cat); for n in 1 2; do echo "$in" | {real} "$@" >id$n; done; cat id1'
        (lab.folder / program).write_text(f"#!/bin/sh\n{twice}\n")
        (lab.folder / program).chmod(0o755)
        monkeypatch.setenv("PATH", str(lab.folder), prepend=os.pathsep)
        job = lab.run(submit_as_hold=True)
        duplicate = re.search(r"\d+", (lab.folder / "id2").read_text())[0]
        lab.until(lambda: state(job) == "QUEUED_HELD" and is_idle(lab, [duplicate]), "it to go", pause=1)
        assert not is_idle(lab, [job.job_id])

    def test_a_dependant_that_lsf_starts_early_waits_again_with_the_caller_gone(self, lab, site):
        if lab.contact != "lsf":
            pytest.skip("only on LSF can a job requeue itself")
        job = lab.running(f"{AT_GATE}; echo first >>order")
        job_ids = [job.job_id, lab.run("echo last >>order", after_success=job).job_id]
        with caller_gone(lab):
            site.admin(["brun", "-m", socket.gethostname(), f"{job_ids[1]}[1]"])
            lab.until(
                lambda: "been requeued" in lab.shell('bhist -l "$1"', job_ids[1]), "the requeue", pause=1
            )
            lab.open_gate()
            lab.until(lambda: is_idle(lab, job_ids), "the jobs to leave the queue", pause=1)
            assert lines(lab, "order") == ["first", "last"]
        assert lab.outcomes(*map(lab.session.get_job, job_ids)) == ["DONE"] * 2
