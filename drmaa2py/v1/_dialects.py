"""What programs have come to expect of each scheduler's own DRMAA library.

This is why schedulers are named here, above the core. The habits are those of the C libraries and of no backend,
so the plugin interface is spared them. Any other backend gets the plain `Dialect()`.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from drmaa2py.backend import LogName
from drmaa2py.v1 import _slurm

Fields = dict[str, Any]


class Dialect(NamedTuple):
    name: str = ""
    """The backend whose tables read its options."""
    flags: Mapping[str, Fields] = {}
    """Whole options, of one word or two, that mean nothing in a job script, and what they set here."""
    set_aside: Collection[str] = ()
    """Options that ask for no resource, so that other schedulers can go without them."""
    marks: Collection[str] = ()
    """Options that programs send to this scheduler alone, though another's reader may not mind them."""
    task_ids: Collection[str] = ()
    """The patterns in a log's name that spell the whole id of an array's task."""
    index_variable: str | None = None
    id_variable: str | None = None
    """Programs compare it with the id that `runJob` gave, which on some schedulers is more than a number."""
    stream_variables: Mapping[str, str] = {}
    """The variables in which the scheduler gives a job the paths of these fields."""
    starts_at_home: bool = False
    cancel_aborts: bool = False
    """A cancelled job was aborted, not signalled. If it never ran, `wait` raises the error with code 24."""
    pairs_are_hours: bool = False
    """A time limit of "24:00" is hours and minutes, where the standard has minutes and seconds."""
    respell: Callable[[Sequence[str]], list[str]] = list
    """From the library's options to those of the submit command."""
    adapt: Callable[[Fields, Sequence[str]], tuple[Fields, list[str]]] | None = None
    """Rewrites the attributes and the native options, before anything else reads them."""
    as_script: Callable[[Fields], Fields] | None = None
    """Turns the command into the script that the library would submit."""


def _yes_or_no(option: str, field: str) -> dict[str, Fields]:
    return {f"{option} {word}": {field: word[0] == "y"} for word in ("y", "yes", "n", "no")}


DIALECTS = {
    "sge": Dialect(
        name="sge",
        flags={
            **{option: {} for option in ("-V", "-now n", "-now no")},
            **_yes_or_no("-b", "is_binary"),
            **_yes_or_no("-shell", "through_shell"),
        },
        set_aside=["-notify"],
        marks=["-notify", "-shell"],
        task_ids=[f"{LogName.NUMBER}.{LogName.INDEX}"],
        index_variable="SGE_TASK_ID",
        id_variable="JOB_ID",
        stream_variables={"SGE_STDOUT_PATH": "output_path", "SGE_STDERR_PATH": "error_path"},
        starts_at_home=True,
        cancel_aborts=True,
    ),
    "slurm": Dialect(
        name="slurm",
        set_aside=["--oversubscribe"],
        task_ids=[f"{LogName.NUMBER}_{LogName.INDEX}", LogName.NUMBER + LogName.UNDERSCORE_INDEX],
        index_variable="SLURM_ARRAY_TASK_ID",
        pairs_are_hours=True,
        respell=_slurm.respell,
        adapt=_slurm.adapt,
        as_script=_slurm.as_script,
    ),
    "pbs": Dialect(name="pbs", flags={"-V": {}}, index_variable="PBS_ARRAY_INDEX"),
    "lsf": Dialect(name="lsf", index_variable="LSB_JOBINDEX"),
}


def dialect_of(backend: str) -> Dialect:
    return DIALECTS.get(backend, Dialect())
