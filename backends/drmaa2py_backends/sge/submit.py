"""From a request to qsub's command, merged with native options and with the defaults in sge_request files."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import drmaa2py.backend as b
from drmaa2py_backends.sge.client import IDS, SgeClient
from drmaa2py_backends.sge.cluster import Config, Resource
from drmaa2py_backends.sge.status import TAG_KEY

JOB_ID = r"([0-9]+)(\.[0-9]+-[0-9]+:[0-9]+)?"
"""What `-terse` prints for a job or an array."""
WORDY_JOB_ID = r'^Your job(?:-array)? ([0-9]+)\S* \(".*"\) has been submitted'
QUEUE_NAME = r"\w[\w.@+-]*"
OPTIONS_FOR = {
    "submit_as_hold": b.flag("-h"),
    "time_limit": b.flag("-l", "h_rt={}"),
    "start_time": b.flag("-a", spell=partial(b.format_time, up=True)),
    "priority": b.flag("-p"),
    "queue_name": b.flag("-q", pattern=QUEUE_NAME),
    "reservation_id": b.flag("-ar", pattern=IDS.job),
    "accounting_id": b.flag("-A", pattern=r"\w[\w.+=-]*"),
    "email": b.flag("-M", pattern=r"\w[\w.@+%=-]*"),
}

_REFUSED = {
    **dict.fromkeys(("-sync", "-now"), "qsub would block; wait for the job instead"),
    **dict.fromkeys(("-t", "-tc"), "use run_bulk_jobs"),
    **dict.fromkeys(("-verify", "-help", "-w v", "-w p"), "no job would be submitted"),
    **dict.fromkeys(("-b", "-C", "-S", "-shell"), "the job's script would not run as written"),
    **dict.fromkeys(("-i", "-o", "-e", "-j"), "use input_path, output_path, error_path and join_files"),
    **dict.fromkeys(("-cwd", "-wd"), "use working_directory"),
    **dict.fromkeys(("-clear", "-@"), "it could undo the options that the job depends on"),
    "-h": "use submit_as_hold",
    "-r": "use rerunnable",
    "-V": "every user could read the variables, and the job inherits them anyway",
}
_FIXED: list[b.Option] = [
    ["-terse"],
    ["-b", "n"],
    ["-C", ""],  # No line of the script is a directive.
    ["-S", "/bin/sh"],
    ["-j", "y"],
]
# Defaults that the command line cannot override, and that would change what a template means.
_UNWANTED_DEFAULTS = {"-h", "-t", "-tc", "-V", "-i", "-now", "-verify", "-hold_jid", "-hold_jid_ad", "-m"}
_MEMORY_REQUESTS = ("m_mem_free", "mem_free", "mem_total", "virtual_free", "h_vmem", "h_rss", "h_data")
_CONSTANT_RESOURCE = r"[hs]_\w+|hostname|arch|qname|mem_total|num_proc"
NO_VALUE = ("-clear", "-cwd", "-h", "-hard", "-help", "-notify", "-soft", "-terse", "-V", "-verify")
_ONE_VALUE = (
    *("-@", "-a", "-A", "-ac", "-ar", "-b", "-c", "-C", "-ckpt", "-dc", "-dl", "-e", "-hold_jid", "-i", "-j"),
    *("-hold_jid_ad", "-js", "-jsv", "-l", "-m", "-M", "-masterq", "-N", "-now", "-o", "-p", "-P", "-q"),
    *("-r", "-R", "-S", "-sc", "-shell", "-sync", "-t", "-tc", "-v", "-w", "-wd"),
    *("-dept", "-par", "-scope"),  # Open Cluster Scheduler's
)
_VALUE_COUNTS = {**dict.fromkeys(NO_VALUE, 0), **dict.fromkeys(_ONE_VALUE, 1), "-pe": 2}
_WHOLE_JOB = ["-scope", "global"]
_SHORTCUTS = {"h": "hostname", "mf": "mem_free", "mt": "mem_total", "vf": "virtual_free"}

# A qdel as the job starts can miss it: the shepherd kills a process group that its child has yet to make. It then
# ignores each KILL within 10 s of the one before, ignored or not, and qmaster sends one with every load report. So
# the job runs on, and for ever where those are frequent. Such a KILL is in the trace before the script begins.
# So is the STOP of a suspension, which misses the job in the same way.
_OBEY_MISSED_SIGNAL = """\
while command -p grep -qs 'queued signal' "${SGE_JOB_SPOOL_DIR-}/trace"; do
    ! command -p grep -q 'queued signal KILL$' "$SGE_JOB_SPOOL_DIR/trace" || kill -KILL $$
    case $(command -p grep -E 'queued signal (STOP|CONT)$' "$SGE_JOB_SPOOL_DIR/trace") in *STOP) ;; *) break ;; esac
    command -p sleep 1
