"""The class that gathers all topics."""

from drmaa2py.testing._topics import (
    allocations,
    arrays,
    containers,
    control,
    dependencies,
    environment,
    indices,
    jobs,
    keys,
    limits,
    memory,
    monitoring,
    outcomes,
    packing,
    parallel,
    refusals,
    reservations,
    resources,
    retries,
    sessions,
    staging,
    streams,
    text,
    waits,
    warning,
)


class Conformance(
    outcomes.Outcomes,
    control.Control,
    limits.Limits,
    jobs.Jobs,
    waits.Waits,
    streams.Streams,
    text.Text,
    environment.Environment,
    arrays.Arrays,
    indices.Indices,
    dependencies.Dependencies,
    retries.Retries,
    keys.Keys,
    packing.Packing,
    resources.Resources,
    memory.Memory,
    staging.Staging,
    containers.Containers,
    parallel.Parallel,
    warning.Warnings,
    allocations.Allocations,
    refusals.Refusals,
    sessions.Sessions,
    monitoring.Monitoring,
    reservations.Reservations,
):
    """Every test of the suite. Subclass it under a name that starts with Test, and give a `contact` fixture.

    Class attributes adapt it to a site: `scratch`, a folder that execution hosts share (by default the job
    folder); `patience`, the most seconds that it waits for any one thing; and `image` and `runtime`, as in
    `Container`. Without an image, containers are skipped.
    """
