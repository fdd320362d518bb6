"""A reservation stays in its session, wherever its caller is killed."""

import signal
import subprocess
import sys

import pytest

import drmaa2py as drmaa2

CONTACT = "local?slots=2"
CALLER = """
import os, drmaa2py
from drmaa2py_backends.local import LocalBackend

reserve = LocalBackend.reserve
LocalBackend.reserve = lambda *args: [{is_granted} and reserve(*args), os.kill(os.getpid(), 9)]
wanted = drmaa2py.ReservationTemplate(duration="10m", min_slots=2, reservation_name="mine")
drmaa2py.open_reservation_session("s").request_reservation(wanted)
"""


@pytest.mark.parametrize("is_granted", [True, False])
def test_the_session_has_what_a_killed_caller_was_granted(is_granted):
    with drmaa2.create_reservation_session("s", CONTACT) as session:
        caller = subprocess.run([sys.executable, "-c", CALLER.format(is_granted=is_granted)], check=False)
        assert caller.returncode == -signal.SIGKILL
        found = session.get_reservations()
        assert len(found) == is_granted
        for reservation in found:
            assert reservation.get_info().reserved_slots == 2
            reservation.terminate()
        wanted = drmaa2.ReservationTemplate(start_time=drmaa2.NOW, duration="10m", min_slots=2)
        session.request_reservation(wanted).terminate()
        assert len(session.get_reservations()) == is_granted + 1
