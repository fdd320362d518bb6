"""A pool's options, and the places that follow from them."""

import os
from _blake2 import blake2s  # `hashlib` gives the same, and would load OpenSSL first
from collections.abc import Mapping
from typing import NamedTuple

from drmaa2py.backend import InvalidArgumentException, parse_count, parse_size


class Options(NamedTuple):
    """None stands for all that the caller may use."""

    slots: int | None
    memory: int | None
    gpus: int | None

    def pool_name(self, machine: str) -> str:
        """The same however the options were spelled. It is `Handle.cluster`, and the name of a folder."""
        chosen = [f"{name}={value}" for name, value in self._asdict().items() if value is not None]
        return ",".join([machine.replace("/", "_"), *chosen])


def parse_options(options: Mapping[str, str]) -> Options:
    slots, gpus = parse_count(options.get("slots")), parse_count(options.get("gpus"))
    memory = parse_size(options.get("memory"))
    for name, is_good, expected in (
        ("slots", slots, "a whole number above 0"),
        ("memory", memory and not options["memory"].strip()[-1].isdigit(), "a size such as 16G"),
        ("gpus", gpus is not None and gpus <= 1024, "a whole number up to 1024"),
    ):
        if name in options and not is_good:
            raise InvalidArgumentException(f"contact: {name} must be {expected}, not {options[name]!r}")
    return Options(slots=slots, memory=memory, gpus=gpus)


def socket_address(folder: str) -> str:
    """A short path on local storage. TMPDIR is a last resort, since a user's processes disagree on it."""
    root = "/tmp" if os.access("/tmp", os.W_OK | os.X_OK) else os.environ.get("TMPDIR", "/var/tmp")
    digest = blake2s(os.fsencode(folder), digest_size=12).hexdigest()
    return f"{root}/drmaa2py-{os.geteuid()}/{digest}"
