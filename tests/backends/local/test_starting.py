"""What a job's process gets, and what is reported of its end."""

import os
import signal
import subprocess
import sys
from datetime import timedelta

import pytest

from drmaa2py.backend import Action, InvalidArgumentException, JobState, Target, TerminationReason
from drmaa2py_backends.local import backend

from .support import process_state, until


@pytest.mark.parametrize(
    ("code", "state", "reason", "status", "signal_name"),
    [
        ("exit 0", JobState.DONE, None, 0, None),
        ("exit 3", JobState.FAILED, TerminationReason.EXITED, 3, None),
        ("exit 137", JobState.FAILED, TerminationReason.EXITED, 137, None),
        ("kill -KILL $$", JobState.FAILED, TerminationReason.SIGNALED, None, "SIGKILL"),
        ("kill -PIPE $$", JobState.FAILED, TerminationReason.SIGNALED, None, "SIGPIPE"),
    ],
)
def test_outcome(pool, code, state, reason, status, signal_name):
    for command in (["sh", "-c", code], code):
        end = pool.wait(pool.submit(command))
        assert (end.state, end.reason, end.exit_status, end.signal) == (state, reason, status, signal_name)
        assert end.submitted <= end.started <= end.finished


def test_text_arrives_byte_for_byte(pool):
    words = ["", "a b", "$(x) `y` '\"\\", "line\nbreak", "é☃", os.fsdecode(b"\xff\xfe")]
    command = ["sh", "-c", 'printf "%s\\0" "$@" "$V"', "sh", *words]
    job = pool.submit(command, environment={"PATH": os.defpath, "V": words[-1]})
    assert pool.output(job).split(b"\0")[:-1] == [os.fsencode(word) for word in [*words, words[-1]]]


def test_each_job_gets_its_own_variables_and_no_others(pool):
    for inherited, own in (({"A": "1"}, {}), ({"A": "1"}, {"B": "2"}), ({"A": "1"}, {}), ({}, {})):
        job = pool.submit(["env"], environment=inherited | own, template={"job_environment": own})
        found = dict(line.split("=", 1) for line in pool.output(job).decode().splitlines())
        ours = {"PWD": str(pool.folder), "DRMAA2PY_JOB_ID": job.job_id, "DRMAA2PY_SLOTS": "1"}
        assert found == inherited | own | ours


def test_a_script_learns_who_it_is(pool):
    words = pool.backend.describe().shell
    script = f'echo "{words.array_id} {words.index} {words.task_id} {words.slots}" >> seen'
    array = pool.submit(script, indices=range(3, 8, 4), template={"min_slots": 2})
    pool.wait(array)
    expected = [f"{array.job_id} {i} {pool.backend.task_id(array.job_id, i)} 2" for i in (3, 7)]
    assert pool.lines("seen") == expected


def test_the_missing_folders_of_output_are_made_and_not_those_of_input(pool):
    out, err, missing = (pool.folder / name for name in ("logs/a/out", "errors/err", "input/in"))
    pool.wait(pool.submit(["sh", "-c", "echo 1; echo 2 >&2"], direct={"stdout": out, "stderr": err}))
    assert (out.read_text(), err.read_text()) == ("1\n", "2\n")
    assert (
        pool.wait(pool.submit(["true"], direct={"stdin": missing})).reason is TerminationReason.START_FAILURE
    )
    assert not missing.parent.exists()


@pytest.mark.parametrize("interpreter", ["/bin/sh", "/usr/bin/env sh"])
def test_a_script_with_windows_line_ends_is_named_as_such(pool, interpreter):
    (script := pool.folder / "job.sh").write_bytes(f"#!{interpreter}\r\ntrue\r\n".encode())
    script.chmod(0o700)
    end = pool.wait(pool.submit([str(script)]))
    assert (end.reason, "Windows line ends" in end.annotation) == (TerminationReason.START_FAILURE, True)


def test_the_sizes_of_the_streams_are_noted_before_and_after(pool):
    (out := pool.folder / "out").write_text("old\n")
    streams = {"stdout": out, "stderr": os.devnull, "sizes": pool.folder / "sizes"}
    pool.wait(pool.submit(["echo", "new"], direct=streams))
    assert pool.lines("sizes") == ["# streams 4:6f6c640a -", "# wrote 8 -"]


