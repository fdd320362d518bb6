"""Where slurm-drmaa, which `drmaa2py.v1` replaces on Slurm, reads a template otherwise than sbatch would."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from drmaa2py import HOME_DIR, PARAMETRIC_INDEX, WORKING_DIR
from drmaa2py.v1._slurm_categories import job_categories

Fields = dict[str, Any]

_SPELLINGS = {
    **dict.fromkeys(("-t", "--time_limit"), "--time"),
    **dict.fromkeys(("-s", "--share"), "--oversubscribe"),
    **dict.fromkeys(("-J", "--job_name"), "--job-name"),
    "-o": "--output",
    "-e": "--error",
}
_PLACEHOLDERS = {
    **dict.fromkeys(("$drmaa_hd_ph$", HOME_DIR), '"$HOME"'),
    **dict.fromkeys(("$drmaa_wd_ph$", WORKING_DIR), '"$PWD"'),
    PARAMETRIC_INDEX: '"$DRMAA2PY_INDEX"',
}
_MEMORY = ("--mem", "--mem-per-cpu")
_VALUED = ("--time", "--job-name", "--output", "--error", "--gres", "--mail-type", *_MEMORY)
_OVERRULED = {
    "--time": ("hardWallclockTimeLimit", "hardRunDurationLimit"),
    "--job-name": ("jobName",),
    "--output": ("outputPath",),
    "--error": ("errorPath", "joinFiles"),
}
"""The attributes that a native option wins over."""


def adapt(attributes: Fields, words: Sequence[str]) -> tuple[Fields, list[str]]:
    """The attributes and native options that ask sbatch for what slurm-drmaa would ask for."""
    given, categories = dict(attributes), job_categories()
    if (category := given.get("jobCategory", "default")) in categories:
        given.pop("jobCategory", None)
        words = [*shlex.split(categories[category]), *words]
    options = respell(words)
    named = dict(option.partition("=")[::2] for option in options)
    for name in named.keys() & _OVERRULED.keys():
        given = {key: value for key, value in given.items() if key not in _OVERRULED[name]}
    if "outputPath" not in given:  # as under sbatch, one file then takes both streams
        options += [] if "--output" in named else ["--output=slurm-%j.out"]
        given["joinFiles"] = given.get("joinFiles") or not ("errorPath" in given or "--error" in named)
    if "email" in given and not given.get("blockEmail") and "--mail-type" not in named:
        options.append("--mail-type=BEGIN,END,FAIL")
    return given, options


def respell(words: Sequence[str]) -> list[str]:
    return _largest_memory(list(_respelled(words)))


def _respelled(words: Sequence[str]) -> Iterator[str]:
    """Those options that matter here become `--name=value`."""
    rest = list(words)
    while rest:
        word = rest.pop(0)
        name, value = word.partition("=")[::2] if word.startswith("--") else (word[:2], word[2:])
        name = _SPELLINGS.get(name, name)
        if name in _VALUED and (value or rest):
            yield f"{name}={_value(name, value or rest.pop(0))}"
        else:
            yield name if name == "--oversubscribe" and not value else word


def _value(name: str, value: str) -> str:
    if name == "--time" and re.fullmatch(r"\d+:\d+", value):  # to sbatch, minutes and seconds
        return f"{value}:00"
    if name == "--gres":  # slurm-drmaa needs the prefix of Slurm's inner form, which sbatch adds
        return re.sub(r"(^|,)gres[:/]", r"\1", value)
    return value


def _largest_memory(options: list[str]) -> list[str]:
    """Of several amounts in megabytes the largest counts, whether it is for a node or for a CPU."""
    asked = [option for option in options if option.partition("=")[0] in _MEMORY]
    if len(asked) < 2:
        return options
    amounts = [option.partition("=")[2] for option in asked]
    at = amounts.index(max(amounts, key=int)) if all(map(str.isdecimal, amounts)) else -1
    return [*(option for option in options if option not in asked), asked[at]]


def as_script(fields: Fields) -> Fields:
    """slurm-drmaa submits a bash script, whose logs Slurm truncates.

    It writes the command there as it is, so programs give whole lines, and then the arguments in quotes.
    """
    command, words = fields["remote_command"], fields.get("args", [])
    is_one_word = re.fullmatch(r"[\w./+,:@%-]*", re.sub(r"\$DRMAA2_\w+\$", "", command))
    if is_one_word or os.path.isfile(os.path.join(fields["working_directory"], command)):
        command, words = "exec", [command, *words]
    quoted = shlex.join(words)
    for placeholder, variable in _PLACEHOLDERS.items():
        command, quoted = command.replace(placeholder, variable), quoted.replace(placeholder, f"'{variable}'")
    return {"script": f"#!/bin/bash\n{command} {quoted}\n", "script_dialect": "slurm", "args": None}
