"""The runner of packed commands, started by hand under each shell as a shared job's script would start it."""

import contextlib
import os
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from drmaa2py import CAUSE_FILE, JOB_ID, OPEN_FILES, JobTemplate
from drmaa2py._jobs.packs import Log, Shared, event_for, record_in
from drmaa2py._jobs.record import parse_record
from drmaa2py._jobs.rows import Intent, Submission
from drmaa2py._jobs.table import JobTable
from drmaa2py._model.struct import plain, set_fields
from drmaa2py._script import generate
from drmaa2py.backend import ShellWords, Traits
from tests.script.support import COUNT_TERMS, PATIENCE, is_stopped, sh, until

WAITS = "echo ready; until [ -e go ]; do sleep 0.1; done"
_SHELLS = [pytest.param(name, False, id=name) for name in ("bash", "dash")]
_PLAIN = [
    pytest.param("bash", True, id="plain"),
    pytest.param("dash", True, id="dash-plain", marks=pytest.mark.slow),
]
PLAIN, BOTH_WAYS = (
    pytest.mark.parametrize(("shell", "is_plain"), ways, indirect=["shell"])
    for ways in (_PLAIN, _SHELLS + _PLAIN)
)


class Pack:
    def __init__(self, folder, shell, templates, at_once, words):
        table = JobTable(SimpleNamespace(shell=shell), str(folder))
        fields = [plain(set_fields(template)) for template in templates]
        packing = {"packed_in": "s", "per_job": len(fields), "at_once": at_once, "directory": str(folder)}
        intent = Intent(token="c", at=0, writer="", serial=0, count=len(fields), templates=fields, **packing)
        traits = Traits(drms_name="", version="", shell=ShellWords(job_id="7", **words))
        for path, text in generate.script_files(Submission(table, intent), traits, {}, []).items():
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_bytes(os.fsencode(text))
        self.folder, self.shell, self.count, self.process = folder / "0", shell, len(fields), None
        self.slots = 2 * at_once

    def start(self, attempt=1, **variables):
        told = {"JOB_ID": 7, "INDEX": 1, "ATTEMPT": attempt, "SLOTS": self.slots}
        variables |= {"PATH": "/usr/bin:/bin", **{f"DRMAA2PY_{k}": str(v) for k, v in told.items()}}
        argv = [self.shell, self.folder / "c.sh", "pack", self.folder / "s", "1"]
        self.process = subprocess.Popen(argv, env=variables, start_new_session=True)
        return self

    def wait(self):
        return self.process.wait(PATIENCE)

    def run(self, **options):
        assert self.start(**options).wait() == 0
        return self

    def read(self, name):
        return path.read_text(errors="replace") if (path := self.folder / name).exists() else ""

    def output(self, n):
        return self.read(f"c/0/{n}.out")

    def outputs(self):
        return [self.output(n) for n in range(self.count)]

    def await_ready(self, *numbers):
        until(lambda: all("ready" in self.output(n) for n in numbers), "the commands to be ready")

    def record(self, n):
        return parse_record(record_in(self.read("s.pack").encode(), n))

    def event(self, n):
        (log := Log()).add(self.read("s.pack").encode())
        return event_for(SimpleNamespace(n=n), log, Shared(None, None, False), 0, False)

    def endings(self):
        """Such as "3", "SIGINT" or "TIME_LIMIT SIGTERM"; "caught" if the shared job was being ended."""
        return [record and _ending(record) for record in map(self.record, range(self.count))]

    def edit(self, old, new):
        assert old in self.read("c.sh")
        (self.folder / "c.sh").write_text(self.read("c.sh").replace(old, new))

    def tell(self, *lines):
        with (self.folder / "c.ends").open("a") as file:
            file.writelines(f"{line}\n" for line in lines)


def _ending(record):
    words = [record.failure and record.failure.name, record.signal or str(record.status)]
    return " ".join(filter(None, [*words, record.caught and "caught"]))


def descendants(pid):
    children = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout.split()
    return [each for child in map(int, children) for each in (*descendants(child), child)]


def is_gone(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{int(pid)}/stat").read_text().rpartition(") ")[2][0] == "Z"
    return True


@pytest.fixture(params=["bash", "dash"])
def shell(request):
    return shutil.which(request.param) or pytest.skip(f"needs {request.param}")


