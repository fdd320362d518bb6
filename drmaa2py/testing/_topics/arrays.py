"""Job arrays, and batches of different commands."""

import pytest

import drmaa2py as drmaa2
from drmaa2py import PARAMETRIC_INDEX, Job
from drmaa2py.testing._contact import cancel_by_id
from drmaa2py.testing._lab import (
    AT_GATE,
    FOR_EVER,
    HEARTBEAT,
    Lab,
    Topic,
    about_files,
    ids,
    outcome,
    sh,
    state,
)

COUNT_PEERS = ': > "running.$1"; sleep 1; ls running.* | wc -l; rm "running.$1"'


def _check_at_most_two_ran_at_once(lab: Lab, jobs: list[Job]) -> None:
    peaks = [int(output) for output in lab.outputs(*jobs)]
    if lab.session.supports(drmaa2.Capability.BULK_JOBS_MAXPARALLEL):  # Otherwise the cap is ignored.
        assert max(peaks) <= 2


class Arrays(Topic):
    @pytest.mark.parametrize(
        ("begin", "end", "step"), [(1, 3, 1), (2, 9, 3), (7, 7, 1), (5_000_001, 5_000_005, 2)]
    )
    @about_files
    def test_arrays__each_task_sees_its_own_index(self, lab: Lab, begin: int, end: int, step: int) -> None:
        script = 'echo "$1 $MINE $DRMAA2PY_INDEX"'
        template = sh(script, PARAMETRIC_INDEX, job_environment={"MINE": f"<{PARAMETRIC_INDEX}>"})
        array = lab.session.run_bulk_jobs(template, begin, end, step)
        indices = list(range(begin, end + 1, step))
        assert lab.outputs(*array.jobs) == [f"{index} <{index}> {index}\n" for index in indices]
        assert [job.get_info().array_index for job in array.jobs] == indices
        assert len(set(ids(array.jobs))) == len(indices)
        assert (array.session_name, array.job_template) == (lab.session.session_name, template)
        found = lab.session.get_job_array(array.job_array_id)
        assert ids(found.jobs) == ids(lab.session.get_jobs()) == ids(array.jobs)

    @about_files
    def test_arrays__each_task_has_its_own_directory_streams_and_outcome(self, lab: Lab) -> None:
        for index in (1, 2):
            (lab.folder / f"d{index}").mkdir()
            (lab.folder / f"d{index}" / f"in{index}").write_text(f"input {index}")
        array = lab.run_array(
            'cat; exit "$(($1 - 1))"',
            3,
            working_directory=f"{lab.folder}/d{PARAMETRIC_INDEX}",
            input_path=f"in{PARAMETRIC_INDEX}",
            output_path=f"{lab.folder}/out{PARAMETRIC_INDEX}",
        )
        assert lab.outcomes(*array.jobs) == ["DONE", "FAILED EXITED", "FAILED START_FAILURE"]
        assert [(lab.folder / f"out{index}").read_text() for index in (1, 2)] == ["input 1", "input 2"]

    def test_arrays__max_parallel_caps_the_tasks_that_run_at_once(self, lab: Lab) -> None:
        array = lab.session.run_bulk_jobs(sh(COUNT_PEERS, PARAMETRIC_INDEX), 1, 4, 1, max_parallel=2)
        _check_at_most_two_ran_at_once(lab, array.jobs)

    def test_arrays__are_held_and_released_whole(self, lab: Lab) -> None:
        lab.needs("hold", "release")
        first = lab.run(AT_GATE)
        held_later = lab.run_array(": > ran", 2, after_any=first)
        held_at_once = lab.run_array(": > ran", 2, submit_as_hold=True)
        held_later.hold()
        lab.open_gate()
        lab.finish(first)
        lab.let_the_scheduler_work()
        tasks = [*held_later.jobs, *held_at_once.jobs]
        assert not lab.has("ran")
        assert [state(task) for task in tasks] == ["QUEUED_HELD"] * 4
        held_later.release()
        held_at_once.release()
        assert lab.outcomes(*tasks) == ["DONE"] * 4

    def test_arrays__one_task_is_released_alone(self, lab: Lab) -> None:
        lab.needs("release")
        first, second, third = lab.run_array(': > "ran$1"', 3, submit_as_hold=True).jobs
        try:
            second.release()
        except drmaa2.UnsupportedOperationException as error:
            pytest.skip(str(error))
        assert lab.outcomes(second) == ["DONE"]
        assert [state(first), state(third)] == ["QUEUED_HELD"] * 2
        assert [lab.has(f"ran{index}") for index in (1, 2, 3)] == [False, True, False]

    def test_arrays__one_task_is_terminated_alone(self, lab: Lab) -> None:
        tasks = lab.run_array(AT_GATE, 3).jobs
        tasks[1].terminate()
        assert lab.outcomes(tasks[1]) == ["FAILED CANCELLED"]
        lab.open_gate()
        assert lab.outcomes(*tasks) == ["DONE", "FAILED CANCELLED", "DONE"]

    @pytest.mark.parametrize("indices", ["1-3", "0,3,7"])
    def test_arrays__a_task_has_the_id_that_the_schedulers_commands_take(
        self, lab: Lab, indices: str
    ) -> None:
        tasks = lab.session.run_array(sh(f': > "begun$1"; {AT_GATE}', PARAMETRIC_INDEX), indices).jobs
        begun = lab.until(
            lambda: [task for task in tasks if lab.has(f"begun{task.last_info.array_index}")],
            "a task to begin",
        )
        cancel_by_id(lab.contact, begun[0].job_id)
        assert lab.session.wait_any_terminated(tasks, lab.patience).job_id == begun[0].job_id
        lab.open_gate()
        assert [each == "DONE" for each in lab.outcomes(*tasks)] == [task != begun[0] for task in tasks]

    def test_arrays__of_calls_of_run_job_soon_do_not_show_in_their_jobs(self, lab: Lab) -> None:
        script = 'echo "$1 $DRMAA2PY_JOB_ID"; env | cut -d = -f 1 | grep -v "[0-9][0-9]$" | sort >&2'
        # Without `setup`, a job that goes alone may start with no job script, and so may any call on a busy machine.
        alone = lab.run(script, "alone", setup=":")
        futures = [lab.session.run_job_soon(sh(script, number, setup=":")) for number in range(3)]
        jobs = [future.result(lab.patience) for future in futures]
        assert lab.outputs(alone, *jobs)[1:] == [f"{n} {job.job_id}\n" for n, job in enumerate(jobs)]
        assert [job.get_info().array_index for job in jobs] == [None] * 3
        for job in jobs:
            assert job.read_error().splitlines() == alone.read_error().splitlines()

    def test_arrays__are_suspended_resumed_and_terminated_whole(self, lab: Lab) -> None:
        lab.needs("suspend", "resume")
        lab.needs_machines(slots=2)
        array = lab.run_array(f': > heartbeat; : > "begun$1"; {HEARTBEAT}', 2)
        lab.until(lambda: lab.has("begun1") and lab.has("begun2"), "both tasks to begin")
        lab.until(lambda: {state(task) for task in array.jobs} == {"RUNNING"}, "both tasks to be RUNNING")
        array.suspend()
        assert [state(task) for task in array.jobs] == ["SUSPENDED"] * 2
        lab.until(lab.heartbeat_has_stopped, "both tasks to stop")
        array.resume()
        assert [state(task) for task in array.jobs] == ["RUNNING"] * 2
        lab.until(lambda: not lab.heartbeat_has_stopped(), "the tasks to go on")
        array.terminate()
        assert lab.outcomes(*array.jobs) == ["FAILED CANCELLED"] * 2

    def test_arrays__reap_skips_unfinished_tasks(self, lab: Lab) -> None:
        # Whichever task starts first ends, so a single slot will do.
        array = lab.run_array(f"mkdir first 2>/dev/null && exit; {FOR_EVER}", 3)
        ended = lab.session.wait_any_terminated(array.jobs, lab.patience)
        rest = [task for task in array.jobs if task.job_id != ended.job_id]
        array.reap()
        assert ids(array.jobs) == ids(lab.session.get_jobs()) == ids(rest)
        array.terminate()
        assert lab.outcomes(*rest) == ["FAILED CANCELLED"] * 2

    @about_files
    def test_arrays__bad_ranges_and_unknown_ids_are_refused(self, lab: Lab) -> None:
        for begin, end, step in [(0, 3, 1), (3, 2, 1), (1, 3, 0), (1, 3, -1)]:
            with pytest.raises(drmaa2.InvalidArgumentException):
                lab.session.run_bulk_jobs(sh(), begin, end, step)
        with pytest.raises(drmaa2.InvalidArgumentException):
            lab.session.get_job_array("no-such-array")
        assert lab.session.get_jobs() == []

    @about_files
    def test_arrays__run_jobs_gives_each_template_its_own_job(self, lab: Lab) -> None:
        templates = [
            sh("echo one", job_name="one"),
            sh('echo "$WORD"; exit 2', job_environment={"WORD": "two"}),
            sh("echo three", output_path="three"),
            sh("echo four", time_limit="2m"),
        ]
        jobs = lab.session.run_jobs(templates)
        infos = lab.finish(*jobs)
        assert [outcome(info) for info in infos] == ["DONE", "FAILED EXITED", "DONE", "DONE"]
        assert [job.read_output() for job in jobs] == ["one\n", "two\n", "three\n", "four\n"]
        assert [job.job_template for job in jobs] == templates
        assert infos[0].job_name == "one"
        assert lab.has("three")
        assert lab.session.run_jobs([]) == []

    def test_arrays__run_jobs_keeps_to_max_parallel(self, lab: Lab) -> None:
        jobs = lab.session.run_jobs([sh(COUNT_PEERS, number) for number in range(4)], max_parallel=2)
        _check_at_most_two_ran_at_once(lab, jobs)
