"""Values, paths and keys as people type them: each is read rightly, or refused."""

import itertools
import json
import os
from datetime import date, datetime, timedelta
from pathlib import Path

import pytest

import drmaa2py as drmaa2
from drmaa2py import InvalidArgumentException, JobTemplate, Retry, Settings, tools
from drmaa2py._site.documents import MOST_BYTES


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("home", "scratch"):
        (tmp_path / name).mkdir()
        monkeypatch.setenv(name.upper(), str(tmp_path / name))
    monkeypatch.setenv("DRMAA2PY_CONTACT", "local")
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def read(text, name="job.toml"):
    Path(name).write_text(text)
    return tools.read_template(name)


@pytest.mark.parametrize(
    ("typed", "hours"),
    {
        "2-00:00": 48,
        "2-12": 60,
        "1-0:30": 24.5,
        "1:02:30:00": 26.5,
        "1w": 168,
        "1h30": 1.5,
        "1d12": 36,
        "1 hour, 30 minutes": 1.5,
        "1 hour and 30 min": 1.5,
    }.items(),
)
def test_durations(typed, hours):
    assert JobTemplate(time_limit=typed).time_limit == timedelta(hours=hours)


@pytest.mark.parametrize("typed", ["1,5h", "1h300", "30s5", "1h 2 3", "h", "", "2-", "-2h", "1 month"])
def test_other_durations_are_refused(typed):
    with pytest.raises(InvalidArgumentException, match="time_limit: cannot read"):
        JobTemplate(time_limit=typed)


@pytest.mark.parametrize("typed", ["2030-01-31", "2030/1/31 0:00", "20300131T0000", date(2030, 1, 31)])
def test_dates(typed):
    assert JobTemplate(start_time=typed).start_time == datetime(2030, 1, 31).astimezone()


@pytest.mark.parametrize("hours", [-3, 3])
def test_a_time_of_day_is_the_next_one(hours):
    wanted = (datetime.now() + timedelta(hours=hours % 24)).replace(second=0, microsecond=0)
    assert JobTemplate(start_time=f"{wanted:%H:%M}").start_time == wanted.astimezone()


@pytest.mark.parametrize("typed", ["2300", "2030-01", "12011015", "203001311800", "01/02/2030", "25:00"])
def test_what_may_be_no_date_is_refused(typed):
    with pytest.raises(InvalidArgumentException, match="start_time: cannot read"):
        JobTemplate(start_time=typed)


@pytest.mark.parametrize(
    "field", ["min_phys_memory", "memory_per_slot", "disk", "time_limit", "warning_time"]
)
def test_only_numbers_in_python_and_json_need_no_unit(field):
    assert read(json.dumps({field: 4000}), "job.json") == JobTemplate(**{field: 4000})
    for call in (
        lambda: JobTemplate(**{field: "4000"}),
        lambda: read(f"{field} = 4000"),
        lambda: read(f"{field} = 1.5"),
        lambda: read(json.dumps({field: "4000"}), "job.json"),
    ):
        with pytest.raises(InvalidArgumentException, match=f"{field}: add a unit"):
            call()


def test_limits_keep_the_standards_text_except_in_toml():
    template = JobTemplate(resource_limits={"DATA_SIZE": "4000", "CPU_TIME": "60", "OPEN_FILES": "9"})
    assert read(json.dumps(template.to_dict()), "job.json") == template
    assert read("resource_limits = { DATA_SIZE = '4000K', CPU_TIME = '1m', OPEN_FILES = 9 }") == template
    with pytest.raises(InvalidArgumentException, match="CPU_TIME: add a unit, as in '60m'"):
        read("resource_limits = { CPU_TIME = 60 }")


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ("time_limit = 01:30:00", {"time_limit": 5400}),
        ("start_time = 2030-01-31", {"start_time": datetime(2030, 1, 31)}),
        ("start_time = 2030-01-31 18:00:00", {"start_time": datetime(2030, 1, 31, 18)}),
        ("accounting_id = 12345", {"accounting_id": "12345"}),
        ("after_success = [7, 8.10]", {"after_success": ["7", "8.10"]}),
        ("job_environment = { PYTHON = 3.10 }", {"job_environment": {"PYTHON": "3.10"}}),
        ("args = [2030-01-31, 1e3, '$HOME', '~']", {"args": ["2030-01-31", "1e3", "$HOME", "~"]}),
        ("indices = [0, 3, 4]", {"indices": "0,3,4"}),
        (
            "[retry]\nattempts = 3\non = ['memory_limit']\nmemory_factor = 1.5\nmax_memory = '8G'",
            {"retry": Retry(3, on="MEMORY_LIMIT", memory_factor=1.5, max_memory="8G")},
        ),
    ],
)
def test_unquoted_values(line, fields):
    assert read(line) == JobTemplate(**fields)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("cpus = 4", "did you mean 'min_slots'"),
        ("walltime = '1h'", "did you mean 'time_limit'"),
        ("partition = 'a'", "did you mean 'queue_name'"),
        ("mem-per-cpu = '1G'", "did you mean 'memory_per_slot'"),
        ("time_limit = 24:00:00", "needs quotes"),
        ("start_time = 2300", "start_time: expected a datetime"),
        ("retry = { attempt = 2 }", "retry: unknown key 'attempt'; did you mean 'attempts'"),
        ("retry = { on_exit = 3 }", "retry: it needs the key 'attempts'"),
        ("retry = { attempts = 2, max_time = 60 }", "retry: max_time: add a unit"),
        ("output_path = '${OUT:-x}'", "output_path: no shell reads"),
        ("output_path = '~ann/x'", "output_path: write out the home folder"),
        pytest.param("a." * 2000 + "a = 1", "nested too deeply", id="dots"),
        pytest.param("'a' . " * 200_000 + "a = 1", "nested too deeply", id="quoted dots"),
        pytest.param("args = " + "[" * 200 + "]" * 200, "nested too deeply", id="brackets"),
        pytest.param("#" * (MOST_BYTES + 1), "over the limit of 4 MiB", id="large"),
    ],
)
def test_a_bad_file_is_explained(text, words):
    with pytest.raises(InvalidArgumentException, match=f"^job.toml: .*{words}"):
        read(text)


