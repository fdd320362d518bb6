"""Running PBS's commands: their variables, their messages, and the `key = value` listings that they print.

The listings are read instead of `-F json`, which in 23.06 is invalid for a job named `1.`, garbles text that is
not ASCII, and lets one user's job spoil the whole answer.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import drmaa2py.backend as b

Record = dict[str, str]
"""Attributes by name, with the name of the thing itself under "id"."""

GONE = ("Unknown Job Id", "Job has finished", "Request invalid for finished array subjob")
WRONG_STATE = "Request invalid for state of job"
HOOK_REJECTED = 32
"""The exit status of a site's refusal. Others are of little use: error numbers modulo 256, of the last error."""
ERRORS = b.error_table(
    {
        b.DeniedByDrmsException: (
            "pbsconf error",  # It is followed by "cannot connect to server".
            *("Queue is not enabled", "Unauthorized Request", "Invalid Account", "not authorized"),
            *("Bad UID for job execution", "Bad GID for job execution", "Invalid credential"),
            *("Expired credential", "Access to queue is denied", "Access from host not allowed"),
            "read only or insufficient permission",
        ),
        b.DrmCommunicationException: (
            *("cannot connect to server", "Couldn't connect to cluster", "could not connect to MOM"),
            *("Server shutting down", "Server connection table full"),
        ),
        b.UserCapReached: ("per-user limit", "would exceed user ", "of jobs for user ", "state for user "),
        b.CapReached: ("would exceed", "Maximum number of jobs"),
        b.InvalidStateException: (*GONE, WRONG_STATE),
        b.UnsupportedOperationException: ("job is not rerunnable", "Invalid request"),
        b.InvalidArgumentException: (
            *("Unknown queue", "No default queue", "Unknown resource", "Unknown Reservation Id"),
            *("Undefined attribute", "Illegal attribute or resource value"),
            "attribute value is out of range",
            "Job violates queue and/or server resource limits",
            *("Job rejected by all possible destinations", "exceeds server or queue size limit"),
            "job and reservation have conflicting specification",
            "annot be used with",  # select or place, with a capital or without
            'Cannot have "',  # one resource without another
            *("duplicated resource", '"min_walltime" ', "Resource invalid in", "Bad time specification"),
            *("Invalid provisioning request", "cannot submit non-rerunable"),
            "cannot send environment with the job",
            *("illegally formed", ": illegal -", "usage: "),
        ),
    }
)
_OF_JOB = (
    *("PBS_JOBID", "PBS_JOBNAME", "PBS_JOBDIR", "PBS_JOBCOOKIE", "PBS_INTERACTIVE_COOKIE", "PBS_QUEUE"),
    *("PBS_ACCOUNT", "PBS_ENVIRONMENT"),
    *("PBS_NODEFILE", "PBS_NODENUM", "PBS_TASKNUM", "PBS_MOMPORT", "NCPUS", "PBS_O_*", "PBS_ARRAY_*"),
)
VARIABLES = b.Variables(
    of_job=(*_OF_JOB, "TMPDIR", "ENVIRONMENT"),  # The execution host sets these, also under `qsub -V`.
    job_marker="PBS_JOBID",
    of_parent=("OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES"),
    unwanted=(*_OF_JOB, "PBS_TZID"),
    fixed={"TZ": "UTC", "LC_ALL": "C"},  # Commands read and print times in their own zone, and never name it.
)
VERSION_COMMAND = ["qstat", "--version"]

_SERVER_COMMAND = ["qstat", "-B", "-f", "-w"]
_NEEDED_BY_QSUB = ("PATH", "HOME", "USER", "LOGNAME", "LD_LIBRARY_PATH", "KRB5CCNAME", "PBS_*")
_NO_HISTORY = "not configured to maintain job history"
_OLDEST = 18  # The first with `qstat -E` and unfolded `qstat -f -w`.
_IDS_PER_QUERY = 2000
_ATTRIBUTE = r"(?m)^ *([\w.-]+) = (.*)"
_JOB_ATTRIBUTE = (
    r"\n    (Job_Name|Job_Owner|job_state|substate|queue|Hold_Types|depend|comment|run_count|Exit_status"
    r"|ctime|stime|mtime|obittime|history_timestamp|exec_host|Account_Name|Priority|estimated\.start_time"
    r"|Submit_arguments|Variable_List|array_indices_(?:remaining|submitted)|array_state_count"
    r"|resources_used\.(?:walltime|cput|mem)|Resource_List\.(?:ncpus|mem|nodect|walltime|software)) = (.*)"
)


