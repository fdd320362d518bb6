"""What every test works with: a session, a scratch folder, and short ways to run jobs and wait."""

import contextlib
import json
import os
import pwd
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import pytest

import drmaa2py as drmaa2
from drmaa2py import Capability, Job, JobArray, JobInfo, JobTemplate, MachineInfo, QueueInfo
from drmaa2py.backend import cached
from drmaa2py.testing import _remote
from drmaa2py.testing._contact import job_folder, shares_folders, submit_host

T = TypeVar("T")
P = ParamSpec("P")
AnyPath = Path | _remote.RemotePath

# Shell text. A gate is a file that a job waits for, and a heartbeat is a file that grows while a process lives.
# Each loop also ends with the scratch folder, so no job outlives a run that went wrong.
NAP = "sleep 0.2 2>/dev/null || sleep 1"
AT_GATE = f'while [ -d "$PWD" ] && [ ! -e gate ]; do {NAP}; done'
FOR_EVER = f'while [ -d "$PWD" ]; do {NAP}; done'
HEARTBEAT = f'while [ -d "$PWD" ]; do echo >> heartbeat; {NAP}; done'

# A job that shares no folder with its caller starts in a scratch folder of its own; see `Topic.scratch`.
_MEETING = "CONFORMANCE_FOLDER"  # With $DRMAA2_ in its text, no job would count as plain.
_ENTER_MEETING = f'[ -z "${{{_MEETING}-}}" ] || cd "${_MEETING}" || exit 96; '
_ABOUT_FILES: set[str] = set()


def about_files(test: Callable[P, None]) -> Callable[P, None]:
    """Marks a test of how files reach a job and come back. Where no folder is shared, its jobs see none of its own."""
    _ABOUT_FILES.add(test.__name__)
    return test


def sh(script: str = ":", *args: Any, **fields: Any) -> JobTemplate:
    """A template that runs shell text, with `args` as $1, $2 and so on."""
    return JobTemplate(remote_command="/bin/sh", args=["-c", _ENTER_MEETING + script, "sh", *args], **fields)


def outcome(info: JobInfo) -> str:
    """Such as "DONE" or "FAILED CANCELLED"."""
    state = info.job_state.name
    return f"{state} {info.termination_reason.name}" if state != "DONE" and info.termination_reason else state


def state(job: Job) -> str:
    return job.get_state()[0].name


def ids(jobs: list[Job]) -> list[str]:
    return sorted(job.job_id for job in jobs)


def user() -> str:
    return pwd.getpwuid(os.geteuid()).pw_name  # Not $USER, which `su` may leave behind.


def names(folder: AnyPath) -> list[str]:
    return sorted(path.name for path in folder.iterdir())


def from_now(seconds: float = 0) -> datetime:
    return datetime.now(timezone.utc) + timedelta(seconds=seconds)


