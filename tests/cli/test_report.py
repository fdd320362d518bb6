"""`report`, `resubmit`, and finding jobs again on the morning after."""

import csv
import io
import os
import re
import shlex
import subprocess
import sys
from datetime import datetime, timedelta
from html.parser import HTMLParser
from pathlib import Path

import pytest

import drmaa2py as drmaa2
from drmaa2py import JobTemplate, Retry, tools
from drmaa2py._cli import parser, periods
from drmaa2py._cli.exits import UsageError

from ..clusters.base import wait_until
from .support import TIMEOUT, drmaa2py, error_line, final_output, listed, on_terminal, without_escapes

HOSTILE = '=cmd|"</svg><script>alert(1)</script>\x1b[2J'
SAMPLE = """
echo "$1" >>ran; echo "reading $1" >&2
case $1 in
S2|S10) [ -e mended ] || { echo "bad line $$ in $1" >&2; echo >&2; exit 3; };;
S3) [ -e mended ] || sleep 100;;
esac
"""


def shell(script, *args, **fields):
    return JobTemplate(remote_command="sh", args=["-c", script, "sh", *args], **fields)


def samples(session, numbers, **fields):
    names = [f"S{number}" for number in numbers]
    templates = [shell(SAMPLE, name, job_name=f"align-{name}", **fields) for name in names]
    return session.run_jobs(templates, keys=[f"align/{name}" for name in names])


def commands_in(text):
    return [shlex.split(line)[1:] for line in text.splitlines() if line.startswith("  drmaa2py ")]


def row_of(name, text):
    return next(re.split(r"\s{2,}", line) for line in text.splitlines() if f"  {name}  " in line)


def scheduler_commands(*words):
    done = drmaa2py(*words, "--verbose")
    return done.stdout, re.findall(r"^drmaa2py: (s[a-z]+) .* -> \d+$", done.stderr, re.MULTILINE)


def test_a_night_is_summed_up_and_the_commands_shown_mend_it(session):
    jobs = samples(session, range(1, 12), time_limit="2s")
    merge = session.run_job(shell("echo merge >>ran", job_name="merge", after_success=jobs))
    with drmaa2.create_job_session() as other:
        other.wait_all_terminated(other.run_bulk_jobs(shell("", job_name="sweep"), 1, 3), TIMEOUT)
    session.wait_all_terminated([*jobs, merge], TIMEOUT)

    text = drmaa2py("report").stdout
    assert re.match(r"Since \S+ 00:00, 15 jobs in 2 sessions: 11 done, 4 failed\n", text)
    assert row_of("align-S*", text)[3:5] == ["8", "3"] and row_of("sweep", text)[3:5] == ["3", "-"]
    two, three, ten = (f"{jobs[n - 1].job_id} (align/S{n})" for n in (2, 3, 10))
    assert f"2 exited with an error\n  {two}, {ten}: exit status 3: bad line " in text
    assert f"1 ran out of time\n  {three}: at 2s" in text and "1 ruled out by a prerequisite" in text
    assert "align-S* in program: --time 1m\n" in text

    Path("mended").touch()
    before = Path("ran").read_text()
    new = [each for words in commands_in(text) for each in drmaa2py(*words).stdout.split()]
    drmaa2py("wait", "--all", "--session", "program")
    assert len(new) == 4
    assert sorted(Path("ran").read_text().removeprefix(before).split()) == ["S10", "S2", "S3", "merge"]
    assert listed("info", "align/S3")[0]["granted_time"] == 4
    text = drmaa2py("report", "--session", "program").stdout
    assert text.startswith("In all, 12 jobs in 1 session: 12 done\n") and not commands_in(text)
    assert "no failed jobs" in drmaa2py("resubmit", "--since", "1h").stderr


def test_many_failures_fit_one_screen_and_are_taken_by_reason(session):
    script = "[ $DRMAA2PY_INDEX -gt 2 ] || kill -KILL $$; echo $DRMAA2PY_INDEX | tr 0-9 a-j >&2; exit 1"
    array = session.run_bulk_jobs(shell(script, job_name="a long name " * 9), 1, 14)
    cancelled = session.run_job(shell("", submit_as_hold=True))
    cancelled.terminate()
    session.wait_all_terminated([*array.jobs, cancelled], TIMEOUT)
    screen = without_escapes(final_output(on_terminal("report"))).splitlines()
    assert len(screen) <= 24 and max(len(line) for line in screen if "drmaa2py" not in line) <= 80
    assert "  and 9 more jobs, which --all shows" in screen
    text = drmaa2py("report", "--all").stdout
    assert text.count("exit status 1") == 12
    exited = next(words for words in commands_in(text) if "--reason" in words)
    assert len(drmaa2py(*exited, "--dry-run").stdout.splitlines()) == 12
    assert len(drmaa2py("resubmit", array.job_array_id, "--reason", "signal").stdout.split()) == 2
    assert [job.last_info.array_index for job in session.get_jobs()[15:]] == [1, 2]
    assert "cancelled" not in drmaa2py("resubmit", "--session", "program", "--dry-run").stdout
    assert "has been replaced" in error_line("resubmit", array.jobs[0].job_id)
    assert len(drmaa2py("resubmit", cancelled.job_id).stdout.split()) == 1


