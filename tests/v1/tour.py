"""A program for the `drmaa` package that knows nothing of drmaa2py. It prints what each call answered, as JSON.

Its arguments are the folder to work in, and the names of the parts to run.
"""

import inspect
import json
import os
import re
import sys
import time
from pathlib import Path

import drmaa
import drmaa.const
import drmaa.errors
from drmaa.session import JobInfo, JobTemplate, Session

folder = Path(sys.argv[1])
answers = {}
ANY, ALL = Session.JOB_IDS_SESSION_ANY, Session.JOB_IDS_SESSION_ALL
HOLD = drmaa.JobSubmissionState.HOLD_STATE
UNSTEADY = ("jobId", "resourceUsage")


def note(label, call, *args):
    assert label not in answers
    try:
        answers[label] = call(*args)
    except Exception as error:
        code = re.match(r"code \d+", str(error))
        answers[label] = f"{type(error).__name__}, {code and code[0]}"


def shell(script, *args, **attributes):
    defaults = {"remoteCommand": "/bin/sh", "workingDirectory": str(folder)}
    attributes = {name: value for name, value in {**defaults, **attributes}.items() if value is not None}
    return JobTemplate(args=["-c", script, "sh", *args], **attributes)


def run(script, *args, **attributes):
    with shell(script, *args, **attributes) as template:
        return Session.runJob(template)


def ending(job_id, timeout=120):
    info = Session.wait(job_id, timeout)
    assert isinstance(info, JobInfo) and info.jobId == job_id
    return {name: value for name, value in info._asdict().items() if value and name not in UNSTEADY}


def text(name):
    return (folder / name).read_text().replace(str(folder), "FOLDER")


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def control(job_id, action):
    Session.control(job_id, action)
    return Session.jobStatus(job_id)


def is_gone(job_id):
    """Grid Engine 8.1.9 still takes a suspend when it already refuses a release."""
    try:
        Session.control(job_id, "suspend")
    except drmaa.InvalidJobException:
        return True
    return False


def surface():
    def describe(value):
        if inspect.isclass(value) and issubclass(value, Exception):
            return [base.__name__ for base in value.__mro__]
        if inspect.isclass(value):
            return "class"
        return list(inspect.signature(value).parameters) if inspect.isfunction(value) else repr(value)

    foreign = {"absolute_import", "print_function", "unicode_literals", "create_string_buffer", "ENCODING"}
    foreign |= {"error_buffer", "error_check"}
    constants = (drmaa.JobState, drmaa.JobControlAction, drmaa.JobSubmissionState)
    for owner in ("drmaa", "drmaa.const", "drmaa.errors"):
        for name, value in vars(sys.modules[owner]).items():
            is_borrowed = (owner, name) == ("drmaa.errors", "ERROR_STRING_BUFFER") or inspect.ismodule(value)
            if not (name.startswith("_") or name in foreign or is_borrowed):
                answers[f"{owner}.{name}"] = describe(value)
    for owner in (*constants, Session, JobTemplate):
        for name in (name for name in vars(owner) if not name.startswith("_")):
            is_plain = name.isupper() or isinstance(vars(owner)[name], staticmethod)
            answers[f"{owner.__name__}.{name}"] = describe(getattr(owner, name)) if is_plain else "there"
    answers["versions"] = [drmaa.__version__, drmaa.VERSION, str(Session.version), Session.version.major]
    answers["JobInfo"] = JobInfo._fields
    for code in (0, 1, 4, 16, 17, 18, 19, 32, 33, 34, 35, 48, 64):
        for convert in ("job_state", "status_to_string", "submission_state", "control_action_to_string"):
            note(f"{convert} {code}", getattr(drmaa, convert), code)
    for action in ("suspend", "resume", "hold", "release", "terminate", "dance"):
        note(f"number of {action}", drmaa.string_to_control_action, action)


def sessions():
    answers["before"] = [Session.contact, Session().drmsInfo]
    note("no session: template", JobTemplate)
    note("no session: exit", Session.exit)
    note("no session: status", Session.jobStatus, "1")
    note("no session: wait", Session.wait, "1")
    note("no session: synchronize", Session.synchronize, ["1"])
    note("no session: control", Session.control, "1", "hold")
    note("bad contact", Session.initialize, "nonsense")
    with Session() as session:
        note("second session", Session.initialize)
        contact, template = session.contact, shell("exit 4", jobSubmissionState=HOLD)
        job_id = session.runJob(template)
    note("after exit: run", Session.runJob, template)
    note("after exit: read", getattr, template, "remoteCommand")
    note("after exit: delete", template.delete)
    with Session(contact) as session:
        answers["taken up"] = [session.contact == contact, session.jobStatus(job_id)]
        session.control(ALL, "release")
        info = session.wait(ANY, 120)
        answers["taken up: wait"] = [info.jobId == job_id, info.exitStatus]


