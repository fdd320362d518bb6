"""`retry`: each attempt runs once and in order, and only the last one counts.

Slurm makes a requeued job wait for two minutes, so the tests are few, and no job has more than two attempts.
"""

from drmaa2py import Job, Retry
from drmaa2py.testing._lab import AT_GATE, Lab, Topic, ids, outcome

NOTE = 'echo "$DRMAA2PY_ATTEMPT" >> "attempts$DRMAA2PY_INDEX"'
ASKS_ONCE = '[ "$DRMAA2PY_ATTEMPT" != 1 ] || exit 75'


def _ran(lab: Lab, index: int | str = "") -> list[int]:
    return [int(word) for word in lab.shell(f"cat attempts{index}").split()]


def _attempts(job: Job) -> list[tuple[int | None, str, int | None]]:
    return [(info.attempt, outcome(info), info.exit_status) for info in job.get_attempts()]


class Retries(Topic):
    def test_retries__exit_75_leads_to_another_attempt_of_the_same_job(self, lab: Lab) -> None:
        job = lab.run(f'{NOTE}; echo "$DRMAA2PY_JOB_ID $DRMAA2PY_ATTEMPT"; {ASKS_ONCE}', retry=Retry(3))
        assert lab.outputs(job) == [f"{job.job_id} 2\n"]
        assert _ran(lab) == [1, 2]
        assert _attempts(job) == [(1, "FAILED EXITED", 75), (2, "DONE", 0)]
        assert lab.path(job.get_attempts()[0].output_path).read_text() == f"{job.job_id} 1\n"
        assert ids(lab.session.get_jobs()) == [job.job_id]

    def test_retries__only_the_tasks_that_ask_run_again(self, lab: Lab) -> None:
        script = f"{NOTE}; case $1 in 1) {ASKS_ONCE} ;; 2) exit 75 ;; 3) exit 3 ;; esac"
        tasks = lab.run_array(script, 4, retry=Retry(2)).jobs
        assert [info.exit_status for info in lab.finish(*tasks)] == [0, 75, 3, 0]
        assert [_ran(lab, index) for index in (1, 2, 3, 4)] == [[1, 2], [1, 2], [1], [1]]
        assert [len(task.get_attempts()) for task in tasks] == [2, 2, 1, 1]

    def test_retries__dependants_see_only_the_last_attempt(self, lab: Lab) -> None:
        lab.needs("after_success", "after_failure", "after_any")
        array = lab.run_array(f'{AT_GATE}; {NOTE}; [ "$1" = 1 ] || {ASKS_ONCE}', 2, retry=Retry(2))
        after_success = lab.run("cat attempts2", after_success=array)
        after_any = lab.run("cat attempts2", after_any=array.jobs[1])
        rescue = lab.run(": > rescued", after_failure=array)
        lab.open_gate()
        assert lab.outputs(after_success, after_any) == ["1\n2\n"] * 2
        assert lab.outcomes(rescue) == ["FAILED DEPENDENCY"]
        assert not lab.has("rescued")

    def test_retries__a_cancel_leads_to_none(self, lab: Lab) -> None:
        job = lab.running(prelude=f"{NOTE}; trap 'exit 75' TERM INT", retry=Retry(3))
        job.terminate()
        assert lab.outcomes(job) == ["FAILED CANCELLED"]
        lab.let_the_scheduler_work()
        assert (_ran(lab), len(job.get_attempts())) == ([1], 1)
