"""Reaping on a disk that is really full, and what pruning spares."""

import contextlib
import itertools
import os
import shutil
import subprocess

import pytest

import drmaa2py
from drmaa2py import OutOfResourceException

from ..clusters.views import SMALL
from .callers import elsewhere
from .in_view import in_view
from .site import DONE, PATIENCE, Site, ending
from .test_storage import no_file_beyond, read_only

OUTPUT = 100_000


def fill(folder, with_what):
    with contextlib.suppress(OSError):
        for number in itertools.count():
            (folder / f"filler{number}").write_bytes(bytes(OUTPUT if with_what == "bytes" else 0))


def reap_on_a_full_disk(folder, with_what):
    site = Site(folder, None)
    templates = [site.job(f"j{n}", f"head -c {OUTPUT} /dev/zero") for n in range(3)]

    def submit():
        session = site.session()
        jobs = [*session.run_jobs(templates[:2], keys=["a", "b"]), session.run_job(templates[2], key="c")]
        session.wait_all_terminated(jobs, PATIENCE)

    def reap(key):
        site.session().find_job(key).reap()
        return True

    elsewhere(submit)
    gains = []
    for key in "ac":
        (filler := folder / key).mkdir()
        fill(filler, with_what)
        free = shutil.disk_usage(folder).free
        assert elsewhere(reap, key)
        gains.append(shutil.disk_usage(folder).free - free > OUTPUT * 0.9)
        shutil.rmtree(filler)
    session = site.session()
    left = [key for key in "abc" if session.find_job(key)]
    return gains, left, ending(session.run_job(templates[2], key="c")), site.runs()


@pytest.mark.parametrize("with_what", ["bytes", "files"])
def test_reaping_makes_room_on_a_full_disk(tmp_path, with_what):
    answer = in_view(SMALL, tmp_path, reap_on_a_full_disk, tmp_path, with_what)
    assert answer == ([True, True], ["b"], DONE, {"j0": 1, "j1": 1, "j2": 2})


def test_reaping_holds_where_removing_files_gives_no_room(make_site):
    """As far over a quota. The entries also outlast a merge of the journal's files."""
    site = make_site("local")

    def reap():
        session = site.session()
        array = session.run_bulk_jobs(site.job(then="echo output"), 1, 20)
        session.wait_all_terminated(array.jobs, PATIENCE)
        with no_file_beyond(0):
            for job in array.jobs[1:]:
                job.reap()
        return array.jobs[0].job_id

    kept = elsewhere(reap)
    assert len(site.files("*.out")) == 1
    assert elsewhere(lambda: site.session().get_jobs()[0]._entry.table.compact(force=True)) is None
    assert [path.suffix for path in site.journal()] == [".closed"]
    assert [job.job_id for job in site.session().get_jobs()] == [kept]


def test_a_session_that_cannot_be_changed_loses_no_output_to_a_failed_reap(make_site):
    site = make_site("local")
    job = site.session().run_job(site.job(then="echo output"))
    assert ending(job) == DONE
    with read_only(site.state_dir), pytest.raises(OutOfResourceException):
        job.reap()
    assert job.read_output() == "output\n"


def test_a_freed_key_takes_no_inode_of_its_own(make_site):
    site = make_site("local")
    for key in "abab":
        job = site.session().run_job(site.job(), key=key)
        assert ending(job) == DONE
        job.reap()
    assert len({link.lstat().st_ino for link in site.state_dir.glob("journals/*/keys/*/*")}) == 1
    assert site.runs() == {"job": 4}


def prune_after_a_month(site):
    subprocess.run(
        ["find", site.state_dir, "-exec", "touch", "-h", "-d", "31 days ago", "{}", "+"], check=True
    )
    drmaa2py.destroy_session(site.session(None))


def test_only_nameless_sessions_without_output_are_pruned(make_site):
    site, names = make_site("local"), {}
    for script in ("echo result", "echo warning >&2", "true"):
        with site.session(None) as session:
            assert ending(session.run_job(site.job(then=script))) == DONE
            names[script] = session.session_name
    prune_after_a_month(site)
    del names["true"]
    assert drmaa2py.get_job_session_names(settings=site.settings) == sorted(names.values())
    assert sorted(path.read_text() for path in site.files("*.out")) == ["", "result\n"]


def test_a_session_whose_link_was_renamed_is_not_taken_for_destroyed(make_site):
    site = make_site("local")
    assert ending(site.session().run_job(site.job(then="echo result"))) == DONE
    os.rename(site.state_dir / "sessions/s", site.state_dir / "sessions/t")
    prune_after_a_month(site)
    assert [path.read_text() for path in site.files("*.out")] == ["result\n"]
