"""From a request to sbatch's options, and from its answer to a job id."""

import math
import re
from collections.abc import Collection, Iterator, Sequence

from drmaa2py.backend import (
    InvalidArgumentException,
    JobTemplate,
    Request,
    Result,
    Target,
    format_range,
    slots_per_machine,
    suggest,
)
from drmaa2py_backends.slurm import ids, native
from drmaa2py_backends.slurm.hosts import compress_hosts

_ANSWER = re.compile(
    r"^[ \t]*(?:Submitted batch job )?([0-9]{1,10})(?:(?:;| on cluster )([\w.-]+))?[ \t\r]*$", re.MULTILINE
)
_RETRY = re.compile(r"retrying|rate limit", re.IGNORECASE)
_OPERATORS = re.compile(r"[\s&|,:*!()\[\]]")
_EARLIEST_START = 1_000_000  # sbatch refuses a lower `uts` time


def options(request: Request, machines: Collection[str] = ()) -> list[str]:
    """The options of sbatch. `machines` names the cluster's, if the request has candidates and it may be known."""
    template = request.template
    generated = [
        f"--job-name={request.name}",
        f"--comment={request.tag}",
        f"--chdir={request.directory}",
        f"--output={_file_pattern(request.messages)}",
        "--open-mode=append",
        *(
            ["--requeue"] if template.rerunnable else []
        ),  # else as the site sees fit, until the script forbids it
        *_resources(template),
        *_placement(template, machines),
        *_timing(request),
        *_mail(template),
    ]
    if request.indices is not None:
        throttle = f"%{request.max_parallel}" if request.max_parallel else ""
        generated.append(f"--array={format_range(request.indices)}{throttle}")
    if template.clean_environment:  # NONE would load the login environment, and leave srun with none
        generated.append(f"--export-file={request.notes}")
    if request.native_options:
        generated = native.merge(generated, request.native_options)
    return ["--parsable", "--ignore-pbs", "--export=ALL", *generated]


def _file_pattern(path: str) -> str:
    """A backslash anywhere turns off the meaning of `%`."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")


def _resources(template: JobTemplate) -> Iterator[str]:
    """Slurm's default is one task on each node, which then has all of a machine's slots."""
    if template.nodes or template.tasks_per_node:
        yield f"--nodes={template.nodes or 1}"
    if template.tasks_per_node:
        yield f"--ntasks-per-node={template.tasks_per_node}"
    if template.min_slots:
        yield f"--cpus-per-task={slots_per_machine(template) // (template.tasks_per_node or 1)}"
    if template.min_phys_memory:  # 0 would ask for all of it
        yield f"--mem={math.ceil(template.min_phys_memory / 1024)}M"
    if template.gpus or (template.gpu_type and template.gpus is None):
        kind = f"{_label('gpu_type', template.gpu_type)}:" if template.gpu_type else ""
        yield f"--gres=gpu:{kind}{template.gpus or 1}"
    if template.exclusive:
        yield "--exclusive"


def _placement(template: JobTemplate, machines: Collection[str]) -> Iterator[str]:
    if template.queue_name:
        yield f"--partition={template.queue_name}"
    if template.reservation_id:
        yield f"--reservation={template.reservation_id}"
    if template.accounting_id:
        yield f"--account={template.accounting_id}"
    if template.features:
        yield "--constraint=" + "&".join(_label("features", feature) for feature in template.features)
    excluded = {_machine(name) for name in template.excluded_machines or ()}
    if template.candidate_machines:
        candidates = _candidates(template, machines)
        if len(candidates) == (needed := template.nodes or 1) or not machines:
            yield f"--nodelist={compress_hosts(sorted(candidates)[:needed])}"
        else:  # before 23.02, --nodelist always means all of them
            excluded |= set(machines) - candidates
    if excluded:
        yield f"--exclude={compress_hosts(excluded)}"


def _candidates(template: JobTemplate, machines: Collection[str]) -> set[str]:
    for name in template.candidate_machines or ():
        if machines and name not in machines:
            message = f"candidate_machines: there is no machine {name!r}{suggest(name, machines)}"
            raise InvalidArgumentException(message)
    candidates = set(template.candidate_machines or ()) - set(template.excluded_machines or ())
    if len(candidates) < (needed := template.nodes or 1):
        raise InvalidArgumentException(
            f"candidate_machines: the job needs {needed}, and {len(candidates)} may be used"
        )
    return candidates


def _label(field: str, text: str) -> str:
    if operator := _OPERATORS.search(text):
        raise InvalidArgumentException(
            f"{field}: Slurm would read the {operator[0]!r} in {text!r} as an operator; use native_options"
        )
    return text


def _machine(name: str) -> str:
    if "/" in name:  # sbatch would read the names from that file
        raise InvalidArgumentException(f"excluded_machines: {name!r} is no machine's name")
    return name


def _timing(request: Request) -> Iterator[str]:
    template = request.template
    if request.hold:
        yield "--hold"
    if request.time_limit:
        yield f"--time={math.ceil(request.time_limit / 60)}"
    if template.start_time:
        yield f"--begin=uts{max(math.ceil(template.start_time.timestamp()), _EARLIEST_START)}"
    if template.priority:
        yield f"--nice={-template.priority}"
    kinds = {"afterok": request.after_success, "afterany": request.after_any}
    if terms := [":".join([kind, *_prerequisites(targets)]) for kind, targets in kinds.items() if targets]:
        yield f"--dependency={','.join(terms)}"
        yield "--kill-on-invalid-dep=yes"


def _prerequisites(targets: Sequence[Target]) -> list[str]:
    return [job for target in targets for job in ids.spelled_out(target)]


def _mail(template: JobTemplate) -> Iterator[str]:
    events = {"BEGIN": template.email_on_started, "END,FAIL": template.email_on_terminated}
    if template.email and any(events.values()):
        yield "--mail-type=" + ",".join(event for event, wanted in events.items() if wanted)
        yield "--mail-user=" + ",".join(template.email)


def parse_answer(stdout: str) -> tuple[str, str] | None:
    """The job id and the cluster's name, if any. None unless exactly one line can be sbatch's answer."""
    answers = set(_ANSWER.findall(stdout))
    return answers.pop() if len(answers) == 1 else None


def parse_notice(result: Result) -> str:
    """What a filter or a wrapper said beside the job id."""
    lines = (result.stderr + "\n" + _ANSWER.sub("", result.stdout)).splitlines()
    kept = (line.removeprefix("sbatch: ").removeprefix("lua: ").strip() for line in lines)
    return "\n".join(line for line in kept if line and not _RETRY.search(line))
