"""The library's messages name fields and calls, where the user of the command line has options."""

import re

from drmaa2py._cli.parser import Arguments

_OTHERS = {
    **{name: f"--{name.replace('_', '-')}" for name in ("max_parallel", "retry_failed", "key", "dialect")},
    "per_job": "--per-job",
    "at_once": "--at-once",
    **dict.fromkeys(("indices", "run_array"), "--array"),
    "keys": "--key",
    "session_name": "--session",
    "memory_factor": "--memory",
    "time_factor": "--time",
    "remote_command": "the command",
    "args": "the command's arguments",
}
# What is quoted, in brackets or part of a path is the user's or the scheduler's own text.
_NAME = r"""(?<!\w)(?:'[^']*'|"[^"]*")|\[.*\]|(?<![\w/.=-])([a-z_]+)(?![\w/=-]|\.\w)(: )?"""
_OF_A_FILE = r"\S+\.(toml|json): "


def in_options(message: str, arguments: Arguments) -> str:
    """A field keeps its name if it was set in a file, or if no option sets it."""
    from drmaa2py._cli.job_options import FLAGS  # not above, where it would slow down --help

    template = getattr(arguments, "template", None)
    if re.match(_OF_A_FILE, message) or (template and message.startswith(f"{template}: ")):
        return message
    names = FLAGS | _OTHERS
    from_file = getattr(arguments, "from_file", ())

    def rename(match: re.Match[str]) -> str:
        name, colon = match.groups("")
        is_field = "_" in name or (colon and not match.start())  # "nodes" is also a word
        return names[name] + colon if is_field and name in names and name not in from_file else match[0]

    return re.sub(_NAME, rename, message.replace("retry: attempts: ", "retry: "))
