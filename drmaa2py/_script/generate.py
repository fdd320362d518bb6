"""Writing the job script: the fixed shell files, followed by what is particular to a submission.

It lives in the job folder. The scheduler gets only a stub that names it, so no text of the user's is ever
scanned for directives, or shown to other users.
"""

from collections.abc import Iterator, Mapping, Sequence

from drmaa2py._jobs import places
from drmaa2py._jobs.record import NO_JOB_FOLDER
from drmaa2py._jobs.rows import TASKS_PER_FOLDER, JobEntry, Submission
from drmaa2py._model import constants as c
from drmaa2py._model.templates import JobTemplate
from drmaa2py._script import container, copying, launching, messages, scheduler, watchdog
from drmaa2py._script.text import assignments, function
from drmaa2py._shell import exports, fragment, is_exportable, quote
from drmaa2py.backend import Traits, batches, runs
from drmaa2py.backend._text import PROCESSOR_NAMES, SYSTEM_NAMES

_MEANINGS = {
    c.HOME_DIR: '"$_d2_home"',
    c.WORKING_DIR: '"$_d2_work"',
    c.PARAMETRIC_INDEX: '"$_d2_index"',
    c.JOB_ID: '"$_d2_id"',
    places.STEM: '"$_d2_stem"',
}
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


def stub(submission: Submission, first: int, count: int, shell: str) -> str:
    """What the scheduler runs. It starts in bash where there is one, as dash drops exported functions."""
    native = submission.native_indices(count) or range(1)
    return (
        f"#!{shell}\n"
        f"_d2_script={quote(f'{submission.path}.sh')}\n"
        f"set -- {first} {count} {native.start} {native.step}\n"
        f'[ -r "$_d2_script" ] || exit {NO_JOB_FOLDER}\n'
        '[ -n "${BASH_VERSION-}" ] || ! command -v bash >/dev/null || exec bash "$_d2_script" "$@"\n'
        '. "$_d2_script"\n'
    )


def script_files(
    submission: Submission,
    traits: Traits,
    environment: Mapping[str, str],
    dependency_check: Sequence[str],
    *,
    remote: bool = False,
    umask: int | None = None,
) -> dict[str, str]:
    """The files by path, the script itself first. `environment` is what the scheduler does not carry."""
    template, base = submission.template(), submission.path
    files = {f"{base}.sh": ""}
    if environment:
        files[f"{base}.env"] = "".join(exports(environment))
    if len(submission.intent.templates) == 1:
        task = _task(template, submission, remote)
    else:  # each task parses only the commands of its own folder
        task = '. "${_d2_stem%/*}/tasks.sh"\n_d2_choose'
        files |= _task_files(submission, remote)
    watchers = watchdog.watchers(template, traits)
    settings = _settings(submission, traits, has_environment=bool(environment))
    settings["umask"] = "" if umask is None else f"{umask:04o}"
    functions = {
        "_d2_identify": scheduler.identify(traits.shell, template),
        "_d2_is_ending": [f"({traits.shell.is_ending})"],
        "_d2_scheduler_variables": scheduler.variables(traits.shell, submission),
        "_d2_begin": [
            *scheduler.begin(traits.shell, template),
            *(f"{line} || return" for line in [*launching.begin(template), *watchers]),
        ],
        "_d2_check": [*dependency_check, *_machine_checks(template)],
        "_d2_task": [*_standard_variables(submission), *launching.variables(template), task],
        "_d2_run": [launching.run(template)],
        "_d2_end": _end(template),
    }
    parts = [
        *(fragment(__package__, name) for name in ("job", "processes", "signals", "command", "messages")),
        watchdog.functions(template, traits) if watchers else "",
        launching.functions(template, traits.launcher),
        container.functions(template),
        copying.functions(template),
        assignments(settings),
        *(function(name, lines) for name, lines in functions.items()),
        f'{launching.entry(template)} "$@"\n',
    ]
    files[f"{base}.sh"] = "\n".join(filter(None, parts))
    return files


def _task_files(submission: Submission, remote: bool) -> dict[str, str]:
    files = {}
    for numbers in batches(range(submission.intent.count), TASKS_PER_FOLDER):
        cases = "".join(f"{n})\n{_task(submission.template(n), submission, remote)}\n;;\n" for n in numbers)
        path = f"{submission.path}/{numbers[0] // TASKS_PER_FOLDER}/tasks.sh"
        files[path] = f"_d2_choose() {{\ncase $_d2_n in\n{cases}esac\n}}\n"
    return files


