"""Two clusters share a home folder, and so the sessions. Their contacts are equal, and so are their ids."""

import contextlib
import functools
import json
import os
import re
import subprocess
import sys
import time

import pytest

import drmaa2py
import drmaa2py.v1 as drmaa
from drmaa2py import (
    InvalidSessionException,
    InvalidStateException,
    JobState,
    ReservationTemplate,
    TerminationReason,
)

from ..clusters.pytest_support import obtain
from ..clusters.remote import RemoteCluster
from .callers import elsewhere
from .site import CONTROLLERS, DONE, PATIENCE, RUN_LOG, Site, ending, exited, until

BOTH_NAMES = "'alpha'.*'beta'"
PLAIN_SUBMIT = {
    "slurm": ["sbatch", "--parsable", "--hold", "--output=/dev/null", "--wrap=true", "--job-name"],
    "sge": ["qsub", "-terse", "-h", "-b", "y", "-o", "/dev/null", "-e", "/dev/null", "-N"],
}


class Pair:
    """A site that is on `alpha` or on `beta`, as the test says."""

    def __init__(self, clusters, folder, monkeypatch):
        self.clusters, self._monkeypatch = clusters, monkeypatch
        self.site = Site(folder, clusters["alpha"], grace_period=1)
        monkeypatch.setenv("PATH", self.site.path)
        for name in ("state_dir", "job_dir"):
            monkeypatch.setenv(f"DRMAA2PY_{name.upper()}", str(getattr(self.site, name)))
        monkeypatch.setenv("DRMAA2PY_CONTACT", self.site.contact)
        monkeypatch.setenv("DRMAA2PY_GRACE_PERIOD", "1")
        # On a busy machine, slow is not down.
        monkeypatch.setattr("drmaa2py._store.clusters._OPENING_PATIENCE", 60)
        last = {name: int(self.plain_job(name, "leveller")) for name in clusters}
        for name in clusters:  # so that the next ids are equal
            for _ in range(max(last.values()) - last[name]):
                self.plain_job(name, "leveller")
        self.go_to("alpha")

    def go_to(self, name):
        self.site.cluster = self.clusters[name]
        for variable, value in self.site.cluster.environment.items():
            if variable != "PATH":
                self._monkeypatch.setenv(variable, value)
        return self.site

    def plain_job(self, cluster, name=None):
        """A held job from the scheduler's own command, by default with the name that ours have."""
        site = self.go_to(cluster)
        command = ["true"] if site.kind == "sge" else []
        return site.ask(*PLAIN_SUBMIT[site.kind], name or site.job_name, *command).strip()

    def submit(self, **fields):
        """On alpha, by a process that is then gone."""
        site = self.go_to("alpha")
        return elsewhere(lambda: site.session().run_job(site.job(**fields), key="k").job_id)

    def as_the_last_release_stored_it(self):
        for folder in self.site.state_dir.glob("journals/*"):
            (folder / "cluster").unlink()
        for file in self.site.journal():
            facts = [json.loads(line) for line in file.read_text().splitlines()]
            newer = ("name", "accepted")
            kept = [{key: fact[key] for key in fact if key not in newer} for fact in facts]
            file.write_text("".join(f"{json.dumps(fact)}\n" for fact in kept))

    def make_old(self):
        long_ago = time.time() - 40 * 86400
        for path in [*self.site.state_dir.glob("journals/**/*"), *self.site.state_dir.glob("swept/*")]:
            os.utime(path, (long_ago, long_ago), follow_symlinks=False)


@pytest.fixture(scope="module", params=["slurm-bare", pytest.param("sge", marks=pytest.mark.slow)])
def clusters(request):
    with contextlib.ExitStack() as stack:
        started = {}
        for name in ("alpha", "beta"):
            with pytest.MonkeyPatch.context() as undone:
                start = functools.partial(RemoteCluster.private, request.param, cluster_name=name)
                started[name] = obtain(start, undone)
            stack.callback(started[name].stop)
        yield started


@pytest.fixture
def pair(clusters, tmp_path, monkeypatch):
    made = Pair(clusters, tmp_path, monkeypatch)
    yield made
    (tmp_path / RUN_LOG).unlink()
    for session in made.site.sessions:
        with contextlib.suppress(InvalidSessionException):
            session.close()


def command(*words, status=0):
    argv = [sys.executable, "-m", "drmaa2py", *words]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE, check=False, cwd="/")
    assert done.returncode == status, done.stderr
    return (done.stderr if status else done.stdout).strip()


def finishes_on_alpha(pair):
    site = pair.go_to("alpha")
    job = site.session().find_job("k")
    job.release()
    assert ending(job) == DONE
    assert site.runs() == {"job": 1}


