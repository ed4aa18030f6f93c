import sys
from pathlib import Path

import pytest

from llenvs import Action, InputError, RewardType, Signal
from llenvs.config import JudgeConfig, load_config
from llenvs.runs import run
from llenvs.testing import JudgeServer

SHARED_AND_OVERRIDDEN = """
judge:
  model:
    backend: openai
    model: gpt-4o-mini
  template: correctness
environments:
  - name: leg_counting
    adapter: reasoning_gym
  - name: creative_writing
    adapter: huggingface
    judge:
      model:
        backend: anthropic
        model: claude-sonnet-4-20250514
      template: helpfulness
"""
SEVERAL = """
environments:
  - name: safety_eval
    adapter: huggingface
    judge:
      - model: {backend: openai, model: gpt-4o}
        template: correctness
        name: judge_correctness
        weight: 0.5
      - model: {backend: openai, model: gpt-4o}
        template: safety
        name: judge_safety
        weight: 0.5
"""
POLICY = "model: {backend: openai, model: policy}\n"
JUDGE = "judge: {model: {model: m}}\n"


@pytest.fixture
def write(tmp_path):
    (tmp_path / "tasks.csv").write_text("question\nWrite a poem.\n")

    def write(text):
        (tmp_path / "config.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "config.yaml"

    return write


@pytest.fixture
def providers(monkeypatch):
    with JudgeServer("[[4]]") as openai, JudgeServer("[[10]]") as anthropic:
        monkeypatch.setenv("OPENAI_BASE_URL", openai.url)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", anthropic.anthropic_url)
        yield openai, anthropic


def first_step(env, text="An answer."):
    return env.step(env.reset()[0], Action(text)).rewards


def test_the_specified_configs_load_with_no_key(write):
    config = load_config(write(SHARED_AND_OVERRIDDEN))
    assert config.judge.model.model == "gpt-4o-mini" and config.environments[1].judge.template == "helpfulness"
    assert [judge.weight for judge in load_config(write(SEVERAL)).environments[0].judge] == [0.5, 0.5]


def test_the_specified_defaults():
    judge = JudgeConfig(model={"model": "m"})
    assert (judge.template, judge.system_prompt, judge.score_range, judge.name) == (
        "correctness",
        None,
        (1, 10),
        "judge",
    )
    assert (judge.reward_type, judge.weight, judge.normalize, judge.inference) == ("outcome", 1, True, None)


def test_a_shared_judge_and_an_override_run(write, providers, tmp_path):
    summary = run(write(POLICY + SHARED_AND_OVERRIDDEN.replace("creative_writing", "tasks.csv")), tmp_path / "run")
    legs, writing = summary["environments"].values()
    assert (legs["signals"]["judge"]["mean"], writing["signals"]["judge"]["mean"]) == (pytest.approx(1 / 3), 1)
    assert [body["model"] for body in providers[1].requests] == ["claude-sonnet-4-20250514"]


def test_several_judges_run(write, providers, tmp_path):
    summary = run(write(POLICY + SEVERAL.replace("safety_eval", "tasks.csv")), tmp_path / "run")
    [environment] = summary["environments"].values()
    assert list(environment["signals"]) == ["correctness", "judge_correctness", "judge_safety"]
    assert environment["reward"]["mean"] == pytest.approx(1 / 3)


def test_null_opts_out_and_adapter_options_sit_beside_the_name(write, providers):
    text = "environments:\n- {name: leg_counting, size: 3, min_animals: 1, max_animals: 1, judge: null}"
    [env] = load_config(write(JUDGE + text)).build_environments()
    assert (len(env), [reward.name for reward in env.rewards]) == (3, ["correctness"])
    assert len(env.reset()[0].row["metadata"]["animals"]) == 1


def test_every_field_reaches_the_judge(write, providers):
    text = """
judge:
  model: {backend: openai, model: m}
  template: "Rate {response} from 0 to 8."
  system_prompt: Be strict.
  score_range: [0, 8]
  name: strict
  reward_type: process
  weight: 2e-1
  normalize: false
  inference: {temperature: 0.3, max_tokens: 99, reasoning_effort: none, extra_body: {top_k: 5}}
environments: [{name: tasks.csv, adapter: huggingface}]
"""
    signal = first_step(load_config(write(text)).build_environments()[0]).by_name("strict")
    assert (signal.reward, signal.reward_type, signal.weight) == (4, RewardType.PROCESS, 0.2)
    [body] = providers[0].requests
    assert body["messages"][0]["content"] == "Be strict." and body["messages"][1]["content"].startswith("Rate <")
    assert (body["temperature"], body["max_completion_tokens"], body["reasoning_effort"]) == (0.3, 99, "none")
    assert body["top_k"] == 5


def test_an_unset_range_is_the_templates_own(write, providers):
    config = load_config(write("judge: {model: {model: m}, template: reference_match}"))
    assert config.build_rewards()[0].score_range == (0, 1)


def test_the_users_own_rewards(write, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    (tmp_path / "own_rewards.py").write_text(
        """
from llenvs import RewardType, Signal

def brevity(response, limit=5):
    return len(response) <= limit

class Constant:
    name, reward_type = "constant", RewardType.STEP

    def __init__(self, value):
        self.value = value

    def compute(self, state, action, next_state):
        return Signal(self.name, self.reward_type, self.value)
"""
    )
    text = """
rewards:
  - own_rewards:brevity
  - {path: "own_rewards:brevity", name: lenient, args: {limit: 50}, weight: 2}
  - {path: "own_rewards:Constant", args: {value: 0.5}, weight: -1}
environments: [{name: tasks.csv, adapter: huggingface}]
"""
    bundle = first_step(load_config(write(text)).build_environments()[0])
    assert bundle.total == 0 + 2 - 0.5
    assert bundle.by_name("constant") == Signal("constant", RewardType.STEP, 0.5, weight=-1)
    with pytest.raises(InputError, match="Did you mean 'brevity'"):
        load_config(write("rewards: [own_rewards:brevty]")).build_rewards()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(write, encoding):
    clean = load_config(write(SEVERAL))
    assert load_config(write(SEVERAL.replace("\n", "\r\n").encode(encoding))) == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("enviroments: []", "Did you mean 'environments'"),
        ("judge: {model: {model: m}, wieght: 2}", "judge: Unknown key 'wieght'. Did you mean 'weight'"),
        ("judge: [{model: {model: m, backend: opnai}}]", r"judge\[0\].model.backend: .*Did you mean 'openai'"),
        ("judge: {model: {model: m}, template: helpfullness}", "Did you mean 'helpfulness'"),
        ("judge: {model: {model: m}, template: 'Rate {question} well'}", "no {response}"),
        ("judge: {model: {model: m}, score_range: [5, 5]}", "is empty"),
        ("judge: {model: {model: m}, weight: .nan}", "finite"),
        ("judge: {template: safety}", "judge.model is missing"),
        ("judge: {model: gpt-6-luna}", "judge.model must be a mapping"),
        ("judge: [{model: {model: a}}, {model: {model: b}}]", "Two rewards are named 'judge'"),
        (JUDGE + JUDGE, "line 2: the key 'judge' appears twice"),
        ("environments: [{name: a, juge: null}]", "Did you mean 'judge'"),
        ("environments: [{name: a, adapter: hugging_face}]", "Did you mean 'huggingface'"),
        ("iterative: {max_turn: 2}", "Did you mean 'max_turns'"),
        ("model: {backend: local, model: m, base_url: x}", "does not apply"),
        ("judge:\n\tmodel: m", "line 2.*Indent with spaces"),
        ("model: {api_key: sk-secret model: [}", "line 1"),
        ("model: !!python/object/apply:os.getcwd []", "line 1"),
        ("a: &a [*a]", "alias"),
        ("system_prompt: caf\xe9".encode("cp1252"), "UTF-8"),
        ("", "is a mapping"),
    ],
)
def test_mistakes_get_one_line(write, text, message):
    with pytest.raises(InputError, match=message) as caught:
        load_config(write(text))
    assert "\n" not in str(caught.value) and "sk-secret" not in str(caught.value)


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[2].glob("configs/*.yaml")), ids=lambda path: path.name)
def test_shipped_configs_build(path, providers):
    assert all(len(env) for env in load_config(path).build_environments())


def test_a_module_of_the_same_name_does_not_stand_in_for_the_one_beside_the_config(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "twin_rewards.py").write_text(f"def pay(): return {ord(name)}")
        (tmp_path / name / "config.yaml").write_text("rewards: [twin_rewards:pay]")
    load_config(tmp_path / "a/config.yaml").build_rewards()
    with pytest.raises(InputError, match="Rename"):
        load_config(tmp_path / "b/config.yaml").build_rewards()


def test_a_judge_can_turn_its_cache_off(write, providers):
    [judge] = load_config(write("judge: {model: {model: m}, cache: false}")).build_rewards()
    assert [judge.score("Q", "R").metadata["cached"] for _ in range(2)] == [False, False]
