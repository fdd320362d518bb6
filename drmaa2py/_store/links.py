"""The symbolic links on the way to the places where results from a remote host go.

A fetch follows only those that were there at submission, since a later one may be the result of another job.
"""

import os
from collections.abc import Iterable, Mapping, Sequence

from drmaa2py._jobs import places
from drmaa2py._model.constants import JOB_ID, PARAMETRIC_INDEX
from drmaa2py._model.templates import JobTemplate
from drmaa2py._site.host import SiteHost


def at_submission(
    host: SiteHost, templates: Iterable[JobTemplate], indices: Sequence[int] | None = None
) -> dict[str, str] | None:
    """Where each link leads now. None if nothing will be fetched."""
    if not host.is_remote:
        return None
    wanted = {path for template in templates for path in (template.stage_out_files or {}).values()}
    paths = [
        places.expand(path, {PARAMETRIC_INDEX: str(index), JOB_ID: JOB_ID})
        for path in filter(places.is_callers, wanted)
        for index in (indices if indices and PARAMETRIC_INDEX in path else [0])
    ]
    return _links(paths) if paths else None


def check(destination: str, known: Mapping[str, str]) -> None:
    for link, target in _links([destination]).items():
        if known.get(link) != target:
            raise OSError(f"the link from {link} to {target} was not there at submission")


def _links(paths: Iterable[str]) -> dict[str, str]:
    from pathlib import PurePosixPath

    steps = {str(step) for path in map(PurePosixPath, paths) for step in (path, *path.parents)}
    return {step: os.path.realpath(step) for step in sorted(steps) if os.path.islink(step)}
