"""qsub's options, read as it reads them on its command line and in `#PBS` lines."""

import re
from collections.abc import Iterator, Sequence

import drmaa2py.backend as b

_FLAGS = "fGhIVXz"
# `a=1,b="x,y"` has two settings, and so has `depend=afterok:1,afterany:2,umask=22`.
_SETTING = r"""(?:"[^"]*"|'[^']*'|,(?!\s*[\w.-]+\s*=)|[^,])+"""


def split(words: Sequence[str]) -> Iterator[b.Option]:
    """Each setting of `-l` and `-W` is an option of its own. Raises ValueError."""
    rest = list(words)
    while rest:
        if not re.match("-[A-Za-z]", word := rest.pop(0)):
            raise b.not_an_option(word)
        name, value = word[:2], word[2:]
        if name[1] in _FLAGS:
            rest[:0] = [f"-{value}"] if value else []
            yield [name]
        elif not (value or rest):
            raise ValueError(f"{name} needs a value")
        else:
            value = value or rest.pop(0)
            settings = re.findall(_SETTING, value) if value and name in ("-l", "-W") else [value]
            yield from ([name, setting] for setting in settings)


def key(option: b.Option) -> str:
    """Its name, such as `-N` or `-l mem`."""
    if option[0] in ("-l", "-W"):
        return f"{option[0]} {option[1].partition('=')[0].strip().lower()}"
    return option[0]
