"""Where a contact's jobs are submitted from. No public name tells that, so only this module uses private ones."""

import os

from drmaa2py._site.config import load_config
from drmaa2py._site.host import SiteHost
from drmaa2py._site.scheduler import choose_contact, scheduler_for
from drmaa2py._site.settings import resolve


def submit_host(contact: str) -> SiteHost:
    """The host that the contact's sessions use."""
    config = load_config()
    chosen = choose_contact(contact, config)
    return scheduler_for(chosen, resolve(None, config, chosen.job_dir), config).host


def job_folder(contact: str, instead: str | os.PathLike[str] | None = None) -> str:
    """The contact's job folder, or the given one, as a full path on that host."""
    config = load_config()
    settings = resolve(None, config, choose_contact(contact, config).job_dir)
    return submit_host(contact).job_dir(os.fspath(instead or "") or settings.job_dir, settings.state_dir)