def test_every_way_into_the_session_is_refused_with_both_names(pair):
    job_id = pair.submit(submit_as_hold=True)
    assert pair.plain_job("beta") == job_id
    site = pair.site
    for way_in in (drmaa2py.open_job_session, drmaa2py.destroy_session):
        with pytest.raises(InvalidSessionException, match=BOTH_NAMES):
            way_in("s", settings=site.settings)
    with pytest.raises(InvalidSessionException, match=BOTH_NAMES):
        site.session()
    assert re.search(BOTH_NAMES, command("cancel", "--all", "--session", "s", status=1))
    with pytest.raises(drmaa.errors.DrmaaException, match=BOTH_NAMES):
        drmaa.Session.initialize("session=s")
    assert [each.cluster_name for each in drmaa2py.list_sessions()] == ["alpha"]
    assert site.queued() == [job_id]
    finishes_on_alpha(pair)


@pytest.mark.parametrize("call", ["wait", "future", "state", "terminate", "resume", "submit"])
def test_a_session_that_opened_during_an_outage_is_refused_once_the_cluster_answers(pair, call):
    job_id = pair.submit(submit_as_hold=True)
    assert pair.plain_job("beta") == job_id
    site = pair.site
    calls = {
        "wait": lambda: job.wait_terminated(PATIENCE),
        "future": lambda: job.as_future().result(PATIENCE),
        "state": lambda: after_the_outage(job.get_state),
        "terminate": lambda: job.terminate(),
        "resume": lambda: after_the_outage(
            lambda: session.run_job(site.job(submit_as_hold=True), key="k", retry_failed=True)
        ),
        "submit": lambda: session.run_job(site.job("new")),
    }
    with unreachable(site):
        session = site.session()
        job = session.get_job(job_id)
        assert session.cluster_name == "alpha"
    with pytest.raises(InvalidSessionException, match=BOTH_NAMES):
        calls[call]()
    assert site.queued() == [job_id]
    finishes_on_alpha(pair)


def test_an_outage_does_not_let_the_other_cluster_destroy_the_session(pair):
    pair.submit(submit_as_hold=True)
    site = pair.go_to("beta")
    with unreachable(site), pytest.raises(drmaa2py.DrmCommunicationException, match=r"stays.*'alpha'"):
        drmaa2py.destroy_session("s", settings=site.settings)
    assert drmaa2py.get_job_session_names() == ["s"]
    finishes_on_alpha(pair)


def after_the_outage(call):
    """A failed poll is believed for a few seconds."""

    def answered():
        with contextlib.suppress(drmaa2py.DrmCommunicationException):
            call()
            return True

    until(answered)


@contextlib.contextmanager
def unreachable(site):
    """The command that describes the cluster fails."""
    name = {"slurm": "scontrol", "sge": "qconf"}[site.kind]
    wrapper = site.wrappers.folder / name
    kept = wrapper.read_bytes() if wrapper.exists() else None
    wrapper.write_text("#!/bin/sh\necho 'Connection refused' >&2; exit 1\n")
    wrapper.chmod(0o755)
    try:
        yield
    finally:
        wrapper.write_bytes(kept) if kept else wrapper.unlink()


def test_stored_outcomes_show_while_the_controller_is_frozen(pair):
    site = pair.site
    assert elsewhere(lambda: ending(site.session().run_job(site.job(then="exit 3"), key="k"))) == exited(3)
    site.cluster.freeze(CONTROLLERS[site.kind])
    try:
        assert ending(site.session().find_job("k")) == exited(3)
    finally:
        site.cluster.thaw(CONTROLLERS[site.kind])


def test_an_open_session_stays_with_its_cluster_when_the_process_turns_to_another(pair):
    site = pair.site
    on_alpha = site.session().run_job(site.job(submit_as_hold=True))
    on_beta = pair.go_to("beta").session("other").run_job(site.job(submit_as_hold=True))
    assert on_alpha.job_id == on_beta.job_id
    on_alpha.terminate()
    assert ending(on_alpha)[1] is TerminationReason.CANCELLED
    assert (site.queued(), pair.go_to("alpha").queued()) == ([on_beta.job_id], [])


def test_the_command_line_has_a_default_session_for_each_cluster(pair):
    words = ("submit", "--hold", "--name", pair.site.job_name, "--key", "k", "--", "sh", "-c")
    job_id = command(*words, "exit 3")
    site = pair.go_to("beta")
    assert command(*words, "exit 4") == job_id
    command("release", job_id)
    command("wait", job_id, status=1)
    command("cancel", "--all")
    names = {each.cluster_name: each.session_name for each in drmaa2py.list_sessions()}
    assert names == {"alpha": names["alpha"], "beta": f"{names['alpha']}@beta"}
    assert ending(site.session(names["beta"]).find_job("k")) == exited(4)
    assert pair.go_to("alpha").queued() == [job_id]
    command("release", job_id)
    assert ending(site.session(names["alpha"]).find_job("k")) == exited(3)


