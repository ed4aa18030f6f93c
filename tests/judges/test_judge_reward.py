import asyncio

import pytest

from llenvs import Action, InputError, JudgePromptTemplate, JudgeReward, environment_registry
from llenvs.testing import JudgeServer, ScriptedBackend
from tests.judges.stand_ins import Gathering


@pytest.fixture
def provider(monkeypatch):
    """Stands where OpenAI would be, for code that names no server."""
    with JudgeServer("Sound enough. [[4]]") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "test-key")
        yield server


def test_the_specified_interface(provider):
    from llenvs.core.judge import JUDGE_TEMPLATES, JudgePromptTemplate, JudgeReward
    from llenvs.core.registry import environment_registry
    from llenvs.inference.backends.api import OpenAIBackend

    from llenvs import RewardType, SamplingParams  # isort: skip

    backend = OpenAIBackend(model="gpt-4o-mini")
    judge = JudgeReward(backend=backend, template="correctness")
    env = environment_registry.get(name="leg_counting", adapter="reasoning_gym", extra_rewards=(judge,))
    state, _ = env.reset()
    action = Action(text=f"<answer>{state.hidden.expected_answer}</answer>")
    result = env.step(state, action)
    assert result.reward == result.rewards.total == pytest.approx(1 + 3 / 9)
    assert result.rewards.feedback_texts() == ["Sound enough. [[4]]"]
    assert (provider.requests[0]["temperature"], provider.requests[0]["max_completion_tokens"]) == (0, 512)

    def compute(judge):
        return judge.compute(state, action, result.next_state)

    for name in ("correctness", "helpfulness", "safety", "iterative_feedback"):
        template = JUDGE_TEMPLATES[name]
        assert template.score_range == (1.0, 10.0)
        assert template.system_prompt.startswith("You are a fair and accurate judge")
        assert all(part in template.template for part in ("{question}", "{response}", "[[score]]"))
        assert ("{ground_truth}" in template.template) == (name in ("correctness", "iterative_feedback"))

    custom = JudgePromptTemplate(
        template="{question}\n{response}\nGive [[score]].",
        name="review",
        score_range=(1.0, 5.0),
        system_prompt="Review.",
    )
    signal = compute(JudgeReward(backend=backend, template=custom))
    assert (signal.reward, signal.metadata["template"]) == (0.75, "review")
    assert provider.requests[-1]["messages"][0] == {"role": "system", "content": "Review."}

    assert compute(JudgeReward(backend=backend, template="correctness", score_extractor=lambda _: 10.0)).reward == 1

    signal = compute(
        JudgeReward(
            backend=backend,
            template="correctness",
            sampling_params=SamplingParams(temperature=0.0, max_tokens=512),
            name="judge",
            reward_type=RewardType.OUTCOME,
            weight=1.0,
            normalize=True,
            default_score=0.0,
            score_extractor=None,
        )
    )
    assert (signal.name, signal.reward_type, signal.weight) == ("judge", RewardType.OUTCOME, 1)
    assert signal.feedback == signal.metadata["judge_response"] == "Sound enough. [[4]]"
    assert (signal.metadata["raw_score"], signal.metadata["model"]) == (4, "gpt-4o-mini")
    assert {"judge_prompt", "prompt_tokens", "completion_tokens", "cached", "latency"} <= set(signal.metadata)
    assert "error" not in signal.metadata


@pytest.mark.parametrize(
    ("reply", "normalize", "reward"),
    [("[[1]]", True, 0), ("[[10]]", True, 1), ("[[12]]", True, 1), ("[[0]]", True, 0), ("[[7]]", False, 7)],
)
def test_normalisation(reply, normalize, reward):
    assert JudgeReward(ScriptedBackend(reply), normalize=normalize).score("Q", "R").reward == reward


def test_a_custom_extractor_reads_what_follows_the_thinking():
    backend = ScriptedBackend("<think>SCORE=9</think>SCORE=4")
    judge = JudgeReward(backend, score_extractor=lambda text: float(text.split("SCORE=")[1]), normalize=False)
    assert judge.score("Q", "R").reward == 4


