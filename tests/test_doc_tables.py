"""The manual's tables say what the product does."""

import functools
import importlib
import re

import pytest

import drmaa2py
from drmaa2py.backend import Handle, Target
from drmaa2py.testing import Conformance

from . import support_table
from .backends.lsf import support as lsf
from .backends.pbs import support as pbs
from .backends.sge import support as sge
from .backends.slurm import support as slurm
from .pages import code_in, table

TEMPLATES = "docs/templates.md"
COMPLEXES = """\
mem_free mf MEMORY <= YES YES 0 0
gpu gpu INT <= YES YES 0 0
gpu_type gt STRING == YES NO NONE 0
exclusive excl BOOL EXCL YES YES 0 0
ssd ssd BOOL == YES NO 0 0
"""
# For each field: a value, and the fields that it makes no sense without.
VALUES = {
    "job_name": ("other", {}),
    "min_slots": (4, {}),
    "max_slots": (4, {"min_slots": 2}),
    "nodes": (2, {"min_slots": 4}),
    "tasks_per_node": (2, {"min_slots": 4}),
    "min_phys_memory": ("1G", {}),
    "gpus": (1, {}),
    "gpu_type": ("a100", {"gpus": 1}),
    "features": (["ssd"], {}),
    "candidate_machines": (["n1"], {}),
    "excluded_machines": (["n1"], {}),
    "queue_name": ("short", {}),
    "reservation_id": ("5", {}),
    "accounting_id": ("lab", {}),
    "priority": (-5, {}),
    "time_limit": (90, {}),
    "start_time": ("2040-01-01T00:00", {}),
    "email": (["me@example.org"], {"email_on_started": True}),
    **dict.fromkeys(("email_on_started", "email_on_terminated"), (True, {"email": ["me@example.org"]})),
    **dict.fromkeys(("exclusive", "submit_as_hold", "rerunnable"), (True, {})),
    **dict.fromkeys(("after_success", "after_failure", "after_any"), (["7"], {})),
}


def command(scheduler, **fields):
    """The submit command for a template, at a site that has every resource."""
    if scheduler == "PBS" and "reservation_id" in fields:
        fields["reservation_id"] = "R5.pbshost"
    before = [Target(Handle("7.pbshost" if scheduler == "PBS" else "7"))]
    native = scheduler == "Slurm" and "after_success" in fields
    waits = any(name.startswith("after_") for name in fields)
    request = pbs.request(fields)._replace(
        name=fields.get("job_name", "plain"),
        hold=fields.get("submit_as_hold", False),
        time_limit=fields.get("time_limit"),
        after_success=before if native else (),
        after_any=before if waits and not native else (),
    )
    match scheduler:
        case "Slurm":
            argv = slurm.sbatch_argv(request)
        case "Grid Engine":
            environment = "spread" if "nodes" in fields else "smp" if "min_slots" in fields else None
            argv = sge.backend_with(COMPLEXES, environment=environment).command(request)
        case "PBS":
            machine = pbs.altered(pbs.MACHINE, "pbshost", "n1")
            argv = pbs.backend(machine, pbs.QUEUES, elastic="true", gpu_type_resource="model").command(
                request
            )
        case "IBM LSF":
            argv = lsf.ibm(parameters="MAX_USER_PRIORITY = 100\n", elastic="true").command(request)
    return " ".join(argv)


@pytest.mark.parametrize("scheduler", ["Slurm", "Grid Engine", "PBS", "IBM LSF"])
def test_each_field_becomes_what_the_table_says(scheduler):
    rows = table("docs/reference/submit-options.md", "Submit options")
    said = {field: row[scheduler] for row in rows for field in code_in(row["Field"])}
    assert said.keys() == VALUES.keys()
    for field, (value, others) in VALUES.items():
        without, built = command(scheduler, **others), command(scheduler, **others, **{field: value})
        no_option = said[field] in ("refused", "the job script", "none")
        assert (built == without) == no_option, (field, built)
        for option in code_in(said[field]):
            pattern = re.sub(r"(?<![-\w])(N|NAME|ID|SIZE|TIME|RESOURCE)\b", r"\\S+", re.escape(option))
            assert re.search(pattern, built), (field, option, built)


@pytest.mark.parametrize(
    ("page", "heading", "names"),
    [
        (TEMPLATES, "Fields", drmaa2py.JobTemplate().to_dict()),
        ("docs/outcomes.md", "Reasons", drmaa2py.TerminationReason.__members__),
        (
            "docs/outcomes.md",
            "Exceptions",
            {e.__name__ for e in drmaa2py.Drmaa2Exception.__subclasses__()} & {*drmaa2py.__all__},
        ),
        (
            "docs/conformance.md",
            "Topics",
            {n[5:].split("__")[0] for n in dir(Conformance) if n[:5] == "test_"},
        ),
    ],
    ids=["fields", "reasons", "exceptions", "topics"],
)
def test_a_table_is_complete(page, heading, names):
    first_cells = [next(iter(row.values())) for row in table(page, heading)]
    assert {name for text in first_cells for name in re.findall(r"\w+", text)} == set(names)


@pytest.mark.parametrize("heading", ["From `drmaa`", "From psij", "From submitit"])
def test_the_names_to_move_to_exist(heading):
    importlib.import_module("drmaa2py.futures")
    names = [name for row in table("docs/migrating.md", heading) for name in code_in(row["drmaa2py"])]
    for name in filter(re.compile(r"[\w.]+").fullmatch, names):
        functools.reduce(getattr, name.split("."), drmaa2py)


def test_the_support_table_is_what_the_backends_declare(cluster, tmp_path):
    cluster("slurm-bare")
    cluster("sge")
    written = support_table.TABLE.search(support_table.PAGE.read_text())[0]
    assert written == support_table.table(tmp_path), "run: python -m tests.support_table"
