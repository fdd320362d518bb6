import contextlib
import http.client
import json
import os
import re
import subprocess
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from tests.clusters import wait_until

from .conftest import lines, script

TOKEN = "open-sesame"
WAITING = {"remote_command": "sh", "args": ["-c", "echo run >> runs; until [ -e go ]; do sleep 0.1; done"]}
CONFIG = """\
[contacts.one]
url = "local?slots=1"
[contacts.two]
url = "local?slots=2"
"""


class Monitor:
    def __init__(self, program):
        program.hear("Press CTRL+C")
        self.program = program
        self.host, self.port = re.search(r"running on http://(\S+):(\d+)", program.said).groups()

    def ask(self, method, path, body=None, token=TOKEN):
        headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {token}"} if token else {}
        )
        with contextlib.closing(http.client.HTTPConnection(self.host, self.port, timeout=200)) as connection:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().decode()
        return response.status, json.loads(text) if "json" in response.getheader(
            "Content-Type", ""
        ) and text else text

    def get(self, path):
        status, answer = self.ask("GET", path)
        assert status == 200, answer
        return answer

    def submit(self, query="", **fields):
        status, answer = self.ask("POST", f"/jobs{query}", WAITING | fields)
        assert status == 201, answer
        return answer["id"]

    def expected_start(self, job):
        time = wait_until(lambda: self.get(f"/jobs/{job}/allocation")["expected_start_time"], "an estimate")
        return datetime.fromisoformat(time)

    def reach(self, job, state):
        wait_until(
            lambda: self.get(f"/jobs/{job}")["job_state"] == state, f"{job} to be {state}", timeout=200
        )
        return self.get(f"/jobs/{job}")


@pytest.fixture
def serve(start, tmp_path, monkeypatch):
    (tmp_path / "config.toml").write_text(CONFIG)
    monkeypatch.setenv("DRMAA2PY_CONFIG", str(tmp_path / "config.toml"))
    monkeypatch.setenv("MONITOR_TOKEN", TOKEN)
    return lambda *args: Monitor(start("resource_monitor", "--port=0", "--patience=100", *args))


def test_only_the_token_opens_it_and_jobs_never_see_that(serve):
    monitor = serve("one")
    assert monitor.host == "127.0.0.1"
    schema = monitor.ask("GET", "/openapi.json", token=None)[1]
    assert "/openapi.json" in monitor.ask("GET", "/docs", token=None)[1]
    assert schema["components"]["securitySchemes"] == {"HTTPBearer": {"type": "http", "scheme": "bearer"}}
    calls = [(method, path) for path, methods in schema["paths"].items() for method in methods]
    assert len(calls) == 7
    for method, path in calls:
        assert schema["paths"][path][method]["security"] == [{"HTTPBearer": []}]
        for token in None, TOKEN[:-1], "größer":
            assert monitor.ask(method.upper(), path, WAITING, token)[0] == 401

    large, chunked = {"Content-Length": str(300 << 20)}, {"Transfer-Encoding": "chunked"}
    trusted = {"Authorization": f"Bearer {TOKEN}"}
    for headers, status in (large, 401), (large | trusted, 413), (chunked | trusted, 411):
        with contextlib.closing(http.client.HTTPConnection(monitor.host, monitor.port, timeout=60)) as line:
            line.request("POST", "/jobs", None, headers)  # The answer comes with no byte of the body sent.
            assert line.getresponse().status == status

    job = monitor.submit(args=["-c", "env"])
    variables = Path(monitor.reach(job, "DONE")["output_path"]).read_text()
    assert "DRMAA2PY_JOB_ID" in variables and TOKEN not in variables
    assert [each["id"] for each in monitor.get("/jobs")["jobs"]] == [job]


def test_a_misspelt_contact_keeps_it_from_starting(start):
    program = start("resource_monitor", "--port=0", "--patience=100", "local", "slrum")
    program.hear("did you mean 'slurm'")
    assert program.finish() == 2


