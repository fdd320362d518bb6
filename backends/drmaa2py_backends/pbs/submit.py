"""From a request to qsub's command."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import drmaa2py.backend as b
from drmaa2py_backends.pbs import dependencies, reservations
from drmaa2py_backends.pbs.client import HOOK_REJECTED, IDS, PbsClient, parse_memory
from drmaa2py_backends.pbs.cluster import CHUNK_RESOURCES, Cluster
from drmaa2py_backends.pbs.options import key, split


def _priority(priority: int) -> int:
    if not -1024 <= priority <= 1023:
        raise b.InvalidArgumentException(f"priority: PBS takes -1024 to 1023, not {priority}")
    return priority


def _walltime(seconds: int) -> str:
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    return f"{hours:02}:{minutes:02}:00"


OPTIONS_FOR = {
    "submit_as_hold": b.flag("-h"),
    "time_limit": b.flag("-l", "walltime={}", spell=_walltime),
    "start_time": b.flag("-a", spell=partial(b.format_time, up=True)),
    "priority": b.flag("-p", spell=_priority),
    "accounting_id": b.flag("-A"),
    "email": b.flag("-M", pattern=r"[^\s,]+"),
}

_REFUSED = {
    **dict.fromkeys(("-I", "-X", "-G", "-W block"), "it would make qsub wait for the job"),
    **dict.fromkeys(("-J", "-W max_run_subjobs"), "use run_bulk_jobs"),
    **dict.fromkeys(("-o", "-e", "-j", "-k", "-R"), "use output_path, error_path and join_files"),
    "-h": "use submit_as_hold",
    "-r": "use rerunnable",
    "-z": "it hides the job's id",
    "-u": "the job's records belong to the caller",
    "-V": "it shows the environment to other users, and the job inherits it anyway",
    "-W depend": "use after_success, after_failure or after_any",
}
_LETTERS = "aAcCefGhIjJklmMNopPqrRSuvVWXz"
_SELECT = ("-l select", "-l nodes")
_TIMES = ("-l walltime", "-l min_walltime", "-l max_walltime")
# A hook's words for it. Others, such as "[ncpus] must be in the -lselect", are about what `select` holds.
_FORBIDS_SELECT = (
    r"(?i)(not|n't) (support|allow|permit|accept)( the use of)?\W+(-l ?)?select\b(?!=)"
    r"|select\W+((and|or)\W+(-l ?)?nodes\W+)?(is |are )?(not (supported|allowed|permitted)|unsupported|forbidden)"
)

# pbs_mom 23.06 sets these four from uninitialised memory, so now and then a job starts with one ignored. No shell
# can undo that, and only GNU env from 8.31 has the option.
_WITH_DEFAULT_SIGNALS = (
    *("/bin/sh", "-c"),
    'e="/usr/bin/env --default-signal=HUP,INT,QUIT,TSTP"; $e /bin/sh -c : 2>/dev/null || e=; exec $e "$@"',
    "sh",
)


def command(client: PbsClient, request: b.Request, options: Sequence[b.Option]) -> b.Command:
    """PBS has no working directory but PBS_O_WORKDIR, the one that qsub runs in, which a site's hooks may judge."""
    variables = client.qsub_environment()
    if not request.template.start_time:  # The job would see our zone as PBS_O_TZ.
        variables = client.in_users_zone(variables)
    # Without -f a background process may still submit the job after qsub was killed. A script on standard
    # input would run under a login shell, whose death on TERM has the job killed before it leaves a record.
    interpreter = request.script.partition("\n")[0].removeprefix("#!").split()
    job = [*_WITH_DEFAULT_SIGNALS, *interpreter, "-c", request.script]
    argv = ["qsub", "-f", *b.words_of(options), "--", *job]
    return b.Command(argv, environment=variables, directory=request.directory)


def with_raised_memory(request: b.Request, memory: int) -> b.Request:
    """With native options that do not undo it."""
    kept = (option for option in _READER.read(request.native_options) if key(option) != "-l mem")
    return request._replace(
        native_options=b.words_of(part for each in kept for part in _with_memory(each, memory))
    )


