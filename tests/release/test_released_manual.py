"""Every sample in the manual of 0.1.0 runs on today's code, or CHANGELOG.md gives the upgrade step.

The programs in `examples/` are those of 0.1.0 too, as a user who has copied them has them.
"""

import csv
import http.client
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import tomli

import drmaa2py

from .. import test_docs as manual
from ..clusters import wait_until
from ..engines.conftest import on_loopback  # noqa: F401
from ..examples.conftest import script
from ..pages import ROOT
from ..test_docs import each, run  # noqa: F401
from . import released

pytestmark = [pytest.mark.slow, released.needs_history]

PYTHON = list(released.samples("python"))
SHELL = {sample.place: sample.text for sample in released.samples("sh|bash|console")}
PROJECT = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]
UPGRADE_STEPS = (ROOT / "CHANGELOG.md").read_text().partition("[end:upgrade]")[0]
INSTALLS_OR_MAKES = ("pip install ", "apt-get install ", "make ")

followed = set()
"""The places of the shell samples that have a test."""


def follows(*places):
    """The test gets `commands`: the lines of these shell samples, but for those that install or make."""
    followed.update(places)
    lines = [line for place in places for line in lines_of(SHELL.get(place, ""))]
    commands = [line for line in lines if not line.startswith(INSTALLS_OR_MAKES)]
    return pytest.mark.parametrize("commands", [commands], ids=[places[0]])


def lines_of(text):
    lines = (re.sub(r"^\$ | +#.*", "", line) for line in text.replace("\\\n", "").splitlines())
    return [line for line in lines if line]