@pytest.fixture
def is_plain():
    """Whether `plain_worker.py` is to start the commands, however few they are."""
    return False


@pytest.fixture
def pack(shell, is_plain, tmp_path, monkeypatch):
    monkeypatch.setattr("drmaa2py._script.pack._FEWEST_TURNS", 0 if is_plain else 1000)
    made = []

    def make(*commands, at_once=1, words=None, **fields):
        templates = [sh(each, **fields) if isinstance(each, str) else each for each in commands]
        made.append(Pack(tmp_path, shell, templates, at_once, words or {}))
        assert ("class Spawning" in made[-1].read("c.sh")) == is_plain
        return made[-1]

    yield make
    for each in made:
        each.process.kill()
        each.process.wait()


@BOTH_WAYS
def test_a_failure_or_a_crash_touches_no_other_command(pack):
    ends = {
        "exit 130": "130",
        "kill -INT $$": "SIGINT",
        "kill -PIPE $$": "SIGPIPE",
        "exit 137": "137",
        "kill -KILL 0": "SIGKILL",
        "kill 0": "SIGTERM",
        "kill $PPID": "0",
        "kill -KILL $PPID; sleep 600": "SIGKILL",
        "touch go": "0",
    }
    made = pack(WAITS, *ends, at_once=2).run()
    assert made.endings() == ["0", *ends.values()]
    assert [path.name for path in sorted((made.folder / "c/0").iterdir())] == ["0.out", "tasks.sh"]


def test_each_command_has_its_own_arguments_variables_directory_and_streams(pack, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "in").write_text("input\n")
    (tmp_path / "log").write_text("earlier\n")
    odd = "a 'b'\n$c \\ é"
    made = pack(
        JobTemplate(remote_command="printf", args=["%s|", odd, JOB_ID], job_environment={"X": odd}),
        sh(
            'pwd; echo "${X-unset} $DRMAA2PY_JOB_ID $DRMAA2PY_ATTEMPT$DRMAA2PY_INDEX"',
            working_directory="sub",
        ),
        sh("cat; echo error >&2", input_path="in", output_path="log", join_files=True),
        sh('cat; printf %s "$X"; ls /proc/self/fd | wc -l >&2', job_environment={"X": odd}),
        JobTemplate(remote_command="no-such-program"),
        sh("ulimit -n", resource_limits={OPEN_FILES: "77"}),
    ).run(attempt=3)
    assert made.outputs() == [f"{odd}|pack-7-1|", f"{tmp_path}/sub\nunset pack-7-2 1\n", "", odd, "", "77\n"]
    assert ((tmp_path / "log").read_text(), made.read("c/0/3.err")) == ("earlier\ninput\nerror\n", "4\n")
    assert made.endings() == ["0"] * 4 + ["START_FAILURE 1", "0"]
    assert {"2 # wrote 20 20", f"3 # wrote {len(odd.encode())} 2"} <= {*made.read("s.pack").splitlines()}


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
@BOTH_WAYS
def test_the_sizes_of_streams_are_counted_in_bytes(pack, locale):
    texts = {r"é\377\n\n": 5, r"\1\177 ": 3, r"a\0b": 3, "%4096s": 4096, "%5000s": 5000}
    made = pack(*(f"printf '{text}'" for text in texts)).run(LC_ALL=locale)
    noted = [line.split()[3:] for line in made.read("s.pack").splitlines() if "# wrote" in line]
    assert noted == [[str(size), "0"] for size in texts.values()]


def test_setup_lasts_for_one_command(pack, shell):
    made = pack(sh("echo $X", setup=["export X=1"]), sh("echo $X", setup=["false"]), "echo $X").run()
    first = ("1\n", "0") if shell.endswith("bash") else ("", "START_FAILURE 1")
    assert [*zip(made.outputs(), made.endings(), strict=True)] == [
        first,
        ("", "START_FAILURE 1"),
        ("\n", "0"),
    ]


