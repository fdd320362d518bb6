"""What `CommandBackend` and `Client` do for every scheduler, on commands whose answers the test chooses."""

import pytest

from drmaa2py.backend import (
    Action,
    Cache,
    Client,
    Command,
    CommandBackend,
    DeniedByDrmsException,
    Drmaa2Exception,
    DrmCommunicationException,
    Handle,
    InvalidArgumentException,
    JobIds,
    JobTemplate,
    MachineInfo,
    NativeOptions,
    OutcomeUnknown,
    Report,
    Request,
    Result,
    ShellWords,
    Site,
    Target,
    Variables,
    error_table,
    flag,
    words_of,
)

from .transcripts import ReplayHost

OPTIONS_FOR = {
    "queue_name": flag("-q", pattern=r"\w+"),
    "min_slots": flag("--slots={}"),
    "priority": flag("-p"),
    "email": flag("-M"),
    "submit_as_hold": flag("-h"),
    "time_limit": flag("-t", spell=lambda seconds: seconds // 60),
}
CONTROLS = {Action.TERMINATE: ["exdel"], Action.HOLD: ["exhold"]}


class ExampleClient(Client):
    variables = Variables(
        of_job=["EX_JOB*"],
        job_marker="EX_JOB_ID",
        of_parent=["TMPDIR"],
        unwanted=["EX_FORMAT"],
        fixed={"TZ": "UTC"},
    )
    errors = error_table(
        {DrmCommunicationException: ["cannot connect"], DeniedByDrmsException: ["not yours"]}
    )
    complaint = "^ex: error"


class Example(CommandBackend):
    name = "Example"
    shell = ShellWords(job_id="$EX_JOB_ID")
    client_class = ExampleClient
    job_id_pattern, other_id_pattern = "Job ([0-9]+)", "queued as ([0-9]+)"
    routine_pattern = "^exsub: (retrying.*)?"
    options_for, controls, gone = OPTIONS_FOR, CONTROLS, ("has ended",)
    native = NativeOptions(
        refused={"-w": "it waits"}, joined={"-M": ","}, families=[{"-q", "-r"}], resources={"-n"}
    )

    def version(self):
        return "1.0"

    def submit_command(self, request, options):
        return Command(["exsub", *words_of(options)], stdin=request.script)

    def query(self, handles):
        return [Report(job_id=job_id, state=None, tag=tag) for job_id, tag in ("1a", "2b", "2b")]

    def machines_for(self, queue):
        return [MachineInfo(name="n1", total_slots=int(self.client.read(["exhosts"]).stdout))]


def example(*answers, **environment):
    return Example(
        Site(host=ReplayHost(*answers, environment=environment), options={}, state_dir="/nonexistent")
    )


def request(template=None, **fields):
    template = JobTemplate(**template or {})
    return Request(template=template, script="", name="n", tag="t", environment={}, notes="/n", **fields)


def test_traits_follow_from_the_declarations():
    traits = example().describe()
    assert traits.fields == {
        "queue_name",
        "min_slots",
        "priority",
        "email",
        "submit_as_hold",
        "native_options",
    }
    assert (traits.actions, traits.plain_answer) == ({Action.TERMINATE, Action.HOLD}, "Job ([0-9]+)")


def test_fields_become_options():
    assert example().command(request()) == ["exsub"]
    template = {"queue_name": "a", "min_slots": 1, "priority": 0, "email": ["x", "y"]}
    argv = example().command(request(template, hold=True, time_limit=120))
    assert " ".join(argv) == "exsub -q a --slots=1 -p 0 -M x,y -h -t 2"
    with pytest.raises(InvalidArgumentException, match=r"^queue_name: .*'a,b'"):
        example().command(request({"queue_name": "a,b"}))


def test_native_options_replace_join_or_are_refused():
    given = request({"queue_name": "a", "email": ["x"]}, native_options=["-r", "b", "-M", "y", "-p", "-5"])
    assert " ".join(example().command(given)) == "exsub -M x,y -r b -p -5"
    with pytest.raises(InvalidArgumentException, match="'-w' is refused: it waits"):
        example().command(request(native_options=["-w"]))


@pytest.mark.parametrize(
    ("stdout", "stderr", "notice"),
    [
        ("Job 7\n", "", ""),
        ("Welcome\n Job 7\n", "exsub: retrying once\nexsub: limit cut\n", "Welcome\nlimit cut"),
        ("", "it is queued as 7.\n", ""),
    ],
)
def test_all_but_the_id_is_the_notice(stdout, stderr, notice):
    handle = example(Result(["exsub"], 0, stdout, stderr)).submit(request())
    assert (handle.job_id, handle.notice) == ("7", notice)


@pytest.mark.parametrize(
    ("status", "stdout", "kind"),
    [
        (1, "not yours", DeniedByDrmsException),
        (1, "something new", OutcomeUnknown),
        (0, "not yours", OutcomeUnknown),
        (1, "Job 7\nnot yours", OutcomeUnknown),
        (0, "Job 7\nJob 8", OutcomeUnknown),
    ],
)
def test_only_a_known_failure_without_an_id_is_a_refusal(status, stdout, kind):
    with pytest.raises(Drmaa2Exception) as caught:
        example(Result(["exsub"], status, stdout)).submit(request())
    assert type(caught.value) is kind


def test_variables():
    own = {"TMPDIR": "/mine", "EX_FORMAT": "wide", "TZ": "CET"}
    backend = example(Result(["exsub"], 0, "Job 7"), **own)
    assert backend.inheritable(own | {"EX_JOB_NAME": "old"}) == own
    assert backend.inheritable(own | {"EX_JOB_ID": "1"}) == {"EX_FORMAT": "wide", "TZ": "CET"}
    assert backend.client.variables.only(own | {"A_1": "", "B": ""}, ["A_*"]) == {"A_1": "", "TZ": "UTC"}
    backend.submit(request())
    assert backend.host.environments == [{"TMPDIR": "/mine", "TZ": "UTC"}]


def test_a_job_is_found_by_its_tag():
    assert example().find("b") == [Handle("2")]


@pytest.mark.parametrize(
    ("action", "status", "stderr", "kind"),
    [
        (Action.TERMINATE, 0, "Welcome, this is not yours", None),
        (Action.TERMINATE, 1, "Welcome\n7 has ended", None),
        (Action.TERMINATE, 1, "7 has ended\n8 is not yours", DeniedByDrmsException),
        (Action.TERMINATE, 0, "ex: error: cannot connect", DrmCommunicationException),
        (Action.TERMINATE, -9, "7 has ended", OutcomeUnknown),
        (Action.TERMINATE, 1, "", OutcomeUnknown),
        (Action.HOLD, 1, "7 has ended", OutcomeUnknown),
    ],
)
def test_control_answers(action, status, stderr, kind):
    backend = example(Result(CONTROLS[action], status, "Message of the day", stderr))
    try:
        backend.control(action, [Target(Handle("7"))])
        raised = None
    except Drmaa2Exception as error:
        raised = type(error)
    assert raised is kind


def test_every_batch_is_sent_though_one_fails():
    backend = example(Result(["exdel"], 1, "", "not yours"), Result(["exdel"], 0))
    with pytest.raises(DeniedByDrmsException):
        backend.control(Action.TERMINATE, [Target(Handle(str(number))) for number in range(1, 1502)])
    assert [len(call) - 1 for call in backend.host.calls] == [1000, 501]


def test_a_question_that_fails_or_hangs_is_an_outage(monkeypatch):
    def hang(*_, **__):
        raise OutcomeUnknown("no answer")

    client = example(Result(["exstat"], 1, "", "something new")).client
    for _ in range(2):
        with pytest.raises(DrmCommunicationException) as caught:
            client.read(["exstat"])
        assert type(caught.value) is DrmCommunicationException
        monkeypatch.setattr(client.host, "run", hang)


def test_only_a_fresh_list_of_machines_refuses_a_job():
    backend = example(Result(["exhosts"], 0, "4"), Result(["exhosts"], 0, "8"))
    for slots in (1, 2, 4, 3):
        backend.command(request({"min_slots": slots}))
    assert len(backend.host.calls) == 1
    backend.command(request({"min_slots": 8}))
    with pytest.raises(
        InvalidArgumentException, match=r"^min_slots: no machine has 9 slots \(in the queue 'a'\)"
    ):
        backend.command(request({"min_slots": 9, "queue_name": "a"}))
    assert backend.command(request({"min_slots": 9}, native_options=["-n", "2"]))


@pytest.mark.parametrize("words", ["not yours", "cannot connect"])
def test_a_check_that_cannot_be_made_is_skipped(words):
    backend = example(Result(["exhosts"], 1, "", words))
    for slots in (8, 9):
        assert backend.command(request({"min_slots": slots})) == ["exsub", f"--slots={slots}"]
    assert len(backend.host.calls) == 1


def test_ids():
    ids = JobIds(task="{}_{}")
    tasks = Target(Handle("12"), (1, 2, 3, 7))
    assert ids.spell([tasks, Target(Handle("5")), tasks]) == ["12_1-3", "12_7", "5"]
    assert ids.spell([tasks._replace(indices=(1, 2))], ranges=False) == ["12_1", "12_2"]
    assert [ids.parse(text) for text in ("12_3", "12", "12.3", "-u")] == [
        *(Target(Handle("12"), (3,)), Target(Handle("12")), None, None)
    ]
    with pytest.raises(InvalidArgumentException, match="'all' is no job id"):
        ids.spell([Target(Handle("all"))])


def test_a_cache_keeps_answers_for_their_lifetime():
    asked = []
    lasting, fleeting = Cache(asked.append), Cache(asked.append, lifetime=-1)
    for cache, key, fresh in [(lasting, "a", False)] * 2 + [
        (lasting, "a", True),
        *[(fleeting, "b", False)] * 2,
    ]:
        cache(key, fresh=fresh)
    assert asked == ["a", "a", "b", "b"]
