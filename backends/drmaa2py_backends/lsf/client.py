"""Running LSF's commands."""

import posixpath
from collections.abc import Sequence

from drmaa2py.backend import (
    DrmCommunicationException,
    Handle,
    Host,
    OutcomeUnknown,
    Report,
    Result,
    Target,
    batches,
    cached,
)
from drmaa2py_backends.lsf import errors, ids, jobs
from drmaa2py_backends.lsf.dialect import Dialect, Facts, gather_facts, is_on, parse_dialect, parse_settings
from drmaa2py_backends.lsf.environment import for_commands
from drmaa2py_backends.lsf.tables import Row, read_table
from drmaa2py_backends.lsf.times import utc_now

_IDS_PER_QUERY = 10_000


def read_configuration(host: Host) -> bytes | None:
    """lsf.conf, if there is one."""
    return host.read([posixpath.join(host.environment().get("LSF_ENVDIR") or "/etc", "lsf.conf")])[0]


class Client:
    """The commands of one cluster, and what they have told of its set-up."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._has_json = True

    @cached
    def dialect(self) -> Dialect:
        result = self.ask("lsid")
        dialect = parse_dialect(f"{result.stdout}\n{result.stderr}")
        if not dialect or (result.status and not dialect.cluster):  # with LIM down it names only the product
            raise result.error(errors.OUTAGES)
        return dialect

    @cached
    def settings(self) -> dict[str, str]:
        """Those of lsf.conf."""
        return parse_settings((read_configuration(self._host) or b"").decode(errors="replace"))

    @cached
    def facts(self) -> Facts:
        result = self.ask("bparams", "-a" if self.dialect.is_ibm else "-l")
        if result.status and "ermission denied" not in result.stderr:  # a site may hide them
            raise result.error((), DrmCommunicationException)
        return gather_facts(self.dialect, self.settings | parse_settings(result.stdout))

    def run(self, *argv: str) -> Result:
        return self._host.run(argv, environment=for_commands(self._host.environment()))

    def ask(self, *argv: str) -> Result:
        """Run a command that changes nothing, so that a hang leaves no outcome open."""
        try:
            return self.run(*argv)
        except OutcomeUnknown as hang:
            error = DrmCommunicationException(*hang.args)
            error.command = hang.command
            raise error from None

    def output(self, *argv: str) -> str:
        if (result := self.ask(*argv)).status:
            raise result.error((), DrmCommunicationException)
        return result.stdout

    def table(self, first_column: str, *argv: str) -> list[Row]:
        result = self.ask(*argv)
        if result.status or (rows := read_table(result.stdout, first_column)) is None:
            raise result.error((), DrmCommunicationException)
        return rows

    def bjobs(self, *filters: str, job_ids: Sequence[str] = ()) -> list[Report]:
        """In the best form that this LSF has. With neither filters nor ids, all the user's jobs."""
        if self._has_json and self.dialect.has_fix_pack(2):
            fields = jobs.fields(simulated=is_on(self.settings, "LSB_ENABLE_ESTIMATION"))
            result = self.ask("bjobs", "-a", "-json", "-o", fields, *filters, *job_ids)
            if not jobs.rejects_fields(result):
                return jobs.parse_json(result, job_ids, utc_now())
            self._has_json = False
        form = "-UF" if self.dialect.has_descriptions else "-l"
        return jobs.parse_long(self.ask("bjobs", "-a", form, *filters, *job_ids), job_ids, utc_now())

    def query(self, handles: Sequence[Handle]) -> list[Report]:
        """What bjobs says of these very jobs."""
        job_ids = list(dict.fromkeys(ids.spell(Target(handle) for handle in handles)))
        answers = (self.bjobs(job_ids=batch) for batch in batches(job_ids, _IDS_PER_QUERY))
        return jobs.informative((report for answer in answers for report in answer), handles)

    def bhist(self, targets: Sequence[Target], *options: str) -> list[Report]:
        """What bhist says of these very jobs. It leaves out unknown ids without a word."""
        results = [self.ask("bhist", *options, "-l", *batch) for batch in batches(ids.spell(targets))]
        reports = (report for result in results for report in jobs.parse_long(result, (), utc_now()))
        return jobs.informative(reports, (target.handle for target in targets))
