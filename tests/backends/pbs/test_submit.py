"""Building and running qsub."""

import itertools
import re
import signal
import subprocess
from datetime import datetime, timedelta, timezone

import pytest

from drmaa2py.backend import (
    DeniedByDrmsException,
    Handle,
    InvalidArgumentException,
    OutcomeUnknown,
    Target,
    UnsupportedOperationException,
)

from ..transcripts import load, pick
from .support import HISTORY_ON, MACHINE, QUEUES, SCRIPT, SITES, TAG, altered, backend, request, says

TOKYO = timezone(timedelta(hours=9))


def options(template=None, *, site=None, machines=MACHINE, **fields):
    argv = backend(machines, QUEUES, **site or {}).command(request(template, **fields))
    assert (argv[:2], argv[-3:]) == (["qsub", "-f"], ["/bin/sh", "-c", SCRIPT])
    return f" {' '.join(argv[2 : argv.index('--')])} "


def hosts(**free):
    """Copies of the recorded machine, each with so many of its 32 slots free."""
    texts = (
        MACHINE.stdout.replace("pbshost", name).replace(
            "assigned.ncpus = 3", f"assigned.ncpus = {32 - slots}"
        )
        for name, slots in free.items()
    )
    return MACHINE._replace(stdout="".join(texts))


def test_a_plain_job_costs_one_command():
    made = backend(says("qsub", "7.pbshost\n"))
    assert made.submit(request()) == Handle("7.pbshost")
    expected = f"qsub -f -N align -l software={TAG} -j oe -o /dev/null -m n -l select=1:ncpus=1 --"
    assert [argv[: argv.index("--") + 1] for argv in made.host.calls] == [expected.split()]


@pytest.mark.parametrize("name", ["HUP", "INT", "QUIT"])
def test_a_signal_that_pbs_mom_leaves_ignored_is_fatal_again(name):
    argv = backend().command(request(script=f"#!/bin/sh\nulimit -c 0; kill -s {name} $$"))
    ignoring = ["/bin/sh", "-c", f"trap '' {name}; exec \"$@\"", "sh"]
    done = subprocess.run([*ignoring, *argv[argv.index("--") + 1 :]])
    assert done.returncode == -signal.Signals[f"SIG{name}"]


@pytest.mark.parametrize(
    ("native", "expected"),
    [
        ("mem=1gb,max_walltime=60", "-l select=1:ncpus=1:mem=2097152kb"),
        (
            "select=2:mem=1gb:ncpus=4+1:mem=3gb+1",
            "-l select=2:ncpus=4:mem=2097152kb+1:mem=3145728kb+1:mem=2097152kb",
        ),
        ("nodes=2:ppn=4,mem=2gb", "-l nodes=2:ppn=4 -l mem=4194304kb"),
    ],
)
def test_what_a_retry_has_raised_wins_over_native_options(native, expected):
    raised = {"raised": frozenset({"memory", "time"}), "time_limit": 600}
    chosen = options({"min_phys_memory": "2G"}, native_options=["-l", native], **raised)
    assert chosen.startswith(" -l walltime=00:10:00 ")
    assert chosen.endswith(f" -m n {expected} ")


def test_disk_is_the_resource_that_the_site_names():
    assert "disk" not in backend().describe().fields
    chosen = options({"disk": "2G", "nodes": 1}, site={"disk_resource": "scratch_local"})
    assert " -l select=1:ncpus=1:scratch_local=2097152kb " in chosen


