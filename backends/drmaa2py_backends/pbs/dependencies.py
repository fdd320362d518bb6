"""Making PBS's `afterany` mean "after it has ended, in any way". On 23.06 it does not:

- A prerequisite releases its dependants once, just after its script ends. One that joins later waits for
  ever, or is dropped if the server has forgotten the prerequisite.
- A job that is deleted before it ran never releases them. If it was itself waiting for a prerequisite, it
  takes them with it. An array releases them in both cases.
- A job's list of prerequisites can be replaced but not emptied. So one that has none left is given a helper
  job to wait for: an array of one that does nothing.
"""

import logging
import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from functools import partial

import drmaa2py.backend as b
from drmaa2py_backends.pbs.client import GONE, IDS, WRONG_STATE, PbsClient, Record, refusal
from drmaa2py_backends.pbs.cluster import CHUNK_RESOURCES

log = logging.getLogger("drmaa2py")

_HELPER_NAME = "drmaa2py-latch"
_PAST_RELEASE = ("51", "52", "53")  # the substates of E in which files are copied and cleared away
NOT_WAITING = ("Cannot modify attribute while job running", WRONG_STATE)
_SIZE = (*CHUNK_RESOURCES, "select", "place", "nodes")
_BUFFER = 2040
_SECONDS_AFTER_REFUSAL = 60


def option(prerequisites: Sequence[str]) -> b.Option:
    """A clause more changes nothing but the offsets; see `_overruns_buffer`."""
    for apart in range(len(prerequisites)):
        clauses = [*prerequisites[:apart], ":".join(prerequisites[apart:])]
        text = ",".join(f"afterany:{clause}" for clause in clauses)
        if not _overruns_buffer(text):
            break
    return ["-W", f"depend={text}"]


def _overruns_buffer(text: str) -> bool:
    """PBS copies the list piece by piece, and qsub aborts if one exactly fills the buffer (20.0 to 23.06)."""
    size = _BUFFER
    for piece in re.finditer("[:,]|[^:,]+", text):
        if piece.end() == size:
            return True
        size = 2 * piece.end() if piece.end() > size else size
    return False


def awaited(record: Record) -> list[str]:
    """The jobs that one still waits for."""
    return _listed(record, "after")


def _listed(record: Record, kind: str) -> list[str]:
    clauses = [clause.split(":") for clause in record.get("depend", "").replace("\\:", "@").split(",")]
    return [job.partition("@")[0] for name, *jobs in clauses if name.startswith(kind) for job in jobs]


def is_waiting(record: Record) -> bool:
    return record.get("job_state") in ("Q", "H", "W")


def has_prerequisites(record: Record) -> bool:
    return record.get("job_state") == "H" and bool(awaited(record))


def is_helper(record: Record) -> bool:
    return record.get("Job_Name") == _HELPER_NAME


def _ended(job_ids: Sequence[str], records: Mapping[str, Record]) -> list[str]:
    """Those that will never again release a dependant."""

    def has_ended(job: Record) -> bool:
        state = job.get("job_state", "F")
        return state == "F" or (state == "E" and job.get("substate") in _PAST_RELEASE)

    return [job_id for job_id in job_ids if has_ended(records.get(job_id, {}))]


def withdrawal(job_id: str) -> list[str]:
    """The command that drops a job that waits for others, but not its dependants, which `qdel` would take along.

    A list of dependants can be replaced but not emptied, and a job whose list names no real job is dropped.
    """
    return ["qalter", "-W", f"depend=beforeany:{_nobody(job_id)}", job_id]


def was_withdrawn(record: Record) -> bool:
    return _listed(record, "beforeany") == [_nobody(record["id"])]


def _nobody(job_id: str) -> str:
    """No array has the number of a plain job."""
    return job_id.replace(".", "[].", 1)


def submit_after(client: PbsClient, qsub: Callable[[Sequence[str]], b.Handle], after: list[str]) -> b.Handle:
    """Submit a job that waits for others. Those that end at that very moment are taken out of `after`."""
    while True:
        handle = qsub(after)
        try:
            ended = _joined_too_late(client, handle.job_id, after) if after else []
            if not ended:
                return handle
            client.change(["qdel", "-x", handle.job_id], *GONE)
        except b.Drmaa2Exception as error:  # The job may exist, so this is no refusal.
            raise b.OutcomeUnknown(f"cannot tell whether PBS has kept {handle.job_id}: {error}") from error
        after[:] = [other for other in after if other not in ended]


def _joined_too_late(client: PbsClient, job_id: str, after: Sequence[str]) -> list[str]:
    """The prerequisites that have ended, if that got the new job dropped or stranded."""
    # qselect answers at once, where qstat pauses for 200 ms if the user ran one in the same second.
    if {job_id, *after}.issubset(client.select("-s", "BHQRSTUW")):
        return []
    records = client.stat([job_id, *after])
    ended = _ended(after, records)
    return ended if job_id not in records or set(ended) & set(awaited(records[job_id])) else []


