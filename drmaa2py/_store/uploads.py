"""Sending a large input up only once: a later submission gets hard links to an earlier one's remote copy."""

import hashlib
import os
from collections.abc import Iterable, Iterator

from drmaa2py._jobs.rows import Submission
from drmaa2py._script import copying
from drmaa2py._store import entries
from drmaa2py._store.sending import call
from drmaa2py._store.session_table import SessionTable

_WORTH_A_ROUND_TRIP = 64 << 10
# Reaping removes a submission's script before its inputs, so a copy is whole if the script outlasts it.
_LINK = 'link() { mkdir -p "${3%/*}" && cp -al "$2" "$3" && [ -e "$4" ] && echo "$1" || rm -rf "$3"; }\n'


def versions(sources: Iterable[str]) -> dict[str, str]:
    """For each large one, a digest that changes with its path and with any change to its files."""
    found = {}
    for source in sources:
        files = list(_files_of(os.path.realpath(source)))
        if sum(stat.st_size for _, stat in files) >= _WORTH_A_ROUND_TRIP:
            marks = [(name, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in files]
            found[source] = hashlib.sha256(ascii((source, marks)).encode()).hexdigest()[:32]
    return found


def _files_of(top: str) -> Iterator[tuple[str, os.stat_result]]:
    yield top, os.lstat(top)
    for folder, folders, files in os.walk(top):
        paths = (f"{folder}/{name}" for name in sorted([*folders, *files]))
        yield from ((path, os.lstat(path)) for path in paths)


def link_known(submission: Submission, current: dict[str, str]) -> set[str]:
    """Returns the sources that need not go up."""
    table, calls = submission.table, dict[str, str]()
    for source, version in current.items():
        if earlier := table.submissions.get(table.uploads.get(version, "")):
            old, new = (copying.inbox(each) + source for each in (earlier, submission))
            calls[source] = call("link", version, old, new, f"{earlier.path}.sh")
    if not calls:
        return set()
    script = "umask 077\n" + _LINK + "\n".join(calls.values())
    linked = table.scheduler.host.run(["/bin/sh"], stdin=script).stdout.split()
    return {source for source in calls if current[source] in linked}


def note(submission: Submission, before: dict[str, str]) -> None:
    """Once it has them all. A source that changed while it went up is not offered to others."""
    unchanged = before.items() & versions(before).items()
    if unchanged and isinstance(table := submission.table, SessionTable):
        table.write([entries.uploaded(submission, sorted(version for _, version in unchanged))])
