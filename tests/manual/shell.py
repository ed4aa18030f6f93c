"""Runs the commands in a page's shell blocks. Each is run, or else checked by a rule here; any other fails its test."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from contextlib import ExitStack, nullcontext
from itertools import pairwise, takewhile
from pathlib import Path
from unittest.mock import patch

from llenvs.cli import app
from tests.manual.pages import ROOT
from tests.manual.stand_ins import ray_cluster, short_training, supply

SYNTAX_ONLY = {
    *("pip", "uv", "sudo", "git", "cd", "source", "micromamba", "conda"),  # They install, or find the clone.
    *("make", "pytest", "mkdocs", "eval"),  # They would run these tests again.
    *("python", "accelerate", "torchrun", "ray"),  # They launch a trainer or a benchmark.
    *("vllm", "llama-server", "ollama"),  # They serve a model.
    "export",  # It would set a key or a token, and the stand-ins need none.
}
"""Programs that are never run. The extras, make targets and scripts that they name must exist."""

PASS_OR_FAIL = {"audit", "calibrate", "distill"}
"""These end with status 1 when they find the judge wanting, as the scripted one and a tiny student are."""

OUTPUTS = {"--out", "-o", "--save", "--save-finds", "--examples", "--cache", "--log", "--html"}
LOOPBACK = re.compile(r"(?:http://)?(?:localhost|127\.0\.0\.1):\d+")
_COMMAND = re.compile(r"[^\n]*<<'?(\w+)'?\n.*?\n\1$|[^\n]+", re.S | re.M)


class Shell(ExitStack):
    """One page's terminal, in the current folder. A server that a command starts runs until the page ends.

    A file that a command reads, and that the page has not made, stands for the reader's own: see `supply`.
    """

    def __init__(self, model_url):
        super().__init__()
        self.model_url, self.server_url = model_url, None

    def run(self, script):
        subprocess.run(["bash", "-n"], input=script, text=True, check=True)
        for line in (each[0].removeprefix("$ ") for each in _COMMAND.finditer(script.replace("\\\n", ""))):
            if line.startswith("cat >"):
                subprocess.run(["bash", "-c", line], check=True)
                continue
            for command in line.split(" && "):
                self._run_one(command)

    def _run_one(self, command):
        words = shlex.split(command.replace("$PWD", os.getcwd()), comments=True)
        words = list(takewhile(lambda word: word not in ("|", ">", "&"), words))
        variables = {}
        while words and re.match(r"[A-Z_]+=", words[0]):
            variables.update([words.pop(0).split("=", 1)])
        if not words or words[0].startswith("--"):  # Options for a trainer's launcher.
            return
        print("$", command)
        if words[0] == "llenvs":
            arguments = [LOOPBACK.sub(self.model_url, word) for word in words[1:]]
            with patch.dict(os.environ, variables), ray_cluster() if "--ray" in arguments else nullcontext():
                self._llenvs(arguments + (short_training() if arguments[0] == "distill" else []))
        elif words[0] == "curl":
            assert self.server_url, "No command on the page has started a server."
            assert LOOPBACK.search(command), "curl may call only the page's own server."
            subprocess.run(["curl", "--fail", *(LOOPBACK.sub(self.server_url, word) for word in words[1:])], check=True)
        else:
            assert words[0] in SYNTAX_ONLY, f"No rule says how to test: {command}"
            _check_names(words)

    def _llenvs(self, arguments):
        for option, value in pairwise(arguments):
            if option not in OUTPUTS:
                supply(Path(value))
        if arguments[0] == "run" and not any(each.endswith(".yaml") for each in arguments):
            supply(Path("llenvs.yaml"))
        if arguments[0] == "serve":
            self.server_url = self._start([*arguments, "--host", "127.0.0.1", "--port", "0"])
        elif arguments[0] == "view" and "--html" not in arguments:
            self._start([*arguments, "--port", "0"])
        else:
            status = app(arguments, prog_name="llenvs", standalone_mode=False)  # A mistake in the command raises.
            assert not status or (status == 1 and arguments[0] in PASS_OR_FAIL), f"It ended with status {status}."

    def _start(self, arguments):
        """Start a command that serves until it is stopped, and return the address that it prints."""
        command = [sys.executable, "-m", "tests.manual.stand_ins", *arguments]
        variables = {**os.environ, "PYTHONPATH": str(ROOT)}
        process = self.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables))
        self.callback(process.terminate)
        address = LOOPBACK.search(process.stdout.readline())
        assert address, f"llenvs {shlex.join(arguments)} did not start."
        return address[0]


def _check_names(words):
    if words[0] == "make":
        targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.M)
        assert {word for word in words[1:] if "=" not in word} <= set(targets)
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for word in words:
        assert "install" not in words or not word.startswith("llenvs"), "That would fetch another project's package."
        if named := re.fullmatch(r"\.\[(.+)\]", word):
            assert set(named[1].split(",")) <= extras.keys()
        if re.match(r"(benchmarks|examples|tests|docs|configs)/", word):
            assert (ROOT / word).exists(), word