@pytest.mark.parametrize(
    ("template", "fields", "expected"),
    [
        (
            {"min_slots": 8, "min_phys_memory": "2G", "gpus": 2},
            {},
            "-l select=1:ncpus=8:mem=2097152kb:ngpus=2",
        ),
        (
            {"min_slots": 8, "nodes": 2, "exclusive": True},
            {},
            "-l select=2:ncpus=4 -l place=scatter:exclhost",
        ),
        ({"features": ["ssd"]}, {}, "-l select=1:ncpus=1:ssd=True"),
        ({"candidate_machines": ["a", "c", "x"]}, {}, "-l select=1:ncpus=1:host=c"),
        (
            {"candidate_machines": ["a", "b", "c"], "nodes": 2, "min_slots": 2},
            {},
            "-l select=1:ncpus=1:host=b+1:ncpus=1:host=c -l place=scatter",
        ),
        ({"queue_name": "short"}, {}, "-q short"),
        ({"queue_name": "short", "reservation_id": "R12.pbshost"}, {}, "/dev/null -q R12 -m"),
        ({"start_time": datetime(2030, 1, 1, 12, 0, 0, 1, TOKYO)}, {}, "-a 203001010300.01"),
        ({"priority": -5}, {}, "-p -5"),
        ({"accounting_id": "lab7"}, {}, "-A lab7"),
        ({"rerunnable": True}, {}, "-r y"),
        ({"email": ["a@x.org", "b"], "email_on_terminated": True}, {}, "-m ae"),
        ({"email": ["a@x.org", "b"]}, {}, "-M a@x.org,b"),
        ({}, {"messages": "/jobs/a:b c.log"}, "-j oe -o localhost:/jobs/a:b c.log"),
        ({}, {"messages": "/jobs/\u00e9.log"}, "-o /dev/null"),
        ({}, {"messages": "/jobs/1.log", "indices": range(1, 3)}, "-o /dev/null"),
        ({"email_on_started": True}, {}, "-m n"),
        (
            {"min_slots": 16, "nodes": 2, "tasks_per_node": 2},
            {},
            "-l select=2:ncpus=8:mpiprocs=2:ompthreads=4",
        ),
        ({}, {"hold": True}, "-h"),
        ({}, {"time_limit": 100 * 3600 + 61}, "-l walltime=100:02:00"),
        ({}, {"indices": range(2, 10, 3), "max_parallel": 2}, "-r y -J 2-8:3%2"),
        (
            {},
            {
                "after_any": [
                    Target(Handle("1.s")),
                    Target(Handle("2[].s"), (4,)),
                    Target(Handle("2[].s"), (5,)),
                ]
            },
            "-W depend=afterany:1.s:2[].s",
        ),
    ],
)
def test_fields(template, fields, expected):
    assert f" {expected} " in options(template, machines=hosts(a=1, b=9, c=5), **fields)


def test_site_options():
    site = {"gpu_type_resource": "gpu_model", "tag": "name"}
    spelled = options({"gpus": 1, "gpu_type": "a100"}, site=site, native_options=["-l", "software=matlab"])
    assert spelled.startswith(f" -N {TAG} -j")
    assert ":ngpus=1:gpu_model=a100 " in spelled
    assert ":ncpus=99:cards=9 " in options(
        {"min_slots": 99, "gpus": 9}, site={"elastic": "true", "gpu_resource": "cards"}
    )


@pytest.mark.parametrize(
    "template",
    [
        {"min_slots": 33},
        {"min_phys_memory": "1T"},
        {"gpus": 3},
        {"gpu_type": "h100", "gpus": 1},
        {"nodes": 2, "min_slots": 2},
        {"features": ["tape"]},
        {"candidate_machines": ["pbshos"]},
        {"priority": 1024},
        {"queue_name": "workq@elsewhere"},
        {"reservation_id": "workq"},
        {"email": ["a,b"]},
    ],
    ids=str,
)
def test_what_can_never_run_is_refused_by_name(template):
    with pytest.raises(InvalidArgumentException, match=f"^{next(iter(template))}: "):
        options(template, site={"gpu_type_resource": "gpu_model"})


def test_a_feature_cannot_add_resources():
    with pytest.raises(InvalidArgumentException, match="features"):
        options({"features": ["ssd=True:ncpus=9"]}, site={"elastic": "true"})


def test_machines_are_listed_again_only_before_a_refusal():
    made = backend(MACHINE, altered(MACHINE, "ncpus = 32", "ncpus = 64"))
    for slots, listings in ((2, 1), (32, 1), (64, 2)):
        made.command(request({"min_slots": slots}))
        assert len(made.host.calls) == listings


def test_native_options_replace_their_family_and_keep_the_tag():
    native = ["-lnodes=9:ppn=99,walltime=5", "-N", "mine", "-W", "group_list=a,b,umask=22", "-v", "A=1,B=2"]
    assert options({"min_slots": 99}, time_limit=60, native_options=native) == (
        f" -l software={TAG} -j oe -o /dev/null -m n "
        "-l nodes=9:ppn=99 -l walltime=5 -N mine -W group_list=a,b -W umask=22 -v A=1,B=2 "
    )


