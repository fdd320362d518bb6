"""Asking qstat about live jobs: its listing, and the details of `-j`."""

import re
from collections.abc import Iterable, Sequence
from datetime import timedelta
from functools import lru_cache, partial
from itertools import pairwise

import drmaa2py.backend as b
from drmaa2py_backends.sge.client import ERRORS, SgeClient, document, instant, unescape

TAG_KEY = "drmaa2py_tag"
"""In a job's context. It keeps the tag where a site's verification script renames jobs."""

_WAITS_FOR_JOBS = "it waits for other jobs"
_IN_ERROR = "Grid Engine keeps it in the error state until `qmod -cj` clears that"
_SET_JOB_DIR = "; set job_dir (or DRMAA2PY_JOB_DIR) to a folder that execution hosts can write to"
# The job's script would have failed on these, had it been started.
_OWN_FAULTS = {"can't chdir to": "", "can't open output file": _SET_JOB_DIR, "as stdout_path": _SET_JOB_DIR}
_IDS_IN_ONE_WORD = 10_000  # Linux allows 128 KiB.
# What the command line says replaces a default. To qstat 8.1.9, a lone comma is an empty list.
_NO_FILTER = {"-q": ",", "-l": ",", "-pe": ",", "-U": ",", "-g": "d"}
# A listing is flat, so picking its fields out is quicker than parsing it, and one bad row spoils no other.
_FIELDS = (
    r"<(JB_(?:job_number|name|owner|submission_time)|JAT_(?:start|submission)_time|state|queue_name|slots|tasks"
    r'|hard_req_queue|(?:ad_)?predecessor_jobs|hard_request name="h_rt")(?: [^>]*)?>([^<]*)'
)
# The first row with a letter of the job's state wins. `h` and `d` do not stop a running job.
_STATES = (
    ("sSTP", b.JobState.SUSPENDED),
    ("rt", b.JobState.RUNNING),
    ("h", b.JobState.QUEUED_HELD),
    ("qwE", b.JobState.QUEUED),
)
_REQUEUED = {b.JobState.QUEUED: b.JobState.REQUEUED, b.JobState.QUEUED_HELD: b.JobState.REQUEUED_HELD}
_UNHELD = {b.JobState.QUEUED_HELD: b.JobState.QUEUED, b.JobState.REQUEUED_HELD: b.JobState.REQUEUED}


def query(client: SgeClient, handles: Sequence[b.Handle]) -> list[b.Report]:
    """All the user's jobs. The listing has no reason for an error, no context, and a running job's start alone."""
    tags = {handle.job_id: handle.tag for handle in handles}
    reports = listing(client, client.host.user)
    asked = [report for report in reports if report.job_id in tags]
    mark_held(client, asked, client.host.user)
    unclear = [report for report in asked if report.blocked or (tags[report.job_id] and not report.tag)]
    add_details(unclear, details(client, list({report.job_id for report in unclear})))
    return reports


def find(client: SgeClient, tag: str) -> list[b.Handle]:
    user = client.host.user
    found = details(client, [f"*.{tag}"])
    found = found or details(client, list({r.job_id for r in listing(client, user) if not r.tag}))
    return list(dict.fromkeys(b.Handle(r.job_id) for r in found if r.tag == tag and r.owner == user))


def listing(client: SgeClient, owner: str, states: str = "prs") -> list[b.Report]:
    defaults = b.words_of(client.defaults("sge_qstat"))
    unfiltered = b.words_of(option for option in _NO_FILTER.items() if option[0] in defaults)
    return parse_listing(client.ask(["qstat", "-xml", "-u", owner, "-s", states, "-r", *unfiltered]))


def whole_listing(client: SgeClient, owner: str) -> list[b.Report]:
    """For a caller that does not know which jobs to expect. A poll asks after those that it misses."""
    if "-qs" in b.words_of(client.defaults("sge_qstat")):
        raise b.DrmCommunicationException(
            "qstat would hide jobs, and no option undoes that: remove -qs from ~/.sge_qstat or the cell's sge_qstat"
        )
    return listing(client, owner)


