"""The short form of the soak, and that it notices a library that lacks a safeguard."""

import contextlib
from unittest import mock

import pytest

from drmaa2py._jobs.dependencies import Prerequisites

from .flavours import LOCAL, case
from .hostile_shell import HOSTILE_SHELL
from .in_view import in_view
from .site import until
from .soak.faults import MAKES_TWO_JOBS
from .soak.plan import Batch, Prerequisite, Task, plan
from .soak.records import function_beginning_with
from .soak.run import SETTINGS, Soak

#: With the seed of `short_soak`, enough for packed commands of both kinds: started by a shell, and by Python.
JOBS = 32
#: A lost record is waited for as long as this says.
SHORT_SETTINGS = {**SETTINGS, "grace_period": 30}
SLOW_SOAKS = [
    pytest.param(name, marks=pytest.mark.slow)
    for name in ("slurm-bare-strict", "slurm-bare", "pbs-bare", "lsf", "htcondor", "htcondor-unshared")
]
SLOW_SGE = pytest.param("sge", marks=pytest.mark.slow)
#: The same soak with the safeguard in place must pass.
SAFEGUARD = [pytest.param(False, id="disabled"), pytest.param(True, id="kept", marks=pytest.mark.slow)]


def short_soak(site):
    return Soak(site, seed=6).run(plan(JOBS, seed=6))


@pytest.mark.parametrize("backend", [case("slurm-strict"), case("sge"), LOCAL, *SLOW_SOAKS])
def test_a_short_soak_loses_nothing_and_runs_nothing_twice(make_site, backend, monkeypatch):
    site = make_site(backend, None if backend == "local" else {}, **SHORT_SETTINGS)
    for variable, value in HOSTILE_SHELL.items():
        monkeypatch.setenv(variable, value)
    result = short_soak(site)
    assert (result.jobs, result.problems) == (JOBS, []), str(result)
    assert result.faults.total() >= 5
    assert result.fates.keys() >= {"dependants ran", "dependants did not run", "further attempts ran"}


@pytest.mark.slow
@pytest.mark.parametrize("view", ["cto", "nocto"])
def test_so_does_one_through_a_caching_view(make_site, view):
    site = make_site("slurm-strict", {}, **SETTINGS)
    result = in_view(view, site.folder, short_soak, site)
    assert (result.jobs, result.problems) == (JOBS, []), str(result)


def pipeline():
    """A job that succeeds, and one that is only to run if it does not."""
    first = Batch("first", "plain", False, [Task("first.0", ("exit 0",))], [], "gate")
    rescue = [Task("rescue.0", ("exit 0",))]
    return [
        first,
        Batch("rescue", "plain", False, rescue, [Prerequisite("after_failure", first, None)], None),
    ]


class Unwatched(Soak):
    """It has no fault that lasts, and every caller is gone while the jobs run."""

    def strike(self, pipelines=1):
        pass

    def open_gate(self, gate):
        self.watchers.wanted = 0
        self.watchers.tend()
        super().open_gate(gate)
        self.drain()
        self.watchers.wanted = 1


class WithDuplicates(Unwatched):
    """The first job has begun before there is a second, or a poll could remove it as an orphan in time."""

    def strike(self, pipelines=1):
        begun = f">/dev/null; until [ -s {self.site.run_log} ]; do sleep 0.2; done;"
        self.site.wrappers.always(self.site.commands.submit, MAKES_TWO_JOBS.replace(">/dev/null;", begun))

    def open_gate(self, gate):
        """A second job that began only after the first had succeeded would do no harm."""
        until(lambda: len(self.site.queued()) < 2)
        super().open_gate(gate)


@pytest.mark.parametrize("is_kept", SAFEGUARD)
@pytest.mark.parametrize("scheduler", [case("slurm-strict"), SLOW_SGE])
def test_the_soak_fails_without_the_claim(make_site, scheduler, is_kept):
    site = make_site(scheduler, **SETTINGS | {"command_timeout": 300})
    with contextlib.nullcontext() if is_kept else function_beginning_with("_d2_claim", "return 0"):
        result = WithDuplicates(site, seed=1).run([pipeline()[:1]])
    assert bool(result.problems) != is_kept, str(result)


@pytest.mark.parametrize("is_kept", SAFEGUARD)
@pytest.mark.parametrize("backend", [case("slurm-strict"), SLOW_SGE, LOCAL])
def test_the_soak_fails_without_the_check_of_prerequisites(make_site, backend, is_kept):
    def only_waits(prerequisites, _):
        return Prerequisites(after_any=[each for kind in prerequisites for each in kind])

    disabled = (
        mock.patch.object(Prerequisites, "for_scheduler", only_waits)  # The supervisor is the one to check.
        if backend == "local"
        else function_beginning_with("_d2_check_prerequisites", "return 0")
    )
    site = make_site(backend, **SETTINGS)
    with contextlib.nullcontext() if is_kept else disabled:
        result = Unwatched(site, seed=1).run([pipeline()])
    found = ["ran though its prerequisites rule it out" in problem for problem in result.problems]
    assert found == [True] * (not is_kept), str(result)
