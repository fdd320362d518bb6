"""Reading the README and the manual."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
_FENCE = re.compile(r"^( *)```(\w*)([^\n]*)\n(.*?)^\1```$", re.M | re.S)


class Sample(NamedTuple):
    place: str
    title: str
    text: str
    output: str | None
    """The next block, if its title is "Output"."""


def samples(language, pages=(README, *MANUAL)):
    for page in pages:
        yield from samples_in(page.read_text(), page.relative_to(ROOT), language)


def samples_in(page_text, page_name, language):
    """`language` is a regular expression, so "sh|bash" takes both."""
    blocks = [
        (found[2], found[3].strip().removeprefix("title=").strip('"'), textwrap.dedent(found[4]))
        for found in _FENCE.finditer(page_text)
    ]
    pairs = zip(blocks, [*blocks[1:], ("", "", "")], strict=False)
    chosen = [(block, after) for block, after in pairs if re.fullmatch(language, block[0])]
    for n, ((_, title, text), (_, next_title, output)) in enumerate(chosen, 1):
        yield Sample(f"{page_name}:{n}", title, text, output if next_title == "Output" else None)


def table(page, heading):
    """The rows of the first table under a heading, each a mapping from the columns' names."""
    section = (ROOT / page).read_text().partition(f"# {heading}\n")[2]
    lines = re.search(r"(?:^\|.*\n)+", section, re.M)[0].splitlines()
    names, _, *rows = ([cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines)
    return [dict(zip(names, row, strict=True)) for row in rows]


def code_in(cell):
    return re.findall(r"`([^`]+)`", cell)
