"""Making `import drmaa` find this package in every process of a Python environment."""

import contextlib
import os
import site
import sysconfig
from pathlib import Path

_NAME = "drmaa2py-v1.pth"
# Python runs this line at each start, so it loads nothing. It seeks `_alias/drmaa.py` wherever drmaa2py may be, and
# if drmaa2py has been uninstalled, it leaves the name to the real package.
_TEXT = (
    "# `import drmaa` finds drmaa2py.v1. To undo that, remove this file or run: python -m drmaa2py.v1 --uninstall\n"
    "import sys; sys.meta_path.insert(0, type('drmaa2py_v1', (), {'find_spec': lambda name, *_, sys=sys, **__: "
    "None if name != 'drmaa' else __import__('importlib.machinery').machinery.PathFinder.find_spec("
    "name, [f'{each}/drmaa2py/v1/_alias' for each in sys.path])}))\n"
)


def _file(*, user: bool) -> Path:
    return Path(site.getusersitepackages() if user else sysconfig.get_path("purelib"), _NAME)


def install(*, user: bool) -> str:
    """Returns what it has done. Raises OSError with a whole message."""
    if user and not site.ENABLE_USER_SITE:
        raise OSError("this Python does not read the user's own packages; leave out --user")
    path = _file(user=user)
    draft = path.with_suffix(f".{os.getpid()}")  # half a line would make every start of Python complain
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(_TEXT)
        draft.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        ways = "add --user, or " if site.ENABLE_USER_SITE and not user else ""
        raise OSError(
            f"cannot write {path}: {error.strerror}; {ways}install drmaa2py in an environment of your own"
        ) from None
    return f"`import drmaa` now finds drmaa2py.v1, through {path}"


def uninstall() -> str:
    """Likewise. It removes the file from each place where this Python reads it."""
    places = [_file(user=True)] if site.ENABLE_USER_SITE else []
    found = [path for path in [*places, _file(user=False)] if os.path.lexists(path)]
    for path in found:
        try:
            path.unlink()
        except OSError as error:
            raise OSError(
                f"cannot remove {path}: {error.strerror}; ask whoever owns the environment"
            ) from None
    return f"removed {' and '.join(map(str, found))}" if found else "there is nothing to undo"