done"""

# qsub obeys `-sync y` in a defaults file whatever its command line says, and then waits for the job's end.
# This ends it once it has printed the id, which leaves the job alone. stdbuf makes it print at once.
_WITHOUT_WAITING = """sh -c 'echo $$; exec stdbuf -oL "$@"' sh "$@" | {
    read -r pid
    while IFS= read -r line; do
        printf '%s\\n' "$line"
        case $line in *[!0-9.:-]* | '') ;; *) kill -KILL "$pid" 2>/dev/null || : ;; esac
    done
}"""


def native_options(config: Config) -> b.NativeOptions:
    memory = {*(f"-l {name}" for name in _MEMORY_REQUESTS), *_keys(config.memory)}
    return b.NativeOptions(
        split=_split_native,
        key=partial(_key, config),
        families=[memory],
        refused=_REFUSED,
        joined={"-hold_jid": ",", "-ac": ","},
        rivals={"memory": memory, "time": {"-l h_rt"}},
    )


def options(request: b.Request, config: Config, environment: str | None) -> Iterator[b.Option]:
    """Those that `OPTIONS_FOR` lacks. `environment` is the parallel environment."""
    template = request.template
    if not -1023 <= (template.priority or 0) <= 1024:
        raise b.InvalidArgumentException("priority: Grid Engine takes -1023 to 0, and from operators to 1024")
    yield from _FIXED
    # Grid Engine expands `$JOB_ID` and its like in both paths, and reads -o as a list of `[host]:path`.
    yield ["-wd", "/" if re.search(r"[$\n]", request.directory) else request.directory]
    yield ["-o", "/dev/null" if re.search(r"[$,:\n]", request.messages) else request.messages]
    yield ["-N", request.name]
    yield ["-ac", f"{TAG_KEY}={request.tag}"]
    yield ["-r", "y" if template.rerunnable else "n"]
    events = "b" * bool(template.email_on_started) + "ea" * bool(template.email_on_terminated)
    yield ["-m", events if template.email and events else "n"]
    if request.indices:
        yield ["-t", b.format_range(request.indices)]
        if request.max_parallel:
            yield ["-tc", str(request.max_parallel)]
    if request.after_any:  # -hold_jid takes no single task; see `control.stop_waiting`.
        yield ["-hold_jid", ",".join(dict.fromkeys(target.handle.job_id for target in request.after_any))]
    yield from _placement(template, config, environment)


def default_options(client: SgeClient) -> list[b.Option]:
    """Those of the sge_request files, the weakest first."""
    return [option for words in client.defaults("sge_request", client.directory()) for option in split(words)]


def command(client: SgeClient, request: b.Request, options: Sequence[b.Option], config: Config) -> b.Command:
    """qsub runs in the caller's directory, which becomes SGE_O_WORKDIR and may have defaults of its own."""
    directory, defaults = client.directory(), default_options(client)
    argv = ["qsub", *arguments(request, options, config, defaults)]
    if would_wait(defaults):
        argv = ["sh", "-c", _WITHOUT_WAITING, "sh", client.host.which("qsub") or "qsub", *argv[1:]]
    variables = client.environment()
    if not request.template.start_time:  # The job sees qsub's zone as SGE_O_TZ.
        variables = client.in_users_zone(variables)
    interpreter, _, rest = request.script.partition("\n")
    return b.Command(argv, f"{interpreter}\n{_OBEY_MISSED_SIGNAL}\n{rest}", variables, directory)


