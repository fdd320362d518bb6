import contextlib
import logging
import subprocess

import pytest

from drmaa2py import Drmaa2Exception

from .flavours import LOCAL, SCHEDULERS
from .site import Site


@pytest.fixture
def make_site(cluster, private_cluster, tmp_path, monkeypatch):
    """`make_site(name, **settings)`. With `private=options` the cluster is the test's own."""
    sites = []

    def make(name, private=None, **settings):
        if private is not None:
            started = private_cluster(name, **private)
        else:
            started = None if name == "local" else cluster(name)
        sites.append(Site(tmp_path, started, **settings))
        monkeypatch.setenv("PATH", sites[-1].path)
        return sites[-1]

    yield make
    for site in sites:
        subprocess.run(["chmod", "-R", "u+rwX", site.own_folder], check=False, capture_output=True)
        site.run_log.unlink()  # This opens every gate.
        for session in site.sessions:
            with contextlib.suppress(Drmaa2Exception):
                session.close()


@pytest.fixture(params=SCHEDULERS)
def scheduler(request):
    return request.param


@pytest.fixture(params=[*SCHEDULERS, LOCAL])
def backend(request):
    return request.param


@pytest.fixture
def warnings(caplog):
    """A function that gives the library's warnings so far, less that of a slow poll, which a busy machine causes."""
    return lambda: [
        record.getMessage()
        for record in caplog.records
        if record.name.startswith("drmaa2py") and record.levelno >= logging.WARNING
        if not record.getMessage().startswith("waiting for an answer from")
    ]