class PbsIds(b.JobIds):
    """`12.server` is a job, `12[].server` an array and `12[3].server` a subjob."""

    def of_task(self, array_id: str, index: int | str) -> str:
        return array_id.replace("[]", f"[{index}]")

    def parse(self, text: str) -> b.Target | None:
        subjob = re.fullmatch(r"([0-9]+\[)([0-9]{1,10})(].*)", text)
        job_id = subjob[1] + subjob[3] if subjob else text
        if not re.fullmatch(self.job, job_id, re.ASCII):
            return None
        return b.Target(b.Handle(job_id), (int(subjob[2]),) if subjob else None)


IDS = PbsIds(job=r"[0-9]{1,12}(?:\[\])?\.[A-Za-z0-9][\w.-]*")


class Server(NamedTuple):
    """How the server is set up."""

    name: str
    version: str
    default_queue: str | None
    has_history: bool
    hides_others: bool
    """Users see only their own jobs."""
    max_array_size: int
    takes_reservations: bool
    publishes_environment: bool
    """Its `qsub` has `-V` by default, which shows every variable to every user."""
    operators: frozenset[str]
    """The users who may suspend jobs."""

    @property
    def throttles_arrays(self) -> bool:
        """From OpenPBS 22.05 and PBS Professional 2021.1."""
        major = _major(self.version)
        return major >= (2021 if major > 2000 else 22)


class PbsClient(b.Client):
    """The commands of one server."""

    variables = VARIABLES
    errors = ERRORS
    complaint = r"^(q[a-z]+|pbs[a-z_]+): "  # qstat and pbs_rstat report some errors with exit status 0.

    @b.cached
    def server(self) -> Server:
        _check_product(self.ask(VERSION_COMMAND))
        return parse_server(self.read(_SERVER_COMMAND).stdout)

    def environment(self) -> dict[str, str]:
        name = self.site.options.get("server")
        return super().environment() | ({"PBS_SERVER": name, "PBS_DEFAULT": name} if name else {})

    def qsub_environment(self) -> dict[str, str]:
        variables = self.environment()
        return VARIABLES.only(variables, _NEEDED_BY_QSUB) if self.server.publishes_environment else variables

    def run(self, argv: Sequence[str], *, timeout: float | None = None) -> b.Result:
        if argv not in (VERSION_COMMAND, _SERVER_COMMAND):
            _ = self.server  # Torque would take the same words for other things.
        return super().run(argv, timeout=timeout)

    def _read_with_history(self, program: str, arguments: Sequence[str], *harmless: str) -> b.Result:
        if self.server.has_history:
            result = self.read([program, "-x", *arguments], _NO_HISTORY, *harmless)
            # If history has been turned off, -x hides even the live jobs, with exit status 0.
            if _NO_HISTORY not in result.stderr:
                return result
            self.server = self.server._replace(has_history=False)
        return self.read([program, *arguments], *harmless)

    def select(self, *criteria: str, user: str = "", ended: bool = False) -> list[str]:
        """The ids of the caller's or another user's jobs that match, if wanted with the ended ones."""
        arguments = ["-u", user or self.host.user, *criteria]
        result = (
            self._read_with_history("qselect", arguments) if ended else self.read(["qselect", *arguments])
        )
        return [line for line in result.stdout.splitlines() if IDS.parse(line)]  # less a wrapper's banners

    def stat(self, job_ids: Iterable[str], *, subjobs: bool = False) -> dict[str, Record]:
        """The records of those of the jobs that the server knows."""
        records: dict[str, Record] = {}
        for some in b.batches(list(dict.fromkeys(job_ids)), _IDS_PER_QUERY):
            # Without -E each id takes a connection from a privileged port, and a thousand use them all up.
            result = self._read_with_history("qstat", ["-E", "-f", "-w", *["-t"] * subjobs, *some], *GONE)
            found = parse_jobs(result.stdout)
            if not (found or any(piece in result.stderr for piece in GONE) or self._are_hidden(some)):
                raise result.error(default=b.DrmCommunicationException)
            records |= found
        return records

    def _are_hidden(self, job_ids: Sequence[str]) -> bool:
        """Some sites answer with silence for an id that is by now another user's."""
        return self.server.hides_others and set(job_ids).isdisjoint(self.select("-T") + self.select())

    def stat_all(self, *, ended: bool) -> dict[str, Record]:
        """The records of all jobs that the user may see."""
        arguments = ["-f", "-w", "-t"]
        result = self._read_with_history("qstat", arguments) if ended else self.read(["qstat", *arguments])
        return parse_jobs(result.stdout)


