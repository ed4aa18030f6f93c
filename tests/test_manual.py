"""The manual's links, its generated reference, and the install commands that it and the errors give."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from llenvs import quality
from llenvs.cli import app
from llenvs.quality.auditing.plans import AuditOptions

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def dead_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_no_link_is_dead_in_the_repository(page):
    assert list(dead_links(page)) == []


def test_a_dead_link_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `title`\n[a](#a-title) [b](#other) [c](gone.md) [d](page.md#a-title)")
    assert list(dead_links(page)) == ["#other", "gone.md"]


def test_the_code_names_only_pages_that_exist():
    sources = [*ROOT.glob("llenvs/**/*.py"), *ROOT.glob("configs/*.yaml"), *ROOT.glob("examples/*.py")]
    named = {name for path in sources for name in re.findall(r"docs/[\w/-]+\.md", path.read_text("utf-8"))}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_the_reference_is_current(tmp_path):
    pytest.importorskip("griffe")
    # In a new process, since other tests register judge types.
    subprocess.run([sys.executable, "-m", "docs.generate", tmp_path], cwd=ROOT, check=True)
    for path in ROOT.glob("docs/reference/*.md"):
        assert path.read_text("utf-8") == (tmp_path / path.name).read_text("utf-8"), "Run `make reference`."


def test_no_install_command_names_this_project_on_an_index():
    for path in [*PAGES, *ROOT.glob("llenvs/**/*.py"), *ROOT.glob("examples/*.py"), *ROOT.glob("configs/*.yaml")]:
        assert not re.search(r"""(?:pip install|uv add)(?: -\S+)* ["']?llenvs(?!\S* @)""", path.read_text("utf-8")), (
            path
        )


@pytest.mark.parametrize(("command", "source"), [("distill", quality.distill), ("audit", AuditOptions)])
def test_a_commands_help_gives_the_defaults_that_apply(command, source):
    """They are text there, since importing their source would slow every command."""
    options = {each.name: each.help or "" for each in typer.main.get_command(app).commands[command].params}
    defaults = {name: each.default for name, each in inspect.signature(source).parameters.items()}
    stated = {name: found[1] for name, text in options.items() if (found := re.search(r"\[default: (\S+)\]", text))}
    assert stated and stated == {name: str(defaults[name]) for name in stated}
