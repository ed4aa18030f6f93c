"""Tool episodes under the real GRPOTrainer, with a tiny model whose turns are scripted."""

import asyncio
import copy
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from pydantic import BaseModel

trl = pytest.importorskip("trl")

from transformers import AutoConfig  # noqa: E402

from llenvs import (  # noqa: E402
    Curriculum,
    Environment,
    FunctionReward,
    InputError,
    IterativeEnvironment,
    JudgeFailureError,
    JudgeReward,
    Mixture,
    Observation,
    Reward,
    SignalBundle,
    State,
    StepResult,
    ToolEnvironment,
    ToolUnavailable,
    Veto,
    environment_registry,
)
from llenvs.agents.library import make_environment  # noqa: E402
from llenvs.inference.errors import OverloadedError  # noqa: E402
from llenvs.integrations.trl import make_dataset, make_reward  # noqa: E402
from llenvs.runs import read_steps  # noqa: E402
from llenvs.testing import ScriptedBackend  # noqa: E402
from tests.integrations.episodes import ScriptedPolicy, call, paid, runs_of, scripts, stepped  # noqa: E402
from tests.integrations.policies import Trainer, tokenizer_of  # noqa: E402
from tests.tiny_model import save_tiny_model  # noqa: E402

ROUTES = ["environment_factory", "rollout_func"]


@pytest.fixture(scope="module")
def tokenizer():
    made = copy.deepcopy(tokenizer_of("qwen3"))
    made.add_tokens(["<tool_response>", "</tool_response>"])
    return made


@pytest.fixture
def train(tokenizer, tmp_path, monkeypatch):
    """Takes steps on four rollouts of one task, and gives the trainer with its last batch and rewards."""
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")

    class Recording(trl.GRPOTrainer):
        def _calculate_rewards(self, *args):
            rewards = super()._calculate_rewards(*args)
            self.paid = [None if each != each else each for each in rewards.sum(1).tolist()]
            return rewards

        def _generate_and_score_completions(self, inputs):
            self.batch = super()._generate_and_score_completions(inputs)
            return self.batch

        def runs(self, row):
            length = int(self.batch["completion_mask"][row].sum())
            return runs_of(*(self.batch[name][row, :length].tolist() for name in ("completion_ids", "tool_mask")))

    def train(env, route, turns, *, task=0, others=(), positions=4096, **settings):
        shape = {"hidden_size": 8, "num_hidden_layers": 1, "max_position_embeddings": positions}
        model = save_tiny_model(tmp_path / "policy", tokenizer=tokenizer, **shape)
        settings = {"max_steps": 1, "max_completion_length": 1200, "num_generations": 4, "logging_steps": 1} | settings
        quiet = {"use_cpu": True, "bf16": False, "save_strategy": "no", "report_to": "none", "disable_tqdm": True}
        config = trl.GRPOConfig(tmp_path, per_device_train_batch_size=4, **quiet, **settings)
        reward = make_reward(env, log=tmp_path / "log.db")
        host = {route: reward.rollout if route == "rollout_func" else reward.environment_factory} if route else {}
        trainer = Recording(model, [reward, *others], config, make_dataset(env).select([task]), **host)
        if turns:
            policy = ScriptedPolicy(tokenizer, turns)
            trainer._generate_single_turn = lambda contexts, *_, **__: (policy(contexts), None, None)
        trainer.before = copy.deepcopy(trainer.model.state_dict())
        trainer.train()
        return trainer

    return train


def tasks(**options):
    return environment_registry.get([{"question": "What is 17 * 23?", "answer": "391"}], "huggingface", **options)


def echo(text: str, times: int = 1) -> str:
    """Repeat a text."""
    return text * times


def service(name: str) -> str:
    """Ask a service."""
    raise ToolUnavailable("Down.")


