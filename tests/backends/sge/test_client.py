"""Variables and formats, and what becomes of garbage in any answer."""

import contextlib
import random

import pytest

from drmaa2py.backend import (
    Drmaa2Exception,
)
from drmaa2py_backends.sge import accounting, client, cluster, reservations, status

from ..transcripts import load
from .support import utc


def test_a_parent_jobs_variables_are_not_inherited():
    own = {"SGE_ROOT": "/sge", "PE": "mine"}
    assert client.VARIABLES.inheritable(own | {"TMPDIR": "/scratch"}) == own
    parent = {"SGE_JOB_SPOOL_DIR": "/spool", "JOB_ID": "5", "SGE_TASK_ID": "2", "SGE_O_HOME": "/home"}
    assert client.VARIABLES.inheritable(own | parent) == {"SGE_ROOT": "/sge"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2016-11-01T16:40:15.092", utc(2016, 11, 1, 16, 40, 15, 92000)),
        ("2024-09-27T07:41:44.421951", utc(2024, 9, 27, 7, 41, 44, 421951)),
        ("2024-09-27 07:41:44.42", utc(2024, 9, 27, 7, 41, 44, 420000)),
        ("Tue Jun  9 13:22:28 2020", utc(2020, 6, 9, 13, 22, 28)),
        ("1727422904421951", utc(2024, 9, 27, 7, 41, 44)),
        *((never, None) for never in ("-/-", "0", "Thu Jan  1 00:00:00 1970", "Fri Dez 25 04:47:12 2026")),
    ],
)
def test_times(text, expected):
    assert client.instant(text) == expected


def mutate(text, chance):
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(text) + 1)
        junk = chance.choice(["", "\n", "<", "-", "0", "9" * 30, "\x00", "\udcff", "\u00b2", " ", "."])
        text = text[:at] + junk + text[at + chance.choice([0, 1, 5, 200]) :]
    return text


@pytest.mark.parametrize("name", ["terminal", "control", "array", "reservation", "monitor"])
def test_garbage_gives_values_or_our_own_errors(name):
    parsers = {
        "qstat": lambda r: (status.parse_details if "-j" in r.argv else status.parse_listing)(r),
        "qacct": accounting.parse_records,
        "qrstat": reservations.parse_reservations,
        "qhost": lambda r: [cluster.machine_info(m, cluster.Config(), {}) for m in cluster.parse_hosts(r)],
        "qconf": lambda r: [cluster.parse_config(r.stdout, r.stdout, True, {})],
    }
    chance, parsed = random.Random(name), 0
    for record in [record for record in load(__file__, name) if record.argv[0] in parsers] * 60:
        with contextlib.suppress(Drmaa2Exception):
            parsed += len(parsers[record.argv[0]](record._replace(stdout=mutate(record.stdout, chance))))
    assert parsed
