"""What is within the stated limits works, and what is past them is refused at once."""

import pytest

from drmaa2py import DrmCommunicationException, InvalidArgumentException, JobTemplate

from .site import DONE, ending

WORD = 128 * 1024 - 1


def test_a_command_and_an_environment_near_the_limits_arrive(make_site, backend, monkeypatch):
    site = make_site(backend)
    monkeypatch.setenv("LARGE", "e" * 100_000)
    script = 'echo "$# ${#1} ${#LARGE} ${#OWN}"'
    template = JobTemplate(
        remote_command="/bin/sh",
        args=["-c", script, "sh", *["a" * WORD] * 6],
        job_environment={"OWN": "v" * (WORD - len("OWN="))},
    )
    job = site.session().run_job(template)
    assert ending(job) == DONE
    assert job.read_output() == f"6 {WORD} 100000 {WORD - 4}\n"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"args": ["a" * (WORD + 1)]}, "args: one item"),
        ({"args": ["a" * WORD] * 8}, "args: over 1048576 bytes"),
        ({"job_environment": {"A": "v" * WORD}}, "job_environment: one item"),
    ],
    ids=["argument", "command", "variable"],
)
def test_a_command_past_the_limits_is_refused_before_anything_is_stored(make_site, fields, words):
    site = make_site("local")
    with pytest.raises(InvalidArgumentException, match=words):
        site.session().run_job(JobTemplate(remote_command="true", **fields))
    assert site.journal() == []


def test_an_array_past_the_limit_is_refused_before_anything_is_stored(make_site):
    site = make_site("local")
    with pytest.raises(InvalidArgumentException, match="at most 1,000,000"):
        site.session().run_bulk_jobs(site.job(), 1, 1_000_001)
    assert site.journal() == []


def test_a_command_that_prints_without_end_is_stopped(make_site, monkeypatch):
    monkeypatch.setattr(
        "drmaa2py._site.processes.MAX_OUTPUT", 1 << 20
    )  # The real limit would take a gibibyte.
    site = make_site("slurm-strict")
    with (
        site.wrappers.broken("scontrol", "exec yes"),
        pytest.raises(DrmCommunicationException, match="1 MiB"),
    ):
        site.session()
