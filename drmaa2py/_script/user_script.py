"""The generated lines that start the copy of a user's job script, as the scheduler it was written for would."""

import itertools
import os
import re
from collections.abc import Iterator

from drmaa2py._jobs.ids import default_name
from drmaa2py._jobs.rows import Submission
from drmaa2py._model.templates import JobTemplate, memory_per_machine
from drmaa2py._script.job_id_variables import with_shell_variables
from drmaa2py._script.text import function
from drmaa2py._shell import quote
from drmaa2py._site import directives
from drmaa2py.backend import Dialect, Startup, filled

_AFTER_LOGIN = ("bash", "-l", "-c", 'exec "$@"', "bash")


def _folder(submission: Submission) -> str:
    return f"{submission.path}.script"


def _startup(template: JobTemplate) -> Startup:
    return reading.startup if (reading := directives.of_template(template)) else Startup()


def _foreign(template: JobTemplate, submission: Submission) -> Dialect | None:
    is_own = template.script_dialect == submission.table.scheduler.name
    return None if is_own or not (reading := directives.of_template(template)) else reading.dialect


def files(submission: Submission) -> dict[str, str]:
    """The copy, and the stand-ins for its scheduler's programs."""
    template = submission.template()
    programs = dialect.programs if (dialect := _foreign(template, submission)) else {}
    script = with_shell_variables(template.script or "", dialect.proof if dialect else ())
    texts = {"job": script, **{f"bin/{name}": text for name, text in programs.items()}}
    return {f"{_folder(submission)}/{name}": text for name, text in texts.items()}


def as_command(template: JobTemplate, submission: Submission) -> JobTemplate:
    """The template with the script's interpreter as its command."""
    startup, folder = _startup(template), _folder(submission)
    words = [*_AFTER_LOGIN * startup.login, *_interpreter(template.script or "", startup), f"{folder}/job"]
    container = template.container
    return template.replace(
        remote_command=words[0],
        args=[*words[1:], *(template.args or ())],
        container=container and container.replace(binds={folder: folder, **(container.binds or {})}),
    )


def _interpreter(script: str, startup: Startup) -> list[str]:
    """As Linux reads the first line: a program, and at most one argument."""
    first = script.partition("\n")[0]
    named = first[2:].strip().split(None, 1) if first.startswith("#!") else []
    if startup.shell and os.path.basename(startup.shell) not in map(os.path.basename, named):
        return [startup.shell]
    return named or [startup.default_shell]


def truncates(template: JobTemplate) -> tuple[bool, bool]:
    """Whether it empties the file of its output, and that of its error."""
    startup = _startup(template)
    return startup.truncate_output, startup.truncate_error


def functions(template: JobTemplate) -> str:
    wanted = itertools.compress(("$_d2_output", "$_d2_error"), truncates(template))
    emptying = "".join(f'; [ ! -f "{path}" ] || true >"{path}"' for path in wanted)
    return emptying and function("_d2_empty_logs", [f'[ "$_d2_attempt" != 1 ] || (_d2_task{emptying})'])


def variables(template: JobTemplate, submission: Submission) -> Iterator[str]:
    if not (reading := directives.of_template(template)):
        return
    dialect, is_foreign = reading.dialect, bool(_foreign(template, submission))
    yield f"_d2_caller={quote(submission.intent.directory)} _d2_name={quote(default_name(template))}"
    yield f"command -p chmod -R u+x {quote(_folder(submission))}"
    if reading.startup.login:
        yield 'export HOME="${HOME:-$_d2_home}"'
    meanings = {
        f"{{{name}}}": str(value) for name, value in _facts(template, submission).items() if value != ""
    }
    for name, text in dialect.variables.items():
        if not is_foreign and name not in dialect.everywhere:
            continue
        is_known = meanings.keys() >= {*re.findall(r"\{\w+\}", text)}
        value = filled(text, meanings) if is_known else dialect.outside_array.get(name)
        yield f"unset {name}" if value is None else f'export {name}="{value}"'
    if is_foreign and dialect.proof:
        yield f"unset {' '.join(dialect.proof)}"
    if is_foreign and dialect.programs:
        yield f'export PATH={quote(_folder(submission))}/bin:"$PATH"'


def _facts(template: JobTemplate, submission: Submission) -> dict[str, object]:
    """Shell text for the names in `Dialect.variables`. One that has no value is empty."""
    nodes, tasks, memory = template.nodes or 1, template.tasks_per_node, memory_per_machine(template)
    slots = "_d2_slots" if template.max_slots else template.min_slots or 1
    megabytes = f"(${{_d2_attempt_memory:-{memory}}} + 1023) / 1024"  # a retry may have raised it
    facts: dict[str, object] = {
        "directory": "$_d2_caller",
        "name": "$_d2_name",
        "id": "$_d2_id",
        "number": "$_d2_number",
        "slots": f"$(({slots}))",
        "nodes": nodes,
        "node_slots": f"$(({slots} / {nodes}))",
        "threads": f"$(({slots} / {nodes * (tasks or 1)}))",
        "tasks": nodes * tasks if tasks else "",
        "node_tasks": tasks or "",
        "hosts": "$DRMAA2PY_HOSTFILE" if template.nodes or tasks else "",
        "memory": f"$(({megabytes}))" if memory else "",
        "slot_memory": f"$(({megabytes} * {nodes} / {template.min_slots or 1}))"
        if template.memory_per_slot
        else "",
    }
    if indices := submission.indices:
        facts |= {"index": "$_d2_index", "first": indices[0], "last": indices[-1], "count": len(indices)}
        facts |= {"step": indices.step if isinstance(indices, range) else 1, "array": "$_d2_number"}
    return facts