@pytest.mark.parametrize(
    "native",
    [
        *("-I", "-fV", "-z", "-h", "-J 1-2", "-o out", "-joe", "-r y", "-u root", "-W umask=22,block=true"),
        *("-Wdepend=afterok:1", "-l mem=1gb,Software=x", "-- /bin/true", "script.sh", "-q", "-t 1-3", "-"),
    ],
)
def test_native_options_that_break_a_promise_are_refused(native):
    with pytest.raises(InvalidArgumentException, match="native_options"):
        options(native_options=native.split())


@pytest.mark.parametrize(
    ("printed", "job_id"),
    [
        ("7[].pbshost\n", "7[].pbshost"),
        ("Quota: 12.5GB of 20.0\nPBS 23.06.06\n7.pbshost\n42\n", "7.pbshost"),
        ("Submitted job 7.pbshost.example.org.\n", "7.pbshost.example.org"),
        ("7.pbshost@pbshost\n", "7.pbshost"),
    ],
)
def test_the_id_among_a_wrappers_words(printed, job_id):
    assert backend(says("qsub", printed)).submit(request()) == Handle(job_id)


def test_a_wrappers_other_words_are_the_notice():
    handle = backend(says("qsub", "7.pbshost\n", "Your limit was cut to 1 minute\n")).submit(request())
    assert handle.notice == "Your limit was cut to 1 minute"


def test_a_hooks_refusal_is_one_whatever_jobs_it_names():
    with pytest.raises(DeniedByDrmsException, match="Wait for 7"):
        backend(says("qsub", stderr="qsub: Wait for 7.pbshost", status=32)).submit(request())


def test_the_plain_answer_names_the_job_that_submit_returns():
    recorded = load(__file__, "history-on")
    server = next(record for record in recorded if record.argv[:2] == ["qstat", "-B"])
    name = server.stdout.split()[1]
    plain = backend(described=server).describe().plain_answer
    real = [record.stdout for record in recorded if record.argv[0] == "qsub" and name in record.stdout]
    accepted = [*real, f"7.{name}.example.org\n"]
    assert any("[]" in printed for printed in accepted)
    for printed in accepted:
        assert (
            re.fullmatch(f"{plain}\n", printed)[1]
            == backend(says("qsub", printed), described=server).submit(request()).job_id
        )
    for printed in ("7\n", "7.other\n", f"7.{name}2\n", f"7.{name}\n8.{name}\n", f"7[1].{name}\n"):
        assert not re.fullmatch(f"{plain}\n", printed)


@pytest.mark.parametrize("printed", ["Thanks", "8\n", "", "Your last job was 7.pbshost\n8.pbshost\n"])
def test_without_one_id_the_outcome_is_open(printed):
    with pytest.raises(OutcomeUnknown):
        backend(says("qsub", printed)).submit(request())


def refusing_once(truth):
    return backend(pick(SITES, truth)._replace(argv=["qsub"]), says("qsub", "7.pbshost"), MACHINE)


def resources(made):
    """For each qsub, what it asked for."""
    return [
        " ".join(value for name, value in itertools.pairwise(argv) if name == "-l" and TAG not in value)
        for argv in made.host.calls
        if argv[0] == "qsub"
    ]


def test_a_site_that_forbids_select_is_asked_in_that_form_only_once():
    made = refusing_once("forbids select")
    for slots in (2, 3):
        made.submit(request({"min_slots": slots, "min_phys_memory": "1M"}))
    assert resources(made) == ["select=1:ncpus=2:mem=1024kb", "ncpus=2 mem=1024kb", "ncpus=3 mem=1024kb"]


def test_a_site_that_wants_more_in_select_is_not_evaded():
    made = refusing_once("wants more in select")
    with pytest.raises(DeniedByDrmsException, match="must be in the -lselect"):
        made.submit(request())
    assert resources(made) == ["select=1:ncpus=1"]