def test_since_leaves_out_what_ended_earlier_but_never_an_unfinished_job(session):
    held, old = session.run_job(shell("", submit_as_hold=True)), session.run_job(shell("exit 1"))
    since = (old.wait_terminated(TIMEOUT).finish_time + timedelta(milliseconds=1)).isoformat()
    (new := session.run_job(shell("exit 1"))).wait_terminated(TIMEOUT)
    assert [each["job_id"] for each in listed("report", "--since", since)] == [held.job_id, new.job_id]
    drmaa2py("resubmit", "--since", since)
    session.get_jobs()
    assert (old.is_replaced, new.is_replaced) == (False, True)


def test_a_retried_job_counts_once_and_its_attempts_are_drawn(session):
    job = session.run_job(shell("[ $DRMAA2PY_ATTEMPT = 3 ] || exit 75", retry=Retry(attempts=3)))
    assert job.wait_terminated(TIMEOUT).attempt == 3
    assert "1 job in 1 session: 1 done\n" in drmaa2py("report").stdout
    drmaa2py("report", "--html", "page.html")
    assert Page(Path("page.html").read_text()).attributes.count(("path", "class", "earlier")) == 2


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += [(tag, *pair) for pair in attributes]

    def handle_data(self, text):
        self.texts.append(text)


def test_names_keys_and_log_lines_stay_text():
    with drmaa2.create_job_session("-it's $(here)") as session:
        job = session.run_job(shell('printf %s "$1" >&2; exit 1', f"@{HOSTILE}", job_name=HOSTILE), key="+1")
        job.wait_terminated(TIMEOUT)
    shown = HOSTILE.replace("\x1b", r"\x1b")
    text = drmaa2py("report").stdout
    assert text.count(shown) == 2 and text.replace("\n", "").isprintable()

    drmaa2py("report", "--html", "page.html")
    page = Page(Path("page.html").read_text())
    assert shown in page.texts and f"exit status 1: @{shown}" in page.texts
    assert "svg" in page.tags and not page.tags & {"script", "link", "img"}
    assert not {name for _, name, _ in page.attributes} & {"src", "href"}

    [record] = csv.DictReader(io.StringIO(drmaa2py("report", "--format", "csv").stdout))
    cells = [record[name] for name in ("job_name", "key", "last_error_line", "exit_status")]
    assert cells == [f"'{shown}", "'+1", f"'@{shown}", "1"]
    assert f"'{shown}" in next(
        csv.reader(drmaa2py("jobs", "--ended", "--format", "csv").stdout.splitlines()[1:])
    )

    [command] = [line for line in text.splitlines() if line.startswith("  drmaa2py ")]
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {command}"], text=True).splitlines()
    assert len(drmaa2py(*words[1:]).stdout.split()) == 1


def test_a_page_of_many_jobs_stays_small_and_one_of_none_is_whole(session):
    drmaa2py("report", "--html", "none.html")
    assert "0 jobs" in Path("none.html").read_text()
    session.run_bulk_jobs(shell("", submit_as_hold=True), 1, 3000)
    drmaa2py("report", "--html", "many.html")
    assert "sh (3,000)" in Page(text := Path("many.html").read_text()).texts and len(text) < 300_000