class Repair:
    """Frees jobs whose prerequisites will never release them."""

    def __init__(self, client: PbsClient) -> None:
        self._client = client
        self._refusals: dict[str, tuple[float, str]] = {}

    def free(self, waiting: Mapping[str, Sequence[str]]) -> dict[str, str]:
        """From jobs' ids to what they wait for. Returns, by id, why the site has not let any be freed."""
        now = time.monotonic()
        self._refusals = {job_id: entry for job_id, entry in self._refusals.copy().items() if entry[0] > now}
        due = {job_id: others for job_id, others in waiting.items() if job_id not in self._refusals}
        # Both sides are read in one answer, or a prerequisite that has just ended would look as if it had
        # failed to release its dependants.
        asked = {i for job_id, others in due.items() for i in (job_id, *others) if IDS.parse(i)}
        records = self._client.stat(sorted(asked))
        if helpers := {i: awaited(job) for i, job in records.items() if is_helper(job) and i not in waiting}:
            self.free({i: others for i, others in helpers.items() if others})
        groups: dict[tuple[str, ...], list[Record]] = {}
        for job in (records.get(job_id, {}) for job_id in due):
            if has_prerequisites(job) and asked.issuperset(awaited(job)) and _ended(awaited(job), records):
                groups.setdefault(tuple(awaited(job)), []).append(job)
        for group in groups.values():
            self._free_group(group, records)
        return {job_id: entry[1] for job_id in waiting if (entry := self._refusals.get(job_id))}

    def stop_waiting(self, job_id: str, arrays: Collection[str]) -> None:
        """Take these arrays out of what a job waits for, also by way of a helper, which others may share."""
        job = self._client.stat([job_id]).get(job_id, {})
        if not has_prerequisites(job):
            return
        listed, records = self._behind_helpers(awaited(job))
        if any(other in arrays for other in listed):
            self._replace_prerequisites([job], [other for other in listed if other not in arrays], records)

    def _behind_helpers(self, job_ids: Sequence[str]) -> tuple[list[str], dict[str, Record]]:
        """The jobs, each helper replaced by those that it waits for; and their records."""
        records = self._client.stat(job_ids)
        helpers = [job_id for job_id in job_ids if is_helper(records.get(job_id, {}))]
        if not helpers:
            return list(job_ids), records
        further = [other for helper in helpers for other in awaited(records[helper])]
        return self._behind_helpers([i for i in dict.fromkeys([*job_ids, *further]) if i not in helpers])

    def _free_group(self, group: Sequence[Record], records: Mapping[str, Record]) -> None:
        ended = _ended(awaited(group[0]), records)[0]
        try:
            self._replace_prerequisites(group, awaited(group[0]), records)
        except (b.DeniedByDrmsException, b.InvalidArgumentException) as error:
            why = f"PBS keeps it waiting for {ended}, which has ended, and it cannot be freed: {error}"
            self._refusals |= {job["id"]: (time.monotonic() + _SECONDS_AFTER_REFUSAL, why) for job in group}
        except b.Drmaa2Exception as error:
            log.info("could not yet free the jobs that wait for %s: %s", ended, error)

    def _replace_prerequisites(
        self, group: Sequence[Record], listed: Sequence[str], records: Mapping[str, Record]
    ) -> None:
        """Have these jobs wait for the listed ones, in a way that works."""
        client, ended = self._client, _ended(listed, records)
        live = [job_id for job_id in listed if job_id not in ended]
        # The server takes one in its history as ended. But one that ends during the change would have the jobs
        # stranded again, or dropped: a helper runs that risk in their place.
        usable = live or [job_id for job_id in listed if records.get(job_id, {}).get("job_state") == "F"]
        if usable and all(is_waiting(records[job_id]) for job_id in live):
            self._wait_for(group, usable)
            return
        helper = submit_after(client, partial(self._submit_helper, group[0]), live).job_id
        try:
            self._wait_for(group, [helper])
        finally:
            now = b.format_time(datetime.now(timezone.utc))
            client.change(["qalter", "-a", now, helper] if live else ["qdel", helper], *GONE)

    def _wait_for(self, group: Sequence[Record], prerequisites: Sequence[str]) -> None:
        # Given several jobs, qalter 23.06 finds the list illegal from the second on. Another process may have
        # freed a job meanwhile.
        for job in group:
            self._client.change(["qalter", *option(prerequisites), job["id"]], *GONE, *NOT_WAITING)

    def _submit_helper(self, dependant: Record, after: Sequence[str]) -> b.Handle:
        """A small one if the site takes it, and else one that asks for all that the dependant did, from there."""
        environment = self._client.qsub_environment()
        origin = re.search(r"PBS_O_WORKDIR=(/[^,\\]*),", dependant.get("Variable_List", ""))
        small = b.Command(_helper_argv(dependant, after, less=_SIZE), environment=environment)
        full = b.Command(
            _helper_argv(dependant, after), environment=environment, directory=origin and origin[1]
        )
        for command in (small, full):
            result = self._client.host.submit(command)
            if job_id := next(filter(IDS.parse, result.stdout.split()), None):
                return b.Handle(job_id)
            if not isinstance(error := refusal(result), b.DeniedByDrmsException | b.InvalidArgumentException):
                break
        raise error


def _helper_argv(dependant: Record, after: Sequence[str], less: Sequence[str] = ()) -> list[str]:
    """What the site demands of every job, the dependant's own command had.

    A start time, rather than a hold, keeps the helper until its dependants have joined: so it frees them even
    if this process dies first.
    """
    given = re.findall(r"(?<= )(-[lqPW]) (\S+)", dependant.get("Submit_arguments", "").partition(" -- ")[0])
    options: list[b.Option] = [
        (name, value)
        for name, value in given
        if value.partition("=")[0] not in (*less, "depend", "stagein", "stageout") and not b.find_tag(value)
    ]
    options += [["-A", dependant["Account_Name"]]] if "Account_Name" in dependant else []
    options += [option(after)] if after else []
    start = b.format_time(datetime.now(timezone.utc) + timedelta(minutes=10))
    fixed = ["-N", _HELPER_NAME, "-r", "y", "-J", "1-2:2", "-m", "n", "-o", "/dev/null", "-e", "/dev/null"]
    return ["qsub", "-f", *fixed, "-a", start, *b.words_of(options), "--", "/bin/true"]
