"""The conformance suite's own tests, through the public API, against recordings of OpenPBS 23.06.06.

To renew one, run those tests live as drmaa2test with `--record FILE`, and then:

    python -m tests.backends.pbs.test_replay FILE tests/backends/pbs/data/history-on.jsonl
"""

import json
import re
import sys
from pathlib import Path

import pytest

from drmaa2py.backend import parse_ranges

from .. import replay as machinery

CHANGING = frozenset({"qsub", "qdel", "qalter", "qhold", "qrls", "qsig"})
# Each test, and the command at which its jobs start.
RECORDED = {
    "test_outcomes__only_exit_0_is_done": "qsub",
    "test_outcomes__a_signal_is_named": "qsub",
    "test_outcomes__a_command_that_cannot_run_is_a_start_failure": "qsub",
    "test_control__terminate_cancels_a_waiting_job[held]": None,
    "test_arrays__each_task_has_its_own_directory_streams_and_outcome": "qsub",
    "test_arrays__run_jobs_gives_each_template_its_own_job": "qsub",
    "test_environment__tells_a_job_its_id_and_index": "qsub",
    "test_refusals__a_misspelt_queue_gets_a_suggestion": None,
    "test_refusals__an_impossible_request_never_pends[gpus]": None,
    "test_monitoring__lists_queues": None,
    "test_monitoring__lists_machines": None,
}
_UNREAD = re.compile(
    r"^    (Variable_List|Submit_arguments|argument_list|executable|\w+_Path) = .*\n", re.MULTILINE
)


def _without_script(argv):
    """A recording stays good when the core changes the script, or the place of its files."""
    options = argv[: argv.index("--")] if "--" in argv else argv
    return [re.sub("^localhost:/.*", "localhost:MESSAGES", word) for word in options]


class _Host(machinery.RecordedHost):
    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.user = "drmaa2test"

    def run(self, argv, **options):
        return super().run(_without_script(argv), **{**options, "stdin": argv[-1] if "--" in argv else None})


class TestWithHistory(machinery.Replay):
    backend = "pbs"
    recording = Path(__file__).parent / "data" / "history-on.jsonl"
    changing = CHANGING

    def variables(self, submission):
        job_id, argv = submission.stdout.strip(), submission.argv
        if "-J" not in argv:
            return [{"PBS_JOBID": job_id}]
        return [
            {"PBS_JOBID": job_id.replace("[]", f"[{i}]"), "PBS_ARRAY_ID": job_id, "PBS_ARRAY_INDEX": str(i)}
            for i in parse_ranges(argv[argv.index("-J") + 1])[0]
        ]

    @pytest.mark.parametrize("test", RECORDED)
    def test_as_recorded(self, replay, monkeypatch, test):
        monkeypatch.setattr(machinery, "RecordedHost", _Host)
        replay(test, *re.findall(r"\[(.*)\]", test), starts_on=RECORDED[test])


class TestWithoutHistory(TestWithHistory):
    recording = Path(__file__).parent / "data" / "history-off.jsonl"


if __name__ == "__main__":
    source, destination = map(Path, sys.argv[1:])
    recorded = [
        {**record, "argv": _without_script(record["argv"]), "stdout": _UNREAD.sub("", record["stdout"])}
        for record in map(json.loads, source.read_bytes().splitlines())
    ]
    # A process asks once which server this is, and each test is replayed as if it were the first.
    first = {
        tuple(r["argv"]): r for r in recorded if r["argv"][:2] in (["qstat", "--version"], ["qstat", "-B"])
    }
    records = [{**record, "test": test} for test in RECORDED for record in first.values()]
    records += [record for record in recorded if record["test"] in RECORDED]
    destination.write_text("".join(f"{line}\n" for line in machinery.condense(records, CHANGING)))
