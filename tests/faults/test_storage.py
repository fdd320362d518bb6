"""A full or read-only disk, a damaged journal, and a newer format."""

import contextlib
import itertools
import json
import os
import resource
import subprocess
import time

import pytest

import drmaa2py
from drmaa2py import InvalidSessionException, OutOfResourceException
from drmaa2py._store import checksums

from .callers import elsewhere
from .flavours import case
from .site import DONE, ending, exited


@contextlib.contextmanager
def no_file_beyond(size):
    """Writes fail part of the way, as on a full disk. Python ignores the signal that goes with that."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextlib.contextmanager
def read_only(folder):
    subprocess.run(["chmod", "-R", "a-w", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["chmod", "-R", "u+w", folder], check=True)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("size", [0, 100, 4000], ids=["at_once", "in_the_journal", "in_the_script"])
def test_a_full_disk_refuses_the_job_and_leaves_the_session_whole(make_site, backend, size):
    site = make_site(backend)
    template = site.job(setup=["true"])
    site.session().render(template)

    def submit():
        session = site.session()
        with no_file_beyond(size), pytest.raises(OutOfResourceException, match=str(site.own_folder)):
            session.run_job(template, key="k")
        assert site.queued() == []
        return session.run_job(template, key="k").job_id

    job_id = elsewhere(submit)
    [job] = site.session().get_jobs()
    assert (job.job_id, ending(job)) == (job_id, DONE)
    assert site.final_runs() == {"job": 1}


@pytest.mark.parametrize("folder", ["state_dir", "job_dir"])
def test_a_read_only_disk_refuses_new_jobs_and_old_ones_are_still_followed(make_site, scheduler, folder):
    site = make_site(scheduler)
    session = site.session()
    old = session.run_job(site.job("old", "exit 3", gate="go"))
    site.await_start("old")
    with read_only(getattr(site, folder)):
        with pytest.raises(OutOfResourceException, match=str(getattr(site, folder))):
            session.run_job(site.job(), key="k")
        assert len(site.wrappers.calls(site.commands.submit)) == 1
        if folder == "state_dir":
            with pytest.raises(OutOfResourceException, match="cannot write"):
                site.session("another")
            site.open_gate()
            assert ending(old) == exited(3)
            assert [job.job_id for job in site.session().get_jobs()] == [old.job_id]
    site.open_gate()
    assert ending(session.run_job(site.job(), key="k")) == DONE
    assert ending(old) == exited(3)
    assert site.final_runs() == {"old": 1, "job": 1}


def test_a_disk_that_fails_just_after_the_submit_command_loses_no_job(make_site, scheduler):
    site = make_site(scheduler)
    folders = f"{site.state_dir} {site.job_dir}"
    site.wrappers.once(site.commands.submit, f'real "$@"; chmod -R a-w {folders}')
    template = site.job(then="exit 3", submit_as_hold=True)

    def submit():
        if site.is_shared:
            return site.session().run_job(template, key="k").job_id
        with pytest.raises(OutOfResourceException):  # The job cannot run until its permit is written.
            site.session().run_job(template, key="k")
        return site.queued()[0]

    job_id = elsewhere(submit)
    subprocess.run(["chmod", "-R", "u+w", *folders.split()], check=True)
    job = site.session().run_job(template, key="k")
    assert job.job_id == job_id
    job.release()
    assert ending(job) == exited(3)
    assert site.final_runs() == {"job": 1}


DAMAGE = {
    "torn": lambda line: line[: len(line) // 2] + b"\n",
    "zeroed": lambda line: bytes(len(line) - 1) + b"\n",
    "not_text": lambda line: b"\xff\xfe" + line[2:],
    "field_lost": lambda line: line.replace(b'"state"', b'"stata"').replace(b'"id"', b'"ie"'),
    "other_digits": lambda line: line.replace(b'"exit_status":1', b'"exit_status":77').replace(
        b'"id":"', b'"id":"77'
    ),
}


def write_history(site):
    """Three ended jobs, by a process that is gone."""

    def run():
        jobs = [site.session().run_job(site.job(f"j{n}", f"exit {n}"), key=f"j{n}") for n in (1, 2, 3)]
        return [ending(job) for job in jobs]

    assert elsewhere(run) == [exited(1), exited(2), exited(3)]
    [journal] = site.journal()
    return journal


def assert_history_holds(site):
    session = site.session()
    assert [ending(job) for job in session.get_jobs()] == [exited(1), exited(2), exited(3)]
    for n in (1, 2, 3):
        assert ending(session.run_job(site.job(f"j{n}", f"exit {n}"), key=f"j{n}")) == exited(n)
    assert ending(session.run_job(site.job("new"))) == DONE
    assert site.final_runs() == dict.fromkeys(["j1", "j2", "j3", "new"], 1)


def test_a_torn_last_line_costs_nothing(make_site, backend):
    site = make_site(backend)
    journal = write_history(site)
    journal.write_bytes(journal.read_bytes()[:-20])
    assert_history_holds(site)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        *(("local", damage) for damage in DAMAGE),
        *(case(name, "zeroed") for name in ("slurm-strict", "sge", "pbs", "lsf")),
    ],
)
def test_damaged_ids_and_outcomes_are_found_out_again(make_site, warnings, name, damage):
    site = make_site(name)
    journal = write_history(site)
    lines = journal.read_bytes().splitlines(keepends=True)
    for kind, which in ((b'"placed"', 1), (b'"ended"', 0)):
        at = [at for at, line in enumerate(lines) if kind in line][which]
        lines[at] = DAMAGE[damage](lines[at])
    journal.write_bytes(b"".join(lines))
    assert_history_holds(site)
    assert any("damaged line" in warning for warning in warnings())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"exit_status":3', b'"exit_status":0'),
        (b"exit 2", b"exit 5"),
        (b'"n":0', b'"n":1'),
        (b'"j1"', b'"j3"'),
    ],
    ids=["status", "request", "task", "key"],
)
def test_one_changed_digit_is_noticed_and_put_right(make_site, warnings, old, new):
    site = make_site("local")
    journal = write_history(site)
    assert old in journal.read_bytes()
    journal.write_bytes(journal.read_bytes().replace(old, new, 1))
    assert_history_holds(site)
    assert any("mended a damaged line" in warning for warning in warnings())


def test_no_change_of_one_byte_alters_an_entry():
    entry = {"op": "ended", "token": "6b36e62e", "n": 10, "info": {"exit_status": 3, "annotation": "é}"}}
    stored = checksums.added(json.dumps(entry)).encode()
    assert json.loads(stored).items() > entry.items()  # as a reader sees it that knows no checksum
    for at, byte in itertools.product(range(len(stored)), range(256)):
        text, is_intact = checksums.checked(stored[:at] + bytes([byte]) + stored[at + 1 :])
        if at < stored.index(b',"crc"'):
            assert (json.loads(text), is_intact) == (entry, byte == stored[at])
        else:  # Damage around the checksum may cost the line.
            with contextlib.suppress(ValueError):
                assert json.loads(text).items() >= entry.items()


def test_a_changed_digit_in_a_keys_link_or_the_header_leads_to_no_other_job(make_site):
    site = make_site("local")

    def submit():
        templates = [site.job(f"j{n}", f"exit {n}") for n in (1, 2)]
        return [ending(job) for job in site.session().run_jobs(templates, keys=["j1", "j2"])]

    assert elsewhere(submit) == [exited(1), exited(2)]
    [link] = (link for link in site.state_dir.glob("journals/*/keys/*/*") if os.readlink(link).endswith(".1"))
    text = os.readlink(link)
    link.unlink()
    link.symlink_to(f"{text[:-1]}0")
    [header] = site.state_dir.glob("journals/*/session.json")
    header.write_text(header.read_text().replace("slots=8", "slots=3", 1))
    assert submit() == [exited(1), exited(2)]
    assert (site.session().contact, site.runs()) == (site.contact, {"j1": 1, "j2": 1})


def test_a_key_whose_request_is_damaged_never_runs_again(make_site, monkeypatch):
    site = make_site("local")
    journal = write_history(site)
    journal.write_bytes(b"########" + journal.read_bytes()[8:])
    session = site.session()
    assert [ending(job) for job in session.get_jobs()] == [exited(2), exited(3)]
    # For a minute, the missing line is taken for one that a shared file system has yet to show.
    monkeypatch.setattr("time.time", lambda now=time.time: now() + 600)
    with pytest.raises(InvalidSessionException, match="'j1', which may have run"):
        session.run_job(site.job("j1", "exit 1"), key="j1")
    assert site.runs()["j1"] == 1


def test_a_newer_format_is_refused_untouched(make_site):
    site = make_site("local")
    write_history(site)
    [header] = site.state_dir.glob("journals/*/session.json")
    header.write_text(json.dumps({**json.loads(header.read_text()), "format": 99, "novelty": True}))
    before = contents(header.parent), contents(site.job_dir)
    for call in (
        site.session,
        lambda: drmaa2py.open_job_session("s", settings=site.settings),
        lambda: drmaa2py.destroy_session("s", settings=site.settings),
    ):
        with pytest.raises(InvalidSessionException, match="upgrade drmaa2py"):
            call()
    site.session("another")
    assert (contents(header.parent), contents(site.job_dir)) == before