def details(client: SgeClient, ids: Sequence[str]) -> list[b.Report]:
    """A pattern of names may stand for an id."""
    answers = [
        client.ask(["qstat", "-xml", "-j", ",".join(some)]) for some in b.batches(ids, _IDS_IN_ONE_WORD)
    ]
    return [report for answer in answers for report in parse_details(answer)]


def mark_held(client: SgeClient, reports: Sequence[b.Report], owner: str) -> None:
    """Give back their held state to the jobs that wait for others and are held as well."""
    if waiting := [report for report in reports if report.annotation is _WAITS_FOR_JOBS]:
        # In any other order, 8.1.9 refuses these three kinds of hold, or takes them for all kinds.
        held = {(report.job_id, *report.indices) for report in listing(client, owner, "huhsho")}
        for report in waiting:
            if (report.job_id, *report.indices) in held:
                report.state = _state(report.sub_state)


def add_details(reports: Iterable[b.Report], details: Sequence[b.Report]) -> None:
    jobs = {job.job_id: job for job in details if not job.indices}
    errors = {(task.job_id, task.indices[0][0]): task.annotation for task in details if task.indices}
    for report in reports:
        if job := jobs.get(report.job_id):
            report.tag, report.submitted = report.tag or job.tag, report.submitted or job.submitted
        said = errors.get((report.job_id, report.indices[0].start if report.indices else 1))
        if report.blocked and said:
            _explain_error(report, said)


def _explain_error(report: b.Report, said: str) -> None:
    advice = next((advice for words, advice in _OWN_FAULTS.items() if words in said), None)
    if report.tag and advice is not None:
        report.blocked, report.reason = False, b.TerminationReason.START_FAILURE
        report.annotation = f"Grid Engine could not start it: {said}{advice}"
    else:
        report.annotation = f"{_IN_ERROR}: {said}"


def parse_listing(result: b.Result) -> list[b.Report]:
    """The rows of `qstat -xml -r`. A job that waits for others looks held, and is taken for QUEUED."""
    text = result.stdout
    opened = text.count("<job_info") - text.count("<job_info/>")
    if result.status or not opened or opened != text.count("</job_info>"):
        raise result.error(ERRORS, b.DrmCommunicationException)
    reports = []
    # -f in a defaults file puts running jobs under their queues.
    for at, section in enumerate(re.split("</?Queue-List>", text) if "<Queue-List>" in text else [text]):
        heading, *rows = section.split("<job_list")
        named = re.search("<name>([^<]*)", heading) if at % 2 else None
        reports += b.parse_rows(rows, partial(_row, named[1] if named else None))
    return reports


def _row(instance: str | None, row: str) -> b.Report:
    # This runs for every job of a cluster, so it does little, and caches what rows have in common.
    fields = dict(re.findall(_FIELDS, row))
    get, job_id = fields.get, fields["JB_job_number"]
    if not job_id.isdecimal():
        raise ValueError("it has no job number")
    letters, tasks = get("state"), get("tasks")
    name, tag = split_name(unescape(get("JB_name", "")))
    queue, slots, machines = _place(get("queue_name") or instance, get("slots"))
    if not queue and "hard_req_queue" in fields and row.count("<hard_req_queue") == 1:
        queue = fields["hard_req_queue"].partition("@")[0]
    report = b.Report(
        job_id=job_id,
        indices=b.parse_ranges(tasks) if tasks else (),
        state=_state(letters),
        sub_state=letters,
        tag=tag,
        name=name,
        owner=get("JB_owner"),
        queue=queue or None,
        machines=machines,
        slots=slots,
        # The second is Open Cluster Scheduler's.
        submitted=instant(get("JB_submission_time") or get("JAT_submission_time")),
        started=instant(get("JAT_start_time")),
        time_limit=_limit(get('hard_request name="h_rt"')),
    )
    if letters and "E" in letters:
        report.blocked, report.annotation = True, _IN_ERROR
    elif ("predecessor_jobs" in fields or "ad_predecessor_jobs" in fields) and report.state in _UNHELD:
        report.state, report.annotation = _UNHELD[report.state], _WAITS_FOR_JOBS
    return report


