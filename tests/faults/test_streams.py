"""Reading gives all of a job's own text, and nothing else, or it raises."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from drmaa2py import InvalidStateException, JobTemplate, Retry

from .site import DONE, PATIENCE, ending, exited, until

#: With `setup`, a local job goes through the job script, as on a cluster.
both_ways = pytest.mark.parametrize("setup", [None, ["true"]], ids=["plain", "script"])


@pytest.fixture
def site(make_site):
    return make_site("local")


@both_ways
def test_a_rerun_to_the_same_path_is_read_apart(site, setup):
    session, fields = site.session(), {"output_path": "out", "error_path": "err", "setup": setup}
    first = session.run_job(site.job(then="echo half; echo why >&2; exit 1", **fields), key="k")
    assert ending(first) == exited(1)
    template = site.job(then="echo whole", submit_as_hold=True, **fields)
    second = session.run_job(template, key="k", retry_failed=True)
    assert (second.read_output(), list(second.tail(follow=False))) == ("", [])
    second.release()
    assert list(second.tail()) == ["whole\n"]
    assert [(job.read_output(), job.read_error()) for job in (first, second)] == [
        ("half\n", "why\n"),
        ("whole\n", ""),
    ]
    assert (site.folder / "out").read_text() == "half\nwhole\n"


@both_ways
def test_a_job_that_never_began_has_no_text(site, setup):
    (site.folder / "out").write_text("earlier\n")
    job = site.session().run_job(site.job(output_path="out", submit_as_hold=True, setup=setup))
    job.terminate()
    assert (list(job.tail()), job.read_output()) == ([], "")


@both_ways
@pytest.mark.parametrize("text", ["new", "a new text that is longer"])
def test_a_command_may_begin_its_file_anew(site, setup, text):
    (site.folder / "err").write_text("earlier\n")
    job = site.session().run_job(site.job(then=f"echo {text} >/dev/stderr", error_path="err", setup=setup))
    assert (ending(job), job.read_error()) == (DONE, f"{text}\n")


def test_a_killed_script_that_began_its_file_anew_loses_no_text(site):
    (site.folder / "err").write_text("earlier\n" * 20)
    job = site.session().run_job(site.job(then="echo new >/dev/stderr", error_path="err", setup=["true"]))
    assert ending(job) == DONE
    [record] = site.files("*.rec")
    record.write_text(record.read_text().partition("# wrote")[0])
    assert job.read_error() == "new\n"


@both_ways
def test_a_killed_job_has_the_text_of_no_later_job_and_all_of_its_own(site, setup):
    session, fields = site.session(), {"output_path": "out", "join_files": True}
    script = "echo one; until [ -e go ]; do sleep 0.1; done; echo two"
    killed = session.run_job(site.job(then=script, setup=["true"], **fields))
    until(lambda: killed.read_output() == "one\n", "its first line")
    [record] = site.files("*.rec")
    assert ending(session.run_job(site.job(then="echo beside", setup=setup, **fields))) == DONE
    dependant = session.run_job(site.job(then="echo later", setup=setup, after_any=[killed], **fields))
    site.open_gate()
    assert ending(killed) == ending(dependant) == DONE
    record.write_text(record.read_text().partition("# wrote")[0])
    assert killed.read_output() == "".join(killed.tail()) == "one\nbeside\ntwo\n"


def test_a_rerun_ends_the_text_of_a_killed_job(site):
    session, fields = site.session(), {"output_path": "out", "setup": ["true"]}
    killed = session.run_job(site.job(then="echo half", **fields))
    assert ending(killed) == DONE
    second = time.time() + 1  # the time of an end is known no better
    [record] = site.files("*.rec")
    record.write_text(record.read_text().partition("# wrote")[0])
    until(lambda: time.time() > second, "the next second")
    assert ending(session.run_job(site.job(then="echo whole", **fields))) == DONE
    assert killed.read_output() == "half\n"


@pytest.mark.timeout(900)  # Slurm waits two minutes after each requeue.
@pytest.mark.parametrize("output_path", [None, "out"])
@pytest.mark.parametrize("name", ["local", pytest.param("slurm-strict", marks=pytest.mark.slow)])
def test_reading_gives_the_last_attempt_and_following_gives_each(make_site, name, output_path):
    site = make_site(name)
    script = "echo attempt $DRMAA2PY_ATTEMPT; until [ -e go ]; do sleep 0.1; done; echo more\n"
    script += '[ "$DRMAA2PY_ATTEMPT" = 3 ] || exit 75'
    job = site.session().run_job(site.job(then=script, output_path=output_path, retry=Retry(attempts=3)))
    lines = job.tail()
    assert next(lines) == "attempt 1\n"
    site.open_gate()
    assert "".join(lines) == "more\nattempt 2\nmore\nattempt 3\nmore\n"
    assert (ending(job), job.read_output()) == (DONE, "attempt 3\nmore\n")


@pytest.mark.parametrize("read", [lambda job: job.read_output(), lambda job: "".join(job.tail())])
def test_the_end_of_a_file_is_waited_for(site, warnings, read):
    job = site.session().run_job(site.job(then="echo one; echo two", setup=["true"]))
    output = Path(job.wait_terminated(PATIENCE).output_path)
    os.truncate(output, 4)
    with ThreadPoolExecutor() as pool:
        text = pool.submit(read, job)
        until(lambda: warnings() or text.done())
        with output.open("a") as file:
            file.write("two\n")
        assert text.result(PATIENCE) == "one\ntwo\n"
    assert warnings() == [f"waiting for the file system to show all of {output}"]


@pytest.mark.parametrize(
    ("damage", "words"), [(lambda path: os.truncate(path, 4), "holds only 4"), (os.unlink, "cannot be found")]
)
def test_a_file_that_stays_short_is_an_error(make_site, damage, words):
    site = make_site("local", grace_period=2)
    job = site.session().run_job(site.job(then="echo one; echo two", setup=["true"]))
    damage(job.wait_terminated(PATIENCE).output_path)
    with pytest.raises(InvalidStateException, match=f"left 8 bytes in .* {words}"):
        job.read_output()


def test_a_log_that_is_named_after_its_machine_is_followed_from_the_queue(site):
    (script := site.folder / "job.sh").write_text("#!/bin/sh\n#SBATCH --output=%N.log\necho hello\n")
    template = JobTemplate.from_script(script).replace(working_directory=site.folder, submit_as_hold=True)
    job = site.session().run_job(template)
    with ThreadPoolExecutor() as pool:
        lines = pool.submit(list, job.tail())
        assert job.read_output() == ""
        job.release()
        assert lines.result(PATIENCE) == ["hello\n"]
    assert (site.folder / f"{os.uname().nodename.partition('.')[0]}.log").read_text() == job.read_output()