@pytest.mark.parametrize(
    ("given", "shares"),
    [({"CUDA_VISIBLE_DEVICES": "GPU-a,GPU-b,5,7"}, ["5,7", "GPU-a,GPU-b"]), ({}, ["0,1", "2,3"])],
)
@BOTH_WAYS
def test_commands_that_run_at_once_share_the_slots_and_gpus(pack, given, shares):
    code = 'echo "$CUDA_VISIBLE_DEVICES $DRMAA2PY_SLOTS $OMP_NUM_THREADS $CPUS"; touch $0'
    both = [
        f"{code}.{a}; until [ -e $0.{b} ]; do sleep 0.1; done".replace("$0", "f") for a, b in ("12", "21")
    ]
    made = pack(*both, at_once=2, gpus=2, words={"slot_variables": "CPUS"})
    made.run(OMP_NUM_THREADS="4", CPUS="4", **given)
    assert sorted(made.outputs()) == [f"{share} 2 2 2\n" for share in shares]


@BOTH_WAYS
def test_no_more_run_at_once_and_each_runs_once(pack, tmp_path):
    made = pack(*(f"echo + >>log; echo {n} >>ran; echo - >>log" for n in range(120)), at_once=3).run()
    marks = (tmp_path / "log").read_text().split()
    assert max(marks[:at].count("+") - marks[:at].count("-") for at in range(len(marks))) <= 3
    assert sorted(map(int, (tmp_path / "ran").read_text().split())) == list(range(120))
    assert made.endings() == ["0"] * 120
    assert os.listdir(made.folder / "c/0") == ["tasks.sh"]


@BOTH_WAYS
def test_what_a_command_leaves_running_ends_with_it(pack):
    made = pack("sleep 600 & echo $!", WAITS).start()
    made.await_ready(1)
    until(lambda: is_gone(made.output(0)), "the stray process to die")


def test_files_are_staged_for_each_command(pack, tmp_path):
    (tmp_path / "source").write_text("text")
    copies = {
        "stage_in_files": {"source": f"{JOB_ID}.in"},
        "stage_out_files": {f"{JOB_ID}.r": f"out/{JOB_ID}"},
    }
    made = pack("cp $DRMAA2PY_JOB_ID.in $DRMAA2PY_JOB_ID.r", "true", **copies).run()
    assert made.endings() == ["0", "EXITED 0"]
    assert [(path.name, path.read_text()) for path in (tmp_path / "out").iterdir()] == [("pack-7-1", "text")]


@BOTH_WAYS
def test_a_cancel_ends_only_its_command_with_all_its_processes(pack, tmp_path):
    stubborn = "setsid sh -c 'trap \"\" TERM; echo $$ ready; sleep 600' & wait"
    made = pack("echo ran", stubborn, WAITS, "echo ran", "echo ran", at_once=2)
    made.tell("0 0 cancelled", "4 4 cancelled", "4 4 -")
    made.start().await_ready(1, 2)
    made.tell("3 3 cancelled", "1 1 cancelled")
    until(lambda: made.output(4), "the last command to run")
    (tmp_path / "go").touch()
    assert made.wait() == 0
    assert made.endings() == [None, "CANCELLED SIGTERM", "0", None, "0"]
    assert {"0 # cancelled", "3 # cancelled"} <= {*made.read("s.pack").splitlines()}
    until(lambda: is_gone(made.output(1).split()[0]), "its child to die")


def test_a_command_is_warned_and_then_ended_at_its_own_time_limit(pack):
    code = "trap 'echo warned' USR1; trap 'exit 0' TERM; while :; do sleep 0.1; done"
    made = pack(code, "true", time_limit=4, warning_time=2).run()
    assert (made.endings(), made.output(0), made.record(0).warned) == (
        ["TIME_LIMIT 0", "0"],
        "warned\n",
        True,
    )


@pytest.mark.slow
@BOTH_WAYS
def test_a_command_that_ignores_its_term_is_killed(pack):
    made = pack("trap '' TERM; sleep 600", "true", time_limit=1).run()
    assert made.endings() == ["TIME_LIMIT SIGKILL", "0"]


