"""The submit command's options: making them from a template's fields, and merging a user's native ones in."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from drmaa2py._model.errors import InvalidArgumentException

Option = Sequence[str]
"""One option with its values, such as `["--mem=4G"]` or `["-l", "h_rt=60"]`."""
OptionFor = Callable[[str, Any], Option]
"""Makes an option from a field's name and its value, which is neither None, False nor empty."""


def flag(*words: str, spell: Callable[[Any], object] = str, pattern: str = "") -> OptionFor:
    """The option for a field: `flag("-q")`, `flag("--partition={}")` or `flag("-l", "h_rt={}")`.

    The value takes the place of `{}`, or else follows the words. True adds nothing, and a list is joined with
    commas. `spell` first converts each item, which must then match any `pattern`.
    """

    def option(name: str, value: Any) -> Option:
        if value is True:
            return words
        items = [str(spell(item)) for item in (value if isinstance(value, list | tuple) else [value])]
        text = ",".join(plain_word(name, item, pattern) if pattern else item for item in items)
        return [word.replace("{}", text) for word in words] if "{}" in words[-1] else [*words, text]

    return option


def plain_word(field: str, text: str, pattern: str = r"\w[\w.-]*") -> str:
    """A field's text, unless the scheduler could read it as a list, a pattern, an expression or an option."""
    if not re.fullmatch(pattern, text, re.ASCII):
        raise InvalidArgumentException(f"{field}: this scheduler cannot take {text!r}")
    return text


def not_an_option(word: str) -> ValueError:
    """The error for a stray word among options."""
    odd = next((f"; {letter!r} is not plain ASCII" for letter in word if not letter.isascii()), "")
    return ValueError(f"{word!r} is no option{odd}")


def group_options(words: Iterable[str]) -> list[Option]:
    """Each word that looks like an option, with the values that follow it."""
    options: list[list[str]] = []
    for word in words:
        if re.match(r"--?[A-Za-z@]", word) or not options:
            options.append([])
        options[-1].append(word)
    return list(options)


class NativeOptions(NamedTuple):
    """How to read a submit command's options. A native one replaces the generated ones with its key."""

    split: Callable[[Sequence[str]], Iterable[Option]] = group_options
    """From words to options. It should raise ValueError for a stray word, which the command could take for the job."""
    key: Callable[[Option], str] = itemgetter(0)
    """An option's one name, whichever way it is spelled."""
    families: Sequence[Collection[str]] = ()
    """Groups of keys, each of which replaces all of its group."""
    refused: Mapping[str, str] = {}
    """The keys that would break a promise, each with the reason or with what to do instead."""
    joined: Mapping[str, str] = {}
    """The keys whose native value is added to the generated one, each with the separator."""
    resources: Collection[str] = ()
    """The keys that change which machines a job needs, so that its template can no longer be checked."""
    rivals: Mapping[str, Collection[str]] = {}
    """For "memory" and "time", the keys that are left out once a retry has raised that; see `Request.raised`."""

    def read(self, words: Sequence[str], raised: Collection[str] = ()) -> list[Option]:
        """The native options that hold."""
        for word in words:
            if re.match(r"--?[A-Za-z]([\w-]*\s|.*\s--?[A-Za-z])", word, re.DOTALL):
                raise InvalidArgumentException(
                    f"native_options: {word!r} is several words; give each option and value as an item of its own"
                )
        rivals = {key for amount in raised for key in self.rivals.get(amount, ())}
        try:
            return [option for option in self.split(words) if self.key(option) not in rivals]
        except InvalidArgumentException:
            raise
        except ValueError as error:
            raise InvalidArgumentException(f"native_options: {error}") from None

    def merge(
        self, generated: Iterable[Option], words: Sequence[str], raised: Collection[str] = ()
    ) -> list[Option]:
        """The generated options that no native one replaces, and then the native ones."""
        kept, added, replaced = list(generated), [], set()
        for option in self.read(words, raised):
            if (key := self.key(option)) in self.refused:
                raise InvalidArgumentException(
                    f"native_options: {option[0]!r} is refused: {self.refused[key]}"
                )
            if key in self.joined and key in (keys := list(map(self.key, kept))):
                *start, end = kept[at := keys.index(key)]
                value = option[-1] if len(option) > 1 else option[0].partition("=")[2]
                kept[at] = [*start, end + self.joined[key] + value]
            else:
                added.append(option)
                replaced.add(key)
        replaced.update(*[family for family in self.families if not replaced.isdisjoint(family)])
        return [*(option for option in kept if self.key(option) not in replaced), *added]

    def sets_resources(self, words: Sequence[str], raised: Collection[str] = ()) -> bool:
        """Whether these native options have a key among `resources`."""
        return any(self.key(option) in self.resources for option in self.read(words, raised))


def words_of(options: Iterable[Option]) -> list[str]:
    """Options as part of a command line."""
    return [word for option in options for word in option]


def merge_options(
    generated: Iterable[Option],
    native: Iterable[Option],
    *,
    key: Callable[[Option], str],
    families: Iterable[Collection[str]] = (),
    refused: Mapping[str, str],
) -> list[str]:
    """The words of the generated options that no native one replaces, and then of those; see `NativeOptions`."""
    rules = NativeOptions(split=lambda _: native, key=key, families=list(families), refused=refused)
    return words_of(rules.merge(generated, ()))
