"""The short form of the soak."""

import pytest

from .flavours import BARE, LOCAL
from .hostile_shell import HOSTILE_SHELL
from .soak import SETTINGS, Soak


@pytest.mark.parametrize("backend", [*BARE, LOCAL])
def test_a_short_soak_loses_nothing_and_runs_nothing_twice(make_site, backend, monkeypatch):
    private = None if backend == "local" else {}
    # A local job that loses its supervisor is UNDETERMINED only after the grace period.
    site = make_site(backend, private, **{**SETTINGS, **({"grace_period": 15} if backend == "local" else {})})
    for variable, value in HOSTILE_SHELL.items():
        monkeypatch.setenv(variable, value)
    jobs = 200 if backend == "local" else 60
    result = Soak(site, seed=1).run(jobs)
    assert (result.jobs, result.lost, result.twice, result.wrong) == (jobs, [], [], []), str(result)
    assert result.faults.total() >= 10
