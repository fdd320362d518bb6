"""What a job runs: `python _worker.py FOLDER N CALLS`. It imports little, since every job pays for that.

FOLDER holds the file CALLS, and for each chunk of calls `N.claim` and then `N.result` or `N.error`. CALLS is a
row of pickles, then their offsets, last one first. Pickle 0 has the function, and pickle N a chunk's arguments.
Further arguments are fingerprints, which only the caller reads.
"""

import os
import sys

# The module `pickle` takes twice as long to import, because it needs `re`.
try:
    from _pickle import dumps, loads
except ImportError:
    from pickle import dumps, loads

STARTED, CANCELLED = "started", "cancelled"
CALLS = "calls"
RAISED = 70
"""The exit status that says that `N.error` has an exception."""
OFFSET_BYTES = 8


def claim(stem: str, outcome: str) -> bool:
    """A start and a cancel race for one link, so a call never runs once `cancel` has returned True."""
    try:
        os.symlink(outcome, f"{stem}.claim")
    except FileExistsError:
        return os.readlink(f"{stem}.claim") == outcome
    return True


def private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _read_pickle(path: str, n: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(-OFFSET_BYTES * (n + 2), os.SEEK_END)
        stop, start = (int.from_bytes(file.read(OFFSET_BYTES), "big") for _ in range(2))
        file.seek(start)
        return file.read(stop - start)


def _dump(value: object) -> bytes:
    """Classes that came by value can only go back through cloudpickle, which loading them has imported."""
    if "cloudpickle" not in sys.modules:
        try:
            return dumps(value, -1)
        except Exception:
            pass
    import cloudpickle

    return bytes(cloudpickle.dumps(value))


def _dump_error(error: BaseException) -> bytes:
    """The traceback is text beside the pickle, so it arrives even if the exception cannot be rebuilt."""
    import traceback

    text = "".join(traceback.format_exception(error))
    print(text, end="", file=sys.stderr)
    try:
        return dumps((text, _dump(error)))
    except Exception as problem:
        stand_in = TypeError(f"the call raised {type(error).__name__}, which cannot be pickled: {problem}")
        return dumps((text, dumps(stand_in)))


def _call(path: str, n: int) -> bytes:
    sys.path[:], pickled_function = loads(_read_pickle(path, 0))
    function = loads(pickled_function)
    _restore_main(getattr(getattr(function, "func", function), "__globals__", {}))
    return _dump([function(*args, **kwargs) for args, kwargs in loads(_read_pickle(path, n))])


def _restore_main(variables: dict[str, object]) -> None:
    """What came by value from the caller's script must be found by name, as when it is given to a `Pool`."""
    if variables.get("__name__") == "__main__":
        sys.modules["__drmaa2py_worker__"] = sys.modules["__main__"]
        sys.modules["__main__"] = module = type(sys)("__main__")
        vars(module).update(variables)


def main(folder: str, n: int, calls: str = CALLS) -> int:
    stem = f"{folder}/{n}"
    if not claim(stem, STARTED):
        print("the call was cancelled before it started", file=sys.stderr)
        return 1
    try:
        status, ending, data = 0, "result", _call(f"{folder}/{calls}", n)
    except BaseException as error:
        status, ending, data = RAISED, "error", _dump_error(error)
    with open(f"{stem}.part", "wb", opener=private) as file:
        file.write(data)
    os.replace(f"{stem}.part", f"{stem}.{ending}")
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2]), *sys.argv[3:4]))