def test_jobs_are_found_by_key_and_by_name(session):
    jobs = samples(session, [1, 2, 4, 5, 6, 7, 8, 9, 10, 11])
    session.wait_all_terminated(jobs, TIMEOUT)
    assert drmaa2py("logs", "align/S4", "align-S5").stderr.count("reading S") == 2
    assert "(align/S2) failed" in error_line("wait", "align/S1", "align/S2")
    assert re.search(r"^Key +align/S4$", drmaa2py("info", "align-S4").stdout, re.MULTILINE)
    _, *rows = map(str.split, drmaa2py("jobs", "--ended").stdout.splitlines())
    assert [(row[0], row[2]) for row in rows] == [(job.job_id, job.key) for job in jobs]  # .10 comes after .9

    with drmaa2.create_job_session("second") as second:
        held = second.run_job(shell("", submit_as_hold=True), key="align/S1")
        numbered = second.run_job(shell("", submit_as_hold=True), key=held.job_id)
        assert "program, second have the key 'align/S1'" in error_line("cancel", "align/S1")
        assert [each["job_id"] for each in listed("info", held.job_id, f"key:{held.job_id}")] == [
            held.job_id,
            numbered.job_id,
        ]
        drmaa2py("cancel", "align/S1", "--session", "second")
        assert held.wait_terminated(TIMEOUT).termination_reason.name == "CANCELLED"
        second.terminate_all()


def test_the_last_lines_of_a_stream(session):
    earlier = session.run_job(shell("echo an earlier job", output_path="log"))
    script = "seq 30000; printf 'a\\nb' >&2"
    job = session.run_job(shell(script, output_path="log", after_any=[earlier], setup=["true"]))
    job.wait_terminated(TIMEOUT)
    lines = [f"{number}\n".encode() for number in range(1, 30001)]
    for count in (0, 1, 682, 683, 29_999, 30_000, 30_001):  # the first read ends within the 683rd
        assert b"".join(tools.tail_bytes(job, "output", count)) == b"".join(lines[max(30_000 - count, 0) :])
    for follow in ((), ("-f",)):
        done = drmaa2py("logs", job.job_id, "--tail", 1, *follow)
        assert (done.stdout, done.stderr) == ("30000\n", "b")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("resubmit", "give at least one id, --session or --since"),
        ("resubmit 1 --reason memroy", "did you mean 'memory'"),
        ("resubmit 1 --memory 2", "--memory: add a unit, as in 2G or 2x"),
        ("resubmit 1 --memory 0.5x", "from 1x to 100x"),
        ("resubmit 1 --time 1:30", "--time: '1:30' is ambiguous"),
        ("resubmit 1 --time 1h --time 2h", "--time: it is given twice"),
        ("report --since 3", "--since: cannot read '3'"),
        ("report --since 25:00", "--since: cannot read '25:00'"),
        ("report --since 2020-13-01", "--since: cannot read"),
        ("report --since 2999-01-01", "in the future"),
        ("report --html page --format json", "not both"),
        ("clean --older-than 14", "add a unit, as in 14d"),
        ("logs 1 --tail -1", "--tail: expected a number"),
        ("jobs --user a --user b", "--user: it is given twice"),
    ],
)
def test_a_bad_command_line_is_explained(line, words):
    with pytest.raises(UsageError, match=words):
        arguments = parser.parse(line.split())
        arguments.verb(arguments)


def test_the_ways_to_say_since():
    thursday = datetime(2030, 1, 31, 8, 30)
    meant = {
        "today": "2030-01-31 00:00",
        "Yesterday": "2030-01-30 00:00",
        "friday": "2030-01-25 00:00",
        "thursday": "2030-01-24 00:00",
        "8:00": "2030-01-31 08:00",
        "18:00": "2030-01-30 18:00",
        "12h": "2030-01-30 20:30",
        "2029-12-24": "2029-12-24 00:00",
        "2029-12-24 18:05": "2029-12-24 18:05",
    }
    found = {text: periods._instant(text, thursday).astimezone() for text in meant}
    assert {text: instant.strftime("%Y-%m-%d %H:%M") for text, instant in found.items()} == meant
    assert all(periods._instant(periods.as_option(each), thursday) == each for each in found.values())


def test_a_session_is_known_after_slurm_has_forgotten_it(cluster, monkeypatch):
    monkeypatch.setenv("DRMAA2PY_CONTACT", cluster("slurm-bare").contact)
    with drmaa2.create_job_session("pipeline") as session:
        ids = [job.job_id for job in samples(session, [1, 2, 4])]
        held = [shell("", job_name=name, submit_as_hold=True) for name in ("first one", "second one")]
        waiting = {job.job_id: job.job_template.job_name for job in session.run_jobs(held)}
    array = ids[0].partition("_")[0]
    try:
        assert waiting.items() <= {each["job_id"]: each["job_name"] for each in listed("jobs")}.items()
        listing = ["squeue", "--noheader", "--states=all", "--format=%F"]
        wait_until(lambda: array not in subprocess.check_output(listing, text=True).split(), "the purge")
        failed = [each for each in listed("jobs", "--ended", "--state", "failed") if each["session_name"]]
        assert [(each["job_id"], each["key"]) for each in failed] == [(ids[1], "align/S2")]
        names = {each["job_name"]: each["job_state"] for each in listed("info", array)}
        assert names == {"align-S1": "DONE", "align-S2": "FAILED", "align-S4": "DONE"}
        assert "bad line" in drmaa2py("logs", array).stderr
    finally:
        drmaa2py("cancel", *waiting)