def test_each_score_lands_on_its_own_response():
    judge = JudgeReward(ScriptedBackend(lambda prompt: f"[[{prompt.split('#')[1]}]]"), normalize=False)
    responses = [f"{index} #{index % 10 + 1}#" for index in range(5000)]
    expected = [index % 10 + 1 for index in range(5000)]
    assert [signal.reward for signal in judge.score_batch(["Q"] * 5000, responses)] == expected
    assert [signal.reward for signal in asyncio.run(judge.ascore_batch(["Q"] * 20, responses[:20]))] == expected[:20]
    assert judge.score_batch([], []) == []


def test_all_judges_of_a_batch_are_in_flight_together():
    from llenvs import OpenAIBackend

    with Gathering(20) as server:
        backend = OpenAIBackend("m", base_url=server.url)
        judges = [JudgeReward(backend, name, name=name) for name in ("helpfulness", "safety")]
        env = environment_registry.get("leg_counting", size=10, extra_rewards=judges)
        env.step_batch([env.reset()[0] for _ in range(10)], [Action("4")] * 10)
    assert server.gathered and len(server.requests) == 20


@pytest.mark.parametrize("response", ["", " \n", ":", "...", "<think>done</think>", "<think>never done"])
@pytest.mark.parametrize(("weight", "worst"), [(1, 0), (-1, 1)])
def test_a_response_with_no_answer_gets_the_worst_score_without_a_call(response, weight, worst):
    backend = ScriptedBackend("[[10]]")
    signal = JudgeReward(backend, weight=weight, default_score=0.5).score("Q", response, "42")
    assert (signal.reward, signal.failed, backend.requests) == (worst, False, [])


@pytest.mark.parametrize(
    ("response", "reference"), [("()", "()"), ("∞", "infinity"), ("👍", "good"), (">", "greater than")]
)
def test_symbols_can_be_an_answer(response, reference):
    assert JudgeReward(ScriptedBackend("[[10]]")).score("Q", response, reference).reward == 1


@pytest.mark.parametrize(
    ("setting", "reward", "failed"), [("judge", 1, False), ("floor", 0, False), ("mask", 0.5, True)]
)
def test_truncated_responses(setting, reward, failed):
    judge = JudgeReward(ScriptedBackend("[[10]]"), truncated=setting, default_score=0.5)
    signal = judge.score("Q", Action("It is", truncated=True))
    assert (signal.reward, signal.failed) == (reward, failed)


def test_a_sample_is_repeatable_and_leaves_the_rest_unscored():
    judge, responses = JudgeReward(ScriptedBackend()), [f"r{index}" for index in range(2000)]
    rewards = [signal.reward for signal in judge.score_batch(["Q"] * 2000, responses, sample=0.05)]
    backwards = judge.score_batch(["Q"] * 2000, responses[::-1], sample=0.05)
    assert rewards == [signal.reward for signal in backwards][::-1]
    assert 70 < 2000 - rewards.count(None) < 130
    assert not any(signal.failed for signal in backwards)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b: JudgeReward(b, "corectness"), "Did you mean 'correctness'"),
        (lambda b: JudgeReward(b, "Rate {question} from 1 to 5."), "no {response}"),
        (lambda b: JudgePromptTemplate("{response}", score_range=(5, 5)), "is empty"),
        (lambda b: JudgeReward(b, reward_type="outcom"), "Did you mean 'outcome'"),
        (lambda b: JudgeReward(b, weight=float("nan")), "finite"),
        (lambda b: JudgeReward("gpt-6-luna"), "must be a Backend"),
        (lambda b: JudgeReward(b).score_batch(["Q"], ["a", "b"]), "1 questions and 2 responses"),
        (lambda b: JudgeReward(b).score_batch("QQ", ["a", "b"]), "must be a list"),
        (lambda b: JudgeReward(b).score("Q", None), "must be a string"),
    ],
)
def test_mistakes_name_their_cause(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake(ScriptedBackend())
