"""The generated lines that go with `command.sh`: one task's places, variables, limits and command."""

from collections.abc import Iterator, Sequence

from drmaa2py._jobs import places
from drmaa2py._jobs.rows import Submission
from drmaa2py._model import constants as c
from drmaa2py._model.templates import JobTemplate
from drmaa2py._script import container, copying, launching, transfer, user_script
from drmaa2py._script.text import function
from drmaa2py._script.user_script import files as files
from drmaa2py._shell import is_exportable, quote
from drmaa2py.backend import LogName
from drmaa2py.backend._text import PROCESSOR_NAMES, SYSTEM_NAMES

_MEANINGS = {
    c.HOME_DIR: '"$_d2_home"',
    c.WORKING_DIR: '"$_d2_work"',
    c.PARAMETRIC_INDEX: '"$_d2_index"',
    c.JOB_ID: '"$_d2_id"',
    c.CAUSE_FILE: '"$_d2_stem.cause"',
    places.STEM: '"$_d2_stem"',
    LogName.NUMBER: '"$_d2_number"',
    LogName.DOT_INDEX: '"${_d2_in_array:+.$_d2_index}"',
    LogName.UNDERSCORE_INDEX: '"${_d2_in_array:+_$_d2_index}"',
    LogName.MACHINE: '"$(command -p uname -n | command -p cut -d. -f1)"',
}
_MEANINGS |= {
    name: f"\"$(printf %{width}s {_MEANINGS[number]} | command -p tr ' ' 0)\""
    for name, (number, width) in places.PADDED.items()
}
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


def _word(text: str) -> str:
    return places.expand(text, _MEANINGS, quote)


def standard_variables(submission: Submission) -> Iterator[str]:
    yield 'export DRMAA2PY_JOB_ID="$_d2_id" DRMAA2PY_SLOTS="$_d2_slots" DRMAA_JOB_ID=DRMAA2PY_JOB_ID'
    if indices := submission.indices:
        yield _index(indices)
        yield 'export DRMAA2PY_INDEX="$_d2_index" DRMAA_INDEX_VAR=DRMAA2PY_INDEX'
    else:
        yield "_d2_index=0"


def _index(indices: Sequence[int]) -> str:
    if isinstance(indices, range):
        return f"_d2_index=$(({indices.start} + _d2_n * {indices.step}))"
    pick = '_d2_pick() { shift "$_d2_n"; _d2_index=$1; }'
    return f"{pick}\n_d2_pick {' '.join(map(str, indices))}"


def definitions(template: JobTemplate, submission: Submission, remote: bool) -> str:
    """Of one task: its places, and the functions that prepare and start its command."""
    where = places.places(template, submission.intent.directory)
    numbers = [f"_d2_in_array={'yes' if submission.indices else ''}", _NUMBER]
    variables = [*user_script.variables(template, submission)]
    if submission.intent.transfers:
        template, placing = (
            transfer.with_own_files(template, submission),
            [*transfer.task_places(template, submission, _word)],
        )
        before, after = (
            [*transfer.before(template, submission, _word)],
            [*transfer.after(template, submission, _word)],
        )
    else:
        placing, before = _places(where), copying.before(template, submission, _word, remote)
        after = copying.after(template, submission, _word, remote) if template.stage_out_files else []
    functions = {
        "_d2_before": [*container.before(template), *before],
        "_d2_command": _command(user_script.as_command(template, submission), variables),
    }
    if template.script is not None:
        functions["_d2_empty_logs"] = [*user_script.truncation(template)]
    if after:
        functions["_d2_after"] = after
    if launching.has_ranks(template):  # files are copied only once
        functions["_d2_before_rank"] = container.before(template)
    if template.launch == "mpi":
        functions["_d2_prepare"] = [*_preparation(template)]
    return "\n".join(
        [
            *(numbers if template.script_dialect or places.has_log_names(where) else ()),
            *placing,
            *(function(name, lines) for name, lines in functions.items()),
        ]
    )


def _places(where: places.Places) -> list[str]:
    error = "" if where.error == where.output else _word(where.error)
    return [
        f"_d2_work={_word(where.directory)}",
        f"_d2_input={_word(where.input)} _d2_output={_word(where.output)} _d2_error={error}",
    ]


def _preparation(template: JobTemplate) -> Iterator[str]:
    for name, value in (template.job_environment or {}).items():
        if is_exportable(name):
            yield f"export {name}={_word(value)}"
    for lines in template.setup or ():
        yield f"_d2_lines={quote(lines)}; _d2_setup"


def _command(template: JobTemplate, variables: Sequence[str]) -> list[str]:
    *lines, last = *variables, *_up_to_exec(template)
    return ["_d2_scheduler_variables", *lines, *["_d2_announce"] * bool(template.warning_time), last]


def _up_to_exec(template: JobTemplate) -> Iterator[str]:
    yield from _preparation(template)
    variables = (template.job_environment or {}).items()
    odd = [quote(f"{name}=") + _word(value) for name, value in variables if not is_exportable(name)]
    for key, limit in (template.resource_limits or {}).items():
        if key in (c.CORE_FILE_SIZE, c.FILE_SIZE):  # bash counts KiB, and other shells half that
            yield f'_d2_unit=${{BASH_VERSION:+1}}; _d2_limit {key} -S {_ULIMITS[key]} "$(({limit} * ${{_d2_unit:-2}}))"'
        elif key in _ULIMITS:
            yield f"_d2_limit {key} -S {_ULIMITS[key]} {limit}"
    if template.container:
        yield from container.command(template, odd, _word)
        return
    command = template.remote_command or ""
    yield f"_d2_find {_word(command)}"
    # Neither `exec` nor `env` has a portable way to end its options, and `env` reads `a=b` as a variable.
    program = '"$_d2_program"' if command.startswith("-") else _word(command)
    prefix = ["/usr/bin/env", "--", *odd, *(["nice", "-n", "0"] if "=" in command else [])] if odd else []
    yield "_d2_restore_options"
    yield " ".join(["exec $_d2_exec_prefix", *prefix, program, *map(_word, template.args or ())])


def machine_checks(template: JobTemplate) -> Iterator[str]:
    """For machines whose system or processor the scheduler does not tell."""
    spellings = {member.name: names for member, names in (*SYSTEM_NAMES.items(), *PROCESSOR_NAMES.items())}
    for field, option in (("machine_os", "-s"), ("machine_arch", "-m")):
        if (wanted := getattr(template, field)) and not wanted.name.startswith("OTHER"):
            names = spellings.get(wanted.name, [wanted.name.lower()])
            yield f"case $(command -p uname {option} | command -p tr A-Z a-z) in {'|'.join(names)}) ;;"
            yield f"*) _d2_fail 'the execution host does not fit {field}' ;; esac"