def _settings(submission: Submission, traits: Traits, *, has_environment: bool) -> dict[str, object]:
    intent, template = submission.intent, submission.template()
    alone = intent.count == 1 and not template.rerunnable and not launching.has_ranks(template)
    return {
        "token": intent.token,
        "folder": submission.table.job_folder,
        "base": submission.path,
        "home": intent.home,
        "total": intent.count,
        "per_folder": TASKS_PER_FOLDER,
        "no_folder": NO_JOB_FOLDER,
        "environment": f"{submission.path}.env" if has_environment else "",
        "read_once": "yes" if has_environment and alone else "",
        "rerunnable": "yes" if template.rerunnable else "",
        "tracking": traits.shell.tracking,
        "end_signals": " ".join(traits.end_signals),
        "suspend_signal": traits.shell.suspend_signal,
        "signal_lag": traits.signal_lag or "",
        "reserved": " ".join(map(str, (NO_JOB_FOLDER, *traits.reserved_exit_statuses))),
        **messages.settings(traits.shell),
    }


def _end(template: JobTemplate) -> Iterator[str]:
    """What follows the command, still under the watchdog."""
    yield from launching.end(template)
    if template.stage_out_files:
        yield "(_d2_task && _d2_after) || _d2_undone=yes"


def _standard_variables(submission: Submission) -> Iterator[str]:
    yield 'export DRMAA2PY_JOB_ID="$_d2_id" DRMAA2PY_SLOTS="$_d2_slots" DRMAA_JOB_ID=DRMAA2PY_JOB_ID'
    if indices := submission.intent.indices:
        yield f"_d2_index=$(({indices[0]} + _d2_n * {indices[1]}))"
        yield 'export DRMAA2PY_INDEX="$_d2_index" DRMAA_INDEX_VAR=DRMAA2PY_INDEX'
    else:
        yield "_d2_index=0"


def _task(template: JobTemplate, submission: Submission, remote: bool) -> str:
    where = places.places(template, submission.intent.directory)
    error = "" if where.error == where.output else _word(where.error)
    functions = {
        "_d2_before": [*container.before(template), *copying.before(template, submission, _word, remote)],
        "_d2_command": _command(template),
    }
    if template.stage_out_files:
        functions["_d2_after"] = copying.after(template, submission, _word, remote)
    if launching.has_ranks(template):  # files are copied only once
        functions["_d2_before_rank"] = container.before(template)
    if template.launch == "mpi":
        functions["_d2_prepare"] = [*_preparation(template)]
    return "\n".join(
        [
            f"_d2_work={_word(where.directory)}",
            f"_d2_input={_word(where.input)} _d2_output={_word(where.output)} _d2_error={error}",
            *(function(name, lines) for name, lines in functions.items()),
        ]
    )


def _preparation(template: JobTemplate) -> Iterator[str]:
    for name, value in (template.job_environment or {}).items():
        if is_exportable(name):
            yield f"export {name}={_word(value)}"
    for lines in template.setup or ():
        yield f"_d2_lines={quote(lines)}; _d2_setup"


def _command(template: JobTemplate) -> list[str]:
    *lines, last = _up_to_exec(template)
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
    yield " ".join(["exec $_d2_exec_prefix", *prefix, program, *map(_word, template.args or ())])


def _machine_checks(template: JobTemplate) -> Iterator[str]:
    """For machines whose system or processor the scheduler does not tell."""
    spellings = {member.name: names for member, names in (*SYSTEM_NAMES.items(), *PROCESSOR_NAMES.items())}
    for field, option in (("machine_os", "-s"), ("machine_arch", "-m")):
        if (wanted := getattr(template, field)) and not wanted.name.startswith("OTHER"):
            names = spellings.get(wanted.name, [wanted.name.lower()])
            yield f"case $(command -p uname {option} | command -p tr A-Z a-z) in {'|'.join(names)}) ;;"
            yield f"*) _d2_fail 'the execution host does not fit {field}' ;; esac"


def gate(after_success: Sequence[JobEntry], after_failure: Sequence[JobEntry]) -> list[str]:
    """Lines that read the prerequisites' records, for a scheduler that only waits for them to end."""
    lines = [
        f"{test} || _d2_fail 'a prerequisite did not succeed' DEPENDENCY" for test in _tests(after_success)
    ]
    if after_failure:
        lines += ["_d2_failed=", *(f"{test} || _d2_failed=yes" for test in _tests(after_failure))]
        lines.append("""[ -n "$_d2_failed" ] || _d2_fail 'no prerequisite failed' DEPENDENCY""")
    return lines


def _tests(tasks: Sequence[JobEntry]) -> Iterator[str]:
    numbers: dict[Submission, list[int]] = {}
    for task in tasks:
        numbers.setdefault(task.submission, []).append(task.n)
    for submission, listed in numbers.items():
        base = submission.path
        if submission.intent.count == 1:
            yield f"_d2_succeeded {quote(base + '.rec')}"
        else:
            yield from (f"_d2_all_succeeded {quote(base)} {run[0]} {run[-1]}" for run in runs(listed))
