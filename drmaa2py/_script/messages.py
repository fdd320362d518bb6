"""What the scheduler itself says about a job. It writes that to one file for each native job or array.

The script copies its job's lines to the error stream as it starts and as it ends. If it was killed, or the
scheduler spoke only afterwards, the process that sees the end does that, with the same shell function.
"""

from collections.abc import Sequence

from drmaa2py._script import scheduler
from drmaa2py._shell import quote
from drmaa2py.backend import Host, ShellWords


def copy(host: Host, words: ShellWords, jobs: Sequence[tuple[str, str, str]]) -> None:
    """Each of `jobs` is the paths of its messages, its record and its error stream.

    No line is copied twice. The records may then tell of a limit, so read them again.
    """
    calls = (" ".join(["_d2_copy_messages", *map(quote, files)]) for files in jobs)
    script = [scheduler.messages(words), *calls, ""]
    host.run(["/bin/sh"], stdin="\n".join(script))
