"""The job folder, as a shared file system shows it: late, read-only, or not at all."""

import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from drmaa2py import JobState, TerminationReason

from .flavours import SCHEDULERS, SILENCEABLE, cases
from .site import DONE, PATIENCE, ending, exited, until

DAY = 86400


class NodeView:
    """Gives the next job a copy of the job folder, whose changes the caller sees only when they are shown."""

    def __init__(self, site, prepare=":"):
        site.needs_shared_folder("a job has no view of the job folder")
        self.callers, self.nodes = site.job_dir, site.folder / "node-view"
        moved = f"s|{self.callers}|{self.nodes}|g"
        site.wrappers.once(
            site.commands.submit,
            f"cp -a {self.callers} {self.nodes}\n"
            f"find {self.nodes} -regex '.*[.]\\(sh\\|notes\\)' -exec sed -i '{moved}' {{}} +\n"
            f"""for word; do shift; set -- "$@" "$(printf %s "$word" | sed '{moved}')"; done\n"""
            f"""(cd {self.nodes}; {prepare}); sed '{moved}' | real "$@" """,
        )

    def show(self, pattern, clock_ahead=0):
        for path in self.nodes.rglob(pattern):
            text = re.sub(r"\b\d{10}\b", lambda epoch: str(int(epoch[0]) + clock_ahead), path.read_text())
            (draft := self.nodes / "draft").write_text(text)
            shutil.move(draft, self.callers / path.relative_to(self.nodes))


def silence_history(site):
    site.break_accounting()
    site.forget_ended_jobs()


@pytest.mark.parametrize("scheduler", SILENCEABLE)
def test_a_late_record_is_waited_for(make_site, scheduler):
    site = make_site(scheduler)
    silence_history(site)
    view = NodeView(site)
    job = site.session().run_job(site.job(then="exit 3"))
    assert site.final_runs() == {"job": 1}
    site.await_polls()
    assert job.last_info.termination_reason is None
    view.show("*.rec")
    assert ending(job) == exited(3)


def test_without_a_record_the_scheduler_has_the_last_word(make_site, scheduler):
    site = make_site(scheduler, grace_period=20)
    NodeView(site)
    jobs = site.session().run_jobs([site.job(f"j{status}", f"exit {status}") for status in (0, 3, 97)])
    assert [ending(job) for job in jobs[:2]] == [DONE, exited(3)]
    # The job script itself exits 97 when it cannot reach the job folder.
    assert ending(jobs[2])[:2] == (JobState.FAILED, TerminationReason.EXITED)


@pytest.mark.parametrize("scheduler", SILENCEABLE)
def test_without_a_record_or_a_word_the_job_is_undetermined_until_one_shows(make_site, scheduler):
    site = make_site(scheduler, grace_period=2)
    silence_history(site)
    view = NodeView(site)
    job = site.session().run_job(site.job())
    assert ending(job) == (JobState.UNDETERMINED, TerminationReason.LOST, None)
    assert "job_dir" in job.last_info.annotation
    view.show("*.rec")
    assert job.get_state()[0] is JobState.DONE


@pytest.mark.parametrize("clock_ahead", [0, DAY, -DAY])
def test_late_output_is_waited_for_whatever_the_nodes_clock_says(make_site, clock_ahead):
    site = make_site("slurm-strict", grace_period=PATIENCE * 4)
    view = NodeView(site)
    job = site.session().run_job(site.job(then="echo hello; exit 3", time_limit="1h"))
    site.final_runs()
    view.show("*.rec", clock_ahead)
    assert ending(job) == exited(3)
    with ThreadPoolExecutor() as pool:
        output = pool.submit(job.read_output)
        time.sleep(0.5)  # Only a reader that looks before the file shows can fail.
        view.show("*.out")
        assert output.result(PATIENCE) == "hello\n"


@pytest.mark.parametrize("clock_ahead", [DAY, -DAY])
def test_the_callers_clock_does_not_decide_outcomes(make_site, scheduler, monkeypatch, clock_ahead):
    site = make_site(scheduler)
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + clock_ahead)
    templates = [site.job("a"), site.job("b", "exit 3"), site.job("c", "kill -KILL $$")]
    assert [ending(job) for job in site.session().run_jobs(templates)] == [
        DONE,
        exited(3),
        (JobState.FAILED, TerminationReason.SIGNALED, None),
    ]


@pytest.mark.parametrize("name", [*SCHEDULERS, *cases("slurm-bare-strict", "slurm-bare")])
@pytest.mark.parametrize(
    "prepare",
    [
        "rm -r ./*",
        "chmod -R a-w .",
        'for script in */*/*.sh; do ln -s /dev/full "${script%.sh}.rec"; done',
    ],
    ids=["not_mounted", "read_only", "full"],
)
def test_a_job_that_cannot_write_to_the_job_folder_says_what_to_set(make_site, name, prepare):
    site = make_site(name, grace_period=20)
    NodeView(site, prepare)
    job = site.session().run_job(site.job())
    assert ending(job) == (JobState.FAILED, TerminationReason.START_FAILURE, None)
    assert "set job_dir" in job.last_info.annotation
    assert site.final_runs() == {}


def test_one_unreadable_job_folder_does_not_stall_other_sessions(make_site, scheduler):
    site = make_site(scheduler)
    cut_off = site.session("cut off").run_job(site.job("cut-off", "exit 4", gate="later"))
    site.await_start("cut-off")
    [folder] = site.job_dir.iterdir()
    folder.chmod(0)
    assert ending(site.session().run_job(site.job(then="exit 3"))) == exited(3)
    folder.chmod(0o700)
    site.open_gate("later")
    assert ending(cut_off) == exited(4)


def test_a_job_folder_that_is_purged_while_a_job_waits_gives_no_success(make_site, scheduler):
    site = make_site(scheduler, grace_period=20)
    job = site.session().run_job(site.job(submit_as_hold=True))
    shutil.rmtree(site.job_dir)
    job.release()
    until(lambda: not site.queued())
    assert ending(job) == (JobState.FAILED, TerminationReason.START_FAILURE, None)
