"""Rewording a refusal, so that it names what the user wrote."""

import contextlib
import math
import re
from collections.abc import Sequence

from drmaa2py._jobs.rows import Submission
from drmaa2py._model.errors import Drmaa2Exception, InvalidArgumentException, suggest
from drmaa2py._model.templates import JobTemplate
from drmaa2py._site import directives
from drmaa2py._site.directives import Reading
from drmaa2py._site.scheduler import Scheduler
from drmaa2py.backend import Directive, Monitoring


def explained(submission: Submission, refusal: Drmaa2Exception) -> Drmaa2Exception:
    unknown = None
    if isinstance(refusal, InvalidArgumentException):
        unknown = _unknown_queue(submission.table.scheduler, submission.template(), refusal)
        name_the_line(submission.template(as_given=True), unknown or refusal)
    if not unknown:
        _name_per_job(submission, refusal)
    return unknown or refusal


def _unknown_queue(
    scheduler: Scheduler, template: JobTemplate, refusal: Drmaa2Exception
) -> Drmaa2Exception | None:
    """A refusal that names the field and the nearest name, if the submit command refused an unknown queue."""
    backend, queue = scheduler.backend, template.queue_name
    if queue and refusal.command and isinstance(backend, Monitoring):
        with contextlib.suppress(Drmaa2Exception):
            if queue not in (names := [each.name for each in backend.queues(None) if each.name]):
                words = " ".join((refusal.output or "").split())
                error = InvalidArgumentException(
                    f"queue_name: there is no queue {queue!r}{suggest(queue, names)} [{words}]"
                )
                error.command, error.output = refusal.command, refusal.output
                return error
    return None


def _name_per_job(shared: Submission, refusal: Exception) -> None:
    """The scheduler speaks of amounts that the user never wrote."""
    if commands := shared.commands:
        per_job, at_once = commands.intent.per_job, commands.intent.at_once
        refusal.args = (
            f"per_job: the site refused a job for {per_job} commands, which asks for {at_once} times a command's "
            f"slots, memory and GPUs and {math.ceil(per_job / at_once)} times its time limit: {refusal}",
        )


def name_the_line(template: JobTemplate, error: Drmaa2Exception) -> None:
    """If a directive is the cause of a refusal, make the message begin with its line."""
    if (reading := directives.of_template(template)) and (blamed := _blamed(template, reading, str(error))):
        error.args = (f"{template.remote_command}, {reading.cite(blamed)}: {error}",)


def _blamed(template: JobTemplate, reading: Reading, message: str) -> Sequence[Directive]:
    field = message.partition(":")[0]
    if field == "native_options":
        everything = [*reading.natives, *(each for part in reading.parts for each in part.directives)]
        return [each for each in everything if re.search(rf"'(--)?{re.escape(each.name)}['=]", message)]
    fields = {field, "memory_per_slot"} if field == "min_phys_memory" else {field}
    return [
        directive
        for part in reading.parts
        if any(getattr(template, name) == part.fields[name] for name in fields & part.fields.keys())
        for directive in part.directives
    ]
