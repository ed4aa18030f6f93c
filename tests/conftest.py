import gc
import json
import os
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "may_skip: needs what CI lacks, such as a GPU, so LLENVS_NO_SKIPS lets it skip")


def pytest_collection_finish():
    """Keep the modules that were imported out of later collections, whose pauses would upset tests of timing."""
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_if_skipped((yield), collector)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return fail_if_skipped((yield), item)


def fail_if_skipped(report, node):
    """With LLENVS_NO_SKIPS set, as in CI, a missing tool fails its tests and does not silently switch them off."""
    expected = hasattr(report, "wasxfail") or node.get_closest_marker("may_skip")
    if report.skipped and os.environ.get("LLENVS_NO_SKIPS") and not expected:
        report.outcome, report.longrepr = "failed", f"LLENVS_NO_SKIPS is set. {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def no_provider_settings(monkeypatch):
    """No test may find a real key or endpoint."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def data_dir():
    """The public data sets, which are not part of the repository."""
    if not os.environ.get("LLENVS_DATA") or not Path(os.environ["LLENVS_DATA"]).is_dir():
        pytest.skip("LLENVS_DATA does not name the data folder")
    return Path(os.environ["LLENVS_DATA"])


@pytest.fixture(scope="session")
def data_rows(data_dir):
    return lambda name: [json.loads(line) for line in (data_dir / f"{name}.jsonl").read_bytes().splitlines()]


@pytest.fixture(scope="session")
def llama_server():
    """The address of a real llama-server. Opt in by naming the program and a model file."""
    program, model = os.environ.get("LLENVS_LLAMA_SERVER"), os.environ.get("LLENVS_GGUF")
    if not (program and model):
        pytest.skip("LLENVS_LLAMA_SERVER and LLENVS_GGUF are not set")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [program, "-m", model, "--host", "127.0.0.1", "--port", str(port), "-c", "8192", "-np", "2"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while True:
                assert server.poll() is None, f"{program} exited while loading {model}."
                with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()
