"""What reaches a terminal, with the cli extra and without."""

import os
import re
import unicodedata
from datetime import timedelta
from pathlib import Path

import pytest
import yaml

import drmaa2py as drmaa2
from drmaa2py import JobTemplate
from drmaa2py._cli import formatting

from .support import (
    TIMEOUT,
    UNTIL_GO,
    drmaa2py,
    error_line,
    final_output,
    listed,
    on_terminal,
    without_escapes,
)

HOSTILE = "a\x1b[2J\x07\r\n\x9b\u202eb"


def shell(script, **fields):
    return JobTemplate(remote_command="sh", args=["-c", script], **fields)


def cells(text):
    return sum(1 + (unicodedata.east_asian_width(each) == "W") for each in text)


def test_control_characters_never_get_through(session):
    job = session.run_job(shell("", job_name=HOSTILE, submit_as_hold=True))
    for words in (["jobs", "--session", "program"], ["info", job.job_id]):
        text = drmaa2py(*words).stdout
        assert r"a\x1b[2J\x07\r\n\x9b\u202eb" in text and text.replace("\n", "").isprintable()
    for format in ("json", "yaml"):
        text = drmaa2py("info", job.job_id, "--format", format).stdout
        assert text.isascii() and text.replace("\n", "").isprintable()
        assert yaml.safe_load(text)[0]["job_name"] == HOSTILE


def test_columns_line_up_in_colour_and_fit_the_window(session, monkeypatch):
    for name in ("short", "世界" * 40, "long " * 40):
        session.run_job(shell("", job_name=name, submit_as_hold=True))
    screen = final_output(on_terminal("jobs", "--session", "program"))
    title, *rows = without_escapes(screen).splitlines()
    assert "\x1b[35mQUEUED_HELD" in screen and max(map(cells, rows)) <= 80
    assert [cells(row.partition("QUEUED_HELD")[0]) for row in rows] == [title.index("STATE")] * 3
    assert "long " * 39 in drmaa2py("jobs", "--session", "program").stdout
    monkeypatch.setenv("NO_COLOR", "1")
    assert final_output(on_terminal("jobs", "--session", "program")) == without_escapes(screen)


@pytest.mark.parametrize("verb", ["queues", "machines"])
def test_usage_bars(session, verb):
    session.run_job(shell(UNTIL_GO)).wait_started(TIMEOUT)
    assert "█████░░░░░" in final_output(on_terminal(verb))


@pytest.mark.parametrize("extra", [True, False])
def test_wait_counts_the_tasks_as_they_go(session, request, extra):
    if not extra:
        request.getfixturevalue("plain_install")
    script = f"case $DRMAA2PY_INDEX in 1) exit 0;; 2) exit 3;; esac; {UNTIL_GO}"
    child = on_terminal("wait", session.run_bulk_jobs(shell(script), 1, 7).job_array_id)
    child.expect("1 done[^\r]+1 failed[^\r]+2 running[^\r]+3 queued")
    Path("go").touch()
    screen = final_output(child, 1)
    assert re.search(r"6 done,? +1 failed,? +0 running,? +0 queued", without_escapes(screen))
    assert ("━" in screen, "\x1b" in screen) == (extra, extra)
    assert max(map(len, re.split("[\r\n]", without_escapes(screen)))) <= 80


def test_a_plain_install_lists_without_colour_and_says_what_yaml_needs(plain_install):
    title, row = final_output(on_terminal("queues")).splitlines()
    assert (title.split()[:4], row.split()[:4]) == (
        ["QUEUE", "STATE", "SLOTS", "FREE"],
        ["local*", "up", "2", "2"],
    )
    assert "cli extra" in error_line("queues", "--format", "yaml")


def test_pipes_do_not_load_the_extras(monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    loaded = set(re.findall(r"\| +(\w+)", drmaa2py("machines").stderr))
    assert "drmaa2py" in loaded and not loaded & {"rich", "yaml", "pexpect"}


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    assert drmaa2py("machines", stdout=writer, status=141).stderr == ""
    os.close(writer)


def test_reservations_are_listed():
    with drmaa2.create_reservation_session() as bookings:
        wanted = drmaa2.ReservationTemplate(start_time="2100-01-02T03:04", duration="90m", min_slots=2)
        booked = bookings.request_reservation(wanted)
        row = drmaa2py("reservations").stdout.splitlines()[1].split()
        assert row[:5] == [booked.reservation_id, "2100-01-02", "03:04", "1h30m", "2"]
        booked.terminate()
    assert listed("reservations") == []


def test_sizes_and_times():
    sizes = {0: "0K", 1023: "1023K", 1536: "1.5M", 8 << 20: "8G", 500 << 20: "500G", 3 << 30: "3T"}
    assert {kib: formatting.size(kib) for kib in sizes} == sizes
    spans = {0: "0s", 59.9: "59s", 60: "1m", 61: "1m1s", 3661: "1h1m", 86400: "1d", 180000: "2d2h"}
    assert {seconds: formatting.duration(timedelta(seconds=seconds)) for seconds in spans} == spans
