"""From a request to sbatch's command, the dry run that judges it, and what sbatch's answers mean."""

from __future__ import annotations

import math
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime, timezone

import drmaa2py.backend as b
from drmaa2py_backends.slurm import retries
from drmaa2py_backends.slurm.client import (
    ERRORS,
    FIELDS_AT_FAULT,
    IDS,
    TOKEN,
    VARIABLES,
    SlurmClient,
    compress_hosts,
    settings_in,
)
from drmaa2py_backends.slurm.cluster import Cluster, parse_queues
from drmaa2py_backends.slurm.options import read
from drmaa2py_backends.slurm.status import forecast

JOB_ID = "([0-9]+)(;[A-Za-z0-9_.-]+)?"
"""What `--parsable` prints."""
WORDY_JOB_ID = r"^Submitted batch job ([0-9]+)( on cluster [\w.-]+)?$"
ROUTINE = r"(?i).*(retrying|rate limit).*|^sbatch: (lua: )?"
"""sbatch's remarks on its own tries, and its prefixes."""
_EARLIEST_START = 1_000_000  # sbatch refuses a lower `uts` time
OPTIONS_FOR = {
    "submit_as_hold": b.flag("--hold"),
    "time_limit": b.flag("--time={}", spell=lambda seconds: math.ceil(seconds / 60)),
    "start_time": b.flag(
        "--begin=uts{}", spell=lambda time: max(math.ceil(time.timestamp()), _EARLIEST_START)
    ),
    "queue_name": b.flag("--partition={}"),
    "reservation_id": b.flag("--reservation={}"),
    "accounting_id": b.flag("--account={}"),
    "exclusive": b.flag("--exclusive"),
    "memory_per_slot": b.flag("--mem-per-cpu={}M", spell=lambda kib: math.ceil(kib / 1024)),
    "disk": b.flag("--tmp={}M", spell=lambda kib: math.ceil(kib / 1024)),
}
_NO_OPERATORS = r"[^\s&|,:*!()\[\]]+"

_REFUSED = {
    **dict.fromkeys(("wait", "test-only", "help", "usage", "version", "quiet"), "sbatch must give a job id"),
    **dict.fromkeys(("uid", "gid"), "the job must be the caller's own"),
    **dict.fromkeys(("export", "export-file", "get-user-env"), "set job_environment or clean_environment"),
    **dict.fromkeys(("requeue", "no-requeue"), "set rerunnable"),
    **dict.fromkeys(("clusters", "cluster-constraint"), "use the contact slurm?cluster=NAME"),
    "array": "use run_bulk_jobs",
    "chdir": "set working_directory",
    "error": "set error_path",
    "external": "Slurm would not run the job",
    "hold": "set submit_as_hold",
    "input": "set input_path",
    "output": "set output_path",
    "wrap": "set remote_command",
}
_FAMILIES = (
    {"mem", "mem-per-cpu", "mem-per-gpu"},
    {"gres", "gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task"},
    {"cpus-per-task", "cpus-per-gpu", "ntasks", "ntasks-per-node", "ntasks-per-gpu"},
    {"exclusive", "oversubscribe"},
    {"nodelist", "nodefile"},
)

# The other SBATCH_ variables are a site's or a user's defaults, and options beat them.
_NOT_FOR_SBATCH = (
    *("SLURM_CLUSTERS", "SBATCH_CLUSTERS"),
    *("SBATCH_WAIT", "SBATCH_ARRAY_INX", "SBATCH_GET_USER_ENV", "SBATCH_DEBUG"),
    *("SBATCH_INPUT", "SBATCH_OUTPUT", "SBATCH_ERROR", "SBATCH_REQUEUE", "SBATCH_NO_REQUEUE"),
    "SLURM_EXPORT_ENV",  # srun in the job would obey it, and drop the job's variables
)
# A variable yields only to its own option or a rival of that, and a field may need no option or another.
_OVERRULED_BY = {
    "exclusive": ("SBATCH_EXCLUSIVE",),
    "features": ("SBATCH_CONSTRAINT",),
    "gpus": ("SBATCH_GPUS", "SBATCH_GPUS_PER_NODE", "SBATCH_GPUS_PER_SOCKET", "SBATCH_GPUS_PER_TASK"),
    "min_slots": ("SBATCH_CPUS_PER_GPU", "SBATCH_OVERCOMMIT"),
    **dict.fromkeys(
        ("min_phys_memory", "memory_per_slot"),
        ("SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU"),
    ),
    "warning_time": ("SBATCH_SIGNAL",),
}
_NEED_GPUS = ("SBATCH_CPUS_PER_GPU", "SBATCH_MEM_PER_GPU", "SBATCH_GPU_BIND", "SBATCH_GPU_FREQ")
_RESOURCE_LISTS = ("SBATCH_GRES", "SBATCH_TRES_PER_TASK")
_ENTRIES = {"gpus": r"(gres[:/])?gpu\b", "min_slots": r"cpu\b"}
"""The entries of those lists that a field replaces."""