def test_jobs_go_where_they_start_soonest_and_outlive_the_server(serve, monkeypatch):
    monitor = serve("one", "two")
    first = monitor.submit(time_limit="1h")
    monitor.reach(first, "RUNNING")
    second = monitor.submit(job_name="caf\udce9")
    waiting = monitor.submit("?contact=one")
    assert [job[:4] for job in (first, second, waiting)] == ["one:", "two:", "one:"]

    granted, wanted = (monitor.get(f"/jobs/{job}/allocation") for job in (first, waiting))
    [node] = granted["nodes"]
    assert granted["granted"] and monitor.get(f"/nodes/{node}")["free_slots"] == 0
    assert (wanted["granted"], wanted["contact"], wanted["nodes"]) == (False, "one", {})
    wait = monitor.expected_start(waiting) - datetime.fromisoformat(granted["start_time"])
    assert abs(wait - timedelta(hours=1)) < timedelta(minutes=1)
    assert monitor.ask("DELETE", f"/jobs/{waiting}")[0] == 204

    for request, status, words in [
        (("DELETE", f"/jobs/{monitor.reach(waiting, 'FAILED')['id']}"), 409, "which is FAILED"),
        (("GET", "/jobs/1"), 404, "starts with one: or two:"),
        (("GET", f"/jobs/two:{waiting[4:]}/allocation"), 404, "has no job"),
        (("GET", "/nodes/two:absent"), 404, "has no node 'absent'"),
        (("POST", "/jobs", {"min_slot": 1}), 422, "did you mean 'min_slots'"),
        (("POST", "/jobs", WAITING | {"min_slots": 3}), 422, "3 slots are more than the 2"),
        (("POST", "/jobs?contact=one", WAITING | {"features": ["big"]}), 422, "features"),
        (("POST", "/jobs", [float("nan")]), 422, "body: "),
        (("POST", "/jobs", ["\ud800"]), 422, "body: "),
        (("POST", "/jobs", WAITING | {"min_slots": float("nan")}), 422, "min_slots"),
        (("POST", "/jobs", {"remote_command": "\ud800"}), 422, "remote_command"),
        (("POST", "/jobs?contact=local", WAITING), 422, "choose from one, two"),
    ]:
        answer = monitor.ask(*request)
        assert answer[0] == status and words in str(answer[1]["detail"]), (request, answer)

    monitor.program.kill()
    Path("go").touch()
    monkeypatch.delenv("MONITOR_TOKEN")
    monitor = serve("two", "one")
    assert monitor.ask("GET", "/jobs")[0] == 401
    token = re.search(r"The token is (\S+)", monitor.program.said)[1]

    def reasons():
        return {
            job["id"]: job["termination_reason"]
            for job in monitor.ask("GET", "/jobs", token=token)[1]["jobs"]
        }

    wait_until(lambda: all(reasons().values()), "the jobs to end")
    assert reasons() == {first: "EXITED", second: "EXITED", waiting: "CANCELLED"}
    assert lines("runs") == ["run", "run"]


def test_slurm_is_served_once_it_answers_and_spoils_nothing_until_then(serve, cluster, tmp_path, monkeypatch):
    cluster("slurm")
    (tmp_path / "bin").mkdir()
    outage = (
        'while [ -e hung ] && [ ! -e go ]; do sleep 0.1; done\n[ -e up ] || { echo "slurm_load_ctl_conf error: '
        'Unable to contact slurm controller (connect failure)" >&2; exit 1; }\n'
        f'PATH="{os.environ["PATH"]}" exec "${{0##*/}}" "$@"'
    )
    for command in "scontrol", "sinfo", "squeue", "sbatch":
        script(tmp_path / "bin" / command, outage)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
        monitor, hasty = serve("slurm", "one"), serve("slurm", "one", "--patience=1")

    assert monitor.submit().startswith("one:")
    for what in "jobs", "nodes":
        answer = monitor.get(f"/{what}")
        assert [each["contact"] for each in answer[what]] == ["one"]
        assert "Unable to contact slurm controller" in answer["problems"]["slurm"]
    assert monitor.ask("POST", "/jobs?contact=slurm", WAITING)[0] == 503
    assert monitor.ask("POST", "/jobs", WAITING | {"min_slots": 2})[0] == 503

    Path("hung").touch()
    answer = wait_until(lambda: (listing := hasty.get("/nodes"))["nodes"] and listing, "the local machine")
    assert answer["problems"] == {"slurm": "no answer within 1 s"}

    Path("up").touch()
    Path("hung").unlink()
    assert {"slurm:n1", "slurm:n2", "slurm:n3"} < {node["id"] for node in monitor.get("/nodes")["nodes"]}
    tomorrow = datetime.now(timezone.utc).replace(microsecond=0) + timedelta(days=1)
    later = monitor.submit("?contact=slurm", start_time=tomorrow.isoformat())
    try:
        assert monitor.expected_start(later) == tomorrow
    finally:
        assert monitor.ask("DELETE", f"/jobs/{later}")[0] == 204
    assert monitor.reach(later, "FAILED")["termination_reason"] == "CANCELLED"

    job = monitor.submit(features=["big"], min_slots=2)  # Only Slurm has such a machine.
    monitor.reach(job, "RUNNING")
    listed = subprocess.check_output(
        ["squeue", "-h", "-o", "%N %C", "-j", job.removeprefix("slurm:")], text=True
    )
    assert listed == "n2 2\n" and monitor.get(f"/jobs/{job}/allocation")["nodes"] == {"slurm:n2": 2}
