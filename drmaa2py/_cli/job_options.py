"""The options that describe a job. `templates.py` makes a template of them."""

import argparse
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from drmaa2py import HOME_DIR
from drmaa2py._cli.parser import Arguments, Parser


def whole_number(text: str) -> int:
    if not re.fullmatch(r"-?[0-9]+", text):
        raise argparse.ArgumentTypeError(f"expected a whole number, got {text!r}")
    return int(text)


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"expected a name, '=' and a value, got {text!r}")
    return name, value


def _path(text: str) -> str:
    """No shell expands a `~` after `=`, and over SSH it must be the remote home."""
    return re.sub("^~(?=/|$)", HOME_DIR, text)


def _copy_in(text: str) -> tuple[str, str]:
    source, _, destination = text.partition("=")
    return os.path.expanduser(source), _path(destination)


def _copy_out(text: str) -> tuple[str, str]:
    source, _, destination = text.partition("=")
    return _path(source), os.path.expanduser(destination)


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
    _Option("--memory-per-slot", "SIZE", "memory_per_slot", "in place of --memory"),
    _Option("--disk", "SIZE", "disk", "scratch space on each machine"),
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
    _Option("--directory", "FOLDER", "working_directory", "by default the present one", _path),
    _Option(
        "--env", "NAME=VALUE", "job_environment", "set a variable; the others are inherited", _pair, True
    ),
    _Option("--setup", "LINE", "setup", "bash to run first, such as 'module load gcc'", str, True),
    _Option("--image", "IMAGE", "container", "run in this container"),
    _Option("--input", "FILE", "input_path", "standard input; by default it is empty", _path),
    _Option("--output", "FILE", "output_path", "append standard output to this file", _path),
    _Option("--error", "FILE", "error_path", "append standard error to this file", _path),
    _Option("--join", "", "join_files", "send standard error where standard output goes"),
    _Option("--stage-in", "FROM[=TO]", "stage_in_files", "copy to the job's directory first", _copy_in, True),
    _Option("--stage-out", "FROM[=TO]", "stage_out_files", "copy from there afterwards", _copy_out, True),
    _Option("--attempts", "N", "retry", "try again, with more memory or time if it ran out", whole_number),
    _Option("--hold", "", "submit_as_hold", "do not start before 'release'"),
    _Option("--after-success", "ID", "after_success", "start once these jobs are all DONE", str, True),
    _Option("--after-failure", "ID", "after_failure", "once all have ended, and not all are DONE", str, True),
    _Option("--after-any", "ID", "after_any", "once all have ended", str, True),
)
FLAGS = {option.field: option.flag for option in (*_RESOURCES, *_COMMAND)}


def add_resources(parser: Parser) -> None:
    parser.usage = "%(prog)s [OPTION...]"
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
    _add(group := parser.add_argument_group("how the command runs"), _COMMAND)
    group.add_argument(
        "--dialect", metavar="SCHEDULER", help="whose directives to read, if a script has several"
    )
    add_command(parser, "[--] COMMAND [ARGUMENT...]")
    repeating = ", ".join(option.flag for option in (*_RESOURCES, *_COMMAND) if option.repeats)
    parser.epilog = (
        "No shell reads the command. If it is a job script, its directives count, and options win over them. "
        f"These can be repeated: {repeating}."
    )


def _add(group: "argparse._ArgumentGroup", options: tuple[_Option, ...]) -> None:
    for flag, metavar, field, help, convert, repeats in options:
        if metavar:
            action = "append" if repeats else "store"
            group.add_argument(flag, action=action, metavar=metavar, dest=field, help=help, type=convert)
        else:
            group.add_argument(flag, action="store_const", const=True, dest=field, help=help)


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
