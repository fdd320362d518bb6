"""`run_array`, whose indices may start at 0 and need not be evenly spaced."""

from collections.abc import Iterable

import pytest

import drmaa2py as drmaa2
from drmaa2py import PARAMETRIC_INDEX
from drmaa2py.testing._lab import AT_GATE, Lab, Topic, about_files, ids, sh
from drmaa2py.testing._topics.arrays import COUNT_PEERS


class Indices(Topic):
    @pytest.mark.parametrize(
        ("given", "indices"),
        [
            (range(3), [0, 1, 2]),
            ("0", [0]),
            ("0,3,7-8", [0, 3, 7, 8]),
            ([5_000_001, 2, 2, 0], [0, 2, 5_000_001]),
        ],
        ids=["from 0", "only 0", "text", "unsorted"],
    )
    @about_files
    def test_indices__each_task_sees_its_own(
        self, lab: Lab, given: str | Iterable[int], indices: list[int]
    ) -> None:
        template = sh('echo "$1 $DRMAA2PY_INDEX"', PARAMETRIC_INDEX, output_path=f"out{PARAMETRIC_INDEX}")
        array = lab.session.run_array(template, given)
        assert lab.outputs(*array.jobs) == [f"{index} {index}\n" for index in indices]
        assert [job.get_info().array_index for job in array.jobs] == indices
        assert all(lab.has(f"out{index}") for index in indices)
        assert ids(lab.session.get_job_array(array.job_array_id).jobs) == ids(lab.session.get_jobs())

    def test_indices__of_the_template_keep_to_their_throttle(self, lab: Lab) -> None:
        lab.needs("max_parallel")
        array = lab.session.run_array(sh(COUNT_PEERS, PARAMETRIC_INDEX, indices="0,3-4,9%2"))
        assert [job.last_info.array_index for job in array.jobs] == [0, 3, 4, 9]
        assert max(map(int, lab.outputs(*array.jobs))) <= 2

    def test_indices__a_cancel_and_an_outcome_reach_the_right_task(self, lab: Lab) -> None:
        tasks = lab.session.run_array(sh(f'{AT_GATE}; exit "$1"', PARAMETRIC_INDEX), "0,3,7").jobs
        tasks[1].terminate()
        assert lab.outcomes(tasks[1]) == ["FAILED CANCELLED"]
        lab.open_gate()
        assert [info.exit_status for info in lab.finish(tasks[0], tasks[2])] == [0, 7]

    def test_indices__a_dependant_follows_the_right_task(self, lab: Lab) -> None:
        lab.needs("after_success")
        tasks = lab.session.run_array(sh(f'{AT_GATE}; [ "$1" != 3 ]', PARAMETRIC_INDEX), "0,3,7").jobs
        dependants = [lab.run(after_success=task) for task in tasks]
        lab.open_gate()
        assert lab.outcomes(*dependants) == ["DONE", "FAILED DEPENDENCY", "DONE"]

    def test_indices__that_make_no_sense_are_refused(self, lab: Lab) -> None:
        senseless: list[str | list[int] | None] = [None, [], [-1], "3-1", "1,,2", "1%"]
        for given in senseless:
            with pytest.raises(drmaa2.InvalidArgumentException, match="indices"):
                lab.session.run_array(sh(), given)
        assert lab.session.get_jobs() == []
