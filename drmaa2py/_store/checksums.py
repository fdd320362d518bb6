"""A checksum inside a JSON object, as its last key. A reader that does not know the key ignores it."""

import re
import zlib

_ENDING = b',"crc":"%08x"}'
_ENDING_SIZE = len(_ENDING % 0)
_POLYNOMIAL = 0xEDB88320
_LONGEST_MENDED = 1 << 16
"""The longer a text, the likelier that worse damage passes for one changed byte."""


def added(text: str) -> str:
    """The CRC-32 covers all that comes before its own comma."""
    return f'{text[:-1]},"crc":"{zlib.crc32(text[:-1].encode()):08x}"}}'


def intact(stored: bytes) -> str | None:
    """The object without its checksum, if it has one and that holds."""
    body = stored[:-_ENDING_SIZE]
    return body.decode("utf-8", "replace") + "}" if stored.endswith(_ENDING % zlib.crc32(body)) else None


def checked(stored: bytes) -> tuple[str, bool]:
    """The object without its checksum, and whether it was intact, as is one that has none.

    One changed byte is put right. After worse damage the text is empty.
    """
    if not (ending := re.fullmatch(rb',"crc":"(.{8})"\}', stored[-_ENDING_SIZE:], re.DOTALL)):
        return stored.decode(errors="replace"), True
    body = stored[:-_ENDING_SIZE]
    wrong_digits = sum(a != b for a, b in zip(b"%08x" % zlib.crc32(body), ending[1], strict=True))
    if wrong_digits > 1:
        body = _mended(body, ending[1])
    return body.decode(errors="replace") + "}" if body else "", not wrong_digits


def _mended(body: bytes, checksum: bytes) -> bytes:
    """A CRC is linear: the difference of two, run backwards, fits in a byte at the place of the change."""
    if len(body) > _LONGEST_MENDED or not re.fullmatch(rb"[0-9a-f]{8}", checksum):
        return b""
    difference = zlib.crc32(body) ^ int(checksum, 16)
    for at in reversed(range(len(body))):
        for _ in range(8):
            difference = (difference ^ _POLYNOMIAL) << 1 | 1 if difference >> 31 else difference << 1
        if difference < 256:
            return body[:at] + bytes([body[at] ^ difference]) + body[at + 1 :]
    return b""
