"""Running LSF's commands: their dialects, variables and messages, and the formats of their answers."""

import json
import posixpath
import re
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

import drmaa2py.backend as b

# Nearly every failure has exit status 255, so only the words tell.
# volclava 2.2 adds "Job not submitted" to a time-out, and then creates the job all the same.
_UNKNOWN = ("Communication time", "LSF is processing your request")
# These come from between the client and mbatchd, and so leave open what that has done.
_BROKEN = (
    "Failed in an LSF library call",
    "XDR",
    "protocol error",
    "End of file",
    "internal error",
    "Cannot allocate memory",
    "cannot fork",
    "is not connected",
)
_CAPS = ("Pending job threshold reached", "Pending job slots threshold reached", "reached its job limit")
_DENIED = (
    "User permission denied",
    "User cannot use the queue",
    "Queue has been closed",
    "Cannot exceed queue's",
    "Request aborted by esub",
    "Root job submission is disabled",
    "Queue does not accept",
    "Queue only accepts",
    "Queue does not have enough",
    "does not have enough job slots",
    "not in the specified user group",
    "not in specified project group",
)
_INVALID = (
    "No such queue",
    "Queue name must be specified",
    "Too many processors requested",
    "Too few processors requested",
    "Too many tasks requested",
    "Too few tasks requested",
    "is not used by the queue",
    "Bad ",  # some thirty messages: of a host name, a time, a limit, a resource requirement...
    "Dependency condition syntax error",
    "Start time is later than termination time",
    "Error in rusage section",
    "Error in select section",
    "duplicate section",
    "Invalid syntax",
    "Job array index",
    "Job priority control undefined",
    "a positive integer",
    "No command is specified",
    "Illegal job ID",
    "Unknown user",
    "illegal option",
    "invalid option",
    "option cannot have an argument",
)
GONE = ("Job has already finished", "No matching job found", "is not found")
_WRONG_STATE = (*GONE, "Job has not started yet", "Job has already started")
_UNREACHABLE = (
    "not responding",
    "Connection refused by server",
    "Timeout on connect call",
    "LIM is down",
    "Cannot locate master LIM",
    "LSF is down",
    "Cannot connect to LSF",
    "Request from non-LSF host rejected",
    "Unable to open file lsf.conf",
)

# A refusal comes before the outages, since notices of a passing one may precede it.
ERRORS = [
    *b.error_table(
        {
            b.OutcomeUnknown: _UNKNOWN,
            b.CapReached: _CAPS,
            b.TryLaterException: ("No job Id can be used now",),
            b.DeniedByDrmsException: _DENIED,
            b.InvalidArgumentException: _INVALID,
            b.InvalidStateException: _WRONG_STATE,
            b.DrmCommunicationException: _UNREACHABLE,
        }
    ),
    *b.error_table({b.OutcomeUnknown: _BROKEN}),
]
OUTAGES = (*_UNKNOWN, *_UNREACHABLE)
IN_DOUBT = b.error_table({b.OutcomeUnknown: ("is submitted", *OUTAGES, *_BROKEN)})
"""With these words a failure of bsub is no refusal."""

_OF_JOB = (
    *("LSB_HOSTS", "LSB_MCPU_HOSTS", "LSB_QUEUE", "LSB_TRAPSIGS", "LSB_CHKFILENAME", "LSB_UNIXGROUP"),
    *("LSB_OUTPUTFILE", "LSB_ERRORFILE", "LSB_OUTDIR", "LSB_PROJECT_NAME", "LSB_APPLICATION_NAME"),
    *("LSB_BATCH_JID", "LSB_REMOTEJID", "LSB_REMOTEINDEX", "LSB_INTERACTIVE", "LSB_MAX_NUM_PROCESSORS"),
    *("LSB_AFFINITY_HOSTFILE", "LSB_RANK_HOSTFILE", "LSB_EFFECTIVE_RSRCREQ", "LSB_CHKPNT_DIR"),
    *("LSB_EXIT_PRE_ABORT", "LSB_EXIT_REQUEUE", "LSB_EEXEC_REAL_UID", "LSB_EEXEC_REAL_GID", "LSFUSER"),
    *("LS_JOBPID", "LS_SUBCWD", "LS_EXECCWD", "LS_EXEC_T", "LSF_INVOKE_CMD", "LSF_JOB_TIMESTAMP_VALUE"),
    *("LSF_EAUTH_CLIENT", "LSF_EAUTH_SERVER", "LSF_EAUTH_AUX_*", "LSF_EAUTH_KEY", "LSF_EAUTH_OLDKEY"),
    *("CUDA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES_ORIG", "HOSTNAME", "HOSTTYPE", "SBD_KRB5CCNAME_VAL"),
    *("LSB_JOBID*", "LSB_JOBINDEX*", "LSB_JOBNAME*", "LSB_JOBFILENAME*", "LSB_JOBGROUP*", "LSB_JOBPID*"),
    *("LSB_JOBEXIT_*", "LSB_JOBRES_*", "LSB_JOB_EXECUSER*", "LSB_JOB_STARTER*", "LSB_DJOB_*", "LSB_SUB_*"),
    *("LSB_EXEC_*", "LSB_ACCT_*", "LSB_BIND_*", "LSB_RESTART*", "LSB_RES_GET_FANOUT*", "__LSF_*"),
)
VARIABLES = b.Variables(
    of_job=_OF_JOB,
    job_marker="__LSF_JOB_TMPDIR__",
    of_parent=("TMPDIR",),
    # BSUB_CHK_RESREQ even makes bsub submit nothing.
    unwanted=(
        *_OF_JOB,
        *("LSB_HMS_TIME_FORMAT", "LSF_UNIT_FOR_LIMITS", "LSF_LANG", "LANGUAGE", "COLUMNS", "BSUB_*"),
        *("LSB_DEFAULT*", "LSB_BJOBS_*", "LSB_BHIST_*", "LSB_BHOSTS_*", "LSB_BQUEUES_*"),
        *("LSF_LSHOSTS_*", "LSF_LSLOAD_*"),
    ),
    # Without LSB_NTRIES a client retries for ever while a daemon is down, or the cap on pending jobs is reached.
    fixed={"TZ": "UTC0", "LC_ALL": "C", "LSB_NTRIES": "1", "LSB_DISPLAY_YEAR": "Y"},
)

