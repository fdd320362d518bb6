"""NVIDIA GPUs: reading `nvidia-smi`, and choosing those that a job may get."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from drmaa2py.backend import Gpu, InvalidArgumentException, parse_count, parse_rows, parse_size

from .environment import DEVICES

_QUERY = "--query-gpu=index,uuid,name,memory.total"
COMMANDS = (
    ("nvidia-smi", f"{_QUERY},compute_cap", "--format=csv,noheader"),
    ("nvidia-smi", _QUERY, "--format=csv,noheader"),  # An old driver refuses the whole query for compute_cap.
)


class Device(NamedTuple):
    """`key` is the pool's name for it, and `spelling` is how CUDA_VISIBLE_DEVICES names it to a job."""

    key: str
    spelling: str
    uuid: str
    gpu: Gpu

    def is_called(self, word: str) -> bool:
        return word == self.key or (word.startswith("GPU-") and self.uuid.startswith(word))


def parse_devices(text: str) -> list[Device]:
    return parse_rows(text.splitlines(), _parse_device)


def _parse_device(line: str) -> Device | None:
    index, uuid, name, memory, *rest = (cell.strip() for cell in line.split(","))
    if parse_count(index) is None:
        return None
    capability = rest[0] if rest and re.fullmatch(r"\d+\.\d+", rest[0]) else None
    kind = None if name.startswith("[") else name or None
    return Device(
        index, index, uuid, Gpu(type=kind, memory=parse_size(memory, "M"), compute_capability=capability)
    )


def visible(found: Sequence[Device], environment: Mapping[str, str], count: int | None) -> list[Device]:
    """The pool's devices that a caller may use. `count` is the option `gpus`, which beats what was found."""
    devices = list(found)
    if count is not None:
        devices += [Device(str(index), str(index), "", Gpu()) for index in range(len(devices), count)]
    if DEVICES not in environment:
        return devices[:count]
    chosen: dict[str, Device] = {}
    for word in map(str.strip, environment[DEVICES].split(",")):
        device = next((device for device in devices if device.is_called(word)), None)
        is_unlisted = word.startswith("MIG-") or (not found and parse_count(word) is not None)
        if device is None and devices and is_unlisted:
            device = Device(word, word, "", Gpu())
        if device is None:  # CUDA, too, ignores everything from the first name that it does not know.
            break
        chosen.setdefault(device.key, device._replace(spelling=word))
    return list(chosen.values())[:count]


def eligible(devices: Sequence[Device], count: int, kind: str | None) -> dict[str, str]:
    """The key and spelling of each device that would do for a job."""
    if count > len(devices):
        raise InvalidArgumentException(f"gpus: {count} wanted, but the local pool has {len(devices)} for you")
    fitting = [device for device in devices if kind is None or _words(kind) in _words(device.gpu.type or "")]
    if count > len(fitting):
        kinds = ", ".join(sorted({device.gpu.type or "GPUs of unknown type" for device in devices}))
        raise InvalidArgumentException(
            f"gpu_type: {count} of {kind!r} wanted, but {len(fitting)} match; the local pool has {kinds}"
        )
    return {device.key: device.spelling for device in fitting}


def _words(name: str) -> str:
    """Spelled so that `a100` is found in `NVIDIA A100-SXM4-80GB`, and `a10` is not."""
    return f" {' '.join(re.findall(r'[a-z0-9]+', name.lower()))} "
