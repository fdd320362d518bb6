"""Reading and writing the spellings that several schedulers share."""

import itertools
import logging
import re
import signal
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from typing import TypeVar

from drmaa2py._model import values
from drmaa2py._model.constants import HOME_DIR, JOB_ID, PARAMETRIC_INDEX
from drmaa2py._model.enums import CpuArchitecture, OperatingSystem
from drmaa2py._model.info import SlotInfo, Version

T = TypeVar("T")
R = TypeVar("R")
log = logging.getLogger("drmaa2py")

_TAG = r"d2p[0-9a-f]{18}\.\d+\.\d+"

MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
"""As the C locale spells them. `strptime` would follow the caller's."""

SYSTEM_NAMES = {
    OperatingSystem.LINUX: ("linux", "lx"),
    OperatingSystem.MACOS: ("darwin", "macos"),
    OperatingSystem.BSD: ("freebsd", "netbsd", "openbsd", "fbsd"),
    OperatingSystem.SUNOS: ("sunos", "solaris", "sol"),
    OperatingSystem.AIX: ("aix",),
    OperatingSystem.HPUX: ("hp-ux", "hpux"),
}
PROCESSOR_NAMES = {
    CpuArchitecture.X64: ("x86_64", "amd64", "x64"),
    CpuArchitecture.X86: ("x86", "i386", "i486", "i586", "i686"),
    CpuArchitecture.ARM64: ("aarch64", "arm64"),
    CpuArchitecture.ARM: ("arm", "armv6l", "armv7l", "armv8l"),
    CpuArchitecture.PPC64LE: ("ppc64le",),
    CpuArchitecture.PPC64: ("ppc64",),
    CpuArchitecture.PPC: ("ppc", "powerpc"),
    CpuArchitecture.SPARC64: ("sparc64", "sun4v"),
    CpuArchitecture.SPARC: ("sparc",),
    CpuArchitecture.MIPS64: ("mips64",),
    CpuArchitecture.MIPS: ("mips",),
    CpuArchitecture.IA64: ("ia64",),
}
_SYSTEMS = {name: system for system, names in SYSTEM_NAMES.items() for name in names}
_PROCESSORS = {name: processor for processor, names in PROCESSOR_NAMES.items() for name in names}


class LogName:
    """Placeholders for what a scheduler fills into the name of a log."""

    HOME = HOME_DIR
    USER = "$DRMAA2_USER$"
    JOB_NAME = "$DRMAA2_JOB_NAME$"
    MACHINE = "$DRMAA2_MACHINE$"
    """The short name of the machine on which the job starts."""
    JOB_ID = JOB_ID
    NUMBER = "$DRMAA2_NUMBER$"
    """The number in the job's id, which the tasks of an array share."""
    INDEX = PARAMETRIC_INDEX
    DOT_INDEX = "$DRMAA2_DOT_INDEX$"
    """A dot and the index in an array, and otherwise nothing. The next has an underscore."""
    UNDERSCORE_INDEX = "$DRMAA2_UNDERSCORE_INDEX$"

    @staticmethod
    def padded(placeholder: str, width: int) -> str:
        """`NUMBER` or `INDEX`, with zeros in front."""
        return f"{placeholder[:-1]}_{width}$"


def filled(text: str, meanings: Mapping[str, str]) -> str:
    """Text with each key replaced by its meaning."""
    return re.sub("|".join(map(re.escape, meanings)), lambda match: meanings[match[0]], text)


def find_tag(text: str | None) -> str | None:
    """The tag inside a job's name or comment."""
    match = re.search(_TAG, text) if text else None
    return match[0] if match else None


def parse_rows(rows: Iterable[T], parse: Callable[[T], R | None]) -> list[R]:
    """Parse rows one by one. A row that fails is logged and spoils no other; a None is dropped."""
    parsed = []
    for row in rows:
        try:
            if (item := parse(row)) is not None:
                parsed.append(item)
        except (ValueError, LookupError, OverflowError) as error:
            log.info("skipped a row that cannot be read (%s): %.200r", error, row)
    return parsed


def parse_count(text: str | None) -> int | None:
    """A whole number of zero or more, else None."""
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 20 else None


def parse_epoch(text: str | None) -> datetime | None:
    """Seconds since 1970; None for 0 and for anything else."""
    seconds = parse_count(text)
    return datetime.fromtimestamp(seconds, timezone.utc) if seconds and seconds < 2**37 else None


