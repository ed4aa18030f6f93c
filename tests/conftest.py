import json
import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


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