def arguments(
    request: b.Request, options: Sequence[b.Option], config: Config, defaults: Sequence[b.Option]
) -> list[str]:
    # The name is the only text of a job that qstat's listing and qacct show, and that they and qdel can search for.
    words = b.words_of(
        ["-N", f"{option[1]}.{request.tag}"] if option[0] == "-N" else option for option in options
    )
    if "-w" not in words and all(_can_be_verified(option, config) for option in (*defaults, *options)):
        words += ["-w", "e"]  # Otherwise a job that fits no queue is accepted, and waits for ever.
    return [*_cleared(defaults, options, request.template, config), *words]


def is_verified(command: b.Command) -> bool:
    """Whether its last two words make qsub refuse a job that fits no queue."""
    return list(command.argv[-2:]) == ["-w", "e"]


def at_level(command: b.Command, level: str) -> b.Command:
    """The same command with another level of verification."""
    return command._replace(
        argv=[*(command.argv[:-2] if is_verified(command) else command.argv), "-w", level]
    )


def may_only_wait(
    client: SgeClient, command: b.Command, dry_run: b.Result, config: Config, *, reserved: bool
) -> bool:
    """`-w v` should assume an empty cluster, but 8.1.9 counts exclusive jobs and what is reserved.

    qselect ignores jobs, unless it is asked for exclusive use.
    """
    said = dry_run.stdout + dry_run.stderr
    if not ("exclusive resource" in said or (reserved and re.search(r"offers only [qhg]c:", said))):
        return False
    hard = [option for option in split(command.argv) if option[0] == "-l" and len(option) == 2]
    requests = [option[1] for option in hard if _key(config, option) not in _keys(config.exclusive)]
    answer = client.ask(["qselect", *(["-l", ",".join(requests)] if requests else [])])
    return answer.status != 1 or bool((answer.stdout + answer.stderr).strip())


def would_wait(defaults: Sequence[b.Option]) -> bool:
    """Besides yes and no, Open Cluster Scheduler's `-sync` takes the letters of states to wait for."""
    return any(name in ("-sync", "-now") and "".join(values)[:1].lower() != "n" for name, *values in defaults)


def hosts(candidates: Sequence[str] | None, excluded: Sequence[str] | None = None) -> Iterator[b.Option]:
    """The request for any of some machines and none of others."""
    terms = []
    if candidates:
        terms.append(_any_of("candidate_machines", candidates))
    if excluded:
        terms.append("!" + _any_of("excluded_machines", excluded))
    if terms:
        yield ["-l", f"hostname={'&'.join(terms)}"]


def slot_range(least: int, most: int) -> str:
    return f"{least}-{most}" if most > least else str(least)


def _any_of(field: str, machines: Sequence[str]) -> str:
    return f"({'|'.join(b.plain_word(field, machine) for machine in machines)})"


def _placement(template: b.JobTemplate, config: Config, environment: str | None) -> Iterator[b.Option]:
    least = template.min_slots or 1
    if environment:
        # More slots would mean more machines, or more of what is counted for each slot.
        by_gpus = template.gpus and config.gpus and config.gpus.consumable == "YES"
        by_memory = template.memory_per_slot and config.memory and not config.memory.is_per_slot
        exact = (template.nodes or 1) > 1 or by_gpus or by_memory
        yield ["-pe", environment, slot_range(least, least if exact else template.max_slots or least)]
    yield from hosts(template.candidate_machines, template.excluded_machines)
    for request in _resources(template, config, b.slots_per_machine(template)):
        yield ["-l", request]


def _resources(template: b.JobTemplate, config: Config, slots: int) -> Iterator[str]:
    memory = template.min_phys_memory or (template.memory_per_slot or 0) * slots
    for size, resource in ((memory, config.memory), (template.disk, config.disk)):
        if size and resource:
            yield f"{resource.name}={math.ceil(size / (slots if resource.is_per_slot else 1))}K"
    if template.gpus and config.gpus:
        yield f"{config.gpus.name}={_gpu_share(template.gpus, config.gpus, slots)}"
    if template.gpu_type and config.gpu_type:
        yield f"{config.gpu_type.name}={b.plain_word('gpu_type', template.gpu_type)}"
    if template.exclusive and config.exclusive:
        yield f"{config.exclusive.name}=true"
    for feature in template.features or ():
        flags = [resource.name for resource in config.resources if resource.type == "BOOL"]
        if config.resources and feature not in flags:
            raise b.InvalidArgumentException(
                f"features: the cell has no {feature!r}{b.suggest(feature, flags)}"
            )
        yield f"{b.plain_word('features', feature)}=true"


