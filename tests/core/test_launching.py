"""The script's launching and warning, under each shell. Every "machine" is this one."""

import pytest

from drmaa2py import JobTemplate, TerminationReason, UnsupportedAttributeException
from drmaa2py._script import launching
from drmaa2py.backend import Launcher
from tests.backends.lsf.support import ibm, volclava

from . import test_job_script
from .test_job_script import Script, shell  # noqa: F401

RSH = Launcher(machines="a a b c", on_one="env -i ON={machine} /bin/sh -c")


@pytest.fixture
def job(shell, tmp_path, monkeypatch):  # noqa: F811
    def make(code, launcher=RSH, **fields):
        monkeypatch.setattr(test_job_script, "TRAITS", test_job_script.TRAITS._replace(launcher=launcher))
        folder = tmp_path / "it's a $folder"
        folder.mkdir()
        fields = {"nodes": 3, "min_slots": 6, "launch": "per_node", **fields}
        template = JobTemplate(remote_command="/bin/sh", args=["-c", code], **fields)
        return Script(folder, shell, template, {"INHERITED": "yes"})

    return make


@pytest.mark.parametrize("relays", [True, False])
def test_each_machine_runs_one_copy(job, relays):
    launcher = RSH if relays else RSH._replace(on_one=f"{RSH.on_one} >/dev/null 2>&1", relays_output=False)
    script = job('echo "$DRMAA2PY_NODE_RANK ${ON-a} $DRMAA2PY_THREADS $INHERITED"; echo e >&2', launcher)
    assert script.run() == 0
    assert sorted(script.read("out").splitlines()) == [b"0 a 2 yes", b"1 b 2 yes", b"2 c 2 yes"]
    assert (script.read("err"), script.read("ranks/hosts")) == (b"e\n" * 3, b"a\nb\nc\n")


@pytest.mark.parametrize(("ending", "signal"), [("exit 137", None), ("kill -KILL $$", "SIGKILL")])
def test_the_first_failure_ends_the_others_and_is_the_outcome(job, ending, signal):
    script = job(f'[ "${{ON-}}" != b ] || {ending}; exec sleep 100')
    assert script.run() == 137
    assert (script.record.signal, script.record.annotation) == (signal, "rank 1 failed on b")


def test_a_launcher_that_fails_fails_the_job(job):
    script = job("exec sleep 100", Launcher(machines="a b c", on_one="/bin/sh -c 'exit 255'"))
    assert script.run() == 255
    assert "could not be started" in script.record.annotation


def test_a_missing_launcher_is_a_start_failure(job):
    script = job(":", Launcher(machines="a b c", on_one="no-such-launcher"))
    assert script.run() == 1
    assert script.record.failure is TerminationReason.START_FAILURE
    assert "no-such-launcher" in script.record.annotation


def test_a_job_that_cannot_find_its_machines_does_not_run_on_fewer(job):
    script = job("echo ran", RSH._replace(machines="$(false)"))
    assert (script.run(), script.read("out")) == (1, b"")
    assert "needs 3 machines" in script.record.annotation


def test_a_warning_reaches_the_command(job):
    script = job("exec sleep 100", launch="once", time_limit=100, warning_time=99, warning_signal="SIGALRM")
    script.run()
    assert (script.record.signal, script.record.warned) == ("SIGALRM", True)


def test_lsf_lists_each_machine_and_only_ibms_reaches_them(job):
    launcher = ibm().describe().launcher
    machines = f'$(LSB_MCPU_HOSTS="x 2 y 2 z 2"; echo "{launcher.machines}")'
    script = job(":", launcher._replace(machines=machines), launch="once")
    assert (script.run(), script.read("ranks/hosts")) == (0, b"x\ny\nz\n")
    template = JobTemplate(nodes=2, min_slots=2, launch="per_node")
    launching.check(template, launcher, "lsf")
    with pytest.raises(UnsupportedAttributeException, match=r"launch: .* 'per_node'"):
        launching.check(template, volclava().describe().launcher, "lsf")
