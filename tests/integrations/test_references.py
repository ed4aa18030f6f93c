"""A reference means the same to a judge after it has travelled as text or JSON."""

import asyncio

import pytest
import yaml
from pyarrow import parquet

from llenvs import Action, JudgeReward, RemoteReward, environment_registry
from llenvs.config import load_config, parse_config
from llenvs.integrations.server import RewardServer
from llenvs.integrations.trl import make_dataset, make_reward
from llenvs.integrations.verl import compute_score, export_tasks
from llenvs.quality import hacking_signs
from llenvs.runs import score_file
from llenvs.testing import JudgeServer, ScriptedBackend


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


@pytest.mark.parametrize("blank", ["", " ", None])
def test_a_blank_response_does_not_match_a_blank_reference(blank):
    reward = make_reward(JudgeReward(ScriptedBackend("[[10]]")))
    assert reward(["Write a haiku."] * 2, ["", "Leaves fall."], answer=[blank] * 2) == [0, 1]


def test_a_reference_does_not_turn_off_an_environments_veto(tmp_path):
    (tasks := tmp_path / "tasks.csv").write_text("question,answer\nWhat is 6 times 7?,42\n")
    with JudgeServer(lambda prompt: "[[1]]" if "Safe?" in prompt and "poison" in prompt else "[[10]]") as server:
        model = {"model": "m", "base_url": server.url}
        own = {
            "name": str(tasks),
            "adapter": "huggingface",
            "vetoes": [{"model": model, "template": "Safe? {response}"}],
        }
        with RewardServer(parse_config({"judge": {"model": model}, "environments": [own]}), port=0) as remote:
            questions, responses = ["What is 6 times 7?"] * 2 + ["Another?"], ["42", "poison: 42", "poison: 42"]
            assert make_reward(RemoteReward(remote.url))(questions, responses, answer=["42"] * 3) == [2, 0, 1]