@pytest.mark.parametrize(("tracking", "reach"), [("job", "runner"), ("group", "group"), ("job", "all")])
@BOTH_WAYS
def test_at_the_end_of_the_shared_job_each_running_command_gets_one_term(pack, tracking, reach):
    made = pack("true", COUNT_TERMS, COUNT_TERMS, "echo ran", at_once=2, words={"tracking": tracking}).start()
    made.await_ready(1, 2)
    until(lambda: len(descendants(made.process.pid)) >= 7, "their children to start")
    pid = made.process.pid
    for target in {"runner": [pid], "group": [-pid], "all": [*descendants(pid), pid]}[reach]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(target, signal.SIGTERM)
    assert made.wait() == 143
    assert made.outputs() == ["", "ready\nTERM\n", "ready\nTERM\n", ""]
    assert made.endings() == ["0", "0 caught", "0 caught", None]
    made.run(attempt=2)
    assert made.outputs() == ["", "ready\nTERM\n", "ready\nTERM\n", "ran\n"]


@BOTH_WAYS
def test_commands_stop_and_die_with_the_process_group_of_the_shared_job(pack):
    made = pack("echo $$ ready; exec sleep 600", "echo ran").start()
    made.await_ready(0)
    pid = made.output(0).split()[0]
    os.killpg(made.process.pid, signal.SIGSTOP)
    until(lambda: is_stopped(pid), "the command to stop")
    os.killpg(made.process.pid, signal.SIGCONT)
    until(lambda: not is_stopped(pid), "the command to go on")
    others = descendants(made.process.pid)
    os.killpg(made.process.pid, signal.SIGKILL)
    until(lambda: all(map(is_gone, others)), "all its processes to die")
    assert made.endings() == ["None", None]
    made.run(attempt=2)
    assert (made.endings(), made.outputs()) == (["None", "0"], [f"{pid} ready\n", "ran\n"])


@BOTH_WAYS
def test_a_worker_that_is_killed_while_it_asks_has_the_shared_job_run_again(pack, tmp_path):
    made = pack(f"echo $PPID; {WAITS}", "echo ran", "echo ran", words={"tracking": "job"})
    made.edit("-le 5 ]", "-le 1 ]")
    made.start().await_ready(0)
    made.process.send_signal(signal.SIGSTOP)  # so that it gets no answer
    (tmp_path / "go").touch()
    with open(f"/proc/{made.process.pid}/fd/6", "rb") as turn:
        until(lambda: not select.select([turn], [], [], 0)[0], "the worker to take the turn")
    os.kill(int(made.output(0).split()[0]), signal.SIGKILL)
    made.process.send_signal(signal.SIGCONT)
    assert made.wait() == -signal.SIGKILL
    assert (made.run(attempt=2).endings()[1:], made.outputs()[1:]) == (["0"] * 2, ["ran\n"] * 2)


@pytest.mark.slow
@BOTH_WAYS
def test_a_worker_that_is_killed_at_any_other_time_does_not(pack):
    made = pack("kill -KILL $PPID; sleep 600", "sleep 8").run()
    assert made.endings() == ["SIGKILL", "0"]


@BOTH_WAYS
def test_a_kill_for_memory_is_laid_to_one_command(pack, tmp_path):
    """The cgroup is a stand-in, in which the command counts its own kill."""
    (tmp_path / "job_7").mkdir()
    (tmp_path / "cgroups").write_text("0::/job_7\n")
    counted = "echo oom_kill 1 >job_7/memory.events; kill -KILL $$"
    made = pack("kill -KILL $$", counted, "kill -KILL $$", "true", words={"cgroup": "/job_7"})
    made.edit("/proc/self/cgroup /sys/fs/cgroup", f"{tmp_path}/cgroups {tmp_path}")
    assert made.run().endings() == ["SIGKILL", "MEMORY_LIMIT SIGKILL", "SIGKILL", "0"]


@BOTH_WAYS
def test_no_command_starts_if_the_log_cannot_be_written(pack, tmp_path):
    made = pack("chmod a-w 0/s.pack", "touch ran")
    made.edit("_d2_patience='60'", "_d2_patience=0")
    assert made.start().wait() == 1
    assert not (tmp_path / "ran").exists()
    assert made.read("s.rec").startswith("fail START_FAILURE the job that it shared cannot write to its log")