def split_name(name: str) -> tuple[str, str | None]:
    """A job's own name, and the tag that ends it."""
    if "%lt;" in name:  # Grid Engine's misspelling of &lt;
        name = name.replace("%lt;", "<")
    tag = b.find_tag(name) if "d2p" in name else None
    return (name.removesuffix(f".{tag}"), tag) if tag else (name, None)


@lru_cache(maxsize=256)
def _state(letters: str | None) -> b.JobState | None:
    state = next((state for some, state in _STATES if set(some) & set(letters or "")), None)
    return _REQUEUED.get(state, state) if state and "R" in (letters or "") else state


@lru_cache(maxsize=1 << 14)
def _place(instance: str | None, slots: str | None) -> tuple[str, int | None, tuple[b.SlotInfo, ...] | None]:
    """The queue, slots and first machine. How a parallel job's slots are spread is not listed."""
    queue, _, machine = (instance or "").partition("@")
    count = b.parse_count(slots)
    machines = (b.SlotInfo(machine_name=machine, slots=1 if count == 1 else None),) if machine else None
    return queue, count, machines


@lru_cache(maxsize=1024)
def _limit(text: str | None) -> timedelta | None:
    return b.parse_clock(text)


def parse_details(result: b.Result) -> list[b.Report]:
    """From `qstat -xml -j`: a report on each job, and then on each of its tasks that has left the queue.

    The answer has no state letters, and leaves out pending tasks. The annotation is why a start failed.
    """
    if "</unknown_jobs>" in result.stdout and "<detailed_job_info" not in result.stdout:
        return []  # Read as text, since 6.2 puts a nameless element in it.
    reports: list[b.Report] = []
    for section in document(result, "detailed_job_info").iter("djob_info"):
        # Versions nest and name list items differently, so only the leaves' names and order count.
        leaves = [(leaf.tag, leaf.text or "") for leaf in section.iter() if not len(leaf)]
        for job in _groups(leaves, "JB_job_number"):
            reports += _job_details(job)
    return reports


def parse_predecessors(result: b.Result) -> list[str]:
    """From `qstat -xml -j` for one job: the ids of the unfinished jobs that it waits for."""
    lists = document(result, "detailed_job_info").iter("JB_jid_predecessor_list")
    return [leaf.text for each in lists for leaf in each.iter("JRE_job_number") if leaf.text]


def _groups(leaves: list[tuple[str, str]], first: str) -> list[list[tuple[str, str]]]:
    starts = [at for at, (name, _) in enumerate(leaves) if name == first]
    return [leaves[start:end] for start, end in zip(starts, [*starts[1:], None], strict=False)]


def _job_details(leaves: list[tuple[str, str]]) -> list[b.Report]:
    job = dict(reversed(leaves))
    name, tag = split_name(job.get("JB_job_name", ""))
    variables = {name: value for (kind, name), (_, value) in pairwise(leaves) if kind == "VA_variable"}

    def report(task: dict[str, str]) -> b.Report:
        index, started = b.parse_count(task.get("JAT_task_number")), instant(task.get("JAT_start_time"))
        return b.Report(
            job_id=job["JB_job_number"],
            indices=[range(index, index + 1)] if index else (),
            state=b.JobState.RUNNING if started else None,
            annotation=re.sub(r"^[\d/: .-]+ \[\d+:\d+\]: ", "", task.get("QIM_message", "")).strip() or None,
            tag=tag or b.find_tag(variables.get(TAG_KEY)),
            name=name,
            owner=job.get("JB_owner"),
            submission_machine=variables.get("__SGE_PREFIX__O_HOST"),
            submitted=instant(job.get("JB_submission_time")),
            started=started,
        )

    return [report({}), *(report(dict(task)) for task in _groups(leaves, "JAT_task_number"))]
