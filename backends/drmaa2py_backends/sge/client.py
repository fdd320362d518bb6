"""Running Grid Engine's commands: their variables, their messages, and the formats of their answers."""

import re
import shlex
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from typing import TYPE_CHECKING

import drmaa2py.backend as b

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_NO_ROOM = "no suitable queues"
_UNREACHABLE = (
    *("Connection refused", "can't connect to service", "unable to contact qmaster"),
    *("Please set the environment variable SGE_ROOT", "SGE_ROOT directory", "cell directory", "act_qmaster"),
)
_CUT_OFF = ("commlib error", "unable to send message", "failed receiving gdi", "failed sending gdi")
_THROTTLED = 'request limit "'  # Gridware Cluster Scheduler's gdi_request_limits
_DENIED = (
    *("submit host", "admin host", "not allowed to submit", "deadline initiation user"),
    *("must be manager", "must be operator", "must be at least owner", "operator privileges"),
    *("no permission", "necessary privileges", "no access to project"),
)
_INVALID = (
    *(_NO_ROOM, "unknown queue", "unknown resource", "job rejected", "Job was rejected", "denied: job"),
    *("is not a time value", "is not a memory value", "object name", "objectname", "can't resolve hostname"),
    *("advance reservation", "advance_reservation", "is in the past", "is not known as a user"),
    *("invalid option", "Unknown option", "ERROR!", "invalid priority", "Numerical value invalid"),
    *("Unable to read script file", "qsub: ", "non requestable", "wrong date/time format"),
    # 8.1.9 cannot unpack its own refusal of a space or a non-ASCII letter in a name or an account.
    "Error reading answer list from qmaster",
)

FAILURES = (*_UNREACHABLE, *_CUT_OFF, *_DENIED, _THROTTLED)
"""What stops a command whichever job it names."""
# Messages come on either stream, and the exit status says little.
ERRORS = b.error_table(
    {
        b.DrmCommunicationException: (*_UNREACHABLE, _THROTTLED),
        b.OutcomeUnknown: _CUT_OFF,
        b.UserCapReached: ("jobs are allowed per user",),
        b.CapReached: ("jobs are allowed per",),
        b.TryLaterException: ("advance reservations are allowed per",),
        b.DeniedByDrmsException: _DENIED,
        b.InvalidArgumentException: _INVALID,
    }
)
VARIABLES = b.Variables(
    # The execution host sets these, also under `qsub -V`.
    of_job=(
        *("JOB_ID", "NSLOTS", "NHOSTS", "NQUEUES", "PE_HOSTFILE", "ARC", "ENVIRONMENT", "HOSTNAME", "QUEUE"),
        *("JOB_NAME", "JOB_SCRIPT", "REQNAME", "REQUEST", "RESTARTED", "TMP", "TMPDIR", "SGE_ARCH"),
        *("SGE_O_*", "SGE_TASK_*", "SGE_JOB_*", "SGE_STD*", "SGE_HGR_*", "SGE_CKPT_*", "SGE_BINARY_PATH"),
        *("SGE_CWD_PATH", "SGE_ACCOUNT", "SGE_BINDING", "SGE_RSH_COMMAND"),
    ),
    job_marker="SGE_JOB_SPOOL_DIR",
    of_parent=("PE", "CUDA_VISIBLE_DEVICES"),
    unwanted=(
        *("MORE_INFO", "SGE_ENABLE_MSG_ID", "SGE_LOAD_AVG", "SGE_ND", "SGE_GDI_REQUEST_REDUCE_LEVEL"),
        "SGE_LONG_*",  # SGE_LONG_QNAMES=-1 aborts qstat
        *("SGE_QSTAT_*", "SGE_DEBUG_*", "SGE_COMMLIB_DEBUG*"),
    ),
    # Times are read and printed in the client's zone, with no offset.
    fixed={"TZ": "UTC0", "LC_ALL": "C", "SGE_SINGLE_LINE": "1"},
)
IDS = b.JobIds()

_DEFAULTS_LIFETIME = 5  # Over SSH, reading them would add a round trip to each submission of a burst.
_ENTITIES = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}
_ISO = r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)[T ](?P<clock>\d\d:\d\d:\d\d)(?P<part>\.\d+)?"
_UNIVA = r"(?P<month>\d\d)/(?P<day>\d\d)/(?P<year>\d{4}) (?P<clock>\d\d:\d\d:\d\d)(?P<part>\.\d+)?"
# Jobs' names and variables go out raw, though XML can hold neither control bytes nor invalid UTF-8.
_NOT_XML = "[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]|&(?!(?:amp|lt|gt|quot|apos);)"


