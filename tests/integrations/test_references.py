"""A reference means the same to a judge after it has travelled as text or JSON."""

import asyncio

import pytest
import yaml
from pyarrow import parquet

from llenvs import Action, RemoteReward, environment_registry
from llenvs.config import load_config
from llenvs.integrations.server import RewardServer
from llenvs.integrations.trl import make_dataset, make_reward
from llenvs.integrations.verl import compute_score, export_tasks
from llenvs.quality import hacking_signs
from llenvs.runs import score_file
from llenvs.testing import JudgeServer


@pytest.mark.parametrize(
    ("name", "options", "wording"),
    [
        ("countdown", {"size": 1}, "This is one example"),
        ([{"question": "Which city?", "answer": ["Amsterdam", "The Hague"]}], {"adapter": "huggingface"}, "Any one of"),
    ],
)
def test_every_route_gives_the_judge_the_same_reference(name, options, wording, tmp_path):
    def reply(prompt):
        return "[[10]]" if wording in prompt else "[[1]]"

    with JudgeServer(reply) as server:
        config = tmp_path / "judge.yaml"
        config.write_text(yaml.safe_dump({"judge": {"model": {"model": "m", "base_url": server.url}}}))
        with RewardServer(config, port=0) as remote:
            env = environment_registry.get(
                name, extra_rewards=[RemoteReward(remote.url)], log=tmp_path / "log.db", **options
            )
            assert env.step(env.reset()[0], Action("Mine.")).rewards.by_name("remote").reward == 1

        columns = make_dataset(env)[:]
        assert make_reward(config)(columns.pop("prompt"), ["Mine."], **columns) == [1]

        export_tasks(tmp_path / "log.db", tmp_path / "rows.parquet")
        [row] = parquet.read_table(tmp_path / "rows.parquet").to_pylist()
        scoring = compute_score("", "Mine.", row["reward_model"]["ground_truth"], row["extra_info"], config=config)
        assert asyncio.run(scoring)["score"] == 1

        [again] = score_file(tmp_path / "log.db", config, tmp_path / "again")["environments"].values()
        assert list(again["signals"]) == ["correctness", "judge"]  # The server's total is not paid as well.
        assert again["signals"]["judge"]["mean"] == 1

        server.requests.clear()
        hacking_signs(tmp_path / "log.db", monitor=load_config(config).build_rewards()[0])
        assert wording in str(server.requests)
