"""An allocation's terminal."""

import subprocess
import sys

import pytest

PROGRAM = """
import drmaa2py, pexpect
with drmaa2py.create_job_session(contact="local") as session, session.allocate(drmaa2py.JobTemplate()) as held:
    child = held.spawn(["sh", "-c", "read word; echo $word $(stty size); exit 3"], echo=False, dimensions=(9, 70))
    child.sendline("hello")
    child.expect(pexpect.EOF, timeout=60)
    print(child.before.decode().strip(), child.wait())
"""


@pytest.mark.parametrize("first", ["", "from gevent import monkey, sleep; monkey.patch_all(); sleep(0.01)"])
def test_it_works_with_gevent_and_without(first):
    pytest.importorskip("gevent")
    done = subprocess.run(
        [sys.executable, "-c", first + PROGRAM], capture_output=True, text=True, timeout=120
    )
    assert done.stdout == "hello 9 70 3\n", done.stderr
