import os
import subprocess
import sys
from pathlib import Path

import pytest

from llenvs.testing import JudgeServer

ROOT = Path(__file__).parents[1]


def test_the_wheel_built_from_the_sdist_does_the_main_job(tmp_path):
    pytest.importorskip("hatchling")
    site = tmp_path / "site"

    def call(*words, **options):
        done = subprocess.run([sys.executable, *words], capture_output=True, text=True, cwd=tmp_path, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    call("-m", "build", "--no-isolation", "--outdir", "dist", ROOT)
    call("-m", "pip", "install", "--no-deps", "--no-index", "--target", site, *tmp_path.glob("dist/*.whl"))
    assert (site / "llenvs/py.typed").exists() and (site / "llenvs/viewer/assets/index.html").exists()
    with JudgeServer() as server:
        env = {"PYTHONPATH": str(site), "OPENAI_BASE_URL": server.url, "ANTHROPIC_BASE_URL": server.anthropic_url}
        env = os.environ | env
        assert call("-c", "import llenvs; print(llenvs.__file__)", env=env).startswith(str(site))
        call(site / "bin/llenvs", "init", "weighted", env=env)
        assert "20/20" in call(site / "bin/llenvs", "run", env=env)