_OWN_COMPLAINT = r"(?m)^sbatch: (error: |fatal: |invalid option|option )"
_WAS_SENT = "Batch job submission failed: |allocation failure: "
_SUBMIT_ERRORS = [(piece, kind) for piece, kind in ERRORS if kind is not b.InvalidStateException]
_NOT_FOR_DRY_RUN = ("--export-file=", "--dependency=", "--hold", "--array=")
_PLAN = r"(?m)Job \d+ to start at (\S+) .*?(?: in partition (\S+))?$"


def options(request: b.Request, machines: Collection[str]) -> Iterator[str]:
    """Those beyond `OPTIONS_FOR`. `machines` names the cluster's, if the request has candidates and they are known."""
    template = request.template
    yield from (f"--job-name={request.name}", f"--comment={request.tag}", f"--chdir={request.directory}")
    yield from (f"--output={_file_pattern(request.messages)}", "--open-mode=append")
    # Any other job is requeued as the site sees fit, until its script forbids that.
    if template.rerunnable or template.retry:
        yield "--requeue"
    if request.indices is not None:
        throttle = f"%{request.max_parallel}" if request.max_parallel else ""
        yield f"--array={b.format_range(request.indices)}{throttle}"
    if template.clean_environment:  # NONE would load the login environment, and leave srun with none
        yield f"--export-file={request.notes}"
    if template.priority:
        yield f"--nice={-template.priority}"
    yield from _resources(template, NATIVE.read(request.native_options))
    yield from _machines(template, machines)
    yield from _dependencies(request)
    yield from _mail(template)


def _file_pattern(path: str) -> str:
    """A backslash anywhere turns off the meaning of `%`."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")


def _resources(template: b.JobTemplate, native: Sequence[b.Option]) -> Iterator[str]:
    """Slurm's default is one task on each node, which then has all of a machine's slots."""
    if template.nodes or template.tasks_per_node:
        yield f"--nodes={template.nodes or 1}"
    if template.tasks_per_node:
        yield f"--ntasks-per-node={template.tasks_per_node}"
    if template.min_slots:
        yield f"--cpus-per-task={b.slots_per_machine(template) // (template.tasks_per_node or 1)}"
    if template.min_phys_memory:  # 0 would ask for all of it
        yield f"--mem={math.ceil(template.min_phys_memory / 1024)}M"
    # Any other native --gres is joined to ours.
    is_replaced = any(re.match(r"--gres=(.*,)?gpu", option[0]) for option in native)
    if (template.gpus or (template.gpu_type and template.gpus is None)) and not is_replaced:
        kind = f"{b.plain_word('gpu_type', template.gpu_type, _NO_OPERATORS)}:" if template.gpu_type else ""
        yield f"--gres=gpu:{kind}{template.gpus or 1}"


def _machines(template: b.JobTemplate, machines: Collection[str]) -> Iterator[str]:
    if template.features:
        features = (b.plain_word("features", name, _NO_OPERATORS) for name in template.features)
        yield f"--constraint={'&'.join(features)}"
    # With a slash, sbatch would read the names from that file.
    excluded = {b.plain_word("excluded_machines", name, "[^/]+") for name in template.excluded_machines or ()}
    if template.candidate_machines:
        candidates = _candidates(template, machines)
        if len(candidates) == (needed := template.nodes or 1) or not machines:
            yield f"--nodelist={compress_hosts(sorted(candidates)[:needed])}"
        else:  # before 23.02, --nodelist always means all of them
            excluded |= set(machines) - candidates
    if excluded:
        yield f"--exclude={compress_hosts(excluded)}"


def _candidates(template: b.JobTemplate, machines: Collection[str]) -> set[str]:
    for name in template.candidate_machines or ():
        if machines and name not in machines:
            message = f"candidate_machines: there is no machine {name!r}{b.suggest(name, machines)}"
            raise b.InvalidArgumentException(message)
    candidates = set(template.candidate_machines or ()) - set(template.excluded_machines or ())
    if len(candidates) < (needed := template.nodes or 1):
        raise b.InvalidArgumentException(
            f"candidate_machines: the job needs {needed}, and {len(candidates)} may be used"
        )
    return candidates


def _dependencies(request: b.Request) -> Iterator[str]:
    kinds = {"afterok": request.after_success, "afterany": request.after_any}
    if terms := [":".join([kind, *IDS.spell(jobs, ranges=False)]) for kind, jobs in kinds.items() if jobs]:
        yield f"--dependency={','.join(terms)}"
        yield "--kill-on-invalid-dep=yes"


def _mail(template: b.JobTemplate) -> Iterator[str]:
    events = {"BEGIN": template.email_on_started, "END,FAIL": template.email_on_terminated}
    if template.email and any(events.values()):
        yield "--mail-type=" + ",".join(event for event, wanted in events.items() if wanted)
        yield "--mail-user=" + ",".join(template.email)


def _name(option: b.Option) -> str:
    return option[0].partition("=")[0].removeprefix("--")


def _split(words: Sequence[str]) -> list[b.Option]:
    """One word for each option, under its full name."""
    spelled = (f"--{name}" if value is None else f"--{name}={value}" for name, value in read(words))
    return [[option] for option in spelled if option != "--export=ALL"]


NATIVE = b.NativeOptions(
    split=_split,
    key=_name,
    families=_FAMILIES,
    refused=_REFUSED,
    joined={"comment": " ", "dependency": ",", "gres": ",", "exclude": ","},
    rivals={"memory": _FAMILIES[0], "time": {"time"}},
)


def command(client: SlurmClient, request: b.Request, options: Sequence[b.Option]) -> b.Command:
    """A clean job gets its variables from a file, while sbatch and any wrapper need the user's."""
    template, script, host = request.template, request.script, client.host
    words, directory = b.words_of(options), client.directory()  # sbatch fails in a folder that is gone
    inherited = inheritable(host.environment()) if template.clean_environment else request.environment
    variables, told, files = _for_sbatch(inherited, template), {}, {}
    if template.retry:
        told[retries.VARIABLE] = retries.description(request, words, variables, directory)
    if template.clean_environment:
        files[request.notes] = _export_file({**request.environment, **told}, host.which("srun"))
    if (token := host.variable(TOKEN)) is not None:  # before 26.05, sbatch passes it on
        variables[TOKEN], script = token, script.replace("\n", f"\nunset {TOKEN}\n", 1)
    return b.Command(
        client.aimed(["sbatch", "--parsable", "--ignore-pbs", "--export=ALL", *words]),
        stdin=script,
        environment=variables | told,
        directory=directory,
        files=files,
    )


