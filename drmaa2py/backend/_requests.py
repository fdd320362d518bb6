"""What the core asks a backend to submit."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

from drmaa2py._model.templates import JobTemplate
from drmaa2py.backend._host import Claim
from drmaa2py.backend._messages import Target


class Direct(NamedTuple):
    """A job so plain that a backend may start it without the script; see `Traits.starts_directly`.

    The backend then takes over the script's work: it claims the job by linking `claim` to
    `"1:" + job_id`, and runs it only if that is what the link says; it sets DRMAA2PY_JOB_ID and
    DRMAA2PY_SLOTS; it appends to the streams; and its reports are the whole truth about the outcome.
    """

    argv: Sequence[str]
    directory: str
    stdin: str
    stdout: str
    stderr: str
    claim: str
    sizes: str | None = None
    """A file to which it appends `# streams OUT ERR` before the command and `# wrote OUT ERR` after it.

    Those are the sizes of the streams, or `-` for one that is no file.
    """


class _TransferFields(NamedTuple):
    inputs: Sequence[str]
    """Files to put in the scratch folder under their own names. One that ends in `/` stands for a folder's files.

    Links are followed. They are read as the job starts, since they may change until then.
    """
    permit: str
    """The one of the `inputs` that names the rightful job. It is written after `submit`, and the job must await it."""
    log: str
    """Takes the script's standard output, which is lines of ASCII, if possible while it runs. A restart empties it."""
    results: str
    """It must be there, if it comes at all, by the time that the job is reported as ended."""
    first: int = 0
    may_restart: bool = False
    """Without this the scheduler must never start the script a second time, since the job could not tell."""
    events: str = "/dev/null"
    """If the scheduler appends anything to this file when a job changes, a poll follows soon."""


class Transfer(_TransferFields):
    """The files that travel with a job which cannot see the job folder; see `Traits.transfers_files`.

    All paths are in the job folder. In them `{job}` stands for the new job's `Handle.job_id`, and `{task}` for
    `first` plus a task's position in its array, from 0. The script must start in a scratch folder of its own.
    """

    __slots__ = ()
    RESULTS: ClassVar[str] = "results.tar"
    """The file of the scratch folder that goes to `results`. The script creates it as it starts."""

    @staticmethod
    def filled(path: str, *, job: object, task: object) -> str:
        """One of the paths, with the scheduler's words for `{job}` and `{task}`."""
        folder, slash, name = path.rstrip("/").rpartition("/")
        name = name.replace("{job}", str(job)).replace("{task}", str(task))
        return folder + slash + name + "/" * path.endswith("/")


class Request(NamedTuple):
    """One native submission: a job or an array.

    The script sets the directory, streams, variables and limits and runs the command, so a backend reads
    only the fields of `template` that it lists in `Traits.fields`, and `rerunnable`. It discards the
    script's own output.
    """

    template: JobTemplate
    script: str
    """A few lines, with `#!`, that hold no text of the job's and can go on standard input."""
    name: str
    """The job's name, reduced to `[A-Za-z][A-Za-z0-9_.-]*` and 64 characters."""
    tag: str
    """Unique, and made of `[a-z0-9.]`. The job must carry it, so that `find` can find it."""
    environment: Mapping[str, str]
    """What the job inherits, if `Traits.carries_environment`; else empty, as the script brings it."""
    notes: str
    """A path in the job folder for the backend's own use, removed when the jobs are reaped."""
    directory: str = "/"
    """The working directory to tell the scheduler, since a site's rules may judge it. It exists here."""
    messages: str = "/dev/null"
    """A file in the job folder for the scheduler's own output about the job. The tasks of an array append to it."""
    hold: bool = False
    """Submit it held. This stands for `template.submit_as_hold`."""
    withheld: bool = False
    """It is held until the core releases it for its prerequisites or its turn; see `Dependencies.NONE`.

    A backend may use this to keep the job from starting after a release by hand.
    """
    time_limit: int | None = None
    """In seconds. Round it up to what the scheduler takes."""
    indices: Sequence[int] | None = None
    """An array's native indices: at least two, within the caps in `Traits`.

    They are a `range` from 1 or higher, unless `Traits.takes_any_indices` or `Traits.first_task_number`.
    """
    max_parallel: int | None = None
    after_any: Sequence[Target] = ()
    after_success: Sequence[Target] = ()
    after_failure: Sequence[Target] = ()
    """Prerequisites that were unfinished when last seen, in the kinds that `Traits.dependencies` allows."""
    native_options: Sequence[str] = ()
    raised: frozenset[str] = frozenset()
    """Which of "memory" and "time" a retry has raised. They then win over native options of their families."""
    direct: Direct | None = None
    transfer: Transfer | None = None
    claim: Claim | None = None
    """For `Host.submit`."""
