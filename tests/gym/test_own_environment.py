import json
import sqlite3

import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env
from typer.testing import CliRunner

from llenvs import (
    Action,
    Backend,
    Environment,
    InputError,
    IterativeEnvironment,
    JudgeReward,
    Mixture,
    Observation,
    SignalBundle,
    State,
    StepResult,
    environment_registry,
)
from llenvs.cli import app
from llenvs.gym import GymEnv, GymVectorEnv
from llenvs.inference import Completion
from llenvs.inference.errors import FatalError
from llenvs.testing import JudgeServer, ScriptedBackend
from tests.gym import guessing_game
from tests.gym.guessing_game import GuessingGame


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    """The game's package, with its entry point."""
    (folder := tmp_path / "guessing-1.0.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: guessing\nVersion: 1.0\n")
    (folder / "entry_points.txt").write_text(f"[llenvs.adapters]\ngames = {guessing_game.__name__}\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(environment_registry, "_registered", {})
    guessing_game.closed.clear()


def test_labels_thinking_and_the_log_come_from_the_base_class(tmp_path):
    with GuessingGame(log=tmp_path / "log.db") as env:
        state, _ = env.reset(options={"task_index": 1})
        first = env.step(state, Action("<think>7?</think>5"))
        won, lost = env.step_batch([first.next_state] * 2, [Action("7"), Action("8")])
        with pytest.raises(InputError, match="finished"):
            env.step(won.next_state, Action("7"))
    assert [(result.reward, result.done) for result in (first, won, lost)] == [(0, False), (1, True), (0, False)]
    assert [won.next_state.metadata[key] for key in ("environment", "task_index", "turn")] == ["guessing", 1, 2]
    assert guessing_game.closed == ["guessing"]
    with sqlite3.connect(tmp_path / "log.db") as database:
        assert database.execute("SELECT count(*), count(DISTINCT episode) FROM steps").fetchone() == (3, 1)


def test_a_placeholder_in_the_middle_fails_the_episode():
    judge = JudgeReward(ScriptedBackend([FatalError("down"), "[[10]]", "[[10]]"], cache=False))
    env, results = GuessingGame(rewards=[judge]), []
    state, _ = env.reset()
    for guess in "123":
        results.append(env.step(state, Action(guess)))
        state = results[-1].next_state
    assert [(result.failed, result.done) for result in results] == [(True, False), (False, False), (True, True)]


def test_through_gymnasium():
    env = GymEnv(GuessingGame())
    check_env(env)
    assert guessing_game.closed == []  # The checker closes copies, which share the game.
    env.reset(options={"task_index": 0})
    observation, reward, terminated, _, info = env.step("5")
    assert (observation.endswith("Lower."), reward, terminated, info["feedback"]) == (True, 0, False, "Lower.")
    assert env.step("3")[1:3] == (1, True)
    env.close()
    env.close()
    assert guessing_game.closed == ["guessing"]


def test_through_a_vector_environment():
    envs = gymnasium.make_vec("llenvs/HuggingFace-v0", 2, adapter="games", name="guessing", secrets=[4])
    assert isinstance(envs, GymVectorEnv)
    envs.reset(seed=0)
    assert envs.step(["4", "5"])[1].tolist() == [1, 0]
    assert envs.step(["5", "4"])[1].tolist() == [0, 1]
    envs.close()
    assert guessing_game.closed == ["guessing"]


def test_through_llenvs_run(tmp_path):
    with JudgeServer(lambda prompt: "3" if "Higher." in prompt else "1") as server:
        config = {
            "model": {"backend": "openai", "model": "test", "base_url": server.url},
            "environments": [{"name": "guessing", "adapter": "games", "secrets": [3, 9], "max_turns": 3}],
        }
        (tmp_path / "game.yaml").write_text(json.dumps(config))
        ran = CliRunner().invoke(app, ["run", str(tmp_path / "game.yaml"), "--out", str(tmp_path / "run")])
    assert ran.exit_code == 0, ran.output
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert summary["environments"]["guessing"]["reward"]["mean"] == 0.5
    assert "guessing" in guessing_game.closed


def test_an_adapters_environment_takes_extra_rewards():
    judge = JudgeReward(ScriptedBackend("[[10]]"), weight=0.5)
    env = environment_registry.get("guessing", "games", extra_rewards=[judge], thinking="opened")
    assert env.step(env.reset()[0], Action("4?</think>3")).reward == 1.5


class Careless(Environment):
    def __init__(self, results):
        super().__init__("careless")
        self.results = results

    def __len__(self):
        return 1

    def start(self, task_index):
        return State(Observation("Speak."))

    async def advance(self, states, actions):
        return self.results(states[0])


@pytest.mark.parametrize(
    ("results", "message"),
    [
        (lambda state: [], "one StepResult for each"),
        (lambda state: StepResult(state, SignalBundle(), 0.0, True), "one StepResult for each"),
        (lambda state: [state], "one StepResult for each"),
        (lambda state: [StepResult(state, SignalBundle(), float("nan"), True)], "finite"),
    ],
)
def test_a_bad_advance_is_named(results, message):
    env = Careless(results)
    with pytest.raises(InputError, match=message):
        env.step(env.reset()[0], Action("Hello."))


def test_only_one_turn_that_uses_its_rewards_can_be_refined():
    for inner, message in [
        (Careless(lambda state: [StepResult(state, SignalBundle(), 0.0, False)]), "several turns"),
        (Careless(lambda state: [StepResult(state, SignalBundle(), 1.0, True)]), "self.grade"),
    ]:
        env = IterativeEnvironment(inner, 2, [JudgeReward(ScriptedBackend())])
        with pytest.raises(InputError, match=message):
            env.step(env.reset()[0], Action("5"))


def test_an_advance_that_is_not_async_is_named():
    class Blocking(Careless):
        def advance(self, states, actions):
            return self.results(states[0])

    env = Blocking(lambda state: [StepResult(state, SignalBundle(), 0.0, True)])
    with pytest.raises(InputError, match="async def"):
        env.step(env.reset()[0], Action("Hello."))


def test_an_episode_is_truncated_at_its_own_max_turns():
    def endings(env):
        state, found = env.reset(options={"task_index": 0})[0], []
        while len(found) < 5 and not state.metadata["done"]:
            result = env.step(state, Action("Hello."))
            state, found = result.next_state, [*found, result.truncated]
        return found

    limited, unlimited = (Careless(lambda state: [StepResult(state, SignalBundle(), 0.0, False)]) for _ in range(2))
    limited.max_turns = 3
    assert endings(limited) == endings(Mixture({"a": limited, "b": unlimited})) == [False, False, True]
    assert endings(unlimited) == endings(Mixture({"a": unlimited, "b": limited})) == [False] * 5


@pytest.mark.parametrize("is_async", [False, True])
def test_a_backend_that_is_written_wrongly_is_named(is_async):
    async def gives_text(self, request):
        return "[[10]]"

    complete = gives_text if is_async else lambda self, request: Completion("[[10]]")
    backend = type("Mine", (Backend,), {"_complete": complete})("mine")
    with pytest.raises(InputError, match=r"Mine\._complete must be an `async def` that returns a Completion"):
        JudgeReward(backend).score("2 + 2?", "4")
