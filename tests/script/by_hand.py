"""A submission whose script is run by hand, as a scheduler would run it."""

import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

from drmaa2py._jobs.record import parse_record
from drmaa2py._jobs.rows import Intent, JobEntry, NativeJob, Submission
from drmaa2py._jobs.status import JobStatus
from drmaa2py._jobs.table import JobTable
from drmaa2py._model.struct import plain, set_fields
from drmaa2py._script import generate
from drmaa2py._script.dependencies import check_prerequisites
from drmaa2py.backend import Handle, ShellWords, Traits

WORDS = ShellWords(job_id="$ID", array_id="$ID", index="$INDEX", task_id="$ID.$INDEX")


class Submitted:
    """`after` has the three lists of prerequisites, and `words` are the scheduler's."""

    def __init__(self, name, template, *, indices=None, after=(), environment=None, grace=0, lag=0, **words):
        scheduler = SimpleNamespace(
            name="any", settings=SimpleNamespace(grace_period=grace, command_timeout=120)
        )
        table, count = JobTable(scheduler, os.getcwd()), len(indices or "1")
        intent = Intent(
            token=name,
            at=0,
            writer="",
            serial=0,
            count=count,
            templates=[plain(set_fields(template))],
            directory=os.getcwd(),
            indices=indices and [indices[0], 1],
            index_list=indices and list(indices),
            own_indices=bool(indices),
            resubmittable=bool(after or template.retry),
        )
        self.name, self.submission = name, Submission(table, intent)
        native = NativeJob(
            table, self.submission, 0, Handle(name, indices=indices, tag=f"d2p{name}.0.{count}")
        )
        self.tasks = native.jobs = [JobEntry(native, n, JobStatus()) for n in range(count)]
        traits = Traits(drms_name="", version="", signal_lag=lag, shell=WORDS._replace(**words))
        check = check_prerequisites(*after) if after else []
        for path, text in generate.script_files(self.submission, traits, environment or {}, check).items():
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_bytes(os.fsencode(text))

    def start(self, *, job_id=None, index=None, run=1, shell="bash"):
        stub = generate.stub(self.submission, 0, len(self.tasks), "/bin/sh", run, self.name * (run > 1))
        variables = {"ID": job_id or self.name, "INDEX": str(index), "PATH": "/usr/bin:/bin"}
        stub = stub.replace("command -v bash", "false")
        return subprocess.Popen([shell, "-c", stub], env=variables, start_new_session=True)

    def run(self, **options):
        return self.start(**options).wait(100)

    def file(self, ending, n=None):
        return Path(f"{self.submission.path if n is None else self.submission.task_path(n)}.{ending}")

    def text(self, ending="rec", n=0):
        path = self.file(ending, n)
        return path.read_text() if path.exists() else ""

    def write_record(self, *lines, n=0):
        self.file("rec", n).parent.mkdir(parents=True, exist_ok=True)
        self.file("rec", n).write_text("".join(f"{line}\n" for line in lines))

    @property
    def record(self):
        return parse_record(self.text().encode())
