"""Every sample in the README and the manual works. CONTRIBUTING.md lists the titles that a sample may have."""

import re

import pytest
import tomli

import drmaa2py

from .engines.conftest import on_loopback  # noqa: F401
from .engines.support import run_program
from .pages import MANUAL, README, ROOT, samples

PYTHON = list(samples("python"))


def each(chosen):
    return pytest.mark.parametrize("sample", list(chosen), ids=lambda sample: sample.place)


def titled(title):
    return each(sample for sample in PYTHON if sample.title == title)


@pytest.fixture
def run(on_loopback, tmp_path):  # noqa: F811
    def run(sample):
        printed = run_program(tmp_path, sample.text).stdout
        assert sample.output is None or printed.strip() == sample.output.strip()

    return run


@titled("")
def test_a_sample_runs_on_the_smallest_machine(sample, run, monkeypatch):
    assert "ssh://" not in sample.text, 'give it the title "Needs SSH"'
    monkeypatch.setenv("DRMAA2PY_CONTACT", "local?slots=1")
    run(sample)


@titled("Needs a cluster")
def test_a_sample_runs_on_slurm(sample, run, cluster, monkeypatch):
    assert "ssh://" not in sample.text, 'give it the title "Needs SSH"'
    monkeypatch.setenv("DRMAA2PY_CONTACT", cluster("slurm").contact)
    run(sample)


@titled("Needs SSH")
def test_a_sample_runs_over_ssh(sample, run, ssh_slurm, monkeypatch):
    assert set(re.findall(r"ssh://([\w.@:-]+)", sample.text)) <= {"login"}, "the tests' server is `login`"
    monkeypatch.setenv("DRMAA2PY_CONTACT", ssh_slurm)
    run(sample)


@each(sample for sample in PYTHON if sample.title.startswith("From "))
def test_an_excerpt_is_in_its_file(sample):
    source = (ROOT / sample.title.removeprefix("From ")).read_text()
    lines = {line.strip() for line in source.splitlines()}
    assert [line for line in sample.text.splitlines() if line.strip() not in lines] == []


def test_no_sample_is_left_out():
    known = "|Needs a cluster|Needs SSH|From .+"
    assert [sample.place for sample in PYTHON if not re.fullmatch(known, sample.title)] == []
    assert [sample.place for language in ("py", "python3", "pycon") for sample in samples(language)] == []


@each(samples("toml"))
def test_a_toml_sample_loads(sample, tmp_path, monkeypatch):
    content = tomli.loads(sample.text)
    assert content
    if sample.title == "config.toml" or {"contacts", "categories"} & content.keys():
        (tmp_path / "config.toml").write_text(sample.text)
        monkeypatch.setenv("DRMAA2PY_CONFIG", str(tmp_path / "config.toml"))
        drmaa2py.get_job_session_names()  # this reads and checks the configuration
    elif "remote_command" in content:
        drmaa2py.JobTemplate.from_dict(content)


def test_the_readme_links_every_page_and_nothing_that_is_missing():
    """MkDocs checks the links inside the manual."""
    linked = {
        ROOT / to
        for page in (README, ROOT / "CONTRIBUTING.md")
        for to in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    }
    assert [path for path in linked if not path.exists()] == []
    assert [
        page for page in MANUAL if page not in linked and page.parent.name not in ("api", "reference")
    ] == []
