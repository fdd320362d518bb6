"""`hwinfo`: what this machine has."""

import contextlib
import os
import platform
import re
import subprocess
import sys
from typing import Any

import drmaa2py as drmaa2
from drmaa2py._cli import formatting, options, output
from drmaa2py._cli.parser import Arguments, Parser
from drmaa2py._cli.terminal import say

_HARDWARE = (
    *("name", "machine_os", "machine_os_version", "machine_arch"),
    *("sockets", "cores_per_socket", "threads_per_core", "phys_memory", "virt_memory"),
)
_FORMATS = {".json": "json", ".yaml": "yaml", ".yml": "yaml"}


def hwinfo_options(parser: Parser) -> None:
    parser.add_argument("--contact", help="makes no difference: 'machines' describes a scheduler's hosts")
    parser.add_argument("--output", metavar="FILE", help="write here; .json or .yaml chooses the format")
    options.add_format(parser, default=None)


def hwinfo(arguments: Arguments) -> None:
    if arguments.contact not in (None, "local"):
        say(f"this is the machine you are on; 'drmaa2py machines' lists those of {arguments.contact}")
    facts = _facts()
    suffix = os.path.splitext(arguments.output or "")[1].lower()
    format = arguments.format or _FORMATS.get(suffix, "table")
    text = _described(facts, not arguments.output) if format == "table" else output.serialized(format, facts)
    if arguments.output is None:
        sys.stdout.write(text)
    else:
        with open(arguments.output, "w", encoding="utf-8") as file:
            file.write(text)


def _facts() -> dict[str, Any]:
    with drmaa2.open_monitoring_session("local") as monitor:
        machine = monitor.get_all_machines()[0].to_dict()
    # All of a machine's NVIDIA cards share one driver.
    driver = machine["gpus"] and _first_line(
        "nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"
    )
    return {
        **{field: machine[field] for field in _HARDWARE},
        "cpu_model": _cpu_model(),
        "gpus": [gpu | {"driver_version": driver} for gpu in machine["gpus"] or ()],
    }


def _cpu_model() -> str | None:
    with contextlib.suppress(OSError), open("/proc/cpuinfo", errors="replace") as file:
        match = re.search(r"^(?:model name|cpu)\s*: (.+)", file.read(), re.MULTILINE)
        return " ".join(match[1].split()) if match else None
    return _first_line("/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string")


def _first_line(*argv: str) -> str | None:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        text = subprocess.check_output(argv, stderr=subprocess.DEVNULL, timeout=30, errors="replace")
        return text.partition("\n")[0].strip() or None
    return None


def _described(facts: dict[str, Any], painted: bool) -> str:
    cores = facts["sockets"] * facts["cores_per_socket"]
    counts = {"socket": facts["sockets"], "core": cores, "thread": cores * facts["threads_per_core"]}
    swap = facts["virt_memory"] and facts["virt_memory"] - facts["phys_memory"]
    lines = [
        ("Machine", facts["name"]),
        ("System", f"{platform.system()} {platform.release()} on {platform.machine()}"),
        ("Processor", facts["cpu_model"]),
        ("CPUs", ", ".join(formatting.counted(count, noun) for noun, count in counts.items())),
        ("Memory", formatting.size(facts["phys_memory"])),
        ("Swap", formatting.size(swap or None)),
        *((f"GPU {n}", _gpu(gpu)) for n, gpu in enumerate(facts["gpus"])),
        ("GPUs", None if facts["gpus"] else "none"),
    ]
    return output.labelled(lines, painted=painted)


def _gpu(gpu: dict[str, Any]) -> str:
    capability, driver = gpu["compute_capability"], gpu["driver_version"]
    parts = (gpu["type"], formatting.size(gpu["memory"]), capability and f"compute capability {capability}")
    return ", ".join(filter(None, (*parts, driver and f"driver {driver}")))