def inheritable(environment: dict[str, str]) -> dict[str, str]:
    """What a job inherits from a caller, who may be inside another job."""
    kept, parent = VARIABLES.inheritable(environment), environment.get("SLURM_JOB_ID")
    if parent and parent in kept.get("TMPDIR", ""):  # a site's scratch folder, which goes with the parent
        del kept["TMPDIR"]
    return kept | settings_in(environment)


def _for_sbatch(environment: Mapping[str, str], template: b.JobTemplate) -> dict[str, str]:
    """Defaults apply only where the template is silent."""
    given = {name for name in _OVERRULED_BY if getattr(template, name) is not None}
    given |= {"gpus"} if template.gpu_type else set()
    overruled = [name for field in given for name in _OVERRULED_BY[field]]
    kept = b.without(dict(environment), {*_NOT_FOR_SBATCH, *overruled, *(_NEED_GPUS * (template.gpus == 0))})
    replaced = [_ENTRIES[field] for field in given & _ENTRIES.keys()]
    for name in kept.keys() & _RESOURCE_LISTS:
        entries = kept.pop(name).split(",")
        if left := [entry for entry in entries if not any(re.match(start, entry) for start in replaced)]:
            kept[name] = ",".join(left)
    return kept


def _export_file(environment: Mapping[str, str], srun: str | None) -> bytes:
    """The content for `--export-file`. Without a PATH, the job would find no srun, and srun no command."""
    folders = ["/usr/local/bin", "/usr/bin", "/bin"]
    if srun and posixpath.dirname(srun) not in folders:  # before any other release that is installed
        folders.insert(0, posixpath.dirname(srun))
    variables = {"PATH": ":".join(folders), **environment}
    return "".join(f"{name}={value}\0" for name, value in variables.items()).encode(errors="surrogateescape")


def cluster_named(result: b.Result, job_id: str) -> str:
    """The cluster that the answer names, if any. A site's wrapper may send jobs elsewhere."""
    named: dict[str, str] = dict(re.findall(r"([0-9]+)(?:;| on cluster )([\w.-]+)", result.stdout))
    return named.get(job_id, "")


