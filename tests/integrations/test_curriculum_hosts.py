"""Trainers that choose their own tasks would train on every level of a curriculum from the first step."""

import pytest

from llenvs import Curriculum, InputError, Mixture, environment_registry
from llenvs.integrations.trl import make_reward
from llenvs.integrations.verl import export_tasks


@pytest.fixture
def levels():
    return [environment_registry.get([{"question": f"{n} + 1?", "answer": n + 1}], "huggingface") for n in (1, 2)]


def test_the_export_refuses_a_curriculum_and_takes_a_mixture_of_its_levels(levels, tmp_path):
    out = tmp_path / "train.jsonl"
    for env in (Curriculum(levels), Mixture({"sums": Curriculum(levels)})):
        with pytest.raises(InputError, match="cannot follow the curriculum"):
            export_tasks(env, out)
        assert not out.exists()
    assert export_tasks(Mixture({"easy": levels[0], "hard": levels[1]}), out) == 2


def test_the_asynchronous_trainer_is_refused_a_curriculum(levels):
    reward = make_reward(Curriculum(levels))
    with pytest.raises(InputError, match="AsyncGRPOTrainer cannot follow"):
        reward(["1 + 1?"], ["2"], completion_ids=[[0]], task_id=[0])
    assert reward(["1 + 1?"], ["2"], task_id=[0]) == [1.0]