@pytest.mark.parametrize("indices", [range(3), (0, 3, 7, 8, 9)])
def test_an_array_has_any_indices(pool, indices):
    array = pool.submit("exit $DRMAA2PY_LOCAL_TASK", indices=indices, hold=True)
    after = pool.submit("true", after_success=[Target(array, (0,))])
    pool.kill_supervisor()
    pool.control(Action.TERMINATE, array, (indices[1], 5, 99))
    pool.control(Action.RELEASE, array)
    expected = {index: index for index in indices} | {indices[1]: None}
    assert {index: end.exit_status for index, end in pool.wait(array).items()} == expected
    assert pool.wait(array)[indices[1]].ended_waiting
    assert pool.wait(after).state is JobState.DONE


def test_memory_per_slot_counts_against_the_pool(connect):
    pool, fields = connect(slots=4, memory="1G"), {"memory_per_slot": "300M", "min_slots": 2, "max_slots": 4}
    first, second = pool.block(template=fields), pool.block(template=fields)
    [running], [waiting] = pool.reports(first).values(), pool.reports(second).values()
    assert (running.slots, running.memory, waiting.state) == (2, 600 << 10, JobState.QUEUED)
    with pytest.raises(InvalidArgumentException, match="memory_per_slot"):
        pool.submit(["true"], template=fields | {"min_slots": 4})


def test_scratch_space_must_be_free(pool):
    assert pool.wait(pool.submit(["true"], template={"disk": "1M"})).state is JobState.DONE
    with pytest.raises(InvalidArgumentException, match=f"free in {pool.folder}"):
        pool.submit(["true"], template={"disk": "900T"}, environment={"TMPDIR": str(pool.folder)})


@pytest.mark.parametrize("field", ["directory", "stdin", "stdout", "stderr"])
def test_an_unusable_path_is_a_start_failure(pool, field):
    (pool.folder / "file").touch()
    path = pool.folder / "file" / "path"
    end = pool.wait(pool.submit(["touch", str(pool.folder / "ran")], direct={field: path}))
    assert end.reason is TerminationReason.START_FAILURE
    assert str(path) in end.annotation
    assert not (pool.folder / "ran").exists()


@pytest.mark.parametrize(
    ("content", "mode", "cause"),
    [
        (None, None, "command not found"),
        (b"#!/bin/sh\n", 0o644, "not an executable file"),
        (b"#!/no/such/shell\n", 0o755, "interpreter"),
        (b"\x7fELF\0\0", 0o755, "format"),
    ],
)
def test_a_command_that_cannot_run_is_a_start_failure(pool, content, mode, cause):
    if content:
        (pool.folder / "tool").write_bytes(content)
        (pool.folder / "tool").chmod(mode)
    end = pool.wait(pool.submit(["./tool"]))
    assert end.reason is TerminationReason.START_FAILURE
    assert "./tool" in end.annotation
    assert cause in end.annotation


def test_text_with_no_shebang_is_found_in_the_jobs_path_and_runs_under_sh(pool):
    (pool.folder / "tool").write_text('echo "got $1"')
    (pool.folder / "tool").chmod(0o755)
    job = pool.submit(["tool", "it"], environment={"PATH": f"/nowhere:{pool.folder}"})
    assert pool.output(job) == b"got it\n"


def test_streams_are_appended_to_and_may_be_one_file(pool):
    (pool.folder / "in").write_text("input\n")
    (pool.folder / "log").write_text("before\n")
    streams = {"stdin": "in", "stdout": "log", "stderr": "log"}
    pool.wait(pool.submit(["sh", "-c", "cat; echo error >&2; echo last"], direct=streams))
    assert pool.lines("log") == ["before", "input", "error", "last"]


def test_a_named_pipe_blocks_its_jobs_and_not_the_pool(pool):
    os.mkfifo(pool.folder / "pipe")
    reader = pool.submit(["cat"], direct={"stdin": "pipe"})
    pool.submit(["echo", "through"], direct={"stdout": "pipe"})
    assert pool.output(reader) == b"through\n"


