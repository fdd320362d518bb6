"""What no public name tells of a contact. Only this module uses private ones."""

import contextlib
import os

from drmaa2py._site.config import load_config
from drmaa2py._site.host import SiteHost
from drmaa2py._site.scheduler import Scheduler, choose_contact, scheduler_for
from drmaa2py._site.settings import resolve
from drmaa2py.backend import Action, CommandBackend, Drmaa2Exception


def _scheduler(contact: str) -> Scheduler:
    config = load_config()
    chosen = choose_contact(contact, config)
    return scheduler_for(chosen, resolve(None, config, chosen.job_dir), config)


def submit_host(contact: str) -> SiteHost:
    """The host that the contact's sessions use."""
    return _scheduler(contact).host


def shares_folders(contact: str) -> bool:
    return not _scheduler(contact).traits.transfers_files


def cancel_by_id(contact: str, job_id: str) -> None:
    """As a user would who pastes the id into the scheduler's own command, where it has one."""
    backend = _scheduler(contact).backend
    if isinstance(backend, CommandBackend):
        with contextlib.suppress(Drmaa2Exception):  # Some schedulers have another command for a running job.
            backend.client.change([*backend.controls[Action.TERMINATE], job_id])
            return
    target = backend.parse_id(job_id)
    assert target, f"the backend cannot read the id {job_id}"
    backend.control(Action.TERMINATE, [target])


def job_folder(contact: str, instead: str | os.PathLike[str] | None = None) -> str:
    """The contact's job folder, or the given one, as a full path on that host."""
    config = load_config()
    settings = resolve(None, config, choose_contact(contact, config).job_dir)
    return submit_host(contact).job_dir(os.fspath(instead or "") or settings.job_dir, settings.state_dir)
