"""Ordinary mistakes in a user's own code get one line that names the cause and the fix."""

import pickle
from types import SimpleNamespace

import pytest

from llenvs import Action, Curriculum, Environment, InputError, JudgeReward, ToolCall, best_of_n, refine
from llenvs.core.judge import Judge
from llenvs.core.registry import EnvironmentRegistry
from llenvs.core.state import Hidden, Observation, State
from llenvs.core.tasks import Task, TaskEnvironment
from llenvs.inference import Backend, Completion
from llenvs.testing import ScriptedBackend


class Tasks(list):
    name, rewards = "own", ()


class Adapter:
    def load(self, name):
        return Tasks([Task(Observation("Q"), Hidden("A"))])


class Forgetful(Environment):
    def __init__(self):
        self.size = 1

    def __len__(self):
        return self.size

    def start(self, task_index):
        return State(Observation("Q"), Hidden())

    async def advance(self, states, actions):
        return []


class Stateless(Forgetful):
    def __init__(self):
        Environment.__init__(self, "own")
        super().__init__()

    def start(self, task_index):
        return Observation("Q")


class Unobserved(Stateless):
    def start(self, task_index):
        return State("Q", Hidden())


def play(adapter, **options):
    registry = EnvironmentRegistry()
    registry.register("own", adapter)
    env = registry.get("tasks", "own", extra_rewards=[JudgeReward(ScriptedBackend("[[10]]"))], **options)
    return env.step(env.reset()[0], Action("A")).reward


@pytest.mark.parametrize(
    ("loaded", "message"),
    [
        (None, "NoneType is no source of tasks.*must return a TaskSource or an Environment"),
        ([{"question": "Q"}], "list is no source of tasks, since it lacks name, rewards"),
        (Tasks, "returned the class Tasks. Return an instance"),
        (Tasks([{"question": "Q", "answer": "A"}]), r"Task 0 of own must be Task\(Observation"),
        (Tasks([Task("Q", "A")]), r"Task 0 of own must be Task\(Observation"),
        (Forgetful(), r"Call super\(\).__init__\(...\) first in Forgetful.__init__"),
        (Stateless(), r"Stateless.start must return State\("),
        (Unobserved(), r"Unobserved.start must return State\(Observation\("),
    ],
    ids=lambda each: type(each).__name__,
)
def test_an_adapter_that_returns_the_wrong_thing(loaded, message):
    with pytest.raises(InputError, match=message):
        play(SimpleNamespace(load=lambda name: loaded))


def test_a_lone_call_and_a_file_name_are_pointed_out():
    with pytest.raises(InputError, match="tool_calls must be a list"):
        Action(tool_calls=ToolCall("pay", {}))
    with pytest.raises(InputError, match="Expected what state_dict"):
        Curriculum([TaskEnvironment(Adapter().load("own"))] * 2).load_state_dict("progress.json")


def test_an_adapter_that_cannot_be_called():
    assert play(Adapter()) == 1
    with pytest.raises(InputError, match="Register an instance"):
        play(Adapter)
    with pytest.raises(InputError, match="no attribute 'load'"):
        play(object())
    with pytest.raises(InputError, match="unexpected keyword argument 'size'"):
        play(Adapter(), size=3)


def test_a_mistyped_option_that_an_adapter_passes_on():
    with pytest.raises(InputError, match=r"adapter 'own' refuses an option.*'sise'"):
        play(SimpleNamespace(load=lambda name, **options: Adapter().load(name, **options)), sise=3)


def test_a_reply_without_text_fails_only_its_row():
    class Own(Backend):
        async def _complete(self, request):
            return Completion(None if "Rude" in str(request.messages) else "[[10]]")

    rude, kind = JudgeReward(Own("m")).score_batch(["Q", "Q"], ["Rude", "Kind"])
    assert (rude.status, rude.reward, kind.reward) == ("blamed", 0, 1)
    assert "Own._complete gave a Completion whose text is None" in rude.error


def test_an_adapters_own_error_keeps_its_traceback():
    with pytest.raises(TypeError, match="has no len"):
        play(SimpleNamespace(load=lambda name: len(None)))


def test_an_environment_that_forgets_its_base():
    env = pickle.loads(pickle.dumps(Forgetful()))
    assert not hasattr(env, "log")
    with pytest.raises(InputError, match=r"which Environment.__init__ sets. Call super\(\)"):
        env.reset()


@pytest.mark.parametrize("base", [Backend, Judge, JudgeReward])
def test_a_backend_or_a_judge_that_forgets_its_base(base):
    own = type("Own", (base,), {"__init__": lambda self: None})()
    judge = JudgeReward(own) if base is Backend else own
    with pytest.raises(InputError, match=r"Call super\(\).__init__\(...\) first in Own.__init__"):
        judge.score("Q", "A")
    with pytest.raises(InputError, match=r"Call super\(\)"):
        best_of_n(ScriptedBackend("A"), "Q", judge)


@pytest.mark.parametrize("choose", [best_of_n, refine])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": 0.7}, r"Give sampling_params=SamplingParams\(temperature=0.7\)"),
        ({"sampling_params": {"temperature": 1}}, r"must be a SamplingParams\("),
        ({"refrence": "A"}, "Did you mean 'reference'"),
    ],
)
def test_an_option_in_the_wrong_place(choose, options, message):
    policy = ScriptedBackend("A")
    with pytest.raises(InputError, match=message):
        choose(policy, "Q", JudgeReward(ScriptedBackend("[[10]]")), **options)
    assert not policy.usage.calls