def test_a_job_that_another_submission_has_claimed_does_not_run(pool):
    os.symlink("1:another", pool.folder / "claim")
    end = pool.wait(pool.submit(["touch", "ran"], direct={"claim": pool.folder / "claim"}))
    assert end.state is JobState.FAILED
    assert not (pool.folder / "ran").exists()


def test_a_job_runs_if_the_claim_already_names_it(pool):
    job = pool.submit(["true"], direct={"claim": pool.folder / "claim"}, hold=True)
    os.symlink(f"1:{job.job_id}", pool.folder / "claim")
    pool.control(Action.RELEASE, job)
    assert pool.wait(job).state is JobState.DONE


def test_a_job_gets_the_umask_of_its_own_submission(pool):
    for mask in (0o027, 0o002):
        before = os.umask(mask)
        try:
            job = pool.submit(["sh", "-c", "umask"], direct={"stdout": f"{mask}.txt"})
        finally:
            os.umask(before)
        pool.wait(job)
        assert int(pool.lines(f"{mask}.txt")[0], 8) == mask
        assert (pool.folder / f"{mask}.txt").stat().st_mode & 0o777 == 0o666 & ~mask


def test_a_job_gets_default_signals_and_only_its_streams(pool):
    ignored = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGCHLD])
    try:
        job = pool.submit(["grep", "^Sig[BI]", "/proc/self/status"])
    finally:
        signal.signal(signal.SIGHUP, ignored)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    ordinary = (1 << 31) - 1  # The C library keeps the next two for itself.
    assert [int(mask, 16) & ordinary for mask in pool.output(job).split()[1::2]] == [0, 0]
    assert pool.output(pool.submit(["sh", "-c", "ls /proc/$$/fd"])).split() == [b"0", b"1", b"2"]


def test_usage_is_the_jobs_own(pool):
    work = "import time; kept = b'x' * (80 << 20)\nwhile time.process_time() < 0.2: pass"
    end = pool.wait(pool.submit([sys.executable, "-c", work]))
    assert end.cpu_time >= timedelta(seconds=0.19)
    assert 80 << 10 <= end.max_memory <= 160 << 10
    assert pool.wait(pool.submit(["true"])).max_memory is None


def test_what_a_job_leaves_in_the_background_ends_with_it(pool):
    assert pool.wait(pool.submit("sleep 300 & echo $! >> pids")).state is JobState.DONE
    until(lambda: process_state(pool.pids(1)[0]) is None)


def test_a_caller_whose_locale_is_not_utf8_passes_on_its_own_bytes(pool):
    program = (
        "import sys; from tests.backends.local.support import Caller\n"
        "pool = Caller(sys.argv[1], slots=2)\n"
        "sys.stdout.buffer.write(pool.output(pool.submit(['echo', sys.argv[2]])))"
    )
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    said = subprocess.check_output(
        [sys.executable, "-c", program, pool.folder, b"\xc3\xa9\xe9"], env=os.environ | ascii_only
    )
    assert said == b"\xc3\xa9\xe9\n"


def break_posix_spawn(monkeypatch, error):
    fault = f"import os; os.posix_spawn = lambda *_, **__: exec('raise {error}'); main(*"
    monkeypatch.setattr(backend, "_LAUNCH", backend._LAUNCH.replace("main(*", fault))


def test_jobs_start_on_a_python_whose_posix_spawn_cannot_make_a_session(connect, monkeypatch, tmp_path):
    break_posix_spawn(monkeypatch, "NotImplementedError")
    pool = connect()
    jobs = [pool.submit(["sh", "-c", f"cut -d' ' -f1,6 /proc/$$/stat; exit {n}"]) for n in range(4)]
    assert [pool.wait(job).exit_status for job in jobs] == [0, 1, 2, 3]
    pid, session = pool.output(jobs[0]).split()
    assert pid == session
    (script := tmp_path / "script").write_text("kill -PIPE $$")
    script.chmod(0o700)
    assert pool.wait(pool.submit([str(script)])).signal == "SIGPIPE"


def test_an_unforeseen_failure_to_start_is_the_jobs_and_not_the_supervisors(connect, monkeypatch):
    break_posix_spawn(monkeypatch, "RuntimeError(1234)")
    pool = connect()
    report = pool.wait(pool.submit(["true"]))
    assert (report.reason, report.annotation) == (TerminationReason.START_FAILURE, "cannot run true: 1234")