def test_what_has_no_end_is_refused():
    with pytest.raises(InvalidArgumentException, match="/dev/zero: it is over the limit"):
        tools.read_template("/dev/zero")
    with drmaa2.create_job_session() as session, pytest.raises(InvalidArgumentException, match="1,000,000"):
        session.run_jobs(itertools.repeat(JobTemplate(remote_command="true")))


def test_paths_in_a_file_are_expanded_and_those_in_python_are_not(tmp_path):
    Path("home/in").write_text("staged\n")
    template = read("""
        remote_command = "sh"
        args = ["-c", "pwd; cat copy"]
        working_directory = "~"
        output_path = "$SCRATCH/${SAMPLE}$$.$DRMAA2_INDEX$"
        job_environment = { SAMPLE = "s1" }
        stage_in_files = { "~/in" = "~/copy" }
    """)
    with drmaa2.create_job_session() as session:
        jobs = session.run_jobs([template, JobTemplate(remote_command="true", output_path="$SCRATCH")])
        session.wait_all_terminated(jobs, 60)
    assert Path("scratch/s1$.0").read_text() == f"{tmp_path}/home\nstaged\n"
    assert Path("$SCRATCH").exists()


@pytest.mark.parametrize("name", ["UNSET", "EMPTY", "TMPDIR"])
def test_a_variable_with_no_known_value_is_refused(name):
    template = read(f"remote_command = 'true'\nerror_path = '${name}/x'")
    with drmaa2.create_job_session() as session:
        with pytest.raises(InvalidArgumentException, match=rf"error_path: \${name} is not known"):
            session.run_job(template)
        assert session.get_jobs() == []


@pytest.mark.parametrize("setting", ["job_dir", "state_dir"])
@pytest.mark.parametrize("source", ["argument", "variable", "file"])
def test_a_variable_in_a_setting_is_expanded_or_refused(setting, source, monkeypatch, tmp_path):
    def files_folder(path):
        if source == "file":
            Path("config.toml").write_text(f"{setting} = '{path}'")
            monkeypatch.setenv("DRMAA2PY_CONFIG", "config.toml")
        elif source == "variable":
            monkeypatch.setenv(f"DRMAA2PY_{setting.upper()}", path)
        settings = Settings(**{setting: path}) if source == "argument" else None
        with drmaa2.create_job_session(settings=settings) as session:
            return session.get_files_folder()

    monkeypatch.delenv(f"DRMAA2PY_{setting.upper()}", raising=False)
    assert files_folder("$SCRATCH/d").startswith(f"{tmp_path}/scratch/d/")
    with pytest.raises(InvalidArgumentException, match=rf"{setting}: \$UNSET is not known"):
        files_folder("$UNSET/d")
    assert not [name for name in os.listdir() if "$" in name]


def test_a_repeated_site_option_is_refused():
    with pytest.raises(InvalidArgumentException, match="'slots' appears twice"):
        drmaa2.create_job_session(contact="local?slots=1&slots=2")


def test_the_local_memory_needs_a_unit():
    with pytest.raises(InvalidArgumentException, match="16G"):
        drmaa2.create_job_session(contact="local?memory=4000")


@pytest.mark.parametrize(
    ("contact", "command"), {"slurm": "sbatch", "sge": "qsub", "pbs": "qsub", "lsf": "bsub"}.items()
)
def test_a_misspelt_command_is_refused(contact, command, monkeypatch):
    Path("config.toml").write_text(f"[contacts.{contact}]\ncommands = {{ {command}h = 'true' }}")
    monkeypatch.setenv("DRMAA2PY_CONFIG", "config.toml")
    with pytest.raises(InvalidArgumentException, match=f"commands: .* did you mean '{command}'"):
        drmaa2.create_job_session(contact=contact)


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--partition=batch --time=5", "several words"),
        ("-p batch", "several words"),
        pytest.param("--comment=" + "x" * 200_000, "over", id="200 KB"),
    ],
)
def test_a_native_option_that_would_be_lost_is_refused(option, words, cluster):
    template = JobTemplate(remote_command="true", native_options={"slurm": [option]})
    with (
        drmaa2.create_job_session(contact=cluster("slurm").contact) as session,
        pytest.raises(InvalidArgumentException, match=f"native_options: .*{words}"),
    ):
        session.run_job(template)
