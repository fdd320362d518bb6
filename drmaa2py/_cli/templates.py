"""From options and a template file to a `JobTemplate`."""

import argparse
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from drmaa2py import WALLCLOCK_TIME, InvalidArgumentException, JobTemplate, tools
from drmaa2py._cli.exits import UsageError
from drmaa2py._cli.parser import Arguments, Parser, with_option_name


def whole_number(text: str) -> int:
    if not re.fullmatch(r"-?[0-9]+", text):
        raise argparse.ArgumentTypeError(f"expected a whole number, got {text!r}")
    return int(text)


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"expected a name, '=' and a value, got {text!r}")
    return name, value


class _Option(NamedTuple):
    flag: str
    metavar: str
    """Empty for a switch."""
    field: str
    help: str
    type: Callable[[str], Any] = str
    repeats: bool = False


_RESOURCES = (
    _Option("--slots", "N", "min_slots", "CPUs, on one machine unless --nodes is given", whole_number),
    _Option("--memory", "SIZE", "min_phys_memory", "for each machine, such as 8G"),
    _Option("--time", "SPAN", "time_limit", "the limit, such as 90m or 1:30:00"),
    _Option("--gpus", "N", "gpus", "for each machine", whole_number),
    _Option("--gpu-type", "TYPE", "gpu_type", "such as a100"),
    _Option("--nodes", "N", "nodes", "machines, with the slots spread evenly", whole_number),
    _Option("--exclusive", "", "exclusive", "take whole machines"),
    _Option("--queue", "NAME", "queue_name", "a queue or partition"),
    _Option("--account", "NAME", "accounting_id", "the account or project to charge"),
    _Option("--reservation", "ID", "reservation_id", "run inside this reservation"),
    _Option("--category", "NAME", "job_category", "a category from the configuration"),
    _Option("--native", "SCHEDULER=OPTION", "native_options", "such as slurm=--qos=high", _pair, True),
    _Option("--name", "NAME", "job_name", "by default that of the command"),
)
_COMMAND = (
    _Option("--directory", "FOLDER", "working_directory", "by default the present one"),
    _Option(
        "--env", "NAME=VALUE", "job_environment", "set a variable; the others are inherited", _pair, True
    ),
    _Option("--setup", "LINE", "setup", "bash to run first, such as 'module load gcc'", str, True),
    _Option("--image", "IMAGE", "container", "run in this container"),
    _Option("--input", "FILE", "input_path", "standard input; by default it is empty"),
    _Option("--output", "FILE", "output_path", "append standard output to this file"),
    _Option("--error", "FILE", "error_path", "append standard error to this file"),
    _Option("--join", "", "join_files", "send standard error where standard output goes"),
    _Option("--hold", "", "submit_as_hold", "do not start before 'release'"),
    _Option("--after-success", "ID", "after_success", "start once these jobs are all DONE", str, True),
    _Option("--after-failure", "ID", "after_failure", "once all have ended, and not all are DONE", str, True),
    _Option("--after-any", "ID", "after_any", "once all have ended", str, True),
)
_FLAGS = {option.field: option.flag for option in (*_RESOURCES, *_COMMAND)}


def add_resources(parser: Parser) -> None:
    parser.usage = "%(prog)s [OPTION...]"
    parser.set_defaults(flags=_FLAGS)
    group = parser.add_argument_group("what the job needs")
    group.add_argument(
        "--template", metavar="FILE", help="JobTemplate fields in TOML or JSON; options override them"
    )
    _add(group, _RESOURCES)


def add_command(parser: Parser, usage: str) -> None:
    parser.usage = f"%(prog)s [OPTION...] {usage}"
    parser.add_argument("command", nargs=argparse.REMAINDER, default=[], help=argparse.SUPPRESS)


def add_job(parser: Parser) -> None:
    add_resources(parser)
    _add(parser.add_argument_group("how the command runs"), _COMMAND)
    add_command(parser, "[--] COMMAND [ARGUMENT...]")
    repeating = ", ".join(option.flag for option in (*_RESOURCES, *_COMMAND) if option.repeats)
    parser.epilog = f"No shell reads the command. These can be repeated: {repeating}."


def _add(group: "argparse._ArgumentGroup", options: tuple[_Option, ...]) -> None:
    for flag, metavar, field, help, convert, repeats in options:
        if metavar:
            action = "append" if repeats else "store"
            group.add_argument(flag, action=action, metavar=metavar, dest=field, help=help, type=convert)
        else:
            group.add_argument(flag, action="store_const", const=True, dest=field, help=help)


def template(arguments: Arguments, command: list[str]) -> JobTemplate:
    """The file's fields, overridden by the options, and by the command if there is one."""
    fields = {} if arguments.template is None else tools.read_template(arguments.template).to_dict()
    for field in _FLAGS:
        if (value := getattr(arguments, field, None)) is not None:
            fields[field] = _merged(field, fields.get(field), value)
    if arguments.time_limit:
        (fields.get("resource_limits") or {}).pop(WALLCLOCK_TIME, None)
    if command:
        fields |= {"remote_command": command[0], "args": command[1:]}
    try:
        return JobTemplate.from_dict(fields)
    except InvalidArgumentException as error:
        raise UsageError(with_option_name(str(error), arguments)) from None


def given_resources(arguments: Arguments) -> list[str]:
    """The words for those options of `add_resources` that were given."""
    words = [] if arguments.template is None else ["--template", arguments.template]
    for option in _RESOURCES:
        value = getattr(arguments, option.field)
        if option.repeats:
            words += [word for pair in value or () for word in (option.flag, "=".join(pair))]
        elif value is not None:
            words += [option.flag, str(value)] if option.metavar else [option.flag]
    return words


def job_template(arguments: Arguments) -> JobTemplate:
    job = template(arguments, arguments.command)
    # A category or a contact's defaults could name one, but then a forgotten command would submit a job.
    if job.remote_command is None:
        raise UsageError("give a command, or a --template that has a remote_command")
    return job


def _merged(field: str, from_file: Any, value: Any) -> Any:
    if field == "job_environment":
        return (from_file or {}) | dict(value)
    if field == "container":
        return (from_file or {}) | {"image": value}
    if field == "native_options":
        options = from_file or {}
        for scheduler, option in value:
            options.setdefault(scheduler, []).append(option)
        return options
    return value