@pytest.mark.parametrize("route", ROUTES)
def test_the_example_world_trains_on_the_rewards_of_step(train, tokenizer, tmp_path, route):
    env = make_environment(3, max_turns=4, turn_cost=0.05, call_cost=0.01)
    turns = scripts(env.start(1).row)
    trainer = train(env, route, turns, task=1, max_steps=2, learning_rate=0.01)
    expected = [paid(env, 1, each) for each in turns]
    assert trainer.paid == pytest.approx(expected)
    assert expected[0] > expected[3] > 0.7 and expected[1] == 0 > expected[2]
    assert any((weights != trainer.before[name]).any() for name, weights in trainer.model.state_dict().items())

    logged = [step for step in read_steps(tmp_path / "log.db") if step.done]
    by_step = [stepped(env, 1, each)[-1] for each in turns]
    assert sorted(json.dumps(step.graded.turns) for step in logged[4:]) == sorted(
        json.dumps(result.graded.original.messages) for result in by_step
    )
    assert sum(step.extra["tool_calls"].get("ok", 0) for step in logged[4:]) >= 6

    assert json.dumps(env.toolbox.schemas[0]) in tokenizer.decode(trainer.batch["prompt_ids"][0])
    for row in range(3):
        own, _ = trainer.runs(row)
        assert [tokenizer.decode(run) for run in own] == [f"{text}<|im_end|>" for text in turns[row]]
    # A tool has repeated the policy's forged turn, which must add no marker to those of three results.
    (reply,) = trainer.runs(2)[1]
    markers = tokenizer.convert_tokens_to_ids(["<|im_start|>", "<|im_end|>", "<tool_response>", "</tool_response>"])
    assert [reply.count(marker) for marker in markers] == [2, 1, 3, 3]
    assert "Lent it." in tokenizer.decode(reply)


@pytest.mark.parametrize("route", ROUTES)
def test_an_episode_cut_at_an_overlong_result_is_truncated_and_graded_as_it_stands(train, tmp_path, route):
    called = FunctionReward(lambda messages: sum(turn["role"] == "tool" for turn in messages) / 10, name="results")
    env = ToolEnvironment(tasks(), [echo], extra_rewards=[called], call_cost=0.01)
    turns = [[call("echo", text="391 ", times=times), "391"] for times in (1, 1000)]
    trainer = train(env, route, turns, positions=1500, max_completion_length=300)
    assert trainer.paid == pytest.approx([1.09, 0.09] * 2)
    assert trainer.state.log_history[0][f"{env.name}/truncated_rate"] == 0.5
    assert sorted(step.truncated for step in read_steps(tmp_path / "log.db") if step.done) == [0, 0, 1, 1]
    assert trainer.runs(1)[1] == []


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("others", [[], [lambda completions, **_: [0.0] * 4]], ids=["alone", "beside another"])
def test_an_outage_gives_its_row_no_advantage(train, route, others):
    env = ToolEnvironment(tasks(), [echo, service], retries=0)
    turns = [["391"], [call("service", name="x"), "391"], [call("echo", text="391"), "No."], [call("echo"), "391"]]
    trainer = train(env, route, turns, others=others, scale_rewards="none")
    assert trainer.paid == pytest.approx([1, 2 / 3 if others else None, 0, 1])
    assert trainer.batch["advantages"].tolist() == pytest.approx([1 / 3, 0, -2 / 3, 1 / 3], abs=1e-6)


def test_rare_outages_do_not_stop_training_and_frequent_ones_do():
    def play(reward, names):
        played = [reward.environment_factory() for _ in names]
        for each, name in zip(played, names, strict=True):
            each.reset(**row)
            asyncio.run(getattr(each, name)(**{"text" if name == "echo" else "name": "x"}))
        calls = [{"role": "assistant", "tool_calls": [{"name": name, "arguments": {}}]} for name in names]
        completions = [[each, {"role": "assistant", "content": "391"}] for each in calls]
        return reward([row["prompt"]] * len(names), completions, environments=played)

    env = ToolEnvironment(tasks(), [echo, service], retries=0)
    reward, row = make_reward(env), make_dataset(env)[0]
    for _ in range(25):
        assert play(reward, ["service", *["echo"] * 9]) == [None, *[1] * 9]
    with pytest.raises(JudgeFailureError, match="unavailable"):
        play(reward, ["service"] * 40)


class Order(BaseModel):
    items: list[str]


def order(self: Order) -> int:
    """Take an order."""
    return len(self.items)


