"""Slots, memory, GPUs and the choice of machines as bsub's options."""

import math
import re
from collections.abc import Iterator, Sequence

from drmaa2py.backend import InvalidArgumentException, JobTemplate, Option, slots_per_machine
from drmaa2py_backends.lsf.dialect import Facts

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")


def checked_names(field: str, names: Sequence[str]) -> Sequence[str]:
    """Names that LSF will not read as an expression, a list or an option."""
    for name in names:
        if not _NAME.fullmatch(name):
            raise InvalidArgumentException(f"{field}: {name!r} cannot be such a name in LSF")
    return names


def resource_options(template: JobTemplate, facts: Facts) -> Iterator[Option]:
    """With one `-R` for each section, so that a native option can replace just that."""
    yield from _slots(template)
    yield from _memory(template, facts)
    if template.gpus:
        yield "-gpu", _gpus(template, facts)
    if template.exclusive:
        yield ("-x",)
    if template.candidate_machines:
        yield "-m", " ".join(checked_names("candidate_machines", template.candidate_machines))
    for feature in checked_names("features", template.features or ()):
        yield "-R", f"select[{feature}]"
    for name in checked_names("excluded_machines", template.excluded_machines or ()):
        yield "-R", f"select[hname!='{name}']"


def _slots(template: JobTemplate) -> Iterator[Option]:
    least = template.min_slots or 1
    spread = (template.nodes or 1) > 1
    # More slots at a fixed number per machine would be more machines.
    most = least if spread else template.max_slots or least
    if template.min_slots or most > 1:
        yield "-n", f"{least},{most}" if most > least else str(least)
    if most > 1:
        yield "-R", f"span[ptile={slots_per_machine(template)}]" if spread else "span[hosts=1]"


def _per_machine(template: JobTemplate, facts: Facts) -> tuple[int, str]:
    """What an amount must be divided by, and followed by, to count once for each machine."""
    if facts.dialect.has_fix_pack(9):
        return 1, "/host"
    return slots_per_machine(template) if facts.reserves_per_task else 1, ""


def _memory(template: JobTemplate, facts: Facts) -> Iterator[Option]:
    if not template.min_phys_memory:
        return
    tasks, method = _per_machine(template, facts)
    reserved = template.min_phys_memory / tasks
    limit = template.min_phys_memory * ((template.nodes or 1) if facts.sums_limit else 1)
    if facts.dialect.has_fix_pack(2):
        most, least = (f"{math.ceil(size / 1024)}MB" for size in (limit, reserved))
    else:
        most = str(math.ceil(limit / facts.limit_unit))
        least = f"{math.ceil(reserved * 10**6 / facts.usage_unit) / 10**6:f}".rstrip("0").rstrip(".")
    yield ("-M", most, "-hl") if facts.multiplies_limit else ("-M", most)
    # The selection asks for nothing that the reservation does not, and some sites refuse a job without it.
    yield "-R", f"select[mem>{least}] rusage[mem={least}{method}]"


def _gpus(template: JobTemplate, facts: Facts) -> str:
    tasks, method = _per_machine(template, facts)
    # By default LSF lets other jobs share a job's GPUs.
    request = f"num={math.ceil((template.gpus or 0) / tasks)}{method}:j_exclusive=yes"
    if template.gpu_type:
        request += f":gmodel={checked_names('gpu_type', [template.gpu_type])[0]}"
    return request
