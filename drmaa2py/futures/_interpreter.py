"""The Python that runs an executor's calls."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from drmaa2py import InvalidArgumentException, JobSession, JobTemplate
from drmaa2py.futures import _call, _fingerprint
from drmaa2py.tools import effective_template, get_host, needs_extra

with needs_extra("futures"):
    import cloudpickle

VERSION = "{}.{}".format(*sys.version_info)
_HERE = Path(__file__).parent
_UNLIKE_THE_LOGIN = (
    "setup",
    "container",
    "job_environment",
    "working_directory",
    "clean_environment",
    "stage_in_files",
)
_ANSWER = "drmaa2py found: "
# Any Python can run it, and it imports none of the modules.
_PROBE = f"""
import json, sys
version, path, modules = json.loads(sys.argv[1])
found = "%d.%d" % sys.version_info[:2]
if found == version:
    import importlib.util
    sys.path[:0] = path
    modules = [name for name in modules if not (name in sys.modules or importlib.util.find_spec(name))]
print("\\n{_ANSWER}" + json.dumps([found, modules]))
"""
ADVICE = (
    f"the calls need Python {VERSION} with the modules that they use. Only what the caller's own script defines "
    "travels with them, and modules that are given to cloudpickle.register_pickle_by_value"
)


class Interpreter:
    """The caller's own, with its `sys.path`."""

    is_callers = True
    last_arguments: tuple[str, ...] = ()

    def __init__(self) -> None:
        self.command = sys.executable

    def path(self) -> list[str]:
        return [os.path.abspath(entry) for entry in sys.path]

    def prepare(self, modules: set[str]) -> str:
        """Make sure that it can run calls which import these, and return the path of the script for it."""
        return str(_HERE / "_worker.py")


class OtherInterpreter(Interpreter):
    """It need not have drmaa2py or cloudpickle: what it needs of them is put in the job folder."""

    is_callers = False
    last_arguments = (VERSION,)

    def __init__(self, python: str, session: JobSession, template: JobTemplate) -> None:
        self._session, self._host, self._template = session, get_host(session), template
        self._given, self._worker = python, ""
        self._found: set[str] = set()
        self._shares_folder = session.supports("shared_folder")

    @property
    def command(self) -> str:  # type: ignore[override]
        if self._given.startswith("~/"):
            return self._host.environment().get("HOME", self._host.home) + self._given[1:]
        return self._given

    def path(self) -> list[str]:
        """The folder of the caller's script, where jobs can see that."""
        return super().path()[:1] if self._shares_folder and not self._session.is_remote else []

    def prepare(self, modules: set[str]) -> str:
        if not self._worker or modules - self._found:
            self._check(modules)
            self._found |= modules
        if not self._worker:
            files = dict(_files())
            folder = f"{self._session.get_files_folder()}/python-{_fingerprint.of_value(files)}"
            self._host.write({f"{folder}/{name}": data for name, data in files.items()})
            self._worker = f"{folder}/_worker.py"
        return self._worker

    def _check(self, modules: set[str]) -> None:
        """Before anything waits in a queue. Where the template may change the answer, only a job can tell."""
        template = effective_template(self._session, self._template.replace(remote_command=self.command))
        if not self._shares_folder or any(getattr(template, name) for name in _UNLIKE_THE_LOGIN):
            return
        question = json.dumps([VERSION, self.path(), sorted(modules)])
        result = self._host.run(["/bin/sh", "-c", 'exec "$@"', "sh", self.command, "-c", _PROBE, question])
        _, answered, answer = result.stdout.rpartition(_ANSWER)
        if not answered:
            words = " ".join(result.stderr.split())[-500:] or f"exit status {result.status}"
            raise self._refusal(
                f"does not start [{words}]; if it first needs `module load`, put that in `setup`"
            )
        version, missing = json.loads(answer.partition("\n")[0])
        if version != VERSION:
            raise self._refusal(f"is Python {version}, and the caller's is {VERSION}; {ADVICE}")
        if missing:
            raise self._refusal(f"lacks the module{'s' * (len(missing) > 1)} {', '.join(missing)}; {ADVICE}")

    def _refusal(self, words: str) -> InvalidArgumentException:
        return InvalidArgumentException(f"python: {self.command} on {self._session.contact} {words}")


def _files() -> Iterator[tuple[str, bytes]]:
    for name in ("_worker.py", "_call.py"):
        yield name, (_HERE / name).read_bytes()
    for path in Path(cloudpickle.__file__).parent.glob("*.py"):
        yield f"cloudpickle/{path.name}", path.read_bytes()
    yield f"{_call.STAND_INS}/drmaa2py/__init__.py", b"from drmaa2py import futures\n"
    yield (
        f"{_call.STAND_INS}/drmaa2py/futures/__init__.py",
        b"from drmaa2py.futures._call import Continue, warned\n",
    )
