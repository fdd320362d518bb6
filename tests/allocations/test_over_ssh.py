"""Step runners, with the job folder behind an SSH connection that drops."""

import drmaa2py as drmaa2
from drmaa2py.testing._lab import outcome, sh

from ..ssh.conftest import connect, own_directory  # noqa: F401
from ..ssh.support import PATIENCE, UNTIL_GO, await_text, output, remote_text
from ..ssh.test_cut_requests import cut  # noqa: F401


def test_a_step_runs_once_whichever_request_is_lost(private_sshd, connect, cut):  # noqa: F811
    server = private_sshd("sge")
    with connect("sge+ssh://login").allocate(drmaa2.JobTemplate(), PATIENCE) as allocation:
        for n, sent in enumerate([False, True]):
            lost = cut(r"_d2_write \S+\.requests/", 3, sent)
            assert output(allocation.run(sh(f"echo {n} >> runs; echo done"))) == "done\n"
            assert len(lost) == 3
        step = allocation.run(sh(f"echo > begun; {UNTIL_GO}; exit 3"))
        await_text(server, "begun")
        server.drop_connections()
        server.as_user(": > go")
        assert (outcome(step.wait_terminated(PATIENCE)), step.get_info().exit_status) == ("FAILED EXITED", 3)
    assert remote_text(server, "runs") == "0\n1\n"
    assert server.as_user('find . -path "*.requests*"') == b""
