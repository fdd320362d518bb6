"""Asking several schedulers at once where a job would start soonest."""

import logging
import threading
import time
from collections.abc import Iterable
from datetime import datetime, timezone

from drmaa2py._api.manager import open_monitoring_session
from drmaa2py._model import values
from drmaa2py._model.errors import Drmaa2Exception, DrmCommunicationException, TryLaterException
from drmaa2py._model.struct import Struct, checked, field, frozen, optional
from drmaa2py._model.templates import JobTemplate
from drmaa2py._poll import wait
from drmaa2py._poll.wait import Timeout
from drmaa2py._site.config import load_config
from drmaa2py._site.settings import Settings, resolve
from drmaa2py._submit.call import check_template

log = logging.getLogger("drmaa2py")


@frozen(kw_only=True)
class Placement(Struct):
    """One contact's answer to `rank_contacts`. With neither a time nor a problem, it will not say when.

    Attributes:
        contact: As it was given.
        start_time: When the job is expected to start there.
        problem: Why the contact is out. What may pass begins with "unreachable: " or "try later: ".
    """

    contact: str
    start_time: datetime | None = field(default=None, converter=optional(values.instant))
    problem: str | None = None


def rank_contacts(
    template: JobTemplate,
    contacts: Iterable[str],
    *,
    timeout: Timeout = 30,
    settings: Settings | None = None,
) -> list[Placement]:
    """Ask all contacts at once when the job would start. Nothing is submitted.

    The soonest come first, then those that will not say, then those that are out, as is one that has not
    answered within `timeout`. Equals keep the order of `contacts`.
    """
    check_template(template)
    names = list(dict.fromkeys(checked("contacts", values.names, contacts)))
    limit = wait.seconds(timeout)
    resolve(settings, load_config())  # a fault in these is the caller's, not a contact's
    answers: dict[str, Placement] = {}

    def ask(contact: str) -> None:
        answers[contact] = _placement(template, contact, settings)

    # An executor's threads are joined at exit, where a hung contact would hold the interpreter.
    threads = [threading.Thread(target=ask, args=[name], name="drmaa2py-rank", daemon=True) for name in names]
    began = time.monotonic()
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(None if limit is None else max(began + limit - time.monotonic(), 0))
    silence = f"unreachable: no answer within {limit or 0:g} s"
    return _ranked([answers.get(name) or Placement(contact=name, problem=silence) for name in names])


def _placement(template: JobTemplate, contact: str, settings: Settings | None) -> Placement:
    try:
        with open_monitoring_session(contact, settings=settings) as session:
            return Placement(contact=contact, start_time=session.estimate_start(template))
    except DrmCommunicationException as error:
        problem = f"unreachable: {error}"
    except TryLaterException as error:
        problem = f"try later: {error}"
    except Drmaa2Exception as error:
        problem = str(error)
    except Exception as error:  # one plugin's fault must not hide the other answers
        log.warning("cannot ask %s for an estimate", contact, exc_info=True)
        problem = f"{type(error).__name__}: {error}"
    return Placement(contact=contact, problem=problem)


def _ranked(placements: list[Placement]) -> list[Placement]:
    """All that could start at once get the same time, so that the quickest to answer has no advantage."""
    now = datetime.now(timezone.utc)
    current = [each.replace(start_time=each.start_time and max(each.start_time, now)) for each in placements]
    return sorted(current, key=lambda p: (p.problem is not None, p.start_time is None, p.start_time or now))
