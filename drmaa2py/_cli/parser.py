"""The verbs, and reading the command line. Only the chosen verb's module is loaded, and for --help none."""

import argparse
import importlib
from collections.abc import Iterable
from typing import Any, NoReturn

from drmaa2py._cli.exits import UsageError

Arguments = argparse.Namespace

# The module has `VERB(arguments)`, and `VERB_options(parser)`.
_VERBS = {
    "run": ("run", "run a command, show its output, and exit with its status"),
    "submit": ("submit", "submit a job or an array, and print its id"),
    "shell": ("shell", "open an interactive shell in an allocation"),
    "estimate": ("estimate", "say when and where a job would start soonest"),
    "jobs": ("jobs", "list your jobs"),
    "info": ("jobs", "show all that is known of jobs"),
    "wait": ("wait", "wait until jobs have ended"),
    "logs": ("logs", "print jobs' output and error streams"),
    "report": ("report", "sum up what all sessions' jobs did, why they failed, and what they used"),
    "resubmit": ("resubmit", "submit failed jobs again, with more memory or time"),
    "cancel": ("control", "end jobs, queued or started"),
    "hold": ("control", "keep queued jobs from starting"),
    "release": ("control", "let held jobs start"),
    "suspend": ("control", "stop running jobs' processes"),
    "resume": ("control", "let suspended jobs go on"),
    "queues": ("listings", "list the queues"),
    "machines": ("listings", "list the execution hosts"),
    "reservations": ("listings", "list present and future reservations"),
    "sessions": ("sessions", "list the stored sessions, or destroy some"),
    "clean": ("sessions", "forget the jobs that ended long ago, and remove their logs"),
    "hwinfo": ("hwinfo", "describe this machine's processors, memory and GPUs"),
    "doctor": ("doctor", "check the setup with a tiny job, and say how to fix it"),
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message.removeprefix('argument ')} (see '{self.prog} --help')")


class _StoreOnce(argparse.Action):
    """argparse would let a second value replace the first in silence."""

    def __call__(self, parser: Any, arguments: Arguments, value: Any, flag: str | None = None) -> None:
        given = vars(arguments).setdefault("given", {})
        if flag and given.setdefault(self.dest, value) != value:
            raise argparse.ArgumentError(self, "it is given twice, and takes one value")
        setattr(arguments, self.dest, value)


def parse(argv: list[str]) -> Arguments:
    """`arguments.verb` is the function to call with them."""
    if not argv or argv[0] not in _VERBS:
        _without_verb(argv[:1])
    name, (module_name, summary) = argv[0], _VERBS[argv[0]]
    module = importlib.import_module(f"drmaa2py._cli.{module_name}")
    parser = Parser(
        prog=f"drmaa2py {name}",
        description=f"{summary[0].upper()}{summary[1:]}.",
        allow_abbrev=False,  # a new option would break the scripts that abbreviate an old one
        conflict_handler="resolve",
    )
    for action in (None, "store"):
        parser.register("action", action, _StoreOnce)
    parser.add_argument("--contact", help="the scheduler, such as slurm or slurm+ssh://login")
    parser.add_argument("-v", "--verbose", action="store_true", help="show the scheduler's commands")
    parser.set_defaults(verb=getattr(module, name))
    getattr(module, f"{name}_options")(parser)
    return _parse_options(parser, argv[1:])


def _without_verb(words: list[str]) -> NoReturn:
    """Show the help or the version, or say what is wrong."""
    parser = Parser(
        prog="drmaa2py",
        usage="%(prog)s VERB [--contact CONTACT] [OPTION...]",
        epilog="'drmaa2py VERB --help' lists a verb's options. Start with 'drmaa2py doctor'.",
    )
    parser.add_argument("--version", action="version", version=_version() if words == ["--version"] else "")
    verbs = parser.add_subparsers(title="verbs", metavar="VERB")
    for name, (_, summary) in _VERBS.items():
        verbs.add_parser(name, help=summary, add_help=False)
    if not words:
        parser.print_help()
        raise UsageError("name a verb")
    if not words[0].startswith("-"):
        parser.error(f"there is no verb {words[0]!r}{_suggestion(words[0], _VERBS)}")
    parser.parse_known_args(words)
    parser.error(f"name a verb before {words[0]}")


def _parse_options(parser: Parser, words: list[str]) -> Arguments:
    if not parser._get_positional_actions():
        arguments, unknown = parser.parse_known_args(words)
    elif parser.get_default("command") is None:
        arguments, unknown = parser.parse_known_intermixed_args(words)
    else:  # what argparse does with `--` differs between versions, and a command may have one of its own
        at = words.index("--") if "--" in words else len(words)
        arguments, unknown = parser.parse_known_args(words[:at])
        arguments.command += words[at:] if arguments.command else words[at + 1 :]
    for word in unknown:
        if not word.startswith("-"):
            parser.error(f"unexpected argument {word!r}")
        flag = word.partition("=")[0]
        parser.error(f"there is no option {flag}{_suggestion(flag, parser._option_string_actions)}")
    return arguments


def _suggestion(name: str, known: Iterable[str]) -> str:
    from drmaa2py.backend import suggest

    return suggest(name, known)


def _version() -> str:
    from importlib.metadata import version

    return f"drmaa2py {version('drmaa2py')}"