def templates():
    values = {
        **dict.fromkeys(("remoteCommand", "workingDirectory", "jobCategory", "jobName"), "né 1"),
        **dict.fromkeys(("inputPath", "outputPath", "errorPath", "startTime"), b"unchecked"),
        "nativeSpecification": '-x "open',
        "jobSubmissionState": HOLD,
        "blockEmail": 1,
        "joinFiles": "",
        "args": [1, b"a", "b c", None],
        "email": ("a@example.org",),
        "jobEnvironment": {"A": 1, b"B": b"x=y"},
        "unknown": 5,
    }
    with Session(), Session.createJobTemplate() as template:
        for name, value in values.items():
            note(f"unset {name}", getattr, template, name)
            setattr(template, name, value)
            note(f"set {name}", getattr, template, name)
        template.args.append("lost")
        answers["a list is a copy"] = template.args
        answers["names"] = "drmaa_remote_command" in template.attributeNames
        note("bad state", setattr, template, "jobSubmissionState", "maybe")
        note("None", setattr, template, "remoteCommand", None)


def refusals():
    with Session():
        note("no command", Session.runJob, JobTemplate())
        for name, value in (
            ("startTime", "soon"),
            ("outputPath", "/no/colon"),
            ("outputPath", f":out.{JobTemplate.PARAMETRIC_INDEX}"),
            ("nativeSpecification", "-q nowhere -p nowhere"),
            ("nativeSpecification", "--bogus-option"),
            ("nativeSpecification", '"open'),
            ("jobCategory", "unknown"),
        ):
            note(f"{name} {value}", Session.runJob, shell("true", **{name: value}))
        for indices in ((0, 1, 1), (3, 1, 1), (1, 2, 0)):
            note(f"bulk {indices}", Session.runBulkJobs, shell("true"), *indices)
        for job_id in ("999999", "abc", ""):
            note(f"status {job_id}", Session.jobStatus, job_id)
            note(f"wait {job_id}", Session.wait, job_id, 1)
            note(f"synchronize {job_id}", Session.synchronize, [job_id], 1)
            note(f"terminate {job_id}", Session.control, job_id, "terminate")
        note("no jobs: any", Session.wait, ANY)
        note("no jobs: all", Session.synchronize, [ALL])
        note("no jobs: terminate", Session.control, ALL, "terminate")
        note("unknown action", Session.control, ALL, "dance")


def endings():
    with Session():
        jobs = {
            "success": run("true"),
            "exit 3": run("exit 3"),
            "killed": run("kill -KILL $$"),
            "no command": run("true", remoteCommand="/no/such/command"),
            "no directory": run("true", workingDirectory="/no/such/folder"),
        }
        Session.synchronize(list(jobs.values()), Session.TIMEOUT_WAIT_FOREVER)
        until(lambda: is_gone(jobs["success"]))  # Grid Engine takes control calls for a moment after the end
        note("bare id", Session.synchronize, jobs["success"])
        for action in ("suspend", "resume", "hold", "release", "terminate"):
            note(f"ended: {action}", Session.control, jobs["success"], action)
        for name, job_id in jobs.items():
            note(f"{name}: status", Session.jobStatus, job_id)
            note(f"{name}: wait", ending, job_id, Session.TIMEOUT_NO_WAIT)
        note("reaped: wait", Session.wait, jobs["success"], 1)
        note("reaped: status", Session.jobStatus, jobs["success"])
        note("reaped: synchronize", Session.synchronize, [jobs["success"]], 1)
        usage = Session.wait(run("exit 2").encode()).resourceUsage
        times = [float(usage[name]) for name in ("submission_time", "start_time", "end_time")]
        answers["usage"] = [usage["exit_status"], usage["signal"], times[0] - 1 <= times[1] <= times[2]]


def streams():
    both = "echo out; echo err >&2"
    (folder / "logs").mkdir()
    (folder / "in").write_text("from a file\n")
    (folder / "beside.sh").write_text("#!/bin/sh\necho beside\n")
    (folder / "beside.sh").chmod(0o755)
    with Session():
        default = run(both, jobName="plain")
        in_folder = run(both, jobName="named", outputPath=f":{folder}/logs", errorPath=":logs/")
        run(both, outputPath=f"somehost:{JobTemplate.WORKING_DIRECTORY}/joined", joinFiles=True)
        run("cat; pwd", inputPath=":in", outputPath=":copied")
        words, variables = ("a b", "$HOME", "*"), {"GREETING": "it's so"}
        run('printf "%s|" "$@" "$GREETING"', *words, jobEnvironment=variables, outputPath=":words")
        run("", remoteCommand="./beside.sh", outputPath=":beside")
        run("pwd", workingDirectory=JobTemplate.HOME_DIRECTORY, outputPath=f":{folder}/home", joinFiles=True)
        Session.synchronize([ALL], 120, True)
        note("disposed", Session.wait, default, 1)
    answers["default"] = [
        text(path.name) for path in sorted(folder.glob(f"plain.[oe]{default}"), reverse=True)
    ]
    answers["in a folder"] = [text(f"logs/named.{letter}{in_folder}") for letter in "oe"]
    answers.update({name: text(name) for name in ("joined", "copied", "words", "beside")})
    answers["home"] = os.path.samefile(text("home").strip(), Path.home())


