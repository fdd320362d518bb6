"""`drmaa2py.tools`, as far as the tests of the adapters and the command line leave it out."""

from datetime import timedelta

import pytest

from drmaa2py import InvalidArgumentException, JobInfo, JobTemplate, tools


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (path := tmp_path / "drmaa2py" / "config.toml").parent.mkdir()
    return path


def test_a_summary_has_what_is_known():
    info = JobInfo(termination_reason="TIME_LIMIT", terminating_signal="SIGTERM", annotation="after 1h")
    assert tools.summarize(info) == "TIME_LIMIT, SIGTERM, after 1h"
    assert tools.summarize(JobInfo(termination_reason="EXITED", exit_status=0)) == "EXITED, exit status 0"


def test_a_contact_says_where_it_came_from(config, monkeypatch):
    assert list(tools.config_files().items())[-1] == (str(config), False)
    config.write_text(
        'contact = "big"\npoll_interval = "2m"\n[contacts.big]\nurl = "slurm"\njob_dir = "~/jobs"'
    )
    assert tools.config_files()[str(config)]
    assert tools.get_contact() == ("big", "slurm", "~/jobs", "configuration")
    monkeypatch.setenv("DRMAA2PY_CONTACT", "sge")
    assert tools.get_contact() == ("sge", "sge", None, "variable")
    assert tools.get_contact("local").source == "argument"
    assert (tools.get_settings().poll_interval, tools.get_settings().grace_period) == (120, 120)


def test_a_script_needs_no_file():
    template = tools.read_script("#!/bin/sh\n#SBATCH -c 2 --mem-per-cpu=1M -t 3\ntrue\n", "mine")
    assert (template.remote_command, template.script_dialect) == ("mine", "slurm")
    assert (tools.memory_per_machine(template), tools.time_limit(template)) == (2048, 180)
    with pytest.raises(InvalidArgumentException, match="mine: line 1 has a Windows line end"):
        tools.read_script("true\r\n", "mine")


def test_templates_and_durations_are_read_or_refused(tmp_path):
    (path := tmp_path / "job.toml").write_text("min_slots = 2")
    assert tools.read_template(path) == JobTemplate(min_slots=2)
    path.write_text("memory = 2")
    with pytest.raises(InvalidArgumentException, match=r"job\.toml: .* did you mean 'min_phys_memory'"):
        tools.read_template(path)
    assert tools.parse_duration("1h30m") == timedelta(minutes=90)
    with pytest.raises(InvalidArgumentException, match="cannot read 'soon'"):
        tools.parse_duration("soon")
