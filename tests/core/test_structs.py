import functools
import json
import pickle
import subprocess
import sys
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

import drmaa2py as drmaa2
from drmaa2py import InvalidArgumentException, JobInfo, JobTemplate


@pytest.mark.parametrize(
    ("given", "kib"),
    [
        (7, 7),
        ("4G", 4 << 20),
        ("512 MiB", 512 << 10),
        ("1.5gb", 1536 << 10),
        ("1b", 1),
        ("2T", 2 << 30),
    ],
)
def test_memory(given, kib):
    assert JobTemplate(min_phys_memory=given).min_phys_memory == kib


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        (90, 90),
        (0.5, 0.5),
        ("90m", 5400),
        ("1h 30m", 5400),
        ("1:30:00", 5400),
        ("2-00:00:00", 172800),
        ("2 days", 172800),
    ],
)
def test_durations(given, seconds):
    assert JobTemplate(time_limit=given).time_limit == timedelta(seconds=seconds)


def test_a_naive_time_is_local():
    program = (
        "import drmaa2py; print(drmaa2py.JobTemplate(start_time='2030-01-31T18:00').start_time.timestamp())"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], env={"TZ": "EAST-9"})
    assert float(printed) == datetime(2030, 1, 31, 9, tzinfo=timezone.utc).timestamp()


def test_iso_text_with_a_zone():
    assert JobTemplate(start_time="2030-01-31T18:00Z").start_time == datetime(
        2030, 1, 31, 18, tzinfo=timezone.utc
    )


def test_paths_and_numbers_become_text():
    template = JobTemplate(remote_command=Path("/bin/x"), args=[1, 2.5, Path("a b"), b"\xff"])
    assert (template.remote_command, template.args) == ("/bin/x", ["1", "2.5", "a b", "\udcff"])


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"min_phys_memory": "4 gigs"}, "min_phys_memory: cannot read '4 gigs'"),
        ({"time_limit": "1:30"}, "'1h30m' for hours and minutes, or '1m30s'"),
        ({"time_limit": 0}, "time_limit: must be longer"),
        ({"time_limit": float("nan")}, "time_limit"),
        ({"time_limit": 1e30}, "time_limit"),
        ({"time_limit": 5, "resource_limits": {drmaa2.WALLCLOCK_TIME: 5}}, "not both"),
        ({"args": "a b"}, "args: expected a list"),
        ({"args": ["a\0"]}, "args: .* NUL"),
        ({"args": [None]}, "args: expected text"),
        ({"job_environment": {"A=B": "c"}}, "job_environment: 'A=B'"),
        ({"job_environment": {"A": "\0"}}, "job_environment: A: .* NUL"),
        ({"min_slots": 0}, "min_slots: must be at least 1"),
        ({"min_slots": True}, "min_slots: expected a whole number"),
        ({"min_slots": 4, "max_slots": 2}, "max_slots"),
        ({"join_files": "no"}, "join_files: expected True or False"),
        ({"job_name": 3}, "job_name: expected text"),
        ({"job_name": ""}, "job_name: must not be empty"),
        ({"queue_name": "a\nb"}, "queue_name"),
        ({"machine_arch": "x46"}, "machine_arch: .* did you mean"),
        ({"resource_limits": {"OPEN_FILE": 3}}, "did you mean 'OPEN_FILES'"),
        ({"start_time": "tomorrow"}, "start_time: cannot read"),
        ({"start_time": "2030-02-01", "deadline_time": "2030-01-01"}, "deadline_time"),
        ({"native_options": {"slurm": "--qos=high"}}, "native_options: slurm: expected a list"),
        ({"after_success": [None]}, "after_success"),
        ({"min_slot": 2}, "did you mean 'min_slots'"),
    ],
)
def test_bad_input_names_its_field(fields, words):
    with pytest.raises(InvalidArgumentException, match=words):
        JobTemplate.from_dict(fields)