def arrays():
    with Session():
        template = shell("echo ran", outputPath=f":task.{JobTemplate.PARAMETRIC_INDEX}", joinFiles=True)
        ids = Session.runBulkJobs(template, 1, 6, 2)
        ended = [Session.wait(ANY, 120).jobId for _ in ids]
        answers["tasks"] = [len(set(ids)), sorted(ended) == sorted(ids)]
        note("none left", Session.wait, ANY)
    answers["task files"] = {path.name: path.read_text() for path in folder.glob("task.*")}


def holds():
    with Session():
        job_id = run("true", jobSubmissionState=HOLD)
        note("held", Session.jobStatus, job_id)
        note("held: wait", Session.wait, job_id, Session.TIMEOUT_NO_WAIT)
        note("held: any", Session.wait, ANY, 1)
        note("held: synchronize", Session.synchronize, [ALL], 0)
        note("negative timeout", Session.wait, job_id, -5)
        for action in ("resume", "hold"):
            note(f"held: {action}", control, job_id, action)
        Session.control(job_id, "release")
        note("released", ending, job_id)
        job_id = run("true", startTime=time.strftime("%Y/%m/%d %H:%M", time.localtime(time.time() + 7200)))
        for step, action in enumerate(("release", "hold", "release")):
            note(f"later {step}: {action}", control, job_id, action)
        Session.control(job_id, "terminate")
        Session.synchronize([job_id], 120)
        note("ended in the queue: status", Session.jobStatus, job_id)
        note("ended in the queue: wait", ending, job_id)
        note("ended in the queue: again", ending, job_id)


def grid_engine():
    """What depends on Grid Engine's options and habits, or on the right to suspend."""
    os.chdir(folder)
    with Session():
        sleeper = run("touch started; exec sleep 300")
        native = "-V -cwd -b y -j y -q short.q -N 'nick' -o '$JOB_NAME-$JOB_ID'"
        job_id = run("pwd; echo $QUEUE $JOB_NAME >&2", workingDirectory=None, nativeSpecification=native)
        run("pwd", workingDirectory=None, outputPath=f":{folder}/start", joinFiles=True)
        attributes = {"workingDirectory": str(folder), "outputPath": ":shell"}
        native = "-shell y -S /bin/sh"
        Session.runJob(
            JobTemplate(remoteCommand="echo", args=["$QUEUE"], nativeSpecification=native, **attributes)
        )
        (script := folder / "job.sh").write_text(
            "#!/bin/sh\n#$ -S /bin/sh -N own -v A=directive\necho $JOB_NAME ${A-unset} $2\n"
        )
        script.chmod(0o755)
        for name, native in {"binary": "", "script": "-b n", "renamed": "-b n -N other"}.items():
            run("x", remoteCommand=str(script), nativeSpecification=native, outputPath=f":{name}")
        ids = Session.runBulkJobs(shell("echo $SGE_TASK_ID", jobName="many"), 2, 8, 3)
        Session.runBulkJobs(shell("echo $SGE_TASK_ID", outputPath=":lone"), 4, 4, 1)
        until(lambda: (folder / "started").exists() and Session.jobStatus(sleeper) == "running")
        for step, action in enumerate(("resume", "suspend", "suspend", "resume")):
            note(f"running {step}: {action}", control, sleeper, action)
        Session.control(sleeper, "terminate")
        Session.synchronize([ALL], 120)
        note("terminated: status", Session.jobStatus, sleeper)
        note("terminated: wait", ending, sleeper)
    answers["native options"] = text(f"nick-{job_id}").split()[:2]
    answers["starts at home"] = os.path.samefile(text("start").strip(), Path.home())
    answers["task ids"] = [[each.partition(".")[2], text(f"many.o{each}")] for each in ids]
    answers.update({name: text(name) for name in ("shell", "lone", "binary", "script", "renamed")})


for part in sys.argv[2:]:
    globals()[part]()
print(json.dumps(answers, indent=1))
