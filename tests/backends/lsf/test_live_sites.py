"""LSF as strict sites set it up. These run where DRMAA2TEST_LSF names an installed volclava."""

import contextlib
import logging
import os
import re
import subprocess

import pytest

import drmaa2py as drmaa2
from drmaa2py.testing._lab import AT_GATE, Topic, outcome, state, user

from ..unattended import caller_gone, is_idle

# It keeps an account of its calls in the directory that it judges.
ESUB = r"""#!/bin/sh
exec >&2
refuse() { echo "$1"; exit "$LSB_SUB_ABORT_VALUE"; }
has() { grep -q "$1" "$LSB_SUB_PARM_FILE"; }
case $(pwd -P) in */work*) echo >>esub-calls ;; *) refuse "Submit from a work folder" ;; esac
has 'PROJECT_NAME="closed"' && refuse "Bad news: the project has ended"
has 'rusage\[mem=' && ! has 'select\[mem>[0-9]' && refuse "Memory needs select[mem>N]"
if has 'PROJECT_NAME="small"'; then
    echo "The run limit was cut to 2 minutes"
    echo LSB_SUB_RLIMIT_RUN=120 >"$LSB_SUB_MODIFY_FILE"
fi
"""
FAILS_ONCE = {"lsf": ["-E", "test -e tried || { : >tried; timeout 1 yes >/dev/null; false; }"]}
QUEUES = {"checked": {"PRE_EXEC": "test -e $LS_SUBCWD/repaired"}}


