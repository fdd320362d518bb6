"""Text that is safe to show: messages, colour, and how wide it is. Colour comes with rich, if that is installed."""

import contextlib
import functools
import os
import sys
import textwrap
import unicodedata
from typing import TextIO


def printable(text: str) -> str:
    """With control characters written as escapes, so that nobody's job name can steer the terminal."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def say(message: str) -> None:
    """One line on standard error. If nobody reads that, the verb still has its work to finish."""
    line = f"drmaa2py: {one_line(message)}"
    if room := columns(sys.stderr):  # the terminal would break it in the middle of a word
        line = wrapped(line, room, indent=2)
    try:
        sys.stderr.write(f"{line}\n")
        sys.stderr.flush()
    except OSError:
        discard(sys.stderr)


def discard(stream: TextIO) -> None:
    """Python flushes once more as it exits. A failure there would add a complaint, and change the status."""
    with contextlib.suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def wrapped(text: str, room: int, indent: int) -> str:
    """Paths and options stay whole, so that they can be copied."""
    return textwrap.fill(
        text, room, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False
    )


def one_line(text: str) -> str:
    return printable("; ".join(filter(None, map(str.strip, text.split("\n")))))


def columns(stream: TextIO) -> int | None:
    """None for a file or a pipe, where nothing is cut short."""
    try:
        return os.get_terminal_size(stream.fileno()).columns or 80
    except OSError:
        return None


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(each) in "WF" for each in text)
    return len(text) + wide - sum(unicodedata.category(each) in ("Mn", "Me") for each in text)


def shorten(text: str, room: int) -> str:
    """Text that is too wide, cut to fit with a mark that says so."""
    mark = "…" if is_unicode() else "~"
    text = text[: room - 1]
    while width(text) >= room:
        text = text[:-1]
    return text + mark


def is_unicode() -> bool:
    return sys.stdout.encoding.lower().startswith("utf")


@functools.cache
def is_rich(stream: TextIO) -> bool:
    """Whether to draw on the stream: it is a capable terminal, and the cli extra is installed."""
    if not stream.isatty() or os.environ.get("TERM") == "dumb":
        return False
    try:
        import rich  # noqa: F401
    except ImportError:
        return False
    return True


def paint(text: str, style: str) -> str:
    """For standard output."""
    if not style or os.environ.get("NO_COLOR") or not is_rich(sys.stdout):
        return text
    return _painted(text, style)


@functools.lru_cache(64)
def _painted(text: str, style: str) -> str:
    from rich.style import Style

    return Style.parse(style).render(text)
