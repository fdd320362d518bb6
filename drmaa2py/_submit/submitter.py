"""Everything that submits for one open session."""

import contextlib
import time
from collections.abc import Mapping
from typing import Any

from drmaa2py._jobs.status import Phase
from drmaa2py._model import indices
from drmaa2py._model.errors import Drmaa2Exception
from drmaa2py._model.struct import checked
from drmaa2py._model.templates import JobTemplate
from drmaa2py._poll.poller import poller_for
from drmaa2py._store import clusters
from drmaa2py._store.session_table import SessionTable
from drmaa2py._submit import keys, submit
from drmaa2py._submit.call import Call, Rendering, check_template
from drmaa2py._submit.requests import Order
from drmaa2py._submit.validate import Planner

_CATCH_UP_SECONDS = 30


class Submitter:
    def __init__(
        self, table: SessionTable, defaults: Mapping[str, Any], categories: Mapping[str, Mapping[str, Any]]
    ) -> None:
        self.table, self._defaults, self._categories = table, defaults, categories

    def planner(self) -> Planner:
        return Planner(self.table.scheduler, self._defaults, self._categories)

    def submit(self, call: Call, planner: Planner | None = None) -> list[keys.Found]:
        self.table.check()
        call = call.checked()
        self.catch_up()
        return keys.submit_once(self.table, planner or self.planner(), call)

    def render(self, template: JobTemplate) -> Rendering:
        check_template(template)
        given = checked("indices", indices.parse, template.indices) if template.indices else (None, None)
        return submit.render(self.table, Order([self.planner().plan(template)], None, *given))

    def look_up(self, key: str) -> keys.Found | None:
        return keys.look_up(self.table, key)[0]

    def catch_up(self) -> None:
        """At a process's first submission to a session: it may be gone before its poller has submitted what is due."""
        table = self.table
        clusters.check_if_known(table.scheduler, table.session)
        if not (poller := poller_for(table.scheduler)).allow_submitting(table):
            return
        jobs, runs = [job for job in table.live_jobs() if job.submission.intent.resubmittable], -1
        until = time.monotonic() + _CATCH_UP_SECONDS
        with contextlib.suppress(Drmaa2Exception):
            while jobs and runs < (runs := sum(job.status.run_number for job in jobs)):
                poller.update(jobs, max_age=0, patience=until - time.monotonic())
                if not any(job.status.phase is Phase.LEFT_QUEUE for job in jobs):
                    break  # otherwise dependants may have waited for their prerequisites to go first