class Lab:
    """One test's view of a contact. Jobs start in `folder`, and `here` is the current directory.

    The two are the same but over SSH. There `folder`, `path`, `shell`, `user`, `home` and `environment` are
    the remote host's, and out of the reach of `os`.
    """

    def __init__(self, contact: str, folder: str, patience: float, monkeypatch: pytest.MonkeyPatch) -> None:
        self.contact = contact
        self.patience = patience
        self.session = drmaa2.create_job_session("conformance", contact)
        self._host = submit_host(contact)
        self.is_remote = self.session.is_remote
        self.is_shared = self.session.supports("shared_folder")
        self.folder, self.here = self.path(folder), Path.cwd()
        self._monkeypatch = monkeypatch
        self._monitor: drmaa2.MonitoringSession | None = None

    def path(self, path: str | None) -> AnyPath:
        """A path as jobs see it."""
        assert path
        return _remote.RemotePath(self._host, path) if self.is_remote else Path(path)

    def shell(self, script: str, *args: object) -> str:
        """What shell text prints in `folder`, on the machine that submits. It must succeed."""
        script = f'cd "$1" || exit; shift\n{script}'
        if self.is_remote:
            return _remote.shell(self._host, script, self.folder, *args)
        return subprocess.check_output(
            ["/bin/sh", "-c", script, "sh", self.folder, *map(str, args)], text=True
        )

    @cached
    def user(self) -> str:
        return self.shell("id -un").strip() if self.is_remote else user()

    @cached
    def home(self) -> str:
        return self.shell("cd && pwd -P").removesuffix("\n")

    @property
    def environment(self) -> MutableMapping[str, str]:
        """The variables that jobs inherit."""
        return self._host.login().environment if self.is_remote else os.environ  # type: ignore[attr-defined]

    def setenv(self, name: str, value: str) -> None:
        """Set one of them until the test ends."""
        self._monkeypatch.setitem(self.environment, name, value)

    def needs(self, *features: Capability | str) -> None:
        """Skip the test unless the contact declares all of these."""
        for feature in features:
            if not self.session.supports(feature):
                pytest.skip(f"{getattr(feature, 'name', feature)} is not declared")

    def run(self, script: str = ":", *args: Any, **fields: Any) -> Job:
        """Submit shell text, or skip the test if a field is not declared."""
        self.needs(*fields)
        return self.session.run_job(sh(script, *args, **fields))

    def run_array(self, script: str, tasks: int, **fields: Any) -> JobArray:
        """Likewise for tasks 1 to `tasks`, each with its index as $1."""
        self.needs(*fields)
        return self.session.run_bulk_jobs(sh(script, drmaa2.PARAMETRIC_INDEX, **fields), 1, tasks, 1)

    def running(self, script: str = AT_GATE, prelude: str = ":", **fields: Any) -> Job:
        """A job that has really begun its script. Keep one at a time: a contact may have a single slot."""
        job = self.run(f"{prelude}\n: > begun\n{script}", **fields)
        self.until(lambda: self.has("begun") or state(job) == "FAILED", "the job to begin")
        assert self.has("begun"), f"the job did not begin: {job.get_info()}"
        (self.folder / "begun").unlink()
        self.until(lambda: state(job) == "RUNNING", "the job to be shown as RUNNING")
        return job

    def open_gate(self) -> None:
        """Let the jobs that wait `AT_GATE` go on."""
        (self.folder / "gate").touch()

    def finish(self, *jobs: Job) -> list[JobInfo]:
        return self.session.wait_all_terminated(list(jobs), self.patience)

    def outcomes(self, *jobs: Job) -> list[str]:
        return [outcome(info) for info in self.finish(*jobs)]

    def outputs(self, *jobs: Job) -> list[str]:
        """What jobs printed. All must succeed."""
        for job, info in zip(jobs, self.finish(*jobs), strict=True):
            assert outcome(info) == "DONE", f"{info}\nits standard error: {job.read_error()}"
        return [job.read_output() for job in jobs]

    def let_the_scheduler_work(self, **fields: Any) -> None:
        """Run a job to its end. Any earlier one that was wrongly free to run has then had its turn."""
        self.outputs(self.run("sleep 1", **fields))

    def has(self, name: str) -> bool:
        return name in names(self.folder)  # NFS remembers a missing name, but not past a listing.

    def heartbeat_has_stopped(self) -> bool:
        """Whether no `HEARTBEAT` loop has run for several of its beats."""
        before = (self.folder / "heartbeat").read_bytes()
        time.sleep(1.5)
        return (self.folder / "heartbeat").read_bytes() == before

    def until(self, condition: Callable[[], T | None], what: str, *, pause: float = 0.1) -> T:
        """The first true result of `condition`."""
        deadline = time.monotonic() + self.patience
        while not (result := condition()):
            if time.monotonic() > deadline:
                pytest.fail(f"waited {self.patience:g} s for {what}")
            time.sleep(max(pause, 0.3) if self.is_remote else pause)
        return result

    @property
    def monitor(self) -> drmaa2.MonitoringSession:
        self.needs("monitoring")
        self._monitor = self._monitor or drmaa2.open_monitoring_session(self.contact)
        return self._monitor

    def listed_queues(self, names: list[str] | None = None) -> list[QueueInfo]:
        """Skip the test where the site hides them."""
        try:
            return self.monitor.get_all_queues(names)
        except drmaa2.DeniedByDrmsException as error:
            pytest.skip(f"the site hides its queues: {error}")

    def listed_machines(self, names: list[str] | None = None) -> list[MachineInfo]:
        """Skip the test where the site hides them."""
        try:
            return self.monitor.get_all_machines(names)
        except drmaa2.DeniedByDrmsException as error:
            pytest.skip(f"the site hides its machines: {error}")

    def queue(self) -> QueueInfo:
        """The default queue, or else the largest that is open."""
        queues = [queue for queue in self.listed_queues() if queue.available is not False]
        if not queues:
            pytest.skip("no open queue is listed")
        return max(queues, key=lambda queue: (bool(queue.is_default), queue.total_slots or 0))

    def machines(self, slots: int = 1) -> list[MachineInfo]:
        """The working machines, of that queue if there are queues, with so many slots. The least busy are first."""
        listed = self.listed_machines((self.queue().machines or None) if self.listed_queues() else None)
        fit = [machine for machine in listed if machine.available and (machine.total_slots or 1) >= slots]
        return sorted(fit, key=lambda machine: -(machine.free_slots or 0))

    def machine_names(self, slots: int = 1) -> list[str]:
        """Their names. Where the site hides its machines, the queue's totals tell enough to run jobs."""
        queue = self.queue() if self.listed_queues() else QueueInfo()
        try:
            self.monitor.get_all_machines(queue.machines or None)
        except drmaa2.DeniedByDrmsException:
            if queue.machines and (queue.total_slots or 0) >= slots * len(queue.machines):
                return list(queue.machines)
        return [machine.name or "" for machine in self.machines(slots)]

    def needs_machines(self, count: int = 1, slots: int = 1) -> list[str]:
        """Those names. Skip the test if there are fewer than `count`."""
        if len(found := self.machine_names(slots)) < count:
            pytest.skip(f"the default queue has {len(found)} working machine(s) with {slots} slot(s) or more")
        return found

    def elsewhere(
        self, function: Callable[..., Any], *args: Any, environment: Mapping[str, str] | None = None
    ) -> Any:
        """Call a function of `_elsewhere` in a new process. Arguments and result travel as JSON."""
        done = subprocess.run(
            [sys.executable, "-m", function.__module__, function.__name__],
            input=json.dumps(args, default=lambda struct: struct.to_dict()),
            env=environment,
            capture_output=True,
            text=True,
            timeout=2 * self.patience,
        )
        assert done.stdout, f"the other process ended with status {done.returncode}:\n{done.stderr}"
        return json.loads(done.stdout)

    def clean_up(self) -> None:
        """End all that the test began. The state folder is the test's own, and so is every session in it."""
        with contextlib.ExitStack() as steps:  # Each step is taken even if another fails.
            for name in drmaa2.get_reservation_session_names():
                steps.callback(_end_reservations, name)
            for name in drmaa2.get_job_session_names():
                steps.callback(_end_jobs, name, self.patience)
            for session in filter(None, (self._monitor, self.session)):
                with contextlib.suppress(drmaa2.InvalidSessionException):
                    session.close()