SINGLE = ".single"
"""After a tag, it marks an array of one task that stands for a plain job."""

Row = dict[str, str]

_PRODUCT = (
    r"(?im)^(?:(?P<lava>volclava|openlava)|(?:IBM )?(?:Spectrum|Platform) LSF)\D*(?P<version>\d+(?:\.\d+)*)"
)
_SETTING = r'(?m)^[ \t]*([A-Z][A-Z_0-9]*)[ \t]*=[ \t]*(?:"([^"\n]*)|([^\s#]*))'
STAMP = rf"({'|'.join(b.MONTHS)}) +(\d\d?) (\d\d):(\d\d)(?::(\d\d)(?:\.\d+)?)?(?: (\d{{4}}))?"
_CLOCK_SKEW = timedelta(days=1)
_HALF_A_YEAR = timedelta(days=183)


class _Ids(b.JobIds):
    """To LSF, the index 0 means the whole array."""

    def parse(self, text: str) -> b.Target | None:
        target = super().parse(text)
        return None if target and target.indices == (0,) else target

    def of_task(self, array_id: str, index: int | str) -> str:
        if str(index).startswith(("0", "-")):
            raise b.InvalidArgumentException(f"LSF has no task {index} in an array")
        return super().of_task(array_id, index)


IDS = _Ids(task="{}[{}]")
"""Each run of indices is a word of its own, as volclava 2.2 refuses a list of a few hundred."""


class Dialect(NamedTuple):
    """What lsid says. volclava misreads some of IBM's options, so this comes before any bsub."""

    name: str
    version: str
    cluster: str = ""

    @property
    def is_ibm(self) -> bool:
        return self.name == "LSF"

    def _from(self, *version: int) -> bool:
        return tuple(int(part[:9]) for part in self.version.split(".")) >= version

    def has_fix_pack(self, number: int) -> bool:
        """Whether it is IBM's 10.1 with this fix pack, or later."""
        return self.is_ibm and self._from(10, 1, 0, number)

    @property
    def has_descriptions(self) -> bool:
        """Whether it has `bsub -Jd` and `bjobs -UF`. Without them, `-Jd` would name the job "d"."""
        return self._from(9, 1, 1) if self.is_ibm else self.name == "volclava" and self._from(2, 2)


class LsfClient(b.Client):
    """The commands of the cluster that LSF_ENVDIR names."""

    variables = VARIABLES
    errors = ERRORS
    complaint = "^Job <"
    may_have_json = True
    """Until bjobs has rejected `-json` or one of our fields."""

    @b.cached
    def dialect(self) -> Dialect:
        result = self.ask(["lsid"])
        dialect = parse_dialect(f"{result.stdout}\n{result.stderr}")
        if not dialect or (result.status and not dialect.cluster):  # with LIM down it names only the product
            raise result.error(b.error_table({b.DrmCommunicationException: OUTAGES}))
        return dialect

    @b.cached
    def settings(self) -> dict[str, str]:
        """Those of lsf.conf."""
        return parse_settings((read_configuration(self.host) or b"").decode(errors="replace"))

    def table(self, first_column: str, *argv: str) -> list[Row]:
        result = self.read(argv)
        if (rows := read_table(result.stdout, first_column)) is None:
            raise result.error((), b.DrmCommunicationException)
        return rows


def is_outage(text: str) -> bool:
    return any(piece in text for piece in OUTAGES)


def read_configuration(host: b.Host) -> bytes | None:
    """lsf.conf, if there is one."""
    return host.read([posixpath.join(host.environment().get("LSF_ENVDIR") or "/etc", "lsf.conf")])[0]