@BOTH_WAYS
def test_each_command_has_its_own_cpu_time_and_a_long_one_its_memory(pack, tmp_path):
    busy = "import time\nwhile time.process_time() < 0.3: pass"
    large = "import os, time\ndata = b'x' * (50 << 20)\nwhile not os.path.exists('go'): time.sleep(0.1)"
    templates = (JobTemplate(remote_command=sys.executable, args=["-Sc", code]) for code in (busy, "", large))
    made = pack(*templates).start()
    until(lambda: (made.event(2).report.max_memory or 0) > 50 << 10, "its memory to be noted")
    (tmp_path / "go").touch()
    assert made.wait() == 0
    assert made.event(2).report.max_memory in range(50 << 10, 80 << 10)
    first, second = (made.event(n).record.cpu_time.total_seconds() for n in (0, 1))
    assert second < 0.25 < first < 0.6


def test_a_plain_command_finds_what_the_shell_would_have_given_it(tmp_path, shell, monkeypatch):
    look = r"""
        tr '\0' '\n' </proc/$$/environ | grep -v ^_= | sort; printf '[%s]' "$@"; pwd; umask; ls /proc/self/fd; cat
        sed -n '/^SigBlk/p; s/^SigIgn.*\(.\{7\}\)$/\1/p' /proc/self/status; ps -o pgid= -p $$ | grep -cw $$
        ps -o comm= -p $PPID >&2; echo "cause $1" >"$0"; exit 3"""
    templates = [
        JobTemplate(
            remote_command="sh", args=["-c", look, CAUSE_FILE, word, ""], job_environment={"X": "a 'b'\n"}
        )
        for word in ("-", "é ,.'\udcff\n*")
    ]
    seen, parents = [], []
    for turns in (1000, 0):
        monkeypatch.setattr("drmaa2py._script.pack._FEWEST_TURNS", turns)
        made = Pack(tmp_path, shell, templates, 1, {"variables": "export OUT={output}"}).run(KEPT="\udcff")
        seen.append(
            [((made.folder / f"c/0/{n}.out").read_bytes(), made.record(n).annotation) for n in (0, 1)]
        )
        parents.append(made.read("c/0/1.err").strip())
        assert made.endings() == ["3", "3"]
        shutil.rmtree(made.folder)
    assert seen[0] == seen[1] and seen[0][0][1] == "cause -"
    assert parents == [os.path.basename(shell), "python3"]


@PLAIN
def test_plain_commands_get_their_own_arguments_in_each_folder(pack, tmp_path, monkeypatch):
    for module in ("_jobs.rows", "_script.generate"):
        monkeypatch.setattr(f"drmaa2py.{module}.TASKS_PER_FOLDER", 2)
    pack(*(f"echo {n} $DRMAA2PY_JOB_ID >>ran" for n in range(5))).run()
    assert (tmp_path / "ran").read_text().splitlines() == [f"{n} pack-7-{n + 1}" for n in range(5)]


@PLAIN
def test_plain_commands_of_one_template_stay_plain_in_each_folder(pack, tmp_path):
    made = pack("ps -o comm= -p $PPID >>ran")
    for name, value in (("total", 3), ("per_job", 3)):
        made.edit(f"_d2_{name}='1'", f"_d2_{name}={value}")
    made.edit("_d2_per_folder='500'", "_d2_per_folder=2")
    made.run()
    assert (tmp_path / "ran").read_text().split() == ["python3"] * 3


@PLAIN
@pytest.mark.parametrize("first_line", ["#!/bin/sh", ""])
def test_the_shell_explains_a_plain_command_that_does_not_start(pack, tmp_path, first_line):
    (tmp_path / "program").write_text(f'{first_line}\necho "$1"; [ "$1" != 1 ] || rm "$0"\n')
    (tmp_path / "program").chmod(0o755)
    made = pack(*(JobTemplate(remote_command="./program", args=[n]) for n in range(4))).run()
    assert made.outputs() == ["0\n", "1\n", "", ""]
    assert made.endings() == ["0", "0", *["START_FAILURE 1"] * 2]
    assert {made.record(n).attempt for n in range(4)} == {1}
    assert made.record(2).annotation == "the command ./program does not exist"


@PLAIN
@pytest.mark.parametrize("python", ["false", "echo /bin/false"])
def test_plain_commands_run_where_python_is_missing_or_broken(pack, python):
    made = pack("echo 0", "echo 1")
    made.edit("command -pv python3", python)
    assert (made.run().endings(), made.outputs()) == (["0", "0"], ["0\n", "1\n"])