def _end_jobs(name: str, patience: float) -> None:
    with drmaa2.open_job_session(name) as session:
        session.terminate_all()
        if jobs := session.get_jobs():
            session.wait_all_terminated(jobs, patience)
    drmaa2.destroy_session(name)


def _end_reservations(name: str) -> None:
    with drmaa2.open_reservation_session(name) as session:
        for reservation in session.get_reservations():
            with contextlib.suppress(drmaa2.InvalidArgumentException):  # It has ended already.
                reservation.terminate()
    drmaa2.destroy_session(name)


@contextlib.contextmanager
def _new_folder(contact: str | None, root: str | os.PathLike[str] | None) -> Iterator[str]:
    """It holds an empty `work`. It lies in `root`, or else in the contact's job folder or, with None, anywhere here."""
    if contact and submit_host(contact).is_remote:
        with _remote.scratch_folder(contact, root) as top:
            yield top
        return
    if contact:
        root = Path(root or job_folder(contact))
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="conformance-", dir=root, ignore_cleanup_errors=True) as top:
        Path(top, "work").mkdir()
        yield os.path.realpath(top)


class Topic:
    """The base of each group of tests."""

    scratch: str | os.PathLike[str] | None = None
    """Tests steer and watch their jobs through files here. Where no folder is shared, all else lies apart."""
    patience: float = 300

    @pytest.fixture
    def lab(
        self, contact: str, monkeypatch: pytest.MonkeyPatch, request: pytest.FixtureRequest
    ) -> Iterator[Lab]:
        monkeypatch.setenv("DRMAA2PY_POLL_INTERVAL", os.environ.get("DRMAA2PY_POLL_INTERVAL", "3"))
        is_shared = shares_folders(contact)
        meets = not is_shared and request.function.__name__ not in _ABOUT_FILES
        if meets and not self.scratch:
            pytest.skip("it needs a scratch folder that execution hosts share")
        with contextlib.ExitStack() as stack:
            top = stack.enter_context(_new_folder(contact, self.scratch if is_shared else None))
            folder = f"{stack.enter_context(_new_folder(contact, self.scratch)) if meets else top}/work"
            if submit_host(contact).is_remote:
                monkeypatch.setenv("DRMAA2PY_JOB_DIR", f"{top}/state/jobs")
                contact += f"{'&' if '?' in contact else '?'}directory={folder}"
                top = stack.enter_context(_new_folder(None, None))
                monkeypatch.chdir(f"{top}/work")
            else:
                monkeypatch.chdir(folder)
            monkeypatch.setenv("DRMAA2PY_STATE_DIR", f"{top}/state")
            monkeypatch.setenv("DRMAA2PY_CONTACT", contact)
            lab = Lab(contact, folder, self.patience, monkeypatch)
            if meets:
                lab.setenv(_MEETING, folder)
            yield lab
            lab.clean_up()