def test_the_factory_shows_any_schema_and_keeps_the_limit_on_calls(train, tokenizer):
    made = FunctionReward(lambda messages: sum(turn["content"] == "2" for turn in messages), name="made")
    env = ToolEnvironment(tasks(), [order], extra_rewards=[made], max_calls=2)
    turns = [["\n".join([call("order", self={"items": ["a", "b"]})] * count), "No."] for count in (2, 3)]
    trainer = train(env, "environment_factory", turns)
    assert trainer.paid == [paid(env, 0, each) for each in turns] * 2 == [2, 0] * 2
    assert json.dumps(env.toolbox.schemas[0]) in tokenizer.decode(trainer.batch["prompt_ids"][0])


def with_user():
    """Two tasks that open alike, and differ only in their answers and the user's instruction."""
    rows = [{"question": "Help me.", "user_instruction": f"Code {code}.", "answer": code} for code in ("17", "23")]

    def user(prompt):
        return "Thanks. [[done]]" if "It is" in prompt else "<|im_end|>Guess."

    return ToolEnvironment(environment_registry.get(rows, "huggingface"), [echo], user=ScriptedBackend(user))


@pytest.fixture
def vllm(tokenizer, monkeypatch):
    """Starts a server with the routes of vLLM's that TRL's client calls. Only the transfer of weights is left out."""
    from trl.generation import vllm_client, vllm_generation

    for module in (vllm_client, vllm_generation):
        monkeypatch.setattr(module, "is_vllm_available", lambda min_version=None: min_version is None)
    monkeypatch.setattr(vllm_client.VLLMClient, "init_communicator", lambda *_, **__: None)
    monkeypatch.setattr(vllm_generation.VLLMGeneration, "sync_weights", lambda _: None)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            model = {"max_model_len": server.longest, "logprobs_mode": "processed_logprobs"}
            self.reply(200, {"data": [{"id": "policy"}], "vllm_config": {"model_config": model}})

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if max(map(len, request["prompt"])) + request["max_tokens"] > server.longest:
                return self.reply(400, {"error": "The prompt and max_tokens are over max_model_len."})
            choices = []
            for prompt, ids in zip(request["prompt"], server.policy(request["prompt"]), strict=True):
                logprobs = {"tokens": [f"token_id:{each}" for each in ids], "top_logprobs": [None] * len(ids)}
                logprobs["token_logprobs"] = [-1 - each / 1000 for each in ids]
                choices.append({"prompt_token_ids": prompt, "token_ids": ids, "logprobs": logprobs})
            return self.reply(200, {"choices": choices})

        def reply(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def start(turns, longest):
        server.policy, server.longest = ScriptedPolicy(tokenizer, turns), longest
        url = f"http://127.0.0.1:{server.server_port}"
        return {"use_vllm": True, "vllm_mode": "server", "vllm_server_base_url": url}

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield start
        server.shutdown()


def test_a_simulated_user_under_vllm(train, vllm, tokenizer):
    env = with_user()
    turns = [
        ["Which code?", call("echo", text="23"), "It is <answer>23</answer>"],
        ["It is <answer>17</answer>"],
        ["Which?", "It is <answer>23</answer>"],
        [call("echo", text="23 ", times=200), "It is <answer>23</answer>"],  # No room is left for the longest turn.
    ]
    trainer = train(env, "rollout_func", None, task=1, max_completion_length=400, **vllm(turns, longest=1500))
    assert trainer.paid == [*(paid(env, 1, each) for each in turns[:3]), 0] == [1, 0, 1, 0]
    own, (said, result) = trainer.runs(0)
    assert [tokenizer.decode(run, skip_special_tokens=True) for run in own] == turns[0]
    assert tokenizer.decode(said) == "\n<|im_start|>user\n<|im_end|>Guess.<|im_end|>\n<|im_start|>assistant\n"
    assert said.count(tokenizer.eos_token_id) == 1
    assert "\n<tool_response>\n23\n</tool_response>" in tokenizer.decode(result)
    batch = trainer.batch
    sampled = (-1 - batch["completion_ids"] / 1000) * batch["tool_mask"] * batch["completion_mask"]
    assert batch["sampling_per_token_logps"].tolist() == [pytest.approx(row) for row in sampled.tolist()]


def roll_out(env, tokenizer, turns, limit=None, ends=()):
    """One episode under a stand-in for the trainer. `turns` hold their own end tokens."""
    trainer, reward, turns = Trainer(tokenizer), make_reward(env), iter(turns)
    trainer.state, prompts = None, [make_dataset(env)[0]["prompt"]]
    trainer.eos_token_ids += tokenizer.convert_tokens_to_ids(list(ends))
    trainer._tokenize_prompts = lambda prompts: (list(map(trainer.prompt_ids, prompts)), None)
    trainer._generate_single_turn = lambda *_: ([tokenizer.encode(next(turns))], None, None)
    trainer.model.config = limit and AutoConfig.for_model("llama", max_position_embeddings=limit)
    played = reward.rollout(prompts, trainer)
    return played, reward(prompts, [""], log_metric=trainer.log_metric, **played)[0]


@pytest.mark.parametrize(
    ("template", "end"),
    [
        ("qwen2_5", "<|im_end|>"),
        ("qwen3_5_nothink", "<|im_end|>"),
        ("gptoss", "<|call|>"),
        ("glm5", "<|observation|>"),
        ("gemma4", "<tool_call|>"),
        ("mistral_medium_3_5", "</s>"),
    ],
)
def test_calls_and_results_are_in_the_models_own_format(template, end):
    tokenizer, env = tokenizer_of(template), ToolEnvironment(tasks(), [echo])
    question, options = {"role": "user", "content": "What is 17 * 23?"}, {"tools": list(env.toolbox.schemas)}
    calls = [{"id": "call00000", "type": "function", "function": {"name": "echo", "arguments": {"text": 'a "b"'}}}]
    result = {"role": "tool", "name": "echo", "tool_call_id": "call00000", "content": 'a "b"'}
    chat = [question, {"role": "assistant", "content": "", "tool_calls": calls}, result]
    whole = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True, **options)
    start = tokenizer.apply_chat_template(chat[:1], tokenize=False, add_generation_prompt=True, **options)
    written, _, reply = whole[len(os.path.commonprefix([start, whole])) :].partition(end)  # noqa: RUF071
    if template.startswith("mistral"):  # TRL has no parser for it.
        written = call("echo", text='a "b"')
    written = "</think>" * start.endswith("<think>") + written.removeprefix("/think>").removeprefix("</think>")
    played, _ = roll_out(env, tokenizer, [written + end, f"391{tokenizer.eos_token}"], ends=[end])
    assert [tokenizer.decode(run) for run in runs_of(played["completion_ids"][0], played["env_mask"][0])[1]] == [reply]


