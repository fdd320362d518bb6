"""The struct that asks for a container."""

from drmaa2py._model import values as v
from drmaa2py._model.struct import Struct, field, frozen, optional


@frozen(kw_only=True)
class Container(Struct):
    """The container that a job's command runs in.

    Attributes:
        image: A path or a reference, as the runtime takes it.
        binds: Further paths to mount, from the machine's to the container's, which may end in `:ro`.
        runtime: The runtime's name; by default one is looked for on the execution host.
        options: Further words for the runtime's `run` or `exec`, such as `["--shm-size=8g"]`.
    """

    image: str = field(converter=v.path)
    binds: dict[str, str] | None = field(default=None, converter=optional(v.path_pairs))
    runtime: str | None = field(default=None, converter=optional(v.name))
    options: list[str] | None = field(default=None, converter=optional(v.words))