def parse_ctime(text: str | None) -> datetime | None:
    """`Fri Dec 25 04:47:25 2026`, in UTC, else None."""
    try:
        _, month, day, clock, year = (text or "").split()
        hour, minute, second = map(int, clock.split(":"))
        return datetime(int(year), MONTHS.index(month) + 1, int(day), hour, minute, second, 0, timezone.utc)
    except (ValueError, OverflowError):
        return None


def format_time(moment: datetime, *, up: bool = False) -> str:
    """`202612250447.25`, in UTC, as POSIX's `qsub -a` takes it. It is rounded down to a second, or `up`."""
    return f"{moment.astimezone(timezone.utc) + timedelta(microseconds=999_999 * up):%Y%m%d%H%M.%S}"


def parse_clock(text: str | None) -> timedelta | None:
    """`[[[D-]H:]M:]S[.fraction]`, else None."""
    match = re.fullmatch(r"(?:(\d{1,6})-)?(?:(?:(\d{1,9}):)?(\d{1,9}):)?(\d{1,12}(?:\.\d+)?)", text or "")
    if not match:
        return None
    days, hours, minutes, seconds = match.groups("0")
    return timedelta(int(days), int(hours) * 3600 + int(minutes) * 60 + float(seconds))


def parse_size(text: str | None, unit: str = "K") -> int | None:
    """KiB from `23.5G`, `100kb` or `5.2 Gbytes`; a bare number is in `unit`. Else None."""
    spelled = (text or "").strip().lower().removesuffix("ytes")
    try:
        return values.memory(spelled + unit if spelled[-1:].isdigit() else spelled)
    except ValueError:
        return None


def parse_version(text: str | None) -> Version | None:
    """Split a version at its first dot."""
    major, _, minor = (text or "").partition(".")
    return Version(major=major, minor=minor) if major else None


def parse_system(text: str | None) -> OperatingSystem | None:
    """From a name such as `Linux`."""
    return _SYSTEMS.get(text.lower(), OperatingSystem.OTHER_OS) if text else None


def parse_processor(text: str | None) -> CpuArchitecture | None:
    """From a name such as `x86_64`."""
    return _PROCESSORS.get(text.lower(), CpuArchitecture.OTHER_CPU) if text else None


def signal_name(number: int) -> str:
    """`SIGKILL` for 9."""
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIG{number}"


def parse_ranges(text: str) -> list[range]:
    """Indices from `1,4-6,10-20:2`, without spelling them out. Raises ValueError."""
    ranges = []
    for item in text.split(","):
        if not (match := re.fullmatch(r"(\d{1,10})(?:-(\d{1,10})(?::(\d{1,10}))?)?", item.strip())):
            raise ValueError(f"{item!r} is no range of indices")
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    return ranges


def format_range(indices: Sequence[int]) -> str:
    """`7`, `1-10` or `1-10:3`; and for what is no `range`, a list such as `0,3,7-9`."""
    if not isinstance(indices, range):
        return ",".join(map(format_range, runs(indices)))
    if len(indices) == 1:
        return str(indices[0])
    return f"{indices[0]}-{indices[-1]}" + (f":{indices.step}" if indices.step > 1 else "")


def runs(indices: Iterable[int]) -> list[range]:
    """Indices gathered into runs of neighbours."""
    groups = itertools.groupby(enumerate(sorted(indices)), lambda pair: pair[1] - pair[0])
    return [range(run[0][1], run[-1][1] + 1) for run in (list(group) for _, group in groups)]


def sum_slots(shares: Iterable[tuple[str, int]]) -> list[SlotInfo]:
    """One entry for each machine, from pairs of a machine and some of its slots."""
    slots: Counter[str] = Counter()
    for name, count in shares:
        slots[name] += count
    return [SlotInfo(machine_name=name, slots=count) for name, count in slots.items()]


def batches(items: Sequence[T], size: int = 1000) -> Iterator[Sequence[T]]:
    """Slices that are short enough for one command line. An empty list gives none."""
    return (items[at : at + size] for at in range(0, len(items), size))


def without(environment: dict[str, str], names: Collection[str] = (), *prefixes: str) -> dict[str, str]:
    """Variables less those with these names or prefixes."""
    kept = (
        {k: v for k, v in environment.items() if not k.startswith(prefixes)}
        if prefixes
        else dict(environment)
    )
    for name in kept.keys() & names:
        del kept[name]
    return kept