EXAMPLES = [
    JobTemplate(
        remote_command="x",
        args=["\udcff", ""],
        time_limit="1h",
        start_time="2030-01-01T00:00+02:00",
        machine_os="linux",
        resource_limits={drmaa2.STACK_SIZE: "8M"},
        container=drmaa2.Container(image="a.sif", binds={"/a": "/b"}),
    ),
    JobInfo(job_state="DONE", cpu_time=1.5, allocated_machines=[drmaa2.SlotInfo(machine_name="n1", slots=2)]),
    drmaa2.Machine(name="n1", gpus=[drmaa2.Gpu(type="a100")], machine_os_version=drmaa2.Version(major="6")),
    drmaa2.Queue(name="q", max_wallclock_time="2h"),
    drmaa2.ReservationTemplate(start_time=drmaa2.NOW, duration="1h"),
    drmaa2.ReservationInfo(reservation_id="r", users_acl=["me"]),
    drmaa2.Notification(event=drmaa2.Event.NEW_STATE, job_id="1"),
]


@pytest.mark.parametrize("struct", EXAMPLES, ids=lambda struct: type(struct).__name__)
def test_structs_are_values(struct):
    copy = type(struct).from_dict(json.loads(json.dumps(struct.to_dict())))
    assert copy == struct == struct.replace() == pickle.loads(pickle.dumps(struct))
    assert hash(copy) == hash(struct)
    with pytest.raises(AttributeError):
        setattr(struct, next(iter(struct.to_dict())), None)


def test_a_new_template_is_unset_and_prints_what_is_set():
    assert set(JobTemplate().to_dict().values()) == {None}
    assert repr(JobTemplate(gpus=1).replace(min_slots=2, gpus=None)) == "JobTemplate(min_slots=2)"


def test_additions_are_listed():
    assert drmaa2.job_info_impl_spec == [
        *("termination_reason", "warned", "max_memory", "expected_start_time"),
        *("array_index", "output_path", "error_path"),
        *("attempt", "native_id", "granted_memory", "granted_time"),
    ]
    # The standard's own fields, as counted in its tables.
    for struct, standard, extras in [
        (JobTemplate, 30, drmaa2.job_template_impl_spec),
        (drmaa2.QueueInfo, 1, drmaa2.queue_info_impl_spec),
        (drmaa2.MachineInfo, 11, drmaa2.machine_info_impl_spec),
    ]:
        assert list(struct().to_dict())[standard:] == extras


def test_a_field_is_described_by_its_docstring():
    assert drmaa2.describe_attribute(JobTemplate(), "gpus") == "GPUs on each machine."
    assert drmaa2.describe_attribute(JobInfo, "finish_time") == "When it ended."
    with pytest.raises(InvalidArgumentException, match="did you mean 'gpus'"):
        drmaa2.describe_attribute(JobTemplate, "gpu")


def test_exceptions_are_also_the_fitting_builtins():
    kinds = [getattr(drmaa2, name) for name in drmaa2.__all__ if name.endswith("Exception")]
    assert len(kinds) == 13
    assert all(issubclass(kind, drmaa2.Drmaa2Exception) for kind in kinds)
    assert all(str(pickle.loads(pickle.dumps(kind("words")))) == "words" for kind in kinds)
    assert issubclass(drmaa2.TimeoutException, TimeoutError)
    assert issubclass(InvalidArgumentException, ValueError)


def test_what_is_no_field_does_not_count():
    class Mine(JobTemplate):
        @functools.cached_property
        def label(self):
            return "mine"

    used, new = Mine(remote_command="true"), Mine(remote_command="true")
    assert used.label
    assert (used, hash(used), used.replace()) == (new, hash(new), new)


def test_a_pickle_may_hold_the_unset_fields():
    """As those of release 0.1.0 do."""
    template = JobTemplate.__new__(JobTemplate)
    template.__setstate__({"remote_command": "true", "nodes": None})
    assert template == JobTemplate(remote_command="true")