def parse_dialect(lsid: str) -> Dialect | None:
    if not (match := re.search(_PRODUCT, lsid)):
        return None
    name = {"": "LSF", "volclava": "volclava", "openlava": "OpenLava"}[(match["lava"] or "").lower()]
    cluster = re.search(r"^My cluster name is (\S+)", lsid, re.MULTILINE)
    return Dialect(name, match["version"], cluster[1] if cluster else "")


def parse_settings(text: str) -> dict[str, str]:
    """The `NAME = value` lines of lsf.conf or bparams."""
    return {name: quoted or bare for name, quoted, bare in re.findall(_SETTING, text)}


def is_on(settings: Mapping[str, str], *names: str) -> bool:
    return any(settings.get(name, "").upper().startswith("Y") for name in names)


# Tables: in columns, in JSON, and the small ones of limits inside long listings


def read_records(output: str) -> list[Row] | None:
    """The records of a `-json` answer, less unset values; None unless it is whole. Notices may precede it."""
    if not (start := re.search(r'\{\s*"COMMAND"', output)):
        return None
    try:
        answer, _ = json.JSONDecoder(strict=False).raw_decode(output, start.start())
        return [_set_values(record.items()) for record in answer.get("RECORDS", ())]
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None


def read_table(output: str, first_column: str) -> list[Row] | None:
    """Rows by upper-case heading, less unset values, from columns parted by blanks or bars, or from JSON.

    The last column takes the rest of its line. None if the heading is missing.
    """
    if (records := read_records(output)) is not None:
        return records
    if not (start := re.search(rf"^{first_column}\b", output, re.MULTILINE)):
        return None
    heading, *lines = output[start.start() :].split("\n")
    separator = "|" if "|" in heading else None
    names = [name.strip().upper() for name in heading.split(separator)]
    cells = (line.split(separator, len(names) - 1) for line in lines if line.strip())
    return [_set_values(zip(names, row, strict=False)) for row in cells]


def _set_values(pairs: Iterable[tuple[str, object]]) -> Row:
    return {name: text for name, value in pairs if (text := str(value).strip()) not in ("", "-")}


def read_limit(text: str, name: str) -> str | None:
    """The last value under a heading such as RUNLIMIT, which may share its line with others."""
    value = None
    for match in re.finditer(rf"^([ A-Z]*\b{name}\b[ A-Z]*)\n(.*)", text, re.MULTILINE):
        names = match[1].split()
        values = re.findall(r"[\d.]+(?: [\d.]+ [\d.]+| min(?: of \S+)?| [KMGTPE]\b)?", match[2])
        if len(values) == len(names):
            value = values[names.index(name)]
    return value


# Times. The commands are run in UTC, and most leave out the year.


def utc_now() -> datetime:
    return datetime.now(timezone.utc)


def latest(limit: datetime, month: int, day: int, hour: int, minute: int, second: int = 0) -> datetime | None:
    """The last instant up to `limit` that fits a time without a year."""
    for year in range(limit.year, limit.year - 9, -1):  # 29 February may be eight years back
        found = instant(year, month, day, hour, minute, second)
        if found and found <= limit:
            return found
    return None


def instant(year: int, month: int, day: int, hour: int, minute: int, second: int = 0) -> datetime | None:
    try:
        return datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc)
    except (ValueError, OverflowError):
        return None


def parse_past(text: str | None, now: datetime) -> datetime | None:
    return _parse_stamp(text, now + _CLOCK_SKEW)


def parse_future(text: str | None, now: datetime) -> datetime | None:
    """An estimate, unless it has passed."""
    when = _parse_stamp(text, now + _HALF_A_YEAR)
    return when if when and when >= now else None


def _parse_stamp(text: str | None, limit: datetime) -> datetime | None:
    """`Jan  7 09:59`, perhaps with seconds, a year, and other words around it."""
    if not (match := re.search(STAMP, text or "")):
        return None
    month, day, hour, minute, second, year = match.groups("0")
    fields = (b.MONTHS.index(month) + 1, int(day), int(hour), int(minute), int(second))
    return instant(int(year), *fields) if int(year) else latest(limit, *fields)


def next_minute(when: datetime) -> datetime:
    """Rounded up to a whole minute, in UTC."""
    floor = when.astimezone(timezone.utc).replace(second=0, microsecond=0)
    return floor if floor == when else floor + timedelta(minutes=1)


def parse_duration(text: str | None) -> timedelta | None:
    """`12.5 second(s)`, or `00:00:13` where the site asks for that."""
    return b.parse_clock((text or "").removesuffix(" second(s)"))


def parse_minutes(text: str | None) -> timedelta | None:
    """A run limit: `10.0`, `10.0 min of hostA` or `10.0/hostA`, or else a clock."""
    if match := re.match(r"(\d{1,9}(?:\.\d+)?)(?: min|/|$)", text or ""):
        return timedelta(minutes=float(match[1]))
    return b.parse_clock((text or "").partition("/")[0])