def refusal(result: b.Result) -> b.Drmaa2Exception:
    """Why `qsub` or `pbs_rsub` gave no id. A site's hook refuses in its own words, known only by the status."""
    default = b.DeniedByDrmsException if result.status == HOOK_REJECTED else b.OutcomeUnknown
    return result.error(ERRORS if result.status else (), default)


def parse_records(program: str, text: str, heading: str, attribute: str = _ATTRIBUTE) -> Iterator[Record]:
    """The records whose first line matches `heading`, of which the one group is the id."""
    _, *pieces = re.split(f"\n{heading}(?=\n|$)", "\n" + text.replace("\n\t", ""))
    # A blank line closes every record, so an answer that was cut short shows.
    if pieces and "\n\n" not in pieces[-1]:
        raise b.DrmCommunicationException(f"{program}'s answer ends in the middle of {pieces[-2]!r}")
    for name, body in zip(pieces[::2], pieces[1::2], strict=True):
        # The first of a key counts: before 20.0 a later value may hold lines that look like attributes.
        yield {**dict(reversed(re.findall(attribute, body))), "id": name}


def parse_jobs(text: str) -> dict[str, Record]:
    """From `qstat -f -w`: the records by id."""
    return {record["id"]: record for record in parse_records("qstat", text, r"Job Id: (\S+)", _JOB_ATTRIBUTE)}


def parse_memory(text: str | None) -> int | None:
    """KiB from `512mb`. A bare number is bytes, and a word (`w`) has eight."""
    match = re.fullmatch(r"([0-9]{1,20})([kmgtp]?)([bw]?)", (text or "").lower())
    if not match:
        return None
    size = int(match[1]) << 10 * " kmgtp".index(match[2] or " ") << 3 * (match[3] == "w")
    return -(-size // 1024)


def parse_server(text: str) -> Server:
    """From `qstat -B -f -w`."""
    for record in parse_records("qstat", text, r"Server: (\S+)"):
        operators = f"{record.get('operators', '')},{record.get('managers', '')}".split(",")
        return Server(
            name=record["id"],
            version=record.get("pbs_version", "").removeprefix("PBSPro_"),
            default_queue=record.get("default_queue"),
            has_history=record.get("job_history_enable") == "True",
            hides_others=record.get("query_other_jobs") != "True",
            max_array_size=b.parse_count(record.get("max_array_size")) or 10_000,
            takes_reservations=record.get("resv_enable") != "False",
            publishes_environment="-V" in record.get("default_qsub_arguments", "").split(),
            operators=frozenset(entry.partition("@")[0].lstrip("+ ") for entry in operators if entry),
        )
    raise b.DrmCommunicationException(f"qstat -B describes no server: {text[:200]!r}")


def pbs_version(answer: b.Result) -> str | None:
    """From the answer to `qstat --version`."""
    match = re.search(r"^pbs_version = (.+)", answer.stdout, re.MULTILINE)
    return match[1] if match else None


def torque_version(answer: b.Result) -> str | None:
    """From the answer to `qstat --version`."""
    match = re.search(r"^[Vv]ersion: *(\d\S*)", f"{answer.stderr}\n{answer.stdout}", re.MULTILINE)
    return match[1] if match and not pbs_version(answer) else None


def _check_product(answer: b.Result) -> None:
    if version := torque_version(answer):
        raise b.UnsupportedOperationException(
            f"this qstat belongs to Torque {version}, which is not supported: its commands have the names "
            "of PBS's, but their options mean other things. The pbs backend drives OpenPBS and "
            "PBS Professional"
        )
    if not (version := pbs_version(answer)):
        error = answer.error(default=b.DrmCommunicationException)
        raise b.explained(error, "this qstat is not that of OpenPBS or PBS Professional")
    if 0 < _major(version) < _OLDEST:
        raise b.UnsupportedOperationException(
            f"PBS {version} is too old: version {_OLDEST} is the oldest known"
        )


def _major(version: str) -> int:
    match = re.search(r"[0-9]{1,4}", version)
    return int(match[0]) if match else 0
