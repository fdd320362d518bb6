"""What a job runs: `python _worker.py FOLDER N CALLS FUNCTION ARGUMENTS CAUSE_FILE VERSION`.

Python compiles a script anew each time, so the work is in `_call.py`, which is loaded without its package.
FUNCTION and ARGUMENTS are fingerprints, which only the caller reads. VERSION is the caller's, and is there if the
job runs another interpreter, which may be as old as 3.6. The jobs of earlier releases have fewer arguments.

Packed calls are forked from one such process by `_script/plain_worker.py`, whose text the job script passes. That
process never loads a function or its modules, so no two calls share the state of a random generator, for example.
"""

import os
import sys
from _frozen_importlib_external import SourceFileLoader  # `importlib` would take a millisecond to import


def _load():  # type: ignore[no-untyped-def]
    name = "drmaa2py.futures._call"
    if name not in sys.modules:
        module = sys.modules[name] = type(sys)(name)
        module.__file__ = os.path.join(os.path.dirname(__file__), "_call.py")
        SourceFileLoader(name, module.__file__).exec_module(module)
    return sys.modules[name]


if __name__ == "__main__":
    if sys.argv[7:] not in ([], ["{}.{}".format(*sys.version_info)]):
        with open(sys.argv[6], "w") as file:
            print(
                f"{sys.executable} is Python {sys.version.split()[0]}, and the caller's is {sys.argv[7]}",
                file=file,
            )
        sys.exit(69)
    main = _load().main  # type: ignore[no-untyped-call]
    if sys.argv[6:7] == ["/dev/null/worker.cause"]:
        exec(os.environ.pop("_DRMAA2PY_PROGRAM") + "Forking().work()", {"__name__": "plain_worker"})
    sys.exit(main(*sys.argv[1:]))
elif __name__ == "__mp_main__":  # a process that `multiprocessing` has spawned
    globals().update(_load().main_of_parent())  # type: ignore[no-untyped-call]