def error_of(result: b.Result, otherwise: type[b.Drmaa2Exception] = b.OutcomeUnknown) -> b.Drmaa2Exception:
    """Why sbatch failed. A site's filter chooses any error number, and a wrapper any words."""
    is_own = re.search(_OWN_COMPLAINT, result.stderr) and result.status in (1, 255)
    if is_own and not re.search(_WAS_SENT, result.stderr):
        otherwise = b.InvalidArgumentException
    error = result.error(_SUBMIT_ERRORS, otherwise)
    field = next((field for piece, field in FIELDS_AT_FAULT.items() if piece in result.stderr), None)
    return b.explained(error, field) if field else error


def _dry_run(client: SlurmClient, command: b.Command) -> tuple[str, ...]:
    """When and in which partition the job would start; empty if a site's wrapper has swallowed the answer.

    It uses up a job id, and passes over a partition's state and its time limit (22.05).
    """
    argv = [*(word for word in command.argv if not word.startswith(_NOT_FOR_DRY_RUN)), "--test-only"]
    variables = {**(command.environment or {}), **VARIABLES.fixed}
    try:
        result = client.host.submit(command._replace(argv=argv, environment=variables, files={}))
        if result.status:
            raise error_of(result, b.DeniedByDrmsException)
    except b.OutcomeUnknown as error:  # a dry run makes no job
        raise b.DrmCommunicationException(str(error)) from error
    plan = re.search(_PLAN, result.stderr)
    return plan.groups("") if plan else ("", "")


def estimate(client: SlurmClient, command: b.Command, template: b.JobTemplate) -> datetime | None:
    start, chosen = _dry_run(client, command)
    queues = parse_queues(client.show("partition", if_permitted=True), ())
    if any(queue.name == chosen and not queue.available for queue in queues):
        if "," in _value(command, "--partition="):
            return None  # another of them may take the job
        raise b.TryLaterException(f"queue_name: the queue {chosen!r} is closed")
    now = datetime.now(timezone.utc)
    return forecast(start, max(now, template.start_time or now))


class LimitCheck:
    """Refuses too many CPUs, nodes or minutes, for which Slurm would let a job wait for ever.

    The layout only raises a doubt, and a dry run decides it: a site's filter or a QOS may make an exception.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._resources = b.ResourceCheck(lambda partition: cluster.layout().machines_in(partition))
        self._false_alarms: set[tuple[str | None, ...]] = set()

    def check(self, request: b.Request, command: b.Command) -> None:
        template = request.template
        is_wide = (template.min_slots or 1) > 1 or (template.nodes or 1) > 1
        if not (request.time_limit or is_wide or template.candidate_machines or template.excluded_machines):
            return  # the layout is not worth loading
        name = _value(command, "--partition=") or (command.environment or {}).get("SBATCH_PARTITION")
        queue = self._cluster.layout().queue(name)
        no_room = self._lack_of_room(template, queue) if queue else None
        no_time = _lack_of_time(command, queue)
        doubt = (no_room, no_time, template.accounting_id, *request.native_options)
        if not (problem := no_room or no_time) or doubt in self._false_alarms:
            return
        try:
            chosen = _dry_run(self._cluster.client, command)[1] or "?"
        except b.InvalidArgumentException as error:
            raise b.explained(error, problem) from None
        too_long = no_time and _lack_of_time(command, self._cluster.layout(fresh=True).queue(chosen))
        if too_long and not self._cluster.qos_may_lift_time_limit():
            raise b.InvalidArgumentException(too_long)
        self._false_alarms.add(doubt)

    def _lack_of_room(self, template: b.JobTemplate, queue: b.QueueInfo) -> str | None:
        if template.candidate_machines and {*template.candidate_machines}.isdisjoint(queue.machines or ()):
            return f"candidate_machines: none of them is in partition {queue.name}"
        return self._resources.problem(template, queue.name)


def _value(command: b.Command, prefix: str) -> str:
    return next((word.removeprefix(prefix) for word in reversed(command.argv) if word.startswith(prefix)), "")


def _lack_of_time(command: b.Command, queue: b.QueueInfo | None) -> str | None:
    """It reads the options, since native ones may replace the limit or let Slurm shorten it."""
    minutes = _value(command, "--time=")
    if not (queue and queue.max_wallclock_time and minutes.isdecimal()) or _value(command, "--time-min="):
        return None
    allowed = queue.max_wallclock_time.total_seconds() / 60
    if float(minutes) <= allowed:
        return None
    return f"time_limit: {minutes} minutes is more than partition {queue.name}'s {allowed:.0f}"
