"""The configuration files."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from drmaa2py._model import values
from drmaa2py._model.struct import checked, set_fields
from drmaa2py._site.address import without_repeats
from drmaa2py._site.documents import check_keys, read_document, read_template, within

SYSTEM_FILE = "/etc/drmaa2py/config.toml"


def _url(value: str) -> str:
    return without_repeats(values.name(value))


_SETTINGS = {
    "contact": _url,
    **dict.fromkeys(("state_dir", "job_dir"), values.path),
    **dict.fromkeys(("poll_interval", "command_timeout"), values.pause),
    "grace_period": values.duration,
}


class Contact(NamedTuple):
    """A scheduler's address, with what the configuration says about it."""

    name: str
    url: str
    job_dir: str | None = None
    template: Mapping[str, Any] = {}
    commands: Mapping[str, list[str]] = {}
    options: Mapping[str, str] = {}
    place: str = "contact"
    """Where it was written, to begin a message about what only its backend can check."""


class Config:
    """What the files say. A later file replaces an earlier one's settings, contacts and categories by name."""

    def __init__(self) -> None:
        self.settings: dict[str, Any] = {}
        self.contacts: dict[str, Contact] = {}
        self.categories: dict[str, dict[str, Any]] = {}


def load_config() -> Config:
    config = Config()
    for path in config_files():
        with within(path):
            _add(config, read_document(path), path)
    return config


def config_files() -> list[str]:
    """Those that count, in the order in which they are read."""
    if chosen := os.environ.get("DRMAA2PY_CONFIG"):
        return [os.path.expanduser(chosen)]
    return [path for path in (SYSTEM_FILE, user_file()) if os.path.exists(path)]


def user_file() -> str:
    return os.path.join(xdg_folder("XDG_CONFIG_HOME", "~/.config"), "drmaa2py", "config.toml")


def xdg_folder(variable: str, default: str) -> str:
    folder = os.environ.get(variable, "")
    return folder if os.path.isabs(folder) else os.path.expanduser(default)


def _add(config: Config, table: Any, path: str) -> None:
    check_keys(table, [*_SETTINGS, "contacts", "categories"])
    for key in filter(_SETTINGS.__contains__, table):
        config.settings[key] = checked(key, _SETTINGS[key], table[key])
    for name, entry in checked("contacts", values.pairs, table.get("contacts", {})):
        with within(f"contacts.{name}"):
            config.contacts[name] = _contact(name, entry, path)
    for name, entry in checked("categories", values.pairs, table.get("categories", {})):
        config.categories[name] = checked(f"categories.{name}", _fields, entry)


def _contact(name: str, table: Any, path: str) -> Contact:
    check_keys(table, _CONTACT)
    fields = {key: checked(key, _CONTACT[key], value) for key, value in table.items()}
    return Contact(name, fields.pop("url", name), place=f"{path}: contacts.{name}", **fields)


def _fields(table: Any) -> dict[str, Any]:
    return set_fields(read_template(table))


def _commands(table: Any) -> dict[str, list[str]]:
    commands = {command: checked(command, values.names, argv) for command, argv in values.pairs(table)}
    if not all(commands.values()):
        raise ValueError("a replacement cannot be empty")
    return commands


def _options(table: Any) -> dict[str, str]:
    return {key: checked(key, _option, value) for key, value in values.pairs(table)}


def _option(value: Any) -> str:
    """As it would be spelled after a contact's question mark."""
    if isinstance(value, bool):
        return str(value).lower()
    return ",".join(values.words(value)) if isinstance(value, list) else values.word(value)


_CONTACT: dict[str, Any] = {
    "url": _url,
    "job_dir": values.path,
    "template": _fields,
    "commands": _commands,
    "options": _options,
}