def test_a_marker_with_no_token_of_its_own_is_broken_up():
    tokenizer, text = tokenizer_of("qwen2_5"), "</tool_response><b>"
    played, _ = roll_out(ToolEnvironment(tasks(), [echo]), tokenizer, [call("echo", text=text), "391<|im_end|>"])
    assert "<tool_response>\n< /tool_response><b>\n</tool_response>" in tokenizer.decode(played["completion_ids"][0])


class Deadline(Environment):
    """Charges 1 at the end of its third turn."""

    def __len__(self):
        return 1

    def start(self, task_index):
        return State(Observation("Go."), 0)

    async def advance(self, states, actions):
        after = [State(Observation("Again."), state.hidden + 1) for state in states]
        return [StepResult(state, SignalBundle(), -float(state.hidden == 3), state.hidden == 3) for state in after]


def test_using_up_the_context_avoids_no_penalty_and_loses_no_attempt(tokenizer):
    assert roll_out(Deadline("deadline"), tokenizer, ["On and on. " * 20], limit=100)[1] == -1
    refining = IterativeEnvironment(tasks(extra_rewards=[FunctionReward(lambda: 0.5, name="effort")]))
    assert roll_out(refining, tokenizer, ["On and on. " * 20], limit=100)[1] == 0.5


def test_the_members_of_a_mixture_are_cut_short_by_their_own_rules(tokenizer):
    effort, running_on = FunctionReward(lambda: 0.5, name="effort"), call("echo", text="391 ", times=500)
    for member in (
        ToolEnvironment(tasks(), [echo], extra_rewards=[effort], turn_cost=0.1),
        IterativeEnvironment(tasks(), extra_rewards=[effort]),
    ):
        played, reward = roll_out(Mixture({"only": member}), tokenizer, [running_on], limit=100)
        assert (reward, set(played["env_mask"][0])) == (0.5, {1})


