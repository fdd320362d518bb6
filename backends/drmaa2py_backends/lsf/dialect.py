"""Which LSF this is, and the site's settings that change what options mean."""

import math
import re
from collections.abc import Mapping

from attrs import frozen

from drmaa2py.backend import parse_count, parse_size

_PRODUCT = re.compile(
    r"^(?:(?P<lava>volclava|openlava)|(?:IBM )?(?:Spectrum|Platform) LSF)\D*(?P<version>\d+(?:\.\d+)*)",
    re.IGNORECASE | re.MULTILINE,
)
_SETTING = re.compile(r'^[ \t]*([A-Z][A-Z_0-9]*)[ \t]*=[ \t]*(?:"([^"\n]*)|([^\s#]*))', re.MULTILINE)
_MIB = 1024


@frozen
class Dialect:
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


def parse_dialect(lsid: str) -> Dialect | None:
    if not (match := _PRODUCT.search(lsid)):
        return None
    name = {"": "LSF", "volclava": "volclava", "openlava": "OpenLava"}[(match["lava"] or "").lower()]
    cluster = re.search(r"^My cluster name is (\S+)", lsid, re.MULTILINE)
    return Dialect(name, match["version"], cluster[1] if cluster else "")


def parse_settings(text: str) -> dict[str, str]:
    """The `NAME = value` lines of lsf.conf or bparams."""
    return {name: quoted or bare for name, quoted, bare in _SETTING.findall(text)}


def is_on(settings: Mapping[str, str], *names: str) -> bool:
    return any(settings.get(name, "").upper().startswith("Y") for name in names)


@frozen(kw_only=True)
class Facts:
    """What shapes a submission at this site."""

    dialect: Dialect
    max_array_size: int = 1000
    max_priority: int | None = None
    reserves_per_task: bool = False
    """`rusage` and GPU counts are multiplied by the job's slots on a machine."""
    multiplies_limit: bool = False
    """Without `-hl`, cgroups enforce `-M` times the job's slots on a machine."""
    sums_limit: bool = True
    """`-M` may be compared with the memory of all the job's machines together."""
    limit_unit: int = _MIB
    """The KiB that a bare 1 means in `-M`."""
    usage_unit: int = _MIB
    """The same in `rusage`."""
    grows: bool = False
    """Machines are started on demand, so the present ones do not say what can run."""


def gather_facts(dialect: Dialect, settings: Mapping[str, str]) -> Facts:
    """From the settings of lsf.conf and bparams together."""
    unit = parse_size("1" + settings["LSF_UNIT_FOR_LIMITS"]) if settings.get("LSF_UNIT_FOR_LIMITS") else None
    usage_unit = unit or _MIB
    if dialect.name == "volclava":  # 2.2 knows no unit below MB, and in rusage its GB is 1000 MB
        unit = max(unit or _MIB, _MIB)
        usage_unit = _MIB * 1000 ** round(math.log(unit / _MIB, 1024))
    has_cgroups = dialect.is_ibm and "memory" in settings.get("LSB_RESOURCE_ENFORCE", "").lower()
    return Facts(
        dialect=dialect,
        max_array_size=parse_count(settings.get("MAX_JOB_ARRAY_SIZE")) or 1000,
        max_priority=parse_count(settings.get("MAX_USER_PRIORITY")) or None,
        reserves_per_task=is_on(settings, "RESOURCE_RESERVE_PER_TASK", "RESOURCE_RESERVE_PER_SLOT"),
        multiplies_limit=has_cgroups,
        sums_limit=not has_cgroups or is_on(settings, "LSB_JOB_MEMLIMIT", "LSB_MEMLIMIT_ENFORCE"),
        limit_unit=unit or 1,
        usage_unit=usage_unit,
        grows="LSB_RC_EXTERNAL_HOST_FLAG" in settings,
    )