def test_an_id_means_this_clusters_job(pair):
    job_id = pair.submit(submit_as_hold=True)
    assert pair.plain_job("beta") == job_id
    program = f"""if True:
        import drmaa2py.v1 as drmaa
        with drmaa.Session() as session:
            print(session.jobStatus({job_id!r}))"""
    assert "hold" in subprocess.check_output([sys.executable, "-c", program], text=True, timeout=PATIENCE)
    command("cancel", job_id)
    until(lambda: not pair.site.queued(), "the plain job to go")
    finishes_on_alpha(pair)


@pytest.mark.parametrize("stored", ["now", "by the last release"])
def test_pruning_spares_what_is_queued_on_the_other_cluster(pair, stored):
    site = pair.site

    def leave_a_job():
        session = site.session(None)
        return session.session_name, session.run_job(site.job(submit_as_hold=True)).job_id

    name, job_id = elsewhere(leave_a_job)
    if stored != "now":
        pair.as_the_last_release_stored_it()
    pair.go_to("beta")
    for sweep in ("first", "second"):
        pair.make_old()
        site.session(sweep)
    job = pair.go_to("alpha").session(name).get_job(job_id)
    job.release()
    assert ending(job) == DONE


def test_a_reservation_session_is_refused_too(pair):
    site = pair.site
    elsewhere(lambda: drmaa2py.create_reservation_session("r", settings=site.settings).close())
    pair.go_to("beta")
    with unreachable(site):
        session = drmaa2py.open_reservation_session("r", settings=site.settings)
    with pytest.raises(InvalidSessionException, match=BOTH_NAMES):
        session.request_reservation(ReservationTemplate(duration=600))
    with pytest.raises(InvalidSessionException, match=BOTH_NAMES):
        drmaa2py.open_reservation_session("r", settings=site.settings)


def test_a_session_that_names_no_cluster_concludes_nothing_until_its_job_is_seen(pair, warnings):
    job_id = pair.submit(submit_as_hold=True)
    pair.as_the_last_release_stored_it()
    assert pair.plain_job("beta", "plain") == job_id
    site = pair.site
    session = site.session()
    job = session.run_job(site.job(submit_as_hold=True), key="k", retry_failed=True)
    assert ending(session.run_job(site.job("new"))) == DONE
    site.await_polls(4)
    assert (job.job_id, job.get_state()[0], session.cluster_name) == (job_id, JobState.QUEUED, "")
    assert "has been seen on 'beta'" in job.get_info().annotation
    assert len(warnings()) == 1
    for call in (job.terminate, session.terminate_all, lambda: session.run_job(site.job(after_any=[job]))):
        with pytest.raises(InvalidStateException, match="does not name its cluster"):
            call()
    drmaa2py.create_job_session("trigger", settings=site.settings).close()
    assert not site.wrappers.calls(site.commands.cancel)

    there = pair.go_to("alpha").session()
    assert (there.get_job(job_id).get_state()[0], there.cluster_name) == (JobState.QUEUED_HELD, "alpha")
    with pytest.raises(InvalidSessionException, match=BOTH_NAMES):
        job.wait_terminated(PATIENCE)
    there.get_job(job_id).release()
    assert ending(there.get_job(job_id)) == DONE
    assert site.runs() == {"job": 1, "new": 1}


def test_destroying_a_session_that_names_no_cluster_keeps_the_files_of_an_unseen_job(pair):
    job_id = pair.submit(submit_as_hold=True)
    pair.as_the_last_release_stored_it()
    drmaa2py.destroy_session("s", settings=pair.go_to("beta").settings)
    site = pair.go_to("alpha")
    site.ask(*{"slurm": ["scontrol", "release"], "sge": ["qrls"]}[site.kind], job_id)
    site.await_start()


def test_its_exit_records_are_evidence_on_any_cluster(pair):
    pair.submit(then="exit 3")
    assert pair.site.final_runs() == {"job": 1}
    pair.as_the_last_release_stored_it()
    session = pair.go_to("beta").session()
    assert (ending(session.find_job("k")), session.cluster_name) == (exited(3), "")


def test_its_interrupted_submission_is_not_given_up_on_the_wrong_cluster(pair):
    site = pair.site
    site.wrappers.once(site.commands.submit, 'real "$@" >/dev/null; kill -KILL $PPID')
    assert pair.submit(submit_as_hold=True) is None
    pair.as_the_last_release_stored_it()
    with pytest.raises(InvalidSessionException, match="may be queued on another cluster"):
        pair.go_to("beta").session().run_job(site.job(submit_as_hold=True), key="k")
    assert site.queued() == []
    finishes_on_alpha(pair)


def test_the_command_in_the_warning_names_the_cluster_of_a_job_that_left_no_trace(pair):
    pair.submit(submit_as_hold=True)
    pair.as_the_last_release_stored_it()
    job = pair.go_to("beta").session().find_job("k")
    subprocess.run(job.get_info().annotation.rpartition(": ")[2], shell=True, check=True)
    assert job.wait_terminated(PATIENCE).job_state is not JobState.DONE
