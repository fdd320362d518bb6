"""A state folder as one JSON file, since links and private modes survive neither git nor a source archive."""

import contextlib
import json
import os
import re
import zlib
from pathlib import Path

FOLDER = Path(__file__).parent / "sessions"

# What stands in an archive for the folder, the user and the machine that it was written in, by and on.
HOME, USER, MACHINE = "/home/someone", "someone", "somewhere.example.org"


def sealed(line):
    """The line with its checksum, if it has one, made anew as docs/stored-format/journal.md says."""
    if found := re.fullmatch(r'(.*),"crc":"[0-9a-f]{8}"\}', line):
        return f'{found[1]},"crc":"{zlib.crc32(found[1].encode()):08x}"}}'
    return line


def read(state):
    """Job scripts are left out: they are long, and the library never reads them."""
    folders, files, links = [], {}, {}
    for path in sorted(state.rglob("*")):
        name = str(path.relative_to(state))
        if path.is_symlink():
            links[name] = os.readlink(path)
        elif path.is_dir():
            folders.append(name)
        elif path.suffix != ".sh" and path.name not in ("script.tar", "srun"):
            with contextlib.suppress(FileNotFoundError):  # A running job removes its empty streams.
                files[name] = path.read_text(errors="surrogateescape").split("\n")
                assert files[name] == [sealed(line) for line in files[name]], name
    return {"files": files, "links": links, "folders": folders}


def pack(home, expected, earlier, *, user, machines):
    """The archive of `home/state`. `earlier` is what `read` gave while jobs ran; only what differs is kept."""
    archive = {"expected": expected, **read(home / "state")}
    if earlier:
        archive["earlier"] = {
            kind: {
                name: earlier[kind].get(name)
                for name in sorted({*earlier[kind], *archive[kind]})
                if earlier[kind].get(name) != archive[kind].get(name)
            }
            for kind in ("files", "links")
        }
    text = json.dumps(archive, indent=1).replace(str(home), HOME)
    for word, stand_in in [(user, USER), *((machine, MACHINE) for machine in machines)]:
        text = re.sub(rf"\b{re.escape(word)}\b", stand_in, text)
    return re.sub(rf"/tmp/{USER}-[\w-]+", "/srv/cluster", text) + "\n"  # the test clusters' folders


def unpack(text, state):
    """Make the state folder, and return what is expected of it."""
    archive = json.loads(text)
    for name in archive["folders"]:
        (state / name).mkdir(0o700, parents=True)
    _write(state, archive["files"], archive["links"])
    return archive["expected"]


def turn_back(text, state):
    """Make the unpacked folder what it was while its last jobs ran."""
    _write(state, **json.loads(text)["earlier"])


def turn_forward(text, state):
    """Undo `turn_back`: write what those jobs went on to write."""
    archive = json.loads(text)
    changed = archive["earlier"]
    _write(state, **{kind: {name: archive[kind].get(name) for name in changed[kind]} for kind in changed})


def _write(state, files, links):
    """None stands for a file or link that is not there."""
    for name, lines in files.items():
        if lines is None:
            (state / name).unlink(missing_ok=True)
        else:  # Names have been replaced in the lines since their checksums were made.
            (state / name).parent.mkdir(0o700, parents=True, exist_ok=True)
            (state / name).write_text("\n".join(map(sealed, lines)), errors="surrogateescape")
    for name, target in links.items():
        (state / name).unlink(missing_ok=True)
        if target is not None:
            (state / name).symlink_to(target)