def test_without_select_a_job_asks_for_its_totals():
    template = {"nodes": 2, "min_slots": 8, "min_phys_memory": "1M", "gpus": 1}
    site = {"select": "false", "elastic": "true"}
    assert options(template, site=site).endswith(" -m n -l ncpus=8 -l mem=2048kb -l ngpus=2 ")
    with pytest.raises(UnsupportedOperationException, match=r"^exclusive: "):
        options({"exclusive": True}, site=site)


def test_a_native_resource_for_the_whole_job_rules_select_out():
    template, native = {"min_slots": 2, "min_phys_memory": "1M"}, ["-l", "mem=1gb"]
    assert options(template, native_options=native).endswith(" -m n -l ncpus=2 -l mem=1gb ")
    with pytest.raises(UnsupportedOperationException, match=r"^nodes: .* -l mem rules it out"):
        options({**template, "nodes": 2}, native_options=native)


def test_a_native_resource_that_the_site_has_defined_for_chunks_rules_select_out():
    made = refusing_once("for chunks")
    for _ in range(2):
        made.submit(request(native_options=["-l", "scratch=1gb"]))
    assert resources(made) == ["select=1:ncpus=1 scratch=1gb", *["ncpus=1 scratch=1gb"] * 2]


def test_qsub_runs_in_the_jobs_directory():
    assert backend().prepare(request(directory="/project")).directory == "/project"


def test_an_unknown_reservation_is_named():
    answer = pick(load(__file__, "reservations"), "used as the queue")
    with pytest.raises(InvalidArgumentException, match=r"reservation_id: .*Unknown queue"):
        backend(answer).submit(request({"reservation_id": "R1.pbshost"}))


def test_find():
    made = backend(pick(load(__file__, "query"), "One held array has software"))
    assert made.find(TAG) == [Handle("1177[].pbshost")]
    assert made.host.calls == [["qselect", "-x", "-u", "hpcuser", "-l", f"software.eq.{TAG}"]]


def test_qsub_gets_no_parent_job_and_utc_only_for_a_start_time():
    user = {"TZ": "Asia/Tokyo", "PBS_JOBID": "1.s", "PBS_CONF_FILE": "/c", "TOKEN": "t"}
    made = backend(says("qsub", "7.pbshost"), environment=user)
    for template, zone in (({"start_time": "2040-01-01T00:00"}, "UTC"), ({}, "Asia/Tokyo")):
        made.submit(request(template))
        assert made.host.environments[-1] == {"TZ": zone, "LC_ALL": "C", "PBS_CONF_FILE": "/c", "TOKEN": "t"}


def test_a_default_of_dash_v_publishes_nothing():
    site = altered(HISTORY_ON, "    resv_enable", "    default_qsub_arguments = -r n -V\n    resv_enable")
    made = backend(says("qsub", "7.pbshost"), described=site, environment={"TOKEN": "t", "PATH": "/bin"})
    made.submit(request())
    assert made.host.environments[-1] == {"PATH": "/bin", "LC_ALL": "C"}


def test_a_job_inherits_neither_tmpdir_nor_what_describes_a_parent_job():
    own = {"OMP_NUM_THREADS": "4", "PBS_CONF_FILE": "/c"}
    assert backend().inheritable({**own, "TMPDIR": "/scratch"}) == own
    parent = {"PBS_JOBID": "1[2].s", "PBS_ARRAY_INDEX": "2", "PBS_O_WORKDIR": "/w", "NCPUS": "4"}
    assert backend().inheritable({**own, **parent}) == {"PBS_CONF_FILE": "/c"}


def test_ids():
    made = backend()
    assert made.parse_id(made.task_id("12[].a.org", 3)) == Target(Handle("12[].a.org"), (3,))
    assert [made.parse_id(text) for text in ("12.a", "12[].a")] == [
        Target(Handle(i)) for i in ("12.a", "12[].a")
    ]
    assert {made.parse_id(text) for text in ("", "12", "workq", "-x", "12.a b", "12[1-2].a", "12.a\n")} == {
        None
    }


def test_the_server_option_reaches_every_command():
    variables = backend(server="big", environment={"PBS_DEFAULT": "small"}).host.environments[-1]
    assert (variables["PBS_SERVER"], variables["PBS_DEFAULT"]) == ("big", "big")
