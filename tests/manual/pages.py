"""The manual's pages, and the fenced blocks on them."""

import re
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), *GUIDES]
"""All but docs/reference, which is generated."""


class Block(NamedTuple):
    language: str
    text: str


def blocks(page):
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```$", page.read_text("utf-8"), re.S | re.M)
    return [Block(language, dedent(text)) for language, text in found]


def page_name(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")
