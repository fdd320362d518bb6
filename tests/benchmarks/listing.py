"""What a listing costs on top of the scheduler's command. Real answers are replayed with their rows repeated."""

import itertools
import re
import statistics
import time
from unittest import mock
from xml.etree import ElementTree

import drmaa2py as drmaa2
from drmaa2py._site.this_host import ThisHost

from .support import NAMES, TRUE, commands, running, show, timed

# A row, and within it the id or name that each copy gets anew.
ROWS = {
    ("slurm", "jobs"): (r"(?m)^\d+\|.*\n", r"^\d+"),
    ("slurm", "machines"): (r"(?m)^NodeName=.*\n", r"(?<=^NodeName=)\w+"),
    ("sge", "jobs"): (r"(?s)<job_list .*?</job_list>\s*", r"(?<=<JB_job_number>)\d+"),
    ("sge", "machines"): (r"(?s)<host name=.localhost.*?</host>\s*", r"localhost"),
}


def _repeated(text, row, key, count):
    rows = re.findall(row, text)
    if not rows:
        return text
    numbered = zip(range(1, count + 1), itertools.cycle(rows))
    copies = "".join(re.sub(key, str(n), original) for n, original in numbered)
    at = re.search(row, text).start()
    return text[:at] + copies + re.sub(row, "", text[at:])


def _separator(argv):
    """Slurm's backend draws a new one for each command."""
    return match[0] if (match := re.search(r"\|[0-9a-f]{8}\|", " ".join(argv))) else "\0"


def _measure(call, patterns, count, *, xml):
    with commands() as seen:
        call()
    answers = {" ".join(r.argv).replace(_separator(r.argv), ""): r for _, r in seen}
    texts = {key: _repeated(answer.stdout, *patterns, count) for key, answer in answers.items()}
    replaying = []

    def replay(host, argv, **_):
        began, key = time.perf_counter(), " ".join(argv).replace(_separator(argv), "")
        stdout = texts[key].replace(_separator(answers[key].argv), _separator(argv))
        replaying.append(time.perf_counter() - began)
        return answers[key]._replace(stdout=stdout)

    times = {"ours": [], "xml": []}
    with mock.patch.object(ThisHost, "run", replay):
        assert len(call()) == count
        for _ in range(7):
            replaying.clear()
            times["ours"].append(timed(call) - sum(replaying))
            times["xml"].append(timed(lambda: xml and ElementTree.fromstring(max(texts.values(), key=len))))
    return {name: statistics.median(seconds) / count for name, seconds in times.items()}


def rows(_):
    for name in ("slurm", "sge"):
        with running(name), drmaa2.open_monitoring_session(name) as monitor:
            with drmaa2.create_job_session(contact=name) as session:
                session.run_job(TRUE.replace(remote_command="sleep", args=[600])).wait_started()
                session.run_job(TRUE.replace(submit_as_hold=True))
                drmaa2.destroy_session(session)
            for what, count in (("jobs", 10_000), ("machines", 5_000)):
                call = getattr(monitor, f"get_all_{what}")
                call()  # facts about the site are asked for only once
                tenth, times = (
                    _measure(call, ROWS[name, what], n, xml=name == "sge") for n in (count // 10, count)
                )
                yield (
                    f"Listing {count:,} {what}, {NAMES[name]}, per row",
                    f"{show(times['ours'])}; of {count // 10:,}: {show(tenth['ours'])}",
                    f"bare XML parse {show(times['xml'])}" if name == "sge" else "",
                )
