"""Reading qrsub and qrstat."""

import re

import pytest

from drmaa2py.backend import DeniedByDrmsException, SlotInfo
from drmaa2py_backends.sge import reservations

from .support import recorded, said, utc


def test_reservations():
    now, later = reservations.parse_reservations(recorded("reservation", "Reservation 1 is active"))
    assert (now.reserved_slots, now.reserved_machines) == (4, [SlotInfo(machine_name="vm", slots=4)])
    assert (later.users_acl, later.reserved_start_time) == (["hpcuser"], utc(2026, 12, 25, 5, 48, 32))
    assert reservations.parse_reservations(recorded("reservation", "No such reservation")) == []
    with pytest.raises(DeniedByDrmsException, match="qconf -au hpcother arusers"):
        reservations.parse_id(recorded("reservation", "not in arusers"), "hpcother")


def test_a_reservations_slots_as_open_cluster_scheduler_lists_them():
    """The elements are from the source of 9.1.4."""
    record = recorded("reservation", "Reservation 1 is active")
    granted = r'<granted_slots +queue_instance="(.*?)" +slots="(.*?)"/>'
    text = re.sub(
        granted,
        r"<exec_queue><queue_instance>\1</queue_instance><slots>\2</slots></exec_queue>",
        record.stdout,
    )
    text = text.replace("</acl_list>", '</acl_list><xacl_list><acl  user="barred"/></xacl_list>')
    assert "queue_instance=" not in text
    now, later = reservations.parse_reservations(said(text))
    assert (now.reserved_machines, later.users_acl) == ([SlotInfo(machine_name="vm", slots=4)], ["hpcuser"])
