"""What Slurm is asked for by each template of a program for the `drmaa` package: `slurm_tour.py FOLDER`.

It prints JSON. `slurm_drmaa_answers.json` is what it printed with slurm-drmaa 1.1.6 on Slurm 22.05.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import drmaa

CONFIGURATION = """# as a site might write it
cache_job_state: 5,
job_categories: {
  default: "--mem=20",
  'big one': '--mem=300 --time=2:30 -C big',
},
"""
# Each specification, with the words of `scontrol show job` that it bears on.
NATIVE = {
    "": "MinMemoryNode NumTasks NumCPUs",
    "--time=24:00": "TimeLimit",
    "-t 0:45": "TimeLimit",
    "-t 100:00:00": "TimeLimit",
    "--time_limit=1:30": "TimeLimit",
    "--time=1:00 --time=2:00": "TimeLimit",
    "--time=90": "TimeLimit",
    "--time=2-00:00:00": "TimeLimit",
    "--time=0:01:30": "TimeLimit",
    "--mem=200": "MinMemoryNode",
    "--mem=1G": "MinMemoryNode",
    "--mem=200 --mem=100": "MinMemoryNode",
    "--mem-per-cpu=50": "MinMemoryCPU MinMemoryNode",
    "--mem=200 --mem-per-cpu=50": "MinMemoryCPU MinMemoryNode",
    "--mem=30 --mem-per-cpu=50": "MinMemoryCPU MinMemoryNode",
    "--mincpus=2 --share": "MinCPUsNode OverSubscribe",
    "-s": "OverSubscribe",
    "-s -N 1-2": "OverSubscribe NumNodes",
    "--exclusive": "OverSubscribe",
    "--contiguous": "Contiguous",
    "-c 2": "CPUs/Task NumCPUs",
    "-n 2 --cpus-per-task=2": "CPUs/Task NumCPUs NumTasks",
    "--nodes=1 --ntasks=2": "NumNodes NumTasks NumCPUs",
    "-N 2": "NumNodes NumTasks NumCPUs",
    "-N 2 --ntasks-per-node=2": "NumNodes NumTasks NumCPUs NtasksPerN:B:S:C",
    "-N 2 -n 4 --ntasks-per-node=2": "NumNodes NumTasks NumCPUs NtasksPerN:B:S:C",
    "--gres=gpu:1": "TresPerNode",
    "--gres=gres:gpu:1": "TresPerNode",
    "-C fast": "Features",
    "--constraint=fast&big": "Features",
    "-w n1": "ReqNodeList",
    "--nodelist=n2 --exclude=n1": "ReqNodeList ExcNodeList",
    "-x n[1-2]": "ExcNodeList",
    "-p short": "Partition",
    "--partition=nowhere": "Partition",
    "-A lab": "Account",
    "--qos=normal": "QOS",
    "--reservation=none": "Reservation",
    "-L none": "Licenses",
    "--tmp=0": "MinTmpDiskNode",
    "--acctg-freq=task=30": "JobState",
    "--no-kill": "JobState",
    "-k -c 2": "CPUs/Task",
    "--requeue": "Requeue",
    "--no-requeue": "Requeue",
    "--comment=mine": "Comment",
    "-d singleton": "Dependency",
    "--mail-type=END": "MailType",
    "-J one": "JobName",
    "--job_name=two": "JobName",
    "--job-name=three": "JobName",
    "--no-such-option": "JobState",
}
ATTRIBUTES = [
    ({"hardWallclockTimeLimit": b"24:00"}, "TimeLimit"),
    ({"hardWallclockTimeLimit": b"1:30:00"}, "TimeLimit"),
    ({"hardWallclockTimeLimit": b"3600"}, "TimeLimit"),
    ({"hardWallclockTimeLimit": b"1:00:00", "nativeSpecification": "--time=2:00"}, "TimeLimit"),
    ({"jobName": "attribute", "nativeSpecification": "-J native"}, "JobName"),
    ({"email": ["a@example.org"]}, "MailUser MailType"),
    ({"email": ["a@example.org"], "nativeSpecification": "--mail-type=FAIL"}, "MailUser MailType"),
    ({"jobCategory": "big one"}, "MinMemoryNode TimeLimit Features"),
    ({"jobCategory": "big one", "nativeSpecification": "-t 1:00 --mem=100"}, "MinMemoryNode TimeLimit"),
    ({"jobCategory": "big one", "hardWallclockTimeLimit": b"1:00:00"}, "TimeLimit"),
    ({"jobCategory": "unknown"}, "JobState"),
]
RUNS = [
    {},
    {"nativeSpecification": "-o both.%j"},
    {"nativeSpecification": "-o out -e err"},
    {"nativeSpecification": "--error=err"},
    {"nativeSpecification": "--output=native", "outputPath": ":attribute", "errorPath": ":err"},
    {"outputPath": ":out"},
    {"outputPath": ":out", "joinFiles": True},
    {"remoteCommand": "echo $((1 + 2))", "args": ["a  b", "$HOME"]},
    {"args": ["-c", 'test "$0" = "$HOME/x" && echo home', "$drmaa_hd_ph$/x"]},
    {"outputPath": ":old", "joinFiles": True},
    {"remoteCommand": "no-such-command", "outputPath": ":/dev/null", "joinFiles": True},
    {"remoteCommand": "../directives.sh", "args": []},
]
DIRECTIVES = "#!/bin/sh\n#SBATCH --cpus-per-task=2\necho cpus ${SLURM_CPUS_PER_TASK:-unset}\n"


def submit(session, **attributes):
    template = session.createJobTemplate()
    for name, value in attributes.items():
        setattr(template, name, value)
    return session.runJob(template)


def request(session, attributes, words):
    try:
        job = submit(session, remoteCommand="true", jobSubmissionState="drmaa_hold", **attributes)
    except drmaa.errors.DrmaaException:
        return "refused"
    shown = subprocess.run(["scontrol", "show", "job", job], capture_output=True, text=True).stdout
    subprocess.run(["scancel", job], check=True)
    shown = re.sub(r"NumNodes=(\d+)-\1 ", r"NumNodes=\1 ", re.sub(r"Comment=\S+ mine", "Comment=mine", shown))
    settings = dict(re.findall(r"(?<!\S)([\w/:]+)=(\S*)", shown))
    return " ".join(f"{word}={settings[word]}" for word in words.split() if word in settings)


def files(session):
    """What each run leaves in its directory, or else its exit status."""
    jobs = {}
    for n, attributes in enumerate(RUNS):
        (folder := Path(f"run{n}").resolve()).mkdir()
        if attributes.get("outputPath") == ":old":
            (folder / "old").write_text("of an earlier job\n")
        command = {"remoteCommand": "sh", "args": ["-c", "echo out; echo err >&2"]}
        jobs[submit(session, workingDirectory=str(folder), **command | attributes)] = attributes, folder
    for job, (attributes, folder) in jobs.items():
        status = session.wait(job, 120).exitStatus
        left = {file.name.replace(job, "ID"): file.read_text() for file in folder.iterdir()}
        yield str(attributes), left or status


def main(folder):
    os.chdir(folder)
    Path("directives.sh").write_text(DIRECTIVES)
    Path("directives.sh").chmod(0o755)
    Path("site.conf").write_text(CONFIGURATION)
    os.environ["SLURM_DRMAA_CONF"] = os.path.abspath("site.conf")
    with drmaa.Session() as session:
        answers = {text: request(session, {"nativeSpecification": text}, NATIVE[text]) for text in NATIVE}
        answers |= {str(given): request(session, given, words) for given, words in ATTRIBUTES}
        answers.update(files(session))
    print(json.dumps(answers, indent=1, sort_keys=True))


if __name__ == "__main__":
    main(sys.argv[1])