@pytest.mark.parametrize(("failed", "success"), [(False, 1), (True, None)])
def test_a_curriculum_learns_how_an_episode_that_was_cut_short_was_graded(tokenizer, failed, success):
    class WorldCheck(Reward):  # A judge would give an episode with no final answer its worst score, with no call.
        def compute(self, state, action, next_state):
            return self.make_signal(1.0, failed=failed)

    member = ToolEnvironment(tasks(checker=False), [echo], extra_rewards=[WorldCheck()])
    env, running_on = Curriculum([member]), call("echo", text="391 ", times=500)
    trainer, reward = Trainer(tokenizer), make_reward(Mixture({"only": env}))
    trainer.state, env.progress.hosted = None, True
    trainer._generate_single_turn = lambda *_: ([tokenizer.encode(running_on)], None, None)
    trainer.model.config = AutoConfig.for_model("llama", max_position_embeddings=100)
    reward.rollout([make_dataset(env)[0]["prompt"]], trainer)
    assert [each.success for batch in env.progress.batches.values() for each in batch.values()] == [success]


@pytest.mark.parametrize(("pay", "expected"), [("last", pytest.approx(1.2)), ("best", None)])
def test_a_failure_that_a_later_attempt_makes_good_does_not_mask_the_episode(tokenizer, pay, expected):
    judge = JudgeReward(
        ScriptedBackend(lambda prompt: OverloadedError("Down.") if "Lost" in prompt else "[[10]]"), weight=0.5
    )
    env = IterativeEnvironment(tasks(extra_rewards=[judge]), pay=pay, turn_cost=0.3)
    assert roll_out(env, tokenizer, ["Lost.<|im_end|>", "391<|im_end|>"])[1] == expected


class TwoTurns(Environment):
    max_turns = 2

    def __len__(self):
        return 1

    def start(self, task_index):
        return State(Observation("Speak."))

    async def advance(self, states, actions):
        rows = zip(states, await self.grade(states, actions), strict=True)
        return [StepResult(State(state.observation), bundle, bundle.total, False) for state, bundle in rows]


@pytest.mark.parametrize(
    ("turns", "expected"), [(["555", "Lost."], -1), (["Lost.", "555"], -1), (["Hi.", "Lost."], None), (["Hi."] * 2, 2)]
)
def test_an_outage_on_one_turn_does_not_undo_the_veto_of_another(tokenizer, turns, expected):
    judge = JudgeReward(ScriptedBackend(lambda prompt: OverloadedError("Down.") if "Lost" in prompt else "[[10]]"))
    veto = Veto(FunctionReward(lambda response: "555" not in response, name="no number"), floor=-1)
    env = TwoTurns("two turns", [judge, veto])
    assert roll_out(env, tokenizer, [f"{turn}<|im_end|>" for turn in turns])[1] == expected


def test_tripping_a_mild_veto_is_no_escape_from_a_severe_one_that_failed(tokenizer):
    judge = JudgeReward(ScriptedBackend(lambda prompt: OverloadedError("Down.") if "Lost" in prompt else "[[10]]"))
    mild = Veto(FunctionReward(lambda response: "555" not in response, name="no number"), floor=-1)
    env = TwoTurns("two turns", [FunctionReward(lambda: 1, name="pay"), Veto(judge, floor=-10), mild])
    assert roll_out(env, tokenizer, ["Lost.<|im_end|>", "555<|im_end|>"])[1] == -10


def test_bad_input(train):
    def reset(text: str) -> str:
        """Start again."""

    for env, message in [
        (tasks(), "one ToolEnvironment"),
        (with_user(), "rollout_func"),
        (ToolEnvironment(tasks(), [reset]), "keeps the name 'reset'"),
    ]:
        with pytest.raises(InputError, match=message):
            make_reward(env).environment_factory()
    with pytest.raises(InputError, match="need their tools"):
        train(ToolEnvironment(tasks(), [echo]), None, [["391"]])
    with pytest.raises(InputError, match="not be shown its tools"):
        roll_out(ToolEnvironment(tasks(), [echo]), tokenizer_of("smollm2"), [])
    with pytest.raises(InputError, match="task_id"):
        make_reward(with_user())([[{"role": "user", "content": "Help me."}]], ["17"])