def test_a_memory_kill_on_slurm_takes_two_queries_to_report_and_one_command_to_mend(cluster, monkeypatch):
    monkeypatch.setenv("DRMAA2PY_CONTACT", cluster("slurm-strict").contact)
    hog = ["-c", "import time; held = b'x' * (120 << 20); time.sleep(6)"]
    with drmaa2.create_job_session("seen") as seen:
        seen.run_job(shell("", job_name="quick")).wait_terminated(TIMEOUT)
    with drmaa2.create_job_session("unseen") as unseen:
        job = unseen.run_job(JobTemplate(remote_command=sys.executable, args=hog, min_phys_memory="100M"))
    accounted = ["sacct", "--allocations", "--jobs", job.job_id]
    wait_until(lambda: re.search(b"FAILED|OUT_OF|CANCEL", subprocess.check_output(accounted)), "the kill")

    text, commands = scheduler_commands("report")
    assert commands == ["scontrol", "squeue", "sacct"]  # the first reads the cluster's name and settings
    assert "1 ran out of memory" in text and re.search(r"1\d\dM of 100M", text)
    assert "--memory 256M" in text.partition("Next time")[2]
    [new] = drmaa2py(*commands_in(text)[0]).stdout.split()
    drmaa2py("wait", new)
    assert listed("info", new)[0]["granted_memory"] == 200 << 10


@pytest.mark.slow
def test_a_retry_that_waits_is_shown_and_only_a_wait_submits_it(cluster, monkeypatch):
    monkeypatch.setenv("DRMAA2PY_CONTACT", cluster("sge").contact)
    script = "echo $DRMAA2PY_ATTEMPT >>ran; [ $DRMAA2PY_ATTEMPT = 2 ] || sleep 100"
    with drmaa2.create_job_session("night") as session:
        job = session.run_job(shell(script, time_limit="3s", retry=Retry(attempts=2, time_factor=20)))
    wait_until(lambda: "waits to be retried" in drmaa2py("report").stdout, "the first attempt's end")
    assert [each["job_state"] for each in listed("jobs") if each["session_name"]] == ["REQUEUED"]
    for words in (["info", job.job_id], ["logs", job.job_id], ["sessions"], ["clean", "--older-than", "0s"]):
        assert "qsub" not in drmaa2py(*words, "--verbose").stderr
    done = drmaa2py("report", "--verbose")
    assert "1 waiting to run again" in done.stdout and "qsub" not in done.stderr
    assert Path("ran").read_text() == "1\n"
    drmaa2py(*commands_in(done.stdout)[0])
    assert Path("ran").read_text() == "1\n2\n"


@pytest.mark.slow
def test_an_outage_hides_no_ended_job(slurm, monkeypatch):
    with drmaa2.create_job_session("night", slurm.contact) as session:
        session.run_job(shell("exit 1")).wait_terminated(TIMEOUT)
        held = session.run_job(shell("", submit_as_hold=True))
        Path("site.toml").write_text('[contacts.slurm]\ncommands.squeue = ["false"]')
        done = drmaa2py("report", env=os.environ | {"DRMAA2PY_CONFIG": "site.toml"})
        held.terminate()
    assert "1 failed, 1 unknown" in done.stdout and "cannot learn the states" in done.stderr


def test_over_ssh(ssh_slurm, monkeypatch):
    monkeypatch.setenv("DRMAA2PY_CONTACT", ssh_slurm)
    with drmaa2.create_job_session("far") as session:
        info = session.run_job(shell("seq 5000 >&2; exit 1"), key="k").wait_terminated(TIMEOUT)
    assert f"{info.job_id} (k): exit status 1: 5000\n" in drmaa2py("report").stdout
    assert drmaa2py("logs", "k", "--tail", 2).stderr == "4999\n5000\n"
    assert [(each["jobs"], each["size"]) for each in listed("sessions")] == [(1, None)]
    [cleaned] = listed("clean", "--older-than", "0s")
    assert cleaned["jobs"] == 1 and cleaned["files"] >= 5