def _with_memory(option: b.Option, memory: int) -> list[b.Option]:
    """A native `select` or `nodes` replaces the generated one, and so must itself ask for the KiB of each chunk."""
    if key(option) not in _SELECT:
        return [option]
    chunks = option[1].partition("=")[2].split("+")
    if key(option) == "-l nodes":
        count = sum(b.parse_count(chunk.partition(":")[0]) or 1 for chunk in chunks)
        return [option, ["-l", f"mem={memory * count}kb"]]
    return [["-l", "select=" + "+".join(_chunk_with_memory(chunk, memory) for chunk in chunks)]]


def _chunk_with_memory(chunk: str, memory: int) -> str:
    parts = chunk.split(":")
    had = [parse_memory(part[4:]) or 0 for part in parts if part.startswith("mem=")]
    others = [part for part in parts if not part.startswith("mem=")]
    return ":".join([*others, f"mem={max([memory, *had])}kb"])


def prerequisites(request: b.Request) -> list[str]:
    """PBS cannot wait for a subjob, so its whole array stands in until `Repair.stop_waiting`."""
    return list(dict.fromkeys(IDS.checked(target.handle.job_id) for target in request.after_any))


def options(request: b.Request, *, tag_in_name: bool) -> Iterator[b.Option]:
    """All but those of `OPTIONS_FOR` and `Resources`."""
    template = request.template
    if tag_in_name:
        yield ["-N", request.tag]
    else:
        yield from (["-N", request.name], ["-l", f"software={request.tag}"])
    yield from (["-j", "oe"], ["-o", _messages(request)])
    # An array must be rerunnable. Another job keeps the site's default, so that PBS can requeue it until its
    # command begins. The script sees to it that no command runs twice unless the template allows it.
    if template.rerunnable or request.indices:
        yield ["-r", "y"]
    if request.indices:
        throttle = f"%{request.max_parallel}" if request.max_parallel else ""
        yield ["-J", b.format_range(request.indices) + throttle]
    if queue := _queue(template):
        yield ["-q", queue]
    points = "b" * bool(template.email_on_started) + "ae" * bool(template.email_on_terminated)
    yield ["-m", points if template.email and points else "n"]
    if after := prerequisites(request):
        yield dependencies.option(after)


def _messages(request: b.Request) -> str:
    """PBS copies its file there at the end: with cp if the host is `localhost`, and else with scp.

    Subjobs would overwrite each other's, and qsub takes only printable ASCII. Writing directly, with `-k oed`,
    would turn a job folder that a machine cannot see into a hold that only an administrator can lift.
    """
    usable = not request.indices and re.fullmatch(r"(?!/dev/null$)[ -~]+", request.messages)
    return f"localhost:{request.messages}" if usable else "/dev/null"


def _queue(template: b.JobTemplate) -> str | None:
    if template.reservation_id:
        return reservations.queue_of(template.reservation_id)
    if "@" in (template.queue_name or ""):
        raise b.InvalidArgumentException("queue_name: only the site option server= chooses another server")
    return template.queue_name and b.plain_word("queue_name", template.queue_name)