@pytest.fixture
def warnings(caplog):
    return lambda: [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


class TestStrictSite(Topic):
    patience = 120

    @pytest.fixture
    def site(self, private_cluster):
        return private_cluster("lsf", esub=ESUB, queues=QUEUES, settings={"LSF_UNIT_FOR_LIMITS": "GB"})

    @pytest.fixture
    def contact(self, site, monkeypatch):
        monkeypatch.setenv("DRMAA2PY_POLL_INTERVAL", "0.3")
        return site.contact

    def test_an_esub_that_judges_the_directory_and_the_memory_takes_ordinary_jobs(self, lab, monkeypatch):
        monkeypatch.chdir("/")
        fields = {"working_directory": lab.folder, "features": ["cs"]}
        jobs = [lab.run("echo $LS_SUBCWD", min_phys_memory=size, **fields) for size in ("256M", "1536M")]
        assert lab.outputs(*jobs) == [f"{lab.folder}\n"] * 2

    def test_an_esubs_refusal_and_notice_reach_the_user(self, lab, warnings):
        with pytest.raises(drmaa2.DeniedByDrmsException, match="Bad news: the project has ended"):
            lab.run(accounting_id="closed")
        assert (lab.folder / "esub-calls").read_text() == "\n"
        lab.outputs(lab.run(accounting_id="small", time_limit="1h"))
        assert ["cut to 2 minutes" in warning for warning in warnings()] == [True]

    def test_a_wrapper_that_refuses_is_asked_once(self, lab, monkeypatch):
        (wrapper := lab.folder / "bsub").write_text(
            "#!/bin/sh\necho >>calls; echo Use a ticket >&2; exit 1\n"
        )
        wrapper.chmod(0o755)
        monkeypatch.setenv("PATH", str(lab.folder), prepend=os.pathsep)
        with pytest.raises(drmaa2.DeniedByDrmsException, match="Use a ticket"):
            lab.run()
        assert (lab.folder / "calls").read_text() == "\n"

    def test_a_job_whose_pre_exec_command_fails_keeps_its_place_and_says_why(self, lab, warnings):
        job = lab.run(queue_name="checked")
        lab.until(lambda: state(job) != "QUEUED" or warnings(), "the warning")
        assert state(job) == "QUEUED"
        (lab.folder / "repaired").touch()
        assert lab.outcomes(job) == ["DONE"]
        assert ["pre-exec command" in warning for warning in warnings()] == [True]

    def test_a_job_that_spends_its_time_in_a_failing_pre_exec_command_stays_queued_and_says_why(self, lab):
        job, seen = lab.run(native_options={"lsf": ["-E", "sleep 2; false"]}), set()

        def is_explained_while_dispatched():
            info = job.get_info()
            seen.add(info.job_state.name)
            return info.job_sub_state == "RUN" and "pre-exec command exited" in (info.annotation or "")

        lab.until(is_explained_while_dispatched, "LSF's reason")
        assert seen == {"QUEUED"}

    @pytest.mark.parametrize("watched", [True, False])
    @pytest.mark.parametrize("status", [0, 3])
    def test_a_job_and_its_dependants_keep_their_outcomes_when_sbatchd_restarts(
        self, lab, site, status, watched
    ):
        """volclava then says 255 of a job for which it has counted some CPU time, and nothing of another."""
        jobs = [lab.running(f"{AT_GATE}; exit {status}", native_options=more) for more in ({}, FAILS_ONCE)]
        jobs += [lab.run(**{kind: job}) for job in jobs for kind in ("after_success", "after_failure")]
        job_ids = [job.job_id for job in jobs]
        site.stop_daemon("sbatchd")
        site.start_daemon("sbatchd")
        with contextlib.nullcontext() if watched else caller_gone(lab):
            lab.open_gate()
            lab.until(lambda: is_idle(lab, job_ids), "the jobs to leave the queue", pause=1)
        infos = lab.finish(*map(lab.session.get_job, job_ids))
        assert "exit code 255" in lab.shell('bjobs -UF "$1"', job_ids[1])
        assert [info.exit_status for info in infos[:2]] == [status] * 2
        fates = ["FAILED DEPENDENCY", "DONE"] if status else ["DONE", "FAILED DEPENDENCY"]
        assert [outcome(info) for info in infos] == ["FAILED EXITED" if status else "DONE"] * 2 + fates * 2

    def test_disk_and_memory_for_each_slot_are_reserved(self, lab):
        job = lab.run(min_slots=2, memory_per_slot="512M", disk="1G")
        lab.outputs(job)
        assert re.search(r"rusage\[mem=1[.\d]*:tmp=1[.\d]*]", lab.shell('bjobs -UF "$1"', job.job_id))
        with pytest.raises(drmaa2.InvalidArgumentException, match="no machine has"):
            lab.run(min_slots=2, memory_per_slot="9T")

    def test_a_job_that_no_machine_can_ever_hold_says_so_and_one_that_waits_for_room_does_not(
        self, lab, warnings
    ):
        gigabytes = int(re.search(r"(\d+)M", lab.shell("lshosts -w"))[1]) // 1000
        first = lab.running(AT_GATE, min_slots=20, min_phys_memory="2G")
        waiting = [lab.run(min_slots=20), lab.run(native_options={"lsf": ["-R", f"select[mem>{gigabytes}]"]})]

        def says(job, words):
            return bool(re.search(words, job.get_info().annotation or ""))

        lab.until(lambda: all(says(job, "enough|requirement") for job in waiting), "LSF's reasons")
        natives = [f"select[mem>{gigabytes + 1}]", "rusage[tmp=900000]", "select[!cs]"]
        unfit = [lab.run(disk="900T"), *(lab.run(native_options={"lsf": ["-R", text]}) for text in natives)]
        unfit.append(lab.run(native_options={"lsf": ["-n", "2", "-R", "span[ptile=1]"]}))
        lab.until(lambda: all(says(job, "when they are empty") for job in unfit), "the explanations")
        assert not any(says(job, "when they are empty") for job in waiting)
        assert says(unfit[0], "Job's resource requirements not satisfied")
        lab.open_gate()
        assert lab.outcomes(first, waiting[0]) == ["DONE"] * 2
        assert [state(job) for job in unfit] == ["QUEUED"] * 5
        assert [text.count("when they are empty") for text in warnings()] == [1] * 3  # one for each reason

    def test_bkill_ignores_every_filter_beside_an_id(self, lab):
        """So a cancel names its jobs by id alone: without ids, a name would match other jobs too."""
        job = lab.run(submit_as_hold=True)
        assert job.get_info().job_owner == user()
        subprocess.run(["bkill", "-J", "other", "-u", "nobody", "-q", "short", job.job_id], check=True)
        assert lab.outcomes(job) == ["FAILED CANCELLED"]
