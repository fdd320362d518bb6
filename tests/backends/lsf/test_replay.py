"""The conformance suite's own tests, through the public API, against a recording of volclava 2.2."""

import re
from pathlib import Path

import pytest

from drmaa2py.backend import parse_ranges

from ..replay import Replay

# Each test, and the command at which its jobs start.
RECORDED = {
    "test_outcomes__only_exit_0_is_done": "bsub",
    "test_outcomes__a_signal_is_named": "bsub",
    "test_outcomes__a_command_that_cannot_run_is_a_start_failure": "bsub",
    "test_control__terminate_cancels_a_waiting_job[held]": None,
    "test_arrays__each_task_has_its_own_directory_streams_and_outcome": "bsub",
    "test_arrays__run_jobs_gives_each_template_its_own_job": "bresume",
    "test_arrays__each_task_sees_its_own_index[2-9-3]": "bsub",
    "test_environment__tells_a_job_its_id_and_index": "bsub",
    "test_refusals__a_misspelt_queue_gets_a_suggestion": None,
    "test_monitoring__lists_queues": None,
    "test_monitoring__lists_machines": None,
}


class TestReplay(Replay):
    backend = "lsf"
    recording = Path(__file__).parent / "data" / "conformance.jsonl"
    changing = frozenset({"bsub", "bkill", "bstop", "bresume"})

    def variables(self, submission):
        options = dict(zip(submission.argv, submission.argv[1:], strict=False))
        array = re.search(r"\[(.*)\]", options["-J"])
        job = {
            "LSB_JOBID": re.search(r"\d+", submission.stdout)[0],
            "LSB_HOSTS": " ".join(["vm"] * int(options.get("-n", 1))),
        }
        return [job | {"LSB_JOBINDEX": str(index)} for index in (parse_ranges(array[1])[0] if array else [0])]

    @pytest.mark.parametrize("test", RECORDED)
    def test_as_recorded(self, replay, monkeypatch, test):
        monkeypatch.setenv("LSF_ENVDIR", "/nonexistent")
        words = re.findall(r"\w+", test.partition("[")[2])
        replay(test, *(int(word) if word.isdigit() else word for word in words), starts_on=RECORDED[test])