class Resources:
    """Asks for resources in chunks with `-l select`, or where that cannot be used for the whole job.

    Some sites demand the one form and some the other, and PBS refuses a mixture.
    """

    def __init__(self, cluster: Cluster, *, select: bool) -> None:
        self._cluster, self._select = cluster, select
        self._queues_without_select: set[str | None] = set()
        self._chunk_keys = _chunk_keys(cluster)

    def learn(self, request: b.Request, result: b.Result) -> bool:
        """Note it if the answer of qsub is a refusal of `-l select`, and return whether it is."""
        if result.status == HOOK_REJECTED and re.search(_FORBIDS_SELECT, result.stderr):
            self._queues_without_select.add(request.template.queue_name)
            return True
        if mixed := re.search(r'with "select" or "place", resource is: (\S+)', result.stderr):
            self._chunk_keys.add(f"-l {mixed[1].lower()}")  # one that the site has defined
        return bool(result.status and mixed)

    def options(self, request: b.Request) -> list[b.Option]:
        template, native = request.template, set(map(key, _READER.read(request.native_options)))
        if not native.isdisjoint(_SELECT):
            return _place(template)
        hosts = self._cluster.best_candidates(template)
        if not self._select or template.queue_name in self._queues_without_select:
            needs_select = {"exclusive": template.exclusive, "candidate_machines": len(hosts) > 1}
            return self._job_wide(template, hosts, needs_select, "this site does not allow it")
        if mixed := sorted(native & self._chunk_keys):
            needs_select = {"exclusive": template.exclusive, "nodes": (template.nodes or 1) > 1}
            return self._job_wide(template, hosts, needs_select, f"the native option {mixed[0]} rules it out")
        chunk = ":".join(self._settings(template, machines=1))
        chunks = "+".join(f"1:{chunk}:host={host}" for host in hosts) or f"{template.nodes or 1}:{chunk}"
        return [["-l", f"select={chunks}"], *_place(template)]

    def _job_wide(
        self, template: b.JobTemplate, hosts: Sequence[str], needs_select: Mapping[str, object], why: str
    ) -> list[b.Option]:
        """A site without `select` derives the number of machines from the totals."""
        if field := next((field for field, needs in needs_select.items() if needs), None):
            raise b.UnsupportedOperationException(f"{field}: PBS needs -l select for this, and {why}")
        settings = [*self._settings(template, template.nodes or 1), *(f"host={host}" for host in hosts)]
        return [["-l", setting] for setting in settings]

    def _settings(self, template: b.JobTemplate, machines: int) -> Iterator[str]:
        """What the job needs on so many of its machines together."""
        cpus, gpus = b.slots_per_machine(template), self._cluster.gpus
        yield f"ncpus={cpus * machines}"
        if tasks := template.tasks_per_node:
            yield from (f"mpiprocs={tasks * machines}", f"ompthreads={cpus // tasks}")
        if template.min_phys_memory:
            yield f"mem={template.min_phys_memory * machines}kb"
        if template.disk:
            yield f"{self._cluster.disk}={template.disk * machines}kb"
        if template.gpus:
            yield f"{gpus.number}={template.gpus * machines}"
        if template.gpu_type:
            yield f"{gpus.type}={b.plain_word('gpu_type', template.gpu_type)}"
        yield from (f"{b.plain_word('features', feature)}=True" for feature in template.features or ())


def _place(template: b.JobTemplate) -> list[b.Option]:
    place = ["scatter"] * ((template.nodes or 1) > 1) + ["exclhost"] * bool(template.exclusive)
    return [["-l", "place=" + ":".join(place)]] if place else []


def _chunk_keys(cluster: Cluster) -> set[str]:
    names = (*CHUNK_RESOURCES, cluster.gpus.number, cluster.gpus.type, cluster.disk)
    return {f"-l {name.lower()}" for name in names if name}


def native_options(cluster: Cluster, *, tag_in_name: bool) -> b.NativeOptions:
    if tag_in_name:
        tag = {"-N": "with the site option tag=name, the name is how a job is found again"}
    else:
        tag = {"-l software": "it is how a job is found again; set the site option tag=name to free it"}
    return _READER._replace(refused=_REFUSED | tag, resources={*_SELECT, *_chunk_keys(cluster)})


def _split(words: Sequence[str]) -> Iterator[b.Option]:
    """A script may have Torque's options too, but qsub must get none."""
    for option in split(words):
        if option[0][1] not in _LETTERS:
            raise ValueError(f"{option[0]!r} is no option of qsub")
        if not option[-1]:
            raise ValueError(f"{option[0]} needs a value")
        yield option


_READER = b.NativeOptions(split=_split, key=key, families=[_TIMES], rivals={"time": _TIMES})
