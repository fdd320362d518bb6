"""From the arguments to an exit status. Whatever goes wrong becomes one line on standard error."""

import atexit
import gc
import io
import os
import signal
import sys

import drmaa2py
from drmaa2py._cli import parser
from drmaa2py._cli.exits import (
    FAILURE,
    USAGE,
    Failure,
    Interrupted,
    UsageError,
    by_signal,
    interrupted_by_signals,
)
from drmaa2py._cli.field_names import in_options
from drmaa2py._cli.terminal import discard, say


def main() -> int:
    # Loading and listing make many objects and no garbage. Collecting among them, and once more at the exit,
    # would add a tenth to a short command.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    _prepare_streams()
    arguments = parser.Arguments(verbose=False)
    try:
        try:
            with interrupted_by_signals():
                arguments = parser.parse(sys.argv[1:])
                _show_log(arguments)
                return arguments.verb(arguments) or 0
        finally:
            sys.stdout.flush()
    except Interrupted as interruption:
        return by_signal(interruption.number)
    except BrokenPipeError:
        discard(sys.stdout)
        return by_signal(signal.SIGPIPE)
    except Exception as error:
        discard(sys.stdout)
        if arguments.verbose:
            sys.excepthook(type(error), error, error.__traceback__)
        say(in_options(_message(error), arguments))
        return USAGE if isinstance(error, UsageError) else FAILURE


def _message(error: Exception) -> str:
    # In this order, since the second test loads the library.
    if isinstance(error, Failure | UsageError) or isinstance(error, drmaa2py.Drmaa2Exception):  # noqa: SIM101
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"internal error: {error!r}; --verbose shows where"


def _prepare_streams() -> None:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # it was closed, as by `>&-`
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _show_log(arguments: parser.Arguments) -> None:
    import logging  # not above, where it would slow down --help

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(record.getMessage() if arguments.verbose else in_options(record.getMessage(), arguments))

    logger = logging.getLogger("drmaa2py")
    logger.addHandler(Handler())
    logger.setLevel(logging.DEBUG if arguments.verbose else logging.WARNING)