def bash(*lines, status=0):
    done = subprocess.run(["bash", "-ec", "\n".join(lines)], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def text_of(language, title):
    (text,) = (sample.text for sample in released.samples(language) if sample.title == title)
    return text


@pytest.fixture
def clone(on_loopback, tmp_path, monkeypatch):  # noqa: F811
    released.unpack("examples/", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DRMAA2PY_CONTACT", "local?slots=8&memory=16G")
    return tmp_path


def titled(title):
    return each(sample for sample in PYTHON if sample.title == title)


@titled("")
def test_a_sample_runs_on_the_smallest_machine(sample, run, monkeypatch):  # noqa: F811
    manual.test_a_sample_runs_on_the_smallest_machine(sample, run, monkeypatch)


@titled("Needs a cluster")
def test_a_sample_runs_on_slurm(sample, run, cluster, monkeypatch):  # noqa: F811
    manual.test_a_sample_runs_on_slurm(sample, run, cluster, monkeypatch)


@titled("Needs SSH")
def test_a_sample_runs_over_ssh(sample, run, ssh_slurm, monkeypatch):  # noqa: F811
    manual.test_a_sample_runs_over_ssh(sample, run, ssh_slurm, monkeypatch)


@each(released.samples("toml"))
def test_a_toml_sample_loads(sample, tmp_path, monkeypatch):
    manual.test_a_toml_sample_loads(sample, tmp_path, monkeypatch)


def test_no_sample_is_left_out():
    excerpt = "From examples/drmaa2py-tsp/drmaa2py_tsp.py"  # the whole plugin runs below
    assert {sample.title for sample in PYTHON} == {"", "Needs a cluster", "Needs SSH", excerpt}
    assert {place for place, text in SHELL.items() if not text.startswith("make benchmark")} == followed


@pytest.mark.parametrize(
    "line",
    sorted({line for text in SHELL.values() for line in lines_of(text) if line.startswith(("pip", "make"))}),
)
def test_what_a_command_installs_or_makes_is_still_there(line):
    """Installing needs a package index, and so is left to install_matrix.py."""
    if line.startswith("make"):
        bash(f"cd {shlex.quote(str(ROOT))}", f"{line} --dry-run")
    for word in shlex.split(line):
        if extra := re.fullmatch(r"\.\[(\w+)\]", word):
            assert extra[1] in PROJECT["optional-dependencies"]
        elif "examples/" in word:
            assert (ROOT / word / "pyproject.toml").exists() or Path(word).name in UPGRADE_STEPS


@follows("README.md:1", "docs/index.md:1", "docs/index.md:2")
@pytest.mark.parametrize("scheduler", ["local", "slurm"])
def test_the_first_commands(commands, scheduler, clone, cluster, monkeypatch):
    if scheduler == "slurm":
        monkeypatch.setenv("DRMAA2PY_CONTACT", cluster("slurm").contact)
    printed = bash(*commands).splitlines()
    assert os.uname().nodename in printed and printed[-1] == "hello"


@follows("docs/command-line.md:1")
def test_the_command_line(commands, clone):
    script(clone / "sim", 'echo "simulated $1"')
    said = [line for line in bash(*commands).splitlines() if line.startswith("simulated")]
    assert said == ["simulated input", *(f"simulated input.{n}" for n in range(1, 101))]


def test_the_commands_whose_output_is_shown(clone, monkeypatch):
    Path("config.toml").write_text(
        "".join(f'[contacts.{name}]\nurl = "local?slots=64"\n' for name in ("big", "small"))
    )
    monkeypatch.setenv("DRMAA2PY_CONFIG", str(clone / "config.toml"))
    bash("drmaa2py submit --hold -- true")
    jobs, estimate = (sample.text for sample in released.samples("text") if sample.text.startswith("$ "))
    for shown in (jobs, estimate):
        command, heading, *_ = lines_of(shown)
        assert bash(command).splitlines()[0].split() == heading.split()


def test_every_verb_and_option_of_the_command_line_is_still_there(clone):
    page = released.read("docs/command-line.md")
    table = page.partition("| Verb |")[2].partition("\n\n")[0]
    verbs, options = re.findall(r"`([a-z]+)`", table), set(re.findall(r"[` ](--[a-z][a-z-]*)", page))
    assert len(verbs) == 19 and len(options) > 40
    usage = bash(*(f"drmaa2py {verb} --help" for verb in verbs))
    assert options - set(re.findall(r"--[a-z][a-z-]*", usage)) == set()


def test_the_template_file(clone, private_cluster):
    private_cluster("slurm-bare").admin(
        ["scontrol", "update", "NodeName=n1", "AvailableFeatures=fast,avx512", "ActiveFeatures=fast,avx512"]
    )
    Path("align.toml").write_text(text_of("toml", "align.toml"))
    less = "--memory 1G"  # The test machines have less than the file's 16G.
    submission = bash(f"drmaa2py submit --contact slurm --template align.toml {less} --dry-run")
    assert "avx512" in submission and "reads.fq" in submission


@follows("docs/drmaa-v1.md:1")
def test_programs_for_the_drmaa_package(commands, clone):
    program = "import drmaa, sys\nwith drmaa.Session() as s: print(drmaa.Session.__module__, sys.argv[1])\n"
    for name in ("pipeline.py", "package.py"):
        Path(name).write_text(program)
    version = pytest.importorskip("snakemake").__version__
    first, second, third = bash(*(line.replace("ARGS", "--version") for line in commands)).splitlines()
    assert re.fullmatch(r"drmaa2py\.v1\S* --version", first) and (second, third) == (version, first)


@follows("docs/conformance.md:1")
def test_the_conformance_command(commands, clone, cluster):
    """One topic stands for the suite, which tests/conformance runs whole."""
    cluster("slurm")
    (command,) = commands
    assert "  works " in bash(f"{command} -k outcomes__")


@follows("docs/write-a-backend.md:1")
@pytest.mark.skipif(not shutil.which("tsp"), reason="needs: apt-get install task-spooler")
def test_the_plugin(commands, clone, monkeypatch):
    """One topic stands for the suite, which tests/test_tsp_plugin.py runs whole on a copy of this plugin."""
    package = clone / "examples/drmaa2py-tsp"
    copy = ROOT / "tests/released_plugin/drmaa2py_tsp.py"
    assert (package / copy.name).read_text() == copy.read_text()
    (metadata := package / "drmaa2py_tsp-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: drmaa2py-tsp\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[drmaa2py.backends]\ntsp = drmaa2py_tsp:TspBackend\n")
    monkeypatch.setenv("PYTHONPATH", str(package), prepend=os.pathsep)
    monkeypatch.setenv("TS_SOCKET", str(clone / "socket"))
    (command,) = commands
    try:
        assert "  works " in bash(f"{command} -k outcomes__")
    finally:
        bash("tsp -K")


@follows("docs/promises.md:1")
def test_the_soak_takes_its_options(commands):
    """tests/faults runs it."""
    (command,) = commands
    usage = subprocess.check_output([sys.executable, *command.split()[1:], "--help"], cwd=ROOT, text=True)
    assert [option for option in re.findall(r"--\w+", command) if option not in usage] == []


@pytest.fixture
def site_for_snakemake(clone, private_cluster, monkeypatch):
    """A Slurm with the partitions that the samples name. Snakemake writes its cache in the home folder."""
    pytest.importorskip("snakemake")
    slurm = private_cluster("slurm-bare", extra_lines=["PartitionName=accel Nodes=n3"])
    monkeypatch.setenv("DRMAA2PY_CONTACT", slurm.contact)
    monkeypatch.setenv("XDG_CACHE_HOME", str(clone / "cache"))


RECIPE = '    output: "job"\n    shell: "scontrol show job $SLURM_JOB_ID > {output}"\n'


@follows("docs/snakemake.md:1", "examples/snakemake-executor-plugin-drmaa2py/README.md:1")
@pytest.mark.parametrize("executor", ["today's", "released"])
def test_snakemake(commands, executor, site_for_snakemake, clone, monkeypatch):
    if executor == "released":
        package = clone / "examples/snakemake-executor-plugin-drmaa2py"
        monkeypatch.setenv("PYTHONPATH", str(package), prepend=os.pathsep)
    Path("Snakefile").write_text(text_of("text", "Snakefile") + RECIPE)
    (command,) = set(commands)
    bash(command)
    assert {"Partition=accel", "NumCPUs=8", "TimeLimit=02:00:00"} <= set(Path("job").read_text().split())


@follows("docs/snakemake.md:2")
def test_snakemake_through_the_drmaa_package(commands, site_for_snakemake):
    Path("Snakefile").write_text("rule align:\n    threads: 2\n" + RECIPE)
    bash(*commands)
    assert {"Partition=short", "NumCPUs=2"} <= set(Path("job").read_text().split())


@follows("docs/examples.md:1")
def test_the_sweep(commands, clone):
    """The second command stands for the first, which differs only in having 1,000 runs."""
    pytest.importorskip("matplotlib")
    assert "40 of 40 runs succeeded" in bash(f"MPLCONFIGDIR=. {commands[1]}")
    rows = list(csv.DictReader(Path("percolation.csv").read_text().splitlines()))
    assert float(rows[0]["percolates"]) < 0.2 < 0.8 < float(rows[-1]["percolates"])


@follows("docs/examples.md:2")
def test_the_folder_launcher(commands, clone):
    copy, launch, watch = commands
    bash(copy, "rm inbox/container.json")  # its image would have to be downloaded
    (described,) = released.samples("json")
    Path("inbox/train.json").write_text(described.text)
    bash(f"CUDA_VISIBLE_DEVICES= {launch}", status=1)  # two descriptions need GPUs
    assert Path("inbox/hello.out").read_text() == "Grüße from the launcher\n"
    fields = json.loads(described.text)
    del fields["min_compute_capability"]
    assert drmaa2py.JobTemplate.from_dict(fields).gpus == 2

    with subprocess.Popen(["env", "CUDA_VISIBLE_DEVICES=", *watch.split()]) as launcher:
        try:
            shutil.copy("inbox/hello.json", "inbox/later.json")
            wait_until(Path("inbox/later.out").exists, "the new description to run")
        finally:
            launcher.kill()


@follows("docs/examples.md:3")
def test_the_resource_monitor(commands, clone, cluster):
    cluster("slurm")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    export, serve = commands
    lines = [export, "echo $MONITOR_TOKEN", f"exec {serve} --port {port} >/dev/null"]

    def ask(method, path, body=None):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        connection.request(method, path, body and json.dumps(body), headers)
        with connection.getresponse() as answer:
            assert answer.status < 300, answer.read()
            return json.load(answer)

    with subprocess.Popen(["bash", "-ec", "\n".join(lines)], stdout=-1, stderr=-1, text=True) as server:
        try:
            token = server.stdout.readline().strip()
            assert any("running on" in line for line in server.stderr)
            assert "slurm:n1" in [node["id"] for node in ask("GET", "/nodes")["nodes"]]
            for contact in ("local", "slurm"):
                job = ask("POST", f"/jobs?contact={contact}", {"remote_command": "touch", "args": [contact]})
                wait_until(lambda job=job: ask("GET", f"/jobs/{job['id']}")["job_state"] == "DONE", "its end")
                assert Path(contact).exists()
        finally:
            server.kill()


def test_the_examples_that_have_no_command_in_the_manual(clone, cluster, monkeypatch):
    Path("text").write_text("plum fig plum")
    monkeypatch.setenv("DRMAA2PY_CONTACT", cluster("slurm").contact)
    assert bash("python examples/word_count.py text").splitlines()[1:] == ["2 plum"]
    assert "the total is 500500" in bash("python examples/allocation.py")
