"""Spelling the script's generated part."""

from collections.abc import Iterable, Mapping

from drmaa2py._shell import quote


def function(name: str, lines: Iterable[str]) -> str:
    return f"{name}() {{\n" + ("\n".join(filter(None, lines)) or ":") + "\n}"


def assignments(settings: Mapping[str, object]) -> str:
    return "\n".join(f"_d2_{name}={quote(str(value))}" for name, value in settings.items())


def fill(text: str, **meanings: object) -> str:
    """Replace `{name}` in a backend's shell text, whose other braces are the shell's."""
    for name, meaning in meanings.items():
        text = text.replace(f"{{{name}}}", str(meaning))
    return text


def command_of(text: str, **variables: str) -> str:
    """A backend's command for `runs.sh` to run. Each `{name}` is one word: a variable of the script's."""
    words = {name: f'"$_d2_{variable}"' for name, variable in variables.items()}
    return f"{function('_d2_bounded_text', [fill(text, **words)])}\n_d2_run_bounded" if text else ""