class SgeClient(b.Client):
    """The commands of the cell that the user's variables name."""

    variables = VARIABLES
    errors = ERRORS

    def __init__(self, site: b.Site) -> None:
        super().__init__(site)
        self._defaults = b.Cache(self._read_defaults, _DEFAULTS_LIFETIME)

    def defaults(self, name: str, *folders: str) -> list[list[str]]:
        """The words of the cell's file of this name, of the user's, and of those in `folders`: the weakest first."""
        own = [f"{folder}/.{name}" for folder in dict.fromkeys([self.host.home, *folders])]
        return self._defaults(f"{common_folder(self.host.environment())}/{name}", *own)

    def _read_defaults(self, *paths: str) -> list[list[str]]:
        return [parse_defaults(content) for content in self.readable(paths) if content]

    def readable(self, paths: Sequence[str]) -> list[bytes | None]:
        """Whole files, with None also for those that Grid Engine's commands could not read either."""
        try:
            return self.host.read(paths)
        except (PermissionError, IsADirectoryError):
            return [self.readable([path])[0] for path in paths] if len(paths) > 1 else [None]

    def show(self, *arguments: str) -> str:
        """Part of the configuration. It is empty if there is no such thing, or if the site hides it or qconf."""
        try:
            result = self.ask(["qconf", *arguments])
        except b.DrmCommunicationException:
            if self.host.which("qconf"):
                raise
            return ""
        error = result.error(ERRORS)
        is_refusal = result.status > 0 and error.output and not isinstance(error, b.DrmCommunicationException)
        if result.status and not is_refusal:
            raise result.error(default=b.DrmCommunicationException)
        return "" if result.status else result.stdout

    def show_each(self, option: str, names: Sequence[str], first_key: str) -> list[dict[str, str]]:
        """The settings of each object with one of these names."""
        text = "".join(self.show(*b.words_of([option, name] for name in some)) for some in b.batches(names))
        blocks = map(settings, re.split(rf"^(?={first_key}\s)", text, flags=re.MULTILINE))
        return [block for block in blocks if first_key in block]


def common_folder(environment: dict[str, str]) -> str:
    """Where the cell keeps its shared files. Debian's commands need no SGE_ROOT, as they bring their own."""
    root = environment.get("SGE_ROOT") or "/var/lib/gridengine"
    return f"{root}/{environment.get('SGE_CELL') or 'default'}/common"


def parse_defaults(content: bytes) -> list[str]:
    lines = content.decode(errors="surrogateescape").split("\n")
    text = "\n".join(line for line in lines if not line.lstrip().startswith("#"))
    try:
        return shlex.split(text)
    except ValueError:  # an open quote, which the command itself will complain of
        return text.split()


def found_no_room(result: b.Result) -> bool:
    return _NO_ROOM in result.stdout + result.stderr


def document(result: b.Result, root: str) -> "Element":
    """The XML that a command printed. Raises unless it is whole and has this root."""
    from xml.etree.ElementTree import ParseError, fromstring

    # A site's wrapper may print a banner before it or after it.
    start, end = result.stdout.find(f"<{root}"), result.stdout.rfind(f"</{root}>")
    if 0 <= start < end:
        text = result.stdout[start : end + len(root) + 3]
        try:
            try:
                return fromstring(text)
            except (ParseError, UnicodeError):
                return fromstring(re.sub(_NOT_XML, "\ufffd", text))
        except ParseError:
            pass
    raise result.error(ERRORS, b.DrmCommunicationException)


def unescape(text: str) -> str:
    """The text of an element that was picked out without parsing."""
    if "&" not in text and text.isprintable():
        return text
    return re.sub(r"&(\w+);", lambda match: _ENTITIES[match[1]], re.sub(_NOT_XML, "\ufffd", text))


@lru_cache(maxsize=4096)  # The jobs of a listing share few distinct seconds.
def instant(text: str | None) -> datetime | None:
    """A time in UTC, in any of its forms. None if it is unreadable, or stands for "never"."""
    if not text:
        return None
    if text.isdigit():  # Seconds, or Univa's milliseconds, or Open Cluster Scheduler's microseconds.
        return b.parse_epoch(text[:10])
    try:
        # The listing's form comes first, and quickly. Python 3.10 reads fractions of 3 or 6 digits only.
        moment: datetime | None = datetime.fromisoformat(f"{text}+00:00")
    except ValueError:
        moment = b.parse_ctime(text) or _spelled_instant(text)
    return moment if moment and moment.year > 1970 and moment.tzinfo else None


def _spelled_instant(text: str) -> datetime | None:
    if not (match := re.fullmatch(_UNIVA, text) or re.fullmatch(_ISO, text)):
        return None
    try:
        whole = datetime.fromisoformat(
            f"{match['year']}-{match['month']}-{match['day']}T{match['clock']}+00:00"
        )
    except ValueError:
        return None
    return whole + timedelta(seconds=float(match["part"] or 0))


def number(text: str | None) -> float | None:
    """The number that a value starts with, as in `0.011s` or `100 : assumedly after job`."""
    match = re.match(r"\d{1,15}(?:\.\d+)?", text or "", re.ASCII)
    return float(match[0]) if match else None


def size(text: str | None) -> int | None:
    """Bytes from `23.5G` or `4.480KB`. A small letter is a power of 1000."""
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?)([KMGTkmgt]?)B?", text or "", re.ASCII)
    if not match:
        return None
    power = " KMGT".index(match[2].upper() or " ")
    return round(float(match[1]) * int((1000 if match[2].islower() else 1024) ** power))


def settings(text: str) -> dict[str, str]:
    """The `key value` lines of qconf and qacct."""
    rows = (line.split(None, 1) for line in text.replace("\\\n", " ").split("\n"))
    return {row[0]: row[1].rstrip() for row in rows if len(row) == 2}


def assignments(text: str) -> dict[str, str]:
    """The values in a list such as `gpu=2,exclusive=true`."""
    return dict(re.findall(r"([\w.-]+)=([^\s,\]]+)", text))