def _gpu_share(gpus: int, resource: Resource, slots: int) -> str:
    if resource.consumable != "YES":
        return str(gpus)
    if gpus % slots == 0 or resource.type == "RSMAP":  # A named device cannot be shared out.
        return str(math.ceil(gpus / slots))
    # Rounded down, or three thirds would not fit in one.
    return f"{gpus * 10**6 // slots / 10**6:.6f}"


def _can_be_verified(option: b.Option, config: Config) -> bool:
    """`-w e` ignores what machines report, and so would refuse every request for a load value."""
    if option[0] != "-l" or len(option) < 2:
        return True
    resource = config.resource(name := option[1].partition("=")[0])
    counted = resource is not None and resource.consumable != "NO"
    return counted or bool(re.fullmatch(_CONSTANT_RESOURCE, resource.name if resource else name))


def _cleared(
    defaults: Sequence[b.Option], given: Sequence[b.Option], template: b.JobTemplate, config: Config
) -> list[str]:
    """If any default is unwanted: `-clear`, which drops them all, and then the harmless ones again."""
    key, unwanted = partial(_key, config), {*_UNWANTED_DEFAULTS, *_overruled(template, config)}
    if unwanted.isdisjoint(map(key, defaults)):
        return []
    dropped = {*unwanted, *_REFUSED, *map(key, given)} - {"-ac"}
    return ["-clear", *b.words_of(option for option in defaults if key(option) not in dropped)]


def _overruled(template: b.JobTemplate, config: Config) -> Iterator[str]:
    """The defaults that a template says no to. No option would undo them."""
    if template.gpus == 0:
        yield from _keys(config.gpus, config.gpu_type)
    if template.exclusive is False:
        yield from _keys(config.exclusive)
    if (template.max_slots or template.min_slots) == 1:
        yield "-pe"


def split(words: Iterable[str]) -> list[b.Option]:
    """Options with their values. Each hard resource request becomes its own, so that it replaces only one.

    A soft request is wrapped in `-soft` and `-hard`, so that it means the same wherever it is put. So is one
    under Open Cluster Scheduler's `-scope`, in that and `-scope global`.
    """
    options: list[b.Option] = []
    soft, scope = False, _WHOLE_JOB
    for option in map(list, b.group_options(words)):
        if option in (["-soft"], ["-hard"]):
            soft = option == ["-soft"]
        elif option[0] == "-scope" and len(option) == 2:
            scope = option
        elif scope != _WHOLE_JOB and option[0] in ("-l", "-q", "-par") and len(option) == 2:
            options.append([*scope, *(["-soft", *option, "-hard"] if soft else option), *_WHOLE_JOB])
        elif soft and option[0] in ("-l", "-q") and len(option) == 2:
            options.append(["-soft", *option, "-hard"])
        elif option[0] == "-l" and len(option) == 2:
            options += [["-l", request] for request in option[1].split(",") if request]
        else:
            options.append(option)
    return options


def _split_native(words: Sequence[str]) -> list[b.Option]:
    """Like `split`, but it refuses a stray word, which qsub would run as the job."""
    options = split(words)
    for name, *values in options:
        if not re.fullmatch(r"-[A-Za-z_@]+", name):
            raise ValueError(f"{name!r} is no option of qsub; give each word as an item of its own")
        wrapped = (name, *values[-1:]) in (("-soft", "-hard"), ("-scope", "global"))
        if not wrapped and len(values) != (count := _VALUE_COUNTS.get(name, len(values))):
            raise ValueError(f"{name} takes {count} value(s), not {values}")
    return options


def _key(config: Config, option: b.Option) -> str:
    """An option's name, or `-l NAME` for a resource."""
    if option[0] == "-l" and len(option) > 1:
        resource = config.resource(name := option[1].partition("=")[0])
        return f"-l {resource.name if resource else _SHORTCUTS.get(name, name)}"
    return " ".join(option) if option[0] == "-w" else option[0]


def _keys(*resources: Resource | None) -> list[str]:
    return [f"-l {resource.name}" for resource in resources if resource]
