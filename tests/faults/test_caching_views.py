"""The caller has a caching view of the folders, while jobs write to the real ones."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from drmaa2py import InvalidSessionException, destroy_session

from ..clusters.views import CACHING
from .flavours import case
from .in_view import in_view
from .site import DONE, PATIENCE, ending, until

CACHE_SECONDS = 60
CLUSTERS = [case("slurm-strict"), pytest.param("sge", marks=pytest.mark.slow)]
RESULTS = ["work/deep/er/out", "work/new/out", "staged/out", "staged-tree/a/b", "named/out", "logs/out"]


@pytest.fixture(params=CACHING)
def view(request):
    return request.param


def looks(folder):
    return {path: (folder / path).exists() for path in RESULTS}


def producer(site):
    script = "mkdir -p new tree/a; for path in deep/er/out new/out out tree/a/b ../named/out; do echo 1 >$path; done"
    return site.job().replace(
        args=["-c", script, "sh", f"--to={site.folder}/named/out"],
        working_directory=site.folder / "work",
        output_path=site.folder / "logs/out",
        stage_out_files={"out": str(site.folder / "staged/out"), "tree": str(site.folder / "staged-tree")},
    )


def look_around_a_job(site):
    """The usual shape of a workflow: if a result is missing, make it, and then use it."""
    before, job = looks(site.folder), site.session().run_job(producer(site))
    return before, ending(job), looks(site.folder)


def look_around_a_job_that_another_node_follows(site):
    session, before = site.session(), looks(site.folder)
    (site.folder / "looked").touch()
    until(lambda: "ended" in os.listdir(site.folder))
    return before, ending(session.find_job("k")), looks(site.folder)


def prepare_folders(site):
    for folder in ("work/deep/er", "staged", "staged-tree/a", "named", "logs"):
        (site.folder / folder).mkdir(parents=True)
    return dict.fromkeys(RESULTS, False), DONE, dict.fromkeys(RESULTS, True)


@pytest.mark.parametrize("name", CLUSTERS)
def test_results_that_were_missing_are_there_after_the_wait(make_site, name, view):
    site = make_site(name)
    expected = prepare_folders(site)
    assert in_view(view, site.folder, look_around_a_job, site) == expected


def test_results_are_there_when_the_outcome_comes_from_the_journal(make_site, view):
    site = make_site("slurm-strict")
    expected = prepare_folders(site)
    with ThreadPoolExecutor() as pool:
        seen = pool.submit(in_view, view, site.folder, look_around_a_job_that_another_node_follows, site)
        until(lambda: (site.folder / "looked").exists() or seen.done())
        assert ending(site.session().run_job(producer(site), key="k")) == DONE
        (site.folder / "ended").touch()
        assert seen.result() == expected


def glance_and_read(site):
    template = site.job(then="echo 1; until [ -e go ]; do sleep 0.2; done; seq 2 45; echo late >&2")
    job, followed = site.session().run_job(template), []
    (follower := threading.Thread(target=lambda: followed.extend(job.tail()), daemon=True)).start()
    until(lambda: job.read_output() + job.read_error())
    site.open_gate()
    job.wait_terminated(PATIENCE)
    follower.join(PATIENCE)
    return job.read_output(), job.read_error(), "".join(followed)


@pytest.mark.parametrize("name", CLUSTERS)
def test_output_is_whole_after_a_glance_at_its_start(make_site, name, view):
    site, lines = make_site(name), "".join(f"{n}\n" for n in range(1, 46))
    assert in_view(view, site.folder, glance_and_read, site) == (lines, "late\n", lines)


def run_from_the_command_line(site):
    variables = {"DRMAA2PY_STATE_DIR": str(site.state_dir), "DRMAA2PY_CONTACT": site.contact}
    command = [sys.executable, "-m", "drmaa2py", "run", "--", "sh", "-c", "sleep 2; echo answer"]
    return subprocess.check_output(command, env=os.environ | variables, cwd=site.folder, text=True)


def test_run_prints_the_output(make_site):
    site = make_site("slurm-strict")
    assert in_view("nocto", site.folder, run_from_the_command_line, site) == "answer\n"


def look_twice(folder):
    (folder / "asked" if (folder / "results/out").exists() else folder / "missed").touch()
    began = time.monotonic()
    until(lambda: "made" in os.listdir(folder))
    return (folder / "results/out").exists() and time.monotonic() - began < CACHE_SECONDS - 10


def test_the_view_itself_hides_a_new_file(tmp_path, view):
    (tmp_path / "results").mkdir()
    with ThreadPoolExecutor() as pool:
        seen = pool.submit(in_view, view, tmp_path, look_twice, tmp_path)
        until(lambda: (tmp_path / "missed").exists() or seen.done())
        (tmp_path / "results/out").touch()
        (tmp_path / "made").touch()
        assert seen.result() is False


def use_until_destroyed(site):
    session = site.session()
    session.get_jobs()
    (site.folder / "opened").touch()
    until(lambda: "destroyed" in os.listdir(site.folder))
    with pytest.raises(InvalidSessionException, match="destroyed"):
        session.run_job(site.job())
    return True


def test_a_session_that_another_node_has_destroyed_takes_no_job(make_site):
    site = make_site("local")
    site.session().run_job(site.job("old", gate="never"))  # It keeps the session's files there.
    with ThreadPoolExecutor() as pool:
        refused = pool.submit(in_view, "cto", site.folder, use_until_destroyed, site)
        until(lambda: (site.folder / "opened").exists() or refused.done())
        destroy_session("s", settings=site.settings)
        (site.folder / "destroyed").touch()
        assert refused.result()


def submit_by_key(site):
    (site.folder / ("second" if (site.folder / "first").exists() else "first")).touch()
    began, job = time.monotonic(), site.session().run_job(site.job(), key="k")
    return time.monotonic() - began, ending(job)


@pytest.mark.parametrize("view", ["cto", pytest.param("nocto", marks=pytest.mark.slow)])
def test_a_key_is_resumed_in_seconds_from_another_login_node(make_site, view):
    site = make_site("slurm-strict")
    # The two overlap, or the second might get the first one's namespace, and see that its process is gone.
    second_has_begun = f"until ls {site.folder} | grep -qx second; do sleep 0.2; done"
    site.wrappers.once(site.commands.submit, f'real "$@"; {second_has_begun}; kill -KILL $PPID')
    with ThreadPoolExecutor() as pool:
        first = pool.submit(in_view, view, site.folder, submit_by_key, site)
        until(lambda: site.wrappers.calls(site.commands.submit) or first.done())
        seconds, ended = in_view(view, site.folder, submit_by_key, site)
        assert first.result() is None
    assert (ended, site.final_runs()) == (DONE, {"job": 1})
    assert seconds < 60


@pytest.mark.slow
def test_a_slow_submitter_on_another_login_node_is_waited_for(make_site, view, capfd):
    site = make_site("slurm-strict")
    site.wrappers.once(site.commands.submit, 'sleep 45; real "$@"')
    with ThreadPoolExecutor() as pool:
        first = pool.submit(in_view, view, site.folder, submit_by_key, site)
        until(lambda: site.wrappers.calls(site.commands.submit) or first.done())
        assert in_view(view, site.folder, submit_by_key, site)[1] == first.result()[1] == DONE
    assert len(site.wrappers.calls(site.commands.submit)) == 1
    assert capfd.readouterr().err.count("waiting for the process that is submitting the key 'k'") == 1


def id_by_key(site):
    job = site.session().run_job(site.job(), key="k")
    return job.job_id, ending(job)


@pytest.mark.slow
def test_a_submitter_that_was_stopped_gets_the_job_of_the_one_that_took_over(make_site, view):
    site = make_site("slurm-strict")
    gate = f"until ls {site.folder} | grep -qx go; do sleep 0.2; done"
    site.wrappers.once(site.commands.submit, f'kill -STOP $PPID; {gate}; kill -CONT $PPID; real "$@"')
    with ThreadPoolExecutor() as pool:
        first = pool.submit(in_view, view, site.folder, id_by_key, site)
        until(lambda: site.wrappers.calls(site.commands.submit) or first.done())
        try:
            second = in_view(view, site.folder, id_by_key, site)
        finally:
            site.open_gate()
        assert first.result() == second
    assert (second[1], site.final_runs()) == (DONE, {"job": 1})
