"""The generated lines that go with `machines.sh` and `ranks.sh`: a job's shape, and its launcher."""

from drmaa2py._model.errors import InvalidArgumentException, UnsupportedAttributeException
from drmaa2py._model.templates import JobTemplate
from drmaa2py._script.text import assignments, fill, fixed, function
from drmaa2py.backend import Launcher, Traits

OF_A_RANK = ("PMI_", "PMIX_RANK", "PMIX_NAMESPACE", "PMIX_SERVER_", "OMPI_COMM_WORLD_")
"""How the variables begin that would make the ranks of a job take themselves for its caller."""

_NO_LAUNCHER = Launcher(machines="")


def is_parallel(template: JobTemplate) -> bool:
    return bool(template.nodes or template.tasks_per_node or template.launch)


def has_ranks(template: JobTemplate) -> bool:
    """Whether a launcher starts the command."""
    return template.launch in ("per_node", "mpi")


def check(template: JobTemplate, launcher: Launcher | None, backend: str) -> None:
    nodes = template.nodes or 1
    if (template.min_slots or 1) % (nodes * (template.tasks_per_node or 1)):
        raise InvalidArgumentException("tasks_per_node: must divide the slots of each machine")
    reaches = launcher and (template.launch == "mpi" or launcher.on_all or launcher.on_one)
    if nodes > 1 and has_ranks(template) and not reaches:
        raise UnsupportedAttributeException(
            f"launch: the {backend} backend has no launcher for {template.launch!r} on several machines here"
        )


def functions(template: JobTemplate, traits: Traits) -> str:
    if not is_parallel(template):
        return ""
    launcher, tasks = traits.launcher or _NO_LAUNCHER, template.tasks_per_node or 1
    # Native options may replace `nodes`.
    least = template.nodes if traits.launcher and not template.native_options else None
    parts = [
        fixed("machines"),
        assignments({"least_nodes": least or 1, "tasks": tasks}),
        function("_d2_granted", [f'_d2_names="{launcher.machines}"']),
    ]
    if has_ranks(template):
        on_all = fill(launcher.on_all, nodes="$_d2_nodes", tasks="$_d2_tasks", threads="$_d2_threads")
        on_one = fill(launcher.on_one, machine='"$_d2_machine"')
        copies = tasks if template.launch == "mpi" else 1
        parts += [
            assignments({"copies": copies, "has_on_all": bool(on_all), "spools": not launcher.relays_output}),
            function("_d2_run", [f"_d2_run_{template.launch}"]),
            function("_d2_schedulers_rank", [f'_d2_rank="{launcher.rank}"']),
            function("_d2_starts_mpi", [launcher.starts_mpi]),
            function("_d2_on_all", [f'_d2_exec {on_all or "false"} "$@"']),
            function("_d2_on_one", [f'_d2_exec {on_one or "false"} "$@"']),
            function("_d2_scheduler_terms_steps", [f"({traits.shell.term_steps or ':'})"]),
            fixed("ranks"),
        ]
    return "\n".join(parts)


def variables(template: JobTemplate) -> list[str]:
    if not is_parallel(template):
        return []
    nodes = template.nodes or 1
    slots = "_d2_slots" if template.max_slots and nodes == 1 else (template.min_slots or 1) // nodes
    return [
        f"_d2_threads=$(({slots} / _d2_tasks))",
        'export DRMAA2PY_HOSTFILE="$_d2_ranks/hosts" DRMAA2PY_THREADS="$_d2_threads"',
        'export DRMAA2PY_NODE_RANK="$_d2_node_rank"',
    ]
