"""Every snippet in the manual runs, and so do the starter configs and the examples. The GRPO one has its own test.

A page's blocks run in order in an empty folder, so a command can use what an earlier block wrote. A block whose first
line is a comment such as `# judge.yaml` is saved under that name. tests/manual has the rules for commands, and the
stand-ins for models and for the reader's own files.
"""

import json
import os
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import jsonschema
import pytest
import typer
import yaml

import llenvs
from llenvs.config import load_config
from llenvs.config.starter import write_starter
from llenvs.inference.backends import classifier, local
from llenvs.runs import run
from tests.manual.pages import GUIDES, PAGES, ROOT, blocks, page_name
from tests.manual.shell import LOOPBACK, Shell
from tests.manual.stand_ins import ScriptedClassifier, ScriptedLocalBackend, hosted_model, shrink_trainer, supply
from tests.runs.batch_server import BatchServer

PARSERS = {"text": str, "json": json.loads, "toml": tomllib.loads}


@pytest.fixture(autouse=True)
def providers(tmp_path, monkeypatch):
    """Both providers are a loopback server, and the embedded model is a script."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(llenvs, "LocalBackend", ScriptedLocalBackend, raising=False)
    monkeypatch.setattr(local, "LocalBackend", ScriptedLocalBackend)
    monkeypatch.setattr(classifier, "LocalClassifier", ScriptedClassifier)
    monkeypatch.setattr(classifier, "ServedClassifier", ScriptedClassifier)
    monkeypatch.setattr(llenvs.environment_registry, "_registered", dict(llenvs.environment_registry._registered))
    with BatchServer(lambda prompt, body: hosted_model(prompt)) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.anthropic_url)
        yield server


@pytest.mark.parametrize("guide", GUIDES, ids=page_name)
def test_a_guides_first_program_prints_what_the_guide_says(guide):
    """It runs as written, in a process of its own, with no stand-in and no other file."""
    found = blocks(guide)
    first = [block.language for block in found].index("python")
    program, printed = found[first : first + 2]
    assert printed.language == "text"
    if re.search(r"LocalBackend\(|HuggingFaceTB/", program.text) and not os.environ.get("LLENVS_SLOW"):
        pytest.skip("It needs a real model, and LLENVS_SLOW is not set")
    Path("program.py").write_text(program.text, "utf-8")
    variables = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "program.py"], capture_output=True, text=True, env=variables)
    assert done.returncode == 0, done.stderr
    if printed.text.startswith("...\n"):  # It stands for a trainer's own figures, which vary.
        assert done.stdout.endswith(printed.text.removeprefix("..."))
    else:
        assert done.stdout == printed.text


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=page_name)
def test_a_pages_snippets_run_in_order(page, providers, caplog, monkeypatch, tmp_path_factory):
    if any(re.search(r"^from trl import", block.text, re.M) for block in blocks(page)):
        pytest.importorskip("trl")
        shrink_trainer(monkeypatch, tmp_path_factory.mktemp("policy"))
    names = {"__name__": "__main__"}
    with Shell(providers.anthropic_url) as shell:
        for language, text in blocks(page):
            if named := re.match(r"# (\w+\.(?:yaml|py))\b", text):
                Path(named[1]).write_text(text, "utf-8")
            if language == "python" and "from openenv import" in text:
                run_under_openenv(LOOPBACK.sub(shell.server_url, text))
            elif language == "python":
                exec(compile(text, page.name, "exec"), names)
            elif language == "yaml":
                check_config(text)
            elif language in ("sh", "bash", "console"):
                shell.run(text)
            else:
                assert language in PARSERS, f"No rule says how to test a block marked {language!r}."
                PARSERS[language](text)
    assert "no verdict" not in caplog.text or page.name == "judging-methods.md"


def run_under_openenv(program):
    """OpenEnv cannot be installed beside the tests' own packages."""
    if not (python := os.environ.get("LLENVS_OPENENV_PYTHON")):
        pytest.skip("LLENVS_OPENENV_PYTHON is not set")
    done = subprocess.run([python, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "copies" in done.stdout and "'return'" in done.stdout


def check_config(text):
    tasks = "question,answer\n" + "".join(f"{number} + 2?,{number + 2}\n" for number in range(20))
    files = {"tasks.csv": tasks, "fit.yaml": "weights: {small: 0.3, large: 0.7}"}
    files |= {path.name: path.read_text("utf-8") for path in ROOT.glob("configs/*.jsonl")}
    for name in re.findall(r"\w+\.(?:csv|jsonl|yaml)\b", text):
        if name in files and not Path(name).exists():
            Path(name).write_text(files[name], "utf-8")
        supply(Path(name))
    Path("snippet.yaml").write_text(text, "utf-8")
    config = load_config("snippet.yaml")
    assert config.build_environments() or config.build_rewards()


@pytest.mark.parametrize(
    "script",
    [
        "llenvs run --no-such-option",
        "llenvs init\nllenvs init",
        "llenvs serve missing.toml",
        "unheard-of --flag",
        "make nothing",
        'pip install ".[nothing]"',
        'pip install "llenvs[trl]"',
        "python benchmarks/missing.py",
        "pip install 'unclosed",
    ],
)
def test_a_wrong_command_fails_its_page(script, providers):
    faults = AssertionError, subprocess.CalledProcessError, typer.TyperException, llenvs.LlenvsError
    with pytest.raises(faults), Shell(providers.anthropic_url) as shell:
        shell.run(script)


@pytest.mark.parametrize("name", [path.stem for path in sorted(ROOT.glob("configs/*.yaml"))])
def test_a_starter_fits_the_schema_and_runs(name):
    path, *_, schema = write_starter(name)
    settings = yaml.safe_load(path.read_text())
    jsonschema.validate(settings, json.loads(schema.read_text()))
    path.write_text(path.read_text().replace("backend: local", "backend: openai"))
    for environment in run(path, "run")["environments"].values():
        assert environment["reward"]["scored"] == environment["reward"]["total"] > 0
    with pytest.raises(llenvs.InputError, match="exists already"):
        write_starter(name)


@pytest.mark.parametrize(("name", "shown"), [("self_refinement", "0/12"), ("gymnasium_loop", "reward")])
def test_an_example_runs(name, shown, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(str(ROOT / f"examples/{name}.py"), run_name="__main__")
    assert shown in capsys.readouterr().out


def test_the_site_builds_strictly():
    pytest.importorskip("mkdocs")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", Path("site").absolute()]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    assert "--dry-run" in Path("site/reference/cli/index.html").read_text("utf-8")
