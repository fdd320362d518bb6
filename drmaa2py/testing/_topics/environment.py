"""The variables that a job gets, and those that it must not."""

import logging
import os
import re
import secrets

import pytest

from drmaa2py.testing import _elsewhere
from drmaa2py.testing._lab import Lab, Topic, about_files, sh

IDENTITY = """eval "by_name=\\${$DRMAA_JOB_ID} index_by_name=\\${${DRMAA_INDEX_VAR:-NO_NAME}-none}"
echo "$DRMAA2PY_JOB_ID $by_name ${DRMAA2PY_INDEX-none} $index_by_name"
"""


def _variables(output: str) -> dict[str, str]:
    return dict(re.findall(r"^([A-Za-z_]\w*)=(.*)$", output, re.MULTILINE))


class Environment(Topic):
    def test_environment__is_inherited_and_the_template_wins(self, lab: Lab) -> None:
        lab.setenv("KEPT", "caller")
        lab.setenv("REPLACED", "caller")
        before = dict(lab.environment)
        own = {"REPLACED": "template", "ADDED": "template", "TMPDIR": lab.folder}
        job = lab.run('echo "$KEPT $REPLACED $ADDED $TMPDIR"; echo "$PATH"', job_environment=own)
        assert lab.outputs(job) == [f"caller template template {lab.folder}\n{before['PATH']}\n"]
        assert dict(lab.environment) == before

    @about_files
    def test_environment__can_be_clean(self, lab: Lab) -> None:
        lab.setenv("DROPPED", "caller")
        script = 'echo "${DROPPED-unset} $ADDED $DRMAA2PY_JOB_ID" | cat'
        job = lab.run(script, clean_environment=True, job_environment={"ADDED": "template"})
        assert lab.outputs(job) == [f"unset template {job.job_id}\n"]

    @about_files
    def test_environment__tells_a_job_its_id_and_index(self, lab: Lab) -> None:
        job, tasks = lab.run(IDENTITY), lab.run_array(IDENTITY, 2).jobs
        assert lab.outputs(job) == [f"{job.job_id} {job.job_id} none none\n"]
        expected = [f"{task.job_id} {task.job_id} {index} {index}\n" for index, task in enumerate(tasks, 1)]
        assert lab.outputs(*tasks) == expected

    def test_environment__setup_can_call_a_function_that_the_caller_exported(self, lab: Lab) -> None:
        lab.setenv("BASH_FUNC_load_tool%%", '() {  export TOOL="$TOOL$1"\n}')
        one = lab.run('echo "$TOOL"', setup="load_tool gcc")
        two = lab.run('echo "$TOOL"', setup=["load_tool gcc", "load_tool +mpi"])
        if lab.outcomes(lab.run("command -v bash")) == ["FAILED EXITED"]:
            pytest.skip("the execution host has no bash")
        assert lab.outputs(one, two) == ["gcc\n", "gcc+mpi\n"]

    def test_environment__a_failing_setup_line_is_a_start_failure(self, lab: Lab) -> None:
        jobs = [lab.run(": > ran", setup=lines) for lines in (["false", "true"], "drmaa2py-no-such-command")]
        assert lab.outcomes(*jobs) == ["FAILED START_FAILURE"] * 2
        assert not lab.has("ran")

    def test_environment__of_a_parent_job_does_not_reach_its_child(self, lab: Lab) -> None:
        # Execution hosts may lack Python, so the child is sent from here, with the parent's variables.
        large = (
            lab.session.supports("min_slots") and lab.session.supports("monitoring") and lab.machine_names(2)
        )
        parent = lab.run_array("env", 2, job_name="parent", **({"min_slots": 2} if large else {})).jobs[1]
        orphan = lab.run("env")
        in_parent, in_orphan = map(_variables, lab.outputs(parent, orphan))
        if lab.is_remote:  # Another process would log in afresh.
            for name in in_parent.keys() - lab.environment.keys():
                lab.setenv(name, in_parent[name])
            child_id = lab.run("env").job_id
        else:
            inside = {**in_parent, **os.environ}
            child_id = lab.elsewhere(
                _elsewhere.submit, lab.session.session_name, sh("env"), environment=inside
            )
        in_child = _variables(lab.outputs(lab.session.get_job(child_id))[0])
        assert in_child["DRMAA2PY_JOB_ID"] == child_id
        assert in_child["DRMAA2PY_SLOTS"] == in_orphan["DRMAA2PY_SLOTS"]
        leaked = (in_child.keys() & in_parent.keys()) - in_orphan.keys() - {"OLDPWD", "_"}
        assert {name: in_child[name] for name in leaked} == {}
        assert [name for name, value in in_child.items() if value == "parent"] == []

    @about_files
    @pytest.mark.parametrize("kind", ["inherited", "secret"])
    def test_environment__stays_out_of_commands_logs_and_stored_state(
        self, lab: Lab, monkeypatch: pytest.MonkeyPatch, caplog: pytest.LogCaptureFixture, kind: str
    ) -> None:
        secret = secrets.token_hex()
        template = sh('echo "${#NOT_FOR_OTHERS}"')
        if kind == "inherited":
            lab.setenv("NOT_FOR_OTHERS", secret)
        else:
            template = template.replace(secret_environment={"NOT_FOR_OTHERS": secret}, clean_environment=True)
        monkeypatch.setattr(logging.getLogger("drmaa2py.commands"), "propagate", True)
        with caplog.at_level(logging.DEBUG, "drmaa2py"):
            rendered = lab.session.render(template)
            assert lab.outputs(lab.session.run_job(template)) == [f"{len(secret)}\n"]
        commands = [getattr(record, "result", None) for record in caplog.records]
        assert secret not in f"{rendered.command} {rendered.script} {caplog.text} {commands}"
        stored = lab.here.with_name("state")
        assert stored.stat().st_mode & 0o077 == 0

        def is_gone() -> bool:
            try:
                return not any(secret.encode() in p.read_bytes() for p in stored.rglob("*") if p.is_file())
            except FileNotFoundError:  # It is being tidied.
                return False

        lab.until(is_gone, "the inherited variables to leave the state folder")
        if lab.is_remote:
            assert lab.shell("ls -ld ../state/jobs").startswith("drwx------")
            search = 'grep -rlF -e "$1" ../state/jobs; :'
            lab.until(lambda: not lab.shell(search, secret), "them to leave the remote job folder")
