"""`~` and variables in paths are those of the side where the path is used."""

from pathlib import Path

import pytest

import drmaa2py as drmaa2
from drmaa2py import tools

from .support import CONTACT


def test_paths_get_the_remote_logins_variables(sshd, connect, monkeypatch):
    sshd()
    monkeypatch.setenv("ONLY_HERE", "/tmp")
    with pytest.raises(drmaa2.InvalidArgumentException, match=r"job_dir: \$ONLY_HERE is not known"):
        drmaa2.create_job_session(contact=CONTACT, settings=drmaa2.Settings(job_dir="$ONLY_HERE/jobs"))
    monkeypatch.setenv("DRMAA2PY_JOB_DIR", "$HOME/jobs-of-$USER")
    session = connect()
    assert f"/jobs-of-{session.user_name}/" in session.get_files_folder()
    Path("job.toml").write_text("remote_command = 'true'\noutput_path = '~/$USER.log'")
    home = session.get_files_folder().partition("/jobs-of-")[0]
    job = session.run_job(tools.read_template("job.toml"))
    assert job.wait_terminated(120).output_path == f"{home}/{session.user_name}.log"
