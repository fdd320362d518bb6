"""Run the conformance suite against a contact, and print a table of what works."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import drmaa2py as drmaa2
from drmaa2py.testing import _recording, _remote, _require_pytest
from drmaa2py.testing._contact import submit_host


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not float(text):
        raise argparse.ArgumentTypeError(f"expected a number of seconds above zero, got {text!r}")
    return float(text)


def _scratch(contact: str, text: str) -> str:
    try:
        if submit_host(contact).is_remote:
            with _remote.scratch_folder(contact, text):
                return text
        os.makedirs(text, mode=0o700, exist_ok=True)
        os.rmdir(tempfile.mkdtemp(dir=text))
    except OSError as error:
        raise OSError(f"--scratch: cannot write in {text}: {error.strerror or error}") from None
    return os.path.abspath(text)


def _path_or_name(contact: str, text: str | None) -> str | None:
    """Each test runs in a folder of its own, where a relative path would lead nowhere."""
    if text and os.path.exists(text) and not submit_host(contact).is_remote:
        return os.path.abspath(text)
    return text


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m drmaa2py.testing",
        usage="%(prog)s CONTACT [options] [pytest options]",
        description=__doc__,
        epilog="Other options go to pytest: `-k arrays__` picks a topic, and `-x` stops at a failure.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "contact", metavar="CONTACT", help="such as slurm, slurm+ssh://host or 'local?slots=8'"
    )
    parser.add_argument(
        "--record", metavar="FILE", help="save each command and its answer there, as JSON lines"
    )
    parser.add_argument(
        "--scratch",
        metavar="FOLDER",
        help="a folder that execution hosts share (default: the job folder)",
    )
    parser.add_argument(
        "--patience", metavar="SECONDS", type=_seconds, help="the longest wait for a job (default: 300)"
    )
    parser.add_argument("--image", help="a container image; without one, containers are skipped")
    parser.add_argument("--runtime", help="its runtime (default: found on the execution host)")
    return parser


def _scheduler(contact: str) -> str:
    """Its name and version. A contact that cannot work raises here, once, and not in every test."""
    with drmaa2.open_monitoring_session(contact) as session:
        return f"{session.drms_name} {session.drms_version}"


def main() -> int:
    parser = _parser()
    arguments, pytest_options = parser.parse_known_args()
    try:
        _require_pytest()
        if arguments.record:
            _recording.begin(arguments.record)
        scheduler = _scheduler(arguments.contact)
        scratch = arguments.scratch and _scratch(arguments.contact, arguments.scratch)
    except (ImportError, OSError, drmaa2.Drmaa2Exception) as error:
        parser.exit(2, f"{error}\n")

    import pytest

    here = Path(__file__).parent
    ours = {
        "contact": arguments.contact,
        "scheduler": scheduler,
        "scratch": scratch,
        "patience": arguments.patience,
        "image": _path_or_name(arguments.contact, arguments.image),
        "runtime": _path_or_name(arguments.contact, arguments.runtime),
    }
    return pytest.main(
        [
            str(here / "_command.py"),
            # The project in whose folder this happens to run has no say.
            *("-c", os.devnull, f"--rootdir={here}", "--noconftest", "-p", "no:cacheprovider"),
            *("-p", "drmaa2py.testing._plugin", "--tb=short", "-rN"),
            *(f"--drmaa2-{name}={value}" for name, value in ours.items() if value),
            *pytest_options,
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
