"""The generated lines that go with `command.sh`: one task's places, variables, limits and command."""

from collections.abc import Iterator

from drmaa2py._jobs import places
from drmaa2py._jobs.rows import Submission
from drmaa2py._model import constants as c
from drmaa2py._model.templates import JobTemplate
from drmaa2py._script.text import fixed, function, word
from drmaa2py._shell import is_exportable, quote
from drmaa2py.backend._text import PROCESSOR_NAMES, SYSTEM_NAMES

# As `places.fill` has it.
_NUMBER = """_d2_number=${_d2_id%%[!0-9]*}; _d2_rest=${_d2_id#"$_d2_number"}
case $_d2_in_array$_d2_rest in
[._[][0-9]*) _d2_rest=${_d2_rest#?}; _d2_number=${_d2_number}_${_d2_rest%%[!0-9]*} ;;
esac"""
_ULIMITS = {
    c.CORE_FILE_SIZE: "-c",
    c.FILE_SIZE: "-f",
    c.DATA_SIZE: "-d",
    c.STACK_SIZE: "-s",
    c.VIRTUAL_MEMORY: "-v",
    c.OPEN_FILES: "-n",
    c.CPU_TIME: "-t",
}


def functions(submission: Submission) -> str:
    """Those that its tasks' commands need besides `command.sh`."""
    template, parts = submission.template(), []
    if any(each.setup for each in submission.templates()):
        parts.append(fixed("setup"))
    if template.stage_in_files or template.stage_out_files or submission.intent.transfers:
        parts.append(fixed("copying"))
    if template.container:
        parts.append(fixed("container"))
    if template.machine_os or template.machine_arch:
        parts.append(function("_d2_check_machine", _machine_checks(template)))
    return "\n".join(parts)


def _machine_checks(template: JobTemplate) -> Iterator[str]:
    """For machines whose system or processor the scheduler does not tell."""
    spellings = {member.name: names for member, names in (*SYSTEM_NAMES.items(), *PROCESSOR_NAMES.items())}
    for field, option in (("machine_os", "-s"), ("machine_arch", "-m")):
        if (wanted := getattr(template, field)) and not wanted.name.startswith("OTHER"):
            names = spellings.get(wanted.name, [wanted.name.lower()])
            yield f"case $(command -p uname {option} | command -p tr A-Z a-z) in {'|'.join(names)}) ;;"
            yield f"*) _d2_fail 'the execution host does not fit {field}' ;; esac"


def standard_variables(submission: Submission) -> Iterator[str]:
    yield 'export DRMAA2PY_ATTEMPT="$_d2_attempt" DRMAA2PY_SLOTS="$_d2_slots"'
    yield 'export DRMAA2PY_JOB_ID="$_d2_id" DRMAA_JOB_ID=DRMAA2PY_JOB_ID'
    if not (indices := submission.indices):
        yield "_d2_index=0"
        return
    if isinstance(indices, range):
        yield f"_d2_index=$(({indices.start} + _d2_n * {indices.step}))"
    else:
        yield '_d2_pick() { shift "$_d2_n"; _d2_index=$1; }'
        yield f"_d2_pick {' '.join(map(str, indices))}"
    yield 'export DRMAA2PY_INDEX="$_d2_index" DRMAA_INDEX_VAR=DRMAA2PY_INDEX'


def definitions(template: JobTemplate, submission: Submission, remote: bool) -> str:
    """Of one task: its places, and the functions that prepare and start its command."""
    where, lines = places.places(template, submission.intent.directory), []
    if template.script_dialect or places.has_log_names(where):
        lines += [f"_d2_in_array={'yes' if submission.indices else ''}", _NUMBER]
    if submission.intent.transfers:
        from drmaa2py._script import transfer

        template = transfer.with_own_files(template, submission)
        lines += transfer.definitions(template, submission)
    else:
        error = "" if where.error == where.output else word(where.error)
        lines.append(f"_d2_work={word(where.directory)}")
        lines.append(f"_d2_input={word(where.input)} _d2_output={word(where.output)} _d2_error={error}")
        if template.stage_in_files or template.stage_out_files:
            from drmaa2py._script import copying

            lines += copying.definitions(template, submission, remote)
    if template.launch == "mpi":
        lines.append(function("_d2_prepare", _preparation(template)))
    return "\n".join([*lines, function("_d2_command", _command(template, submission))])


def _command(template: JobTemplate, submission: Submission) -> list[str]:
    """The lines that end in `exec`."""
    lines = ["_d2_scheduler_variables"]
    if template.script is not None:
        from drmaa2py._script import user_script

        lines += user_script.variables(template, submission)
        template = user_script.as_command(template, submission)
    lines += [*_preparation(template), *_limits(template)]
    variables = (template.job_environment or {}).items()
    odd = [quote(f"{name}=") + word(value) for name, value in variables if not is_exportable(name)]
    if template.container:
        from drmaa2py._script import container

        lines = [*container.remember(template), *lines, *container.command(template, odd)]
    else:
        lines += _start(template, odd)
    if template.warning_time:
        lines.insert(-1, "_d2_announce")
    return lines


def _preparation(template: JobTemplate) -> Iterator[str]:
    for name, value in (template.job_environment or {}).items():
        if is_exportable(name):
            yield f"export {name}={word(value)}"
    for lines in template.setup or ():
        yield f"_d2_lines={quote(lines)}; _d2_setup"


def _limits(template: JobTemplate) -> Iterator[str]:
    for key, limit in (template.resource_limits or {}).items():
        if key in (c.CORE_FILE_SIZE, c.FILE_SIZE):  # bash counts KiB, and other shells half that
            yield f'_d2_unit=${{BASH_VERSION:+1}}; _d2_limit {key} -S {_ULIMITS[key]} "$(({limit} * ${{_d2_unit:-2}}))"'
        elif key in _ULIMITS:
            yield f"_d2_limit {key} -S {_ULIMITS[key]} {limit}"


def _start(template: JobTemplate, odd: list[str]) -> Iterator[str]:
    """`odd` are the assignments that a shell cannot export, as words."""
    command = template.remote_command or ""
    yield f"_d2_find {(program := word(command))}"
    # Neither `exec` nor `env` has a portable way to end its options, and `env` reads `a=b` as a variable.
    program = '"$_d2_program"' if command.startswith("-") else program
    prefix = ["/usr/bin/env", "--", *odd, *(["nice", "-n", "0"] if "=" in command else [])] if odd else []
    yield "_d2_restore_options"
    yield " ".join(["exec $_d2_exec_prefix", *prefix, program, *map(word, template.args or ())])
