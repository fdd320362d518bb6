"""Reading a contact's URL: `backend[+ssh://[user@]host[:port]][?option=value&...]`."""

import re
from typing import NamedTuple

from drmaa2py._model.errors import InvalidArgumentException

# No part starts with a dash or holds shell syntax: ssh would take it for an option, or pass it to a ProxyCommand.
_PLAIN = r"\w[\w.@+-]*|[0-9A-Fa-f:.]+"
_PASSWORD = r"[^?]*://[^:?\[]*:(?![0-9]+/?\?\w+=).*@"


class Destination(NamedTuple):
    """What is left out comes from the user's configuration of ssh."""

    host: str
    user: str | None
    port: int | None


class Address(NamedTuple):
    backend: str
    destination: Destination | None
    options: dict[str, str]


def parse_url(url: str) -> Address:
    if "@" in url and re.match(_PASSWORD, url):  # first, since the other errors quote the URL
        raise InvalidArgumentException("contact: a URL takes no password; ssh asks for one if it needs it")
    place, _, query = url.partition("?")
    options = {}
    for item in filter(None, query.split("&")):
        key, equals, options[key] = item.partition("=")
        if not equals:
            raise InvalidArgumentException(f"contact: write the option {item!r} as key=value")
    scheme, remote, rest = place.partition("://")
    if not (remote or scheme.endswith("+ssh")):
        return Address(place, None, options)
    backend, _, transport = scheme.rpartition("+")
    if not backend or transport != "ssh":
        raise InvalidArgumentException(f"contact: write a remote one as SCHEDULER+ssh://HOST, not {place!r}")
    try:
        return Address(backend, _destination(rest), options)
    except ValueError:
        raise InvalidArgumentException(
            f"contact: expected [USER@]HOST[:PORT] after {scheme}://, got {rest!r}"
        ) from None


def without_repeats(url: str) -> str:
    """For a contact as someone wrote it. One that is put together may repeat an option, and the last counts."""
    keys = [item.partition("=")[0] for item in url.partition("?")[2].split("&") if "=" in item]
    for key in keys:
        if keys.count(key) > 1:
            raise InvalidArgumentException(f"contact: the option {key!r} appears twice")
    return url


def _destination(text: str) -> Destination:
    from urllib.parse import urlsplit  # most contacts are on this machine

    parts = urlsplit(f"//{text}")
    start = text.rfind("@") + 1 + ("[" in text)
    host = text[start : start + len(parts.hostname or "")]  # an alias keeps its case
    names = [host] if parts.username is None else [host, parts.username]
    is_plain = all(re.fullmatch(_PLAIN, name) for name in names)
    if parts.netloc != text.removesuffix("/") or parts.port == 0 or not is_plain:
        raise ValueError(text)
    return Destination(host, parts.username, parts.port)
