import shutil

import pytest

from .support import Caller


@pytest.fixture
def connect(tmp_path):
    """`connect(**options)` gives a new client of a pool in this test's state folder."""
    clients = []

    def make(slots=2, **options):
        clients.append(Caller(tmp_path, **({"slots": slots} if slots else {}), **options))
        return clients[-1]

    yield make
    for client in clients:
        client.clean_up()
    shutil.rmtree(tmp_path, ignore_errors=True)  # This tells the supervisors to leave.


@pytest.fixture
def pool(connect):
    return connect()
