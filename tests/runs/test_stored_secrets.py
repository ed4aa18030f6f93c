import json
import sys
from contextlib import closing

import pytest

from llenvs import InputError, environment_registry
from llenvs.config import parse_config
from llenvs.runs import run, score_file
from llenvs.store import connect
from llenvs.store.reading import read_meta
from llenvs.testing import JudgeServer

CREDENTIALS = [
    {"api_key": "SECRET"},
    {"replicas": [{"host": "a", "token": "SECRET"}]},
    {"regions": [[{"login": {"Password": "SECRET"}}]]},
    {"accessToken": "SECRET"},
    {"api_keys": ["SECRET"]},
    {"extra_headers": {"X-Team": "SECRET"}},
    {"env": {"AWS_SECRET_ACCESS_KEY": "SECRET"}},
    {"env": [{"name": "HF_TOKEN", "value": "SECRET"}]},
    {"pairs": [["Authorization", "Bearer SECRET"]]},
    {"database": "postgres://me:SECRET@SECRET@host/db"},
    {"mirrors": ["https://SECRET@host/a", "https://host/b?page=2&api_key=SECRET"]},
    {"dsn": "host=a password=SECRET"},
    {"command": ["serve", "--token", "SECRET", "--api-key=SECRET"]},
    {"command": "API_KEY=SECRET serve --header 'Authorization: Bearer SECRET' --password 'a SECRET'"},
]


def passes(response, **_):
    return 1.0


class Adapter:
    def load(self, name, **_):
        return environment_registry.get(name, size=2, seed=0)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setitem(environment_registry._registered, "own", Adapter())
    with JudgeServer("[[4]]") as running:
        yield running


def config(server, settings, **others):
    """A config with `settings` in each place that passes them on to other code."""
    model, reward = {"model": "m", "base_url": server.url}, {"path": f"{__name__}:passes", "args": {"own": settings}}
    return parse_config(
        {
            "model": model,
            "inference": {"extra_body": {"own": settings}},
            "judge": {"type": "panel", "judges": [{"model": model}, reward | {"bounds": [0, 1]}]},
            "rewards": [reward],
            "environments": [{"name": "leg_counting", "adapter": "own", **settings}],
            **others,
        }
    )


def is_stored(text, folder):
    return any(text.encode() in path.read_bytes() for path in folder.iterdir())


@pytest.mark.parametrize("settings", CREDENTIALS, ids=str)
def test_a_credential_is_neither_stored_nor_shown_and_may_change(server, tmp_path, settings):
    first = run(config(server, settings), tmp_path)
    assert not is_stored("SECRET", tmp_path)
    assert run(config(server, json.loads(json.dumps(settings).replace("SECRET", "ANOTHER"))), tmp_path) == first
    assert "SECRET" not in repr(config(server, settings))
    model = parse_config({"model": {"model": "m", "options": settings}})
    assert "SECRET" not in f"{model} {model.score_affecting_fields()}"


@pytest.mark.parametrize("name", ["answer_key", "stop_token", "secret", "openai_key"])
def test_what_may_be_either_a_key_or_a_setting_is_not_stored_and_may_not_change(server, tmp_path, name):
    first = run(config(server, {name: "SECRET"}), tmp_path)
    assert not is_stored("SECRET", tmp_path)
    assert run(config(server, {name: "SECRET"}), tmp_path) == first
    with pytest.raises(InputError, match=f"another .*{name}"):
        run(config(server, {name: "ANOTHER"}), tmp_path)


def test_other_settings_and_prompts_are_stored_as_written(server, tmp_path):
    settings = {
        "max_tokens": 5,
        "auth": 0.5,
        "monkey": "a",
        "page": "https://host/a@b?q=1",
        "columns": ["key", "value"],
    }
    prompt = "Log in at https://me:pw@host with password=swordfish."
    judge = {"type": "rubric", "model": {"model": "m", "base_url": server.url}, "criteria": {"password": prompt}}
    run(config(server, settings, system_prompt=prompt, judge=judge, max_failure_rate=1), tmp_path)
    with closing(connect(tmp_path)) as db:
        stored = read_meta(db)["config"]
    assert stored["rewards"][0]["args"]["own"] == settings
    assert stored["system_prompt"] == stored["judge"]["criteria"]["password"] == prompt


@pytest.mark.parametrize("module", ["auth", "answer_key"])
def test_a_reward_whose_module_is_named_like_a_key_may_not_change(tmp_path, monkeypatch, module):
    def score(function):
        given = {"rewards": [{"path": f"{module}:{function}"}]}
        score_file(tmp_path / "rows.jsonl", parse_config(given, tmp_path), tmp_path / "run")

    code = "def one(response):\n    return 1.0\ndef two(response):\n    return 0.0\n"
    (tmp_path / f"{module}.py").write_text(code)
    (tmp_path / "rows.jsonl").write_text('{"question": "q", "response": "r"}')
    monkeypatch.syspath_prepend(tmp_path)
    score("one")
    with pytest.raises(InputError, match=r"another .*path"):
        score("two")
    (tmp_path / f"{module}.py").write_text(code.replace("1.0", "0.5"))
    with pytest.raises(InputError, match="has changed"):
        score("one")


def test_a_stored_config_is_never_built_with_a_value_withheld(server):
    stored = config(server, {"answer_key": "solution"}).score_affecting_fields()
    with pytest.raises(InputError, match=r"rewards\[0\].args.own.answer_key was withheld.*Write its value"):
        parse_config({"rewards": stored["rewards"]})


def test_an_mcp_servers_secrets_are_neither_stored_nor_shown():
    servers = [
        {"command": f"{sys.executable} serve.py --token SECRET", "env": {"ANY": "SECRET"}},
        {"url": "https://host/SECRET/mcp", "headers": {"Any": "SECRET"}},
    ]
    parsed = parse_config({"tools": {"mcp": servers}})
    assert "SECRET" not in f"{parsed!r} {parsed.score_affecting_fields()}"
    assert "serve.py --token" in str(parsed.score_affecting_fields())


def test_a_run_that_stored_secrets_resumes(server, tmp_path):
    settings = {"api_key": "SECRET", "answer_key": "a", "replicas": ["https://me:SECRET@host"]}
    model = {"model": "m", "base_url": server.url, "options": {"api_key": "SECRET"}}
    first = run(config(server, settings, model=model), tmp_path)
    assert not is_stored("SECRET", tmp_path)
    with closing(connect(tmp_path, create=True)) as db, db:
        stored = read_meta(db)["config"]
        stored["model"]["options"], stored["rewards"][0]["args"]["own"] = model["options"], settings
        db.execute("UPDATE meta SET value = ? WHERE key = 'config'", (json.dumps(stored),))
    assert run(config(server, settings, model=model), tmp_path) == first
