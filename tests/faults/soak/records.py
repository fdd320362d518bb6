"""Exit records that are late or lost: as a job's script leaves, the end of its record is taken away."""

import contextlib
import os
import shlex
import time
from pathlib import Path
from unittest import mock

from drmaa2py._script import generate

#: Only statuses that the scheduler sees unchanged. A late end must not land behind a later attempt's start.
#: Without the line that says so, a command that could not start would rightly read as one that exited 1.
_WITHHOLD = """
_d2_soak=%s
if [ "$_d2_caught" = - ] && [ "$_d2_status" -lt 97 ] && read -r _d2_how <"$_d2_soak/how"; then (
    [ "$_d2_attempts" = 0 ] || _d2_how=lost
    record=$_d2_stem.rec kept=$_d2_soak/$_d2_token.$_d2_n.$_d2_attempt
    ! grep -q '^fail START_FAILURE' "$record" || exit
    length=$(LC_ALL=C awk '{ at += length($0) + 1 } /^(start|# messages) / { cut = at } END { print cut }' "$record")
    { echo "$record"; tail -c "+$((length + 1))" "$record"; } >"$kept" &&
        truncate -s "$length" "$record" && mv "$kept" "$kept.$_d2_how"
) fi
"""
_LATE_SECONDS = 5


@contextlib.contextmanager
def function_beginning_with(name, text):
    """Within the block, and in processes forked there, that function of the job script first runs `text`."""
    head = f"\n{name}() {{"
    assert any(head in path.read_text() for path in Path(generate.__file__).parent.glob("*.sh"))
    real = generate.script_files

    def script_files(*args, **options):
        return {
            path: content.replace(head, f"{head}\n{text}\n")
            for path, content in real(*args, **options).items()
        }

    with mock.patch.object(generate, "script_files", script_files):
        yield


class Records:
    def __init__(self, site):
        self._folder, self._seen_at = site.folder / "withheld", {}
        self._folder.mkdir()

    def in_scripts(self):
        return function_beginning_with("_d2_exit", _WITHHOLD % shlex.quote(str(self._folder)))

    def withhold(self, how):
        """From now on: "late", "lost" or None."""
        (self._folder / "how").write_text(f"{how}\n" if how else "")

    def deliver_late_ones(self):
        for path in [self._folder / name for name in os.listdir(self._folder) if name.endswith(".late")]:
            if time.monotonic() - self._seen_at.setdefault(path, time.monotonic()) > _LATE_SECONDS:
                record, _, end = path.read_bytes().partition(b"\n")
                with contextlib.suppress(PermissionError), open(os.fsdecode(record), "ab") as file:
                    file.write(end)
                    path.rename(path.with_suffix(".delivered"))

    def late(self):
        return len(self._seen_at)

    def lost(self):
        """The records' paths."""
        return [path.read_text().partition("\n")[0] for path in self._folder.glob("*.lost")]
