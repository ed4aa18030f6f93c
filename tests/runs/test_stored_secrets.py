import json
from contextlib import closing

from llenvs.config import parse_config
from llenvs.runs import run
from llenvs.store import connect
from llenvs.testing import JudgeServer


def config(server, key):
    model = {"model": "m", "base_url": server.url, "options": {"api_key": key}}
    return parse_config({"model": model, "environments": [{"name": "leg_counting", "size": 2}]})


def test_a_key_among_a_backends_options_is_not_stored_and_may_change(tmp_path):
    with JudgeServer("4") as server:
        first = run(config(server, "SECRET"), tmp_path)
        assert not any(b"SECRET" in path.read_bytes() for path in tmp_path.iterdir())
        assert run(config(server, "ANOTHER"), tmp_path) == first


def test_a_run_that_stored_such_a_key_resumes(tmp_path):
    with JudgeServer("4") as server:
        first = run(config(server, "SECRET"), tmp_path)
        with closing(connect(tmp_path, create=True)) as db, db:
            stored = json.loads(db.execute("SELECT value FROM meta WHERE key = 'config'").fetchone()[0])
            stored["model"]["options"] = {"api_key": "SECRET"}
            db.execute("UPDATE meta SET value = ? WHERE key = 'config'", (json.dumps(stored),))
        assert run(config(server, "SECRET"), tmp_path) == first
