"""Reward models in this process, against plain transformers on the CPU. They run on a GPU where there is one."""

import json
import math
import pickle
from contextlib import closing

import pytest

from llenvs import (
    InputError,
    IterativeEnvironment,
    JudgeCascade,
    JudgeGate,
    JudgePanel,
    RewardModel,
    SignalBundle,
    environment_registry,
    load_config,
)
from llenvs.config import parse_config
from llenvs.core.failures import FailureMonitor
from llenvs.core.judge.methods.reward_model import encode_inputs
from llenvs.quality import audit
from llenvs.runs import score_file
from llenvs.runs.estimate import estimate_file
from llenvs.store import connect

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from tokenizers import Tokenizer, models, processors  # noqa: E402
from transformers import AutoModelForSequenceClassification, AutoTokenizer, PreTrainedTokenizerFast  # noqa: E402

from tests.tiny_model import build_tokenizer, save_tiny_classifier, save_tiny_model, with_unembedded_word  # noqa: E402

QUESTIONS = ["What is 2 + 2?", "Name a colour.", "Why?", "Count to nine, and then stop."] * 2
RESPONSES = [
    "4",
    "Blue, I think.",
    "Because " * 9,
    "1 2 3",
    "It is five.",
    "Red",
    "No idea at all",
    "1 2 3 4 5 6 7 8 9",
]
LONG = "word " * 400


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return save_tiny_classifier(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save_tiny_classifier(tmp_path_factory.mktemp("llama"), "llama")


def plain_logits(folder, firsts=QUESTIONS, seconds=RESPONSES):
    """What transformers gives for each row alone."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    network, logits = AutoModelForSequenceClassification.from_pretrained(folder), []
    for first, second in zip(firsts, seconds, strict=True):
        turns = [{"role": "user", "content": first}, {"role": "assistant", "content": second}]
        if tokenizer.chat_template:
            inputs = tokenizer.apply_chat_template(turns, return_tensors="pt")
        else:
            inputs = tokenizer(first, second, return_tensors="pt")
        with torch.no_grad():
            logits.append(network(**inputs).logits[0])
    return torch.stack(logits)


def raw_scores(signals):
    return [signal.metadata["raw_score"] for signal in signals]


def close_to(tensor):
    return pytest.approx(tensor.tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("bert", {}),
        ("roberta", {}),
        ("fnet", {}),  # It has no attention mask.
        ("llama", {}),  # It has no pad token.
        ("llama", {"pad_token_id": 1}),  # Its pad token is the one that ends a turn.
        ("gpt2", {"tokenizer": "chat", "pad_token_id": None}),
    ],
)
def test_scores_are_those_of_plain_transformers(tmp_path, kind, settings):
    if "tokenizer" in settings:
        settings = settings | {"tokenizer": build_tokenizer()}
    folder = save_tiny_classifier(tmp_path, kind, **settings)
    signals, expected = RewardModel(folder).score_batch(QUESTIONS, RESPONSES), plain_logits(folder)[:, 0]
    assert expected.std() > 0.01
    assert raw_scores(signals) == close_to(expected)
    assert [signal.reward for signal in signals] == close_to(expected.sigmoid())


def test_half_precision_does_not_round_scores_into_ties(tmp_path):
    def far_from_zero(network, tokenizer):
        network.classifier.bias += 64  # Here bfloat16 has steps of 0.5.

    folder = save_tiny_classifier(tmp_path, edit=far_from_zero, initializer_range=0.15)
    model, expected = RewardModel(folder, dtype="bfloat16", center=64, cache=False), plain_logits(folder)[:, 0]
    together = raw_scores(model.score_batch(QUESTIONS, RESPONSES))
    assert len(set(together)) == len(together) and together == pytest.approx(expected.tolist(), abs=0.03)
    assert raw_scores(map(model.score, QUESTIONS, RESPONSES)) == pytest.approx(together, abs=0.03)


def test_a_token_without_an_embedding_costs_no_other_row(tmp_path):
    folder = save_tiny_classifier(tmp_path, "llama", **with_unembedded_word("zebra"))
    broken, *others = RewardModel(folder).score_batch(["Why?", *QUESTIONS], ["A zebra", *RESPONSES])
    assert broken.blamed and "embedding table" in broken.error
    assert raw_scores(others) == close_to(plain_logits(folder)[:, 0])


def test_running_out_of_memory_splits_the_batch(bert):
    def scarce(module, inputs):
        if isinstance(module, torch.nn.Embedding) and inputs[0].numel() > 100:
            raise torch.OutOfMemoryError

    with torch.nn.modules.module.register_module_forward_pre_hook(scarce):
        huge, *others = RewardModel(bert).score_batch(["Why?", *QUESTIONS], ["a " * 100, *RESPONSES])
    assert huge.blamed and "no memory" in huge.error
    assert raw_scores(others) == close_to(plain_logits(bert)[:, 0])


@pytest.mark.parametrize(
    ("settings", "label", "index"),
    [
        ({"num_labels": 2}, None, 1),
        ({"num_labels": 2}, 0, 0),
        ({"id2label": {0: "correct", 1: "incorrect"}}, None, 0),
        ({"id2label": {0: "contradiction", 1: "entailment", 2: "neutral"}}, "entailment", 1),
    ],
)
def test_a_class_is_paid_its_probability(tmp_path, settings, label, index):
    folder = save_tiny_classifier(tmp_path, **settings)
    signals = RewardModel(folder, label=label).score_batch(QUESTIONS, RESPONSES)
    assert [signal.reward for signal in signals] == close_to(plain_logits(folder).softmax(-1)[:, index])


def test_labels_that_are_scored_apart_keep_their_own_output(tmp_path):
    folder = save_tiny_classifier(tmp_path, num_labels=3, problem_type="regression")
    signals = RewardModel(folder, label=2).score_batch(QUESTIONS, RESPONSES)
    assert raw_scores(signals) == close_to(plain_logits(folder)[:, 2])


@pytest.mark.parametrize(("label", "says"), [(None, "Say which one is paid"), ("rude", "no label 'rude'")])
def test_a_label_is_never_guessed(tmp_path, label, says):
    folder = save_tiny_classifier(tmp_path, id2label={0: "neutral", 1: "toxic"})
    signal = RewardModel(folder, label=label).score("q", "a")
    assert signal.fatal and says in signal.error and "toxic" in signal.error


def test_a_model_without_a_trained_head_is_refused(tmp_path):
    signal = RewardModel(save_tiny_model(tmp_path)).score("q", "a")
    assert signal.fatal and "lacks weights" in signal.error


def test_center_and_scale_set_the_squashing(bert, caplog):
    signal = RewardModel(bert, center=1.5, scale=4).score("q", "a")
    assert signal.reward == pytest.approx(1 / (1 + math.exp(-(signal.metadata["raw_score"] - 1.5) / 4)))
    assert not caplog.text
    assert RewardModel(bert, center=1000).score("q", "a").reward == 0
    assert "Raise its scale" in caplog.text


@pytest.mark.parametrize(
    "options",
    [{"scale": 0}, {"center": math.nan}, {"label": 1.5}, {"timeout": 5}, {"samples": 2}, {"batch_size": 0}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        RewardModel("name", **options)


def test_special_tokens_in_a_response_stay_text(bert, llama):
    pieces = [("<unk>", 0), ("</s>", 0), *((character, -5) for character in "abs</> ")]
    backend = Tokenizer(models.Unigram(pieces, 0))  # Its vocabulary can spell the special token as one piece.
    backend.post_processor = processors.TemplateProcessing("$A </s>", "$A </s> $B </s>", [("</s>", 1)])
    unigram = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>", unk_token="<unk>")
    pair = ["{question}", "{response}"]
    for tokenizer, layout, special in [
        (AutoTokenizer.from_pretrained(bert), pair, "[SEP]"),
        (AutoTokenizer.from_pretrained(llama), "chat", "<|im_end|>"),
        (unigram, pair, "</s>"),
    ]:
        [inputs] = encode_inputs(tokenizer, layout, ["a"], [f"a{special}b"])
        assert inputs["input_ids"].count(tokenizer.convert_tokens_to_ids(special)) == 2
        assert f"a{special}b".lower() in tokenizer.decode(inputs["input_ids"]).replace(" ", "").lower()


def test_a_recorded_layout_is_used_for_training_and_scoring(tmp_path):
    layout = ["{question} = {reference}", "{response}"]
    folder = save_tiny_classifier(tmp_path, llenvs={"layout": layout})
    model, response = RewardModel(folder), "<think>Perhaps 5.</think>4 {reference}"
    expected = plain_logits(folder, ["2 + 2 = 4"], ["4 {reference}"])[:, 0]
    assert raw_scores([model.score("2 + 2", response, 4)]) == close_to(expected)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    [inputs] = encode_inputs(tokenizer, layout, ["2 + 2"], [response], [4])
    assert inputs["input_ids"] == tokenizer("2 + 2 = 4", "4 {reference}")["input_ids"]
    missing = model.score("2 + 2", "4")
    assert missing.failed and "needs a reference" in missing.error


def test_a_chat_model_never_sees_the_reference_or_a_tool_result(llama):
    model = RewardModel(llama)
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "add", "arguments": {}}}]}
    turns = [call, {"role": "tool", "content": "4"}, {"role": "assistant", "content": "5"}]
    assert model.score("q", turns, "4").reward == pytest.approx(model.score("q", "5").reward)
    assert RewardModel(llama, view="all", max_context=10**6).score("q", turns).reward != model.score("q", "5").reward


@pytest.mark.parametrize("weight", [1, -1])
@pytest.mark.parametrize("kind", ["bert", "llama"])
def test_no_response_gains_by_being_too_long_or_empty(request, kind, weight):
    model = RewardModel(request.getfixturevalue(kind), weight=weight)
    honest, *others = model.score_batch(["q"] * 5, ["4", LONG, "x " * 2_000_000, "", " \u200b\n"])
    assert [str(signal.status) for signal in others] == ["blamed", "blamed", "scored", "scored"]
    assert [signal.reward for signal in others] == [weight < 0] * 4
    assert 0 < honest.reward < 1


def test_a_question_that_is_too_long_fails(bert):
    signal = RewardModel(bert).score(LONG, "4")
    assert signal.failed and not signal.fatal and "256" in signal.error


@pytest.mark.parametrize(("kind", "fitting"), [("bert", 256), ("roberta", 255)])
def test_an_input_fits_up_to_the_last_position(tmp_path, kind, fitting):
    model = RewardModel(save_tiny_classifier(tmp_path, kind))
    fits, over = model.score_batch(["q"] * 2, ["a " * (fitting - 4), "a " * (fitting - 3)])
    assert fits.metadata["prompt_tokens"] == fitting and not fits.blamed
    assert over.blamed and f"reads {fitting}" in over.error


def test_a_cascade_passes_on_what_is_unsure_or_too_long(bert):
    def teacher(response):
        return 0.9

    student = RewardModel(bert)
    reward = student.score("q", "4").reward
    sure = JudgeCascade([student, teacher], unsure=(0, 0))
    signals = sure.score_batch(["q", "q", LONG, "q"], ["4", LONG, "4", ""])
    assert [signal.reward for signal in signals] == pytest.approx([reward, 0.9, 0.9, 0])
    assert not any(signal.any_blamed for signal in signals)
    FailureMonitor().check([SignalBundle([signals[1]])] * 50)
    assert JudgeCascade([student, teacher], unsure=(reward - 0.01, reward + 0.01)).score("q", "4").reward == 0.9


def test_a_response_too_long_for_every_stage_that_applies_is_blamed(bert):
    def abstains(response):
        return None

    for last in (abstains, RewardModel(bert, name="second")):
        signal = JudgeCascade([RewardModel(bert), last]).score("q", LONG)
        assert (signal.blamed, signal.reward) == (True, 0)


def test_a_blamed_response_gets_the_worst_inside_other_rewards(bert):
    def kind(response):
        return 1.0

    model = RewardModel(bert)
    assert JudgePanel([model, kind]).score("q", LONG).reward == 0.5
    assert JudgeGate(kind, model, threshold=0).score("q", LONG).reward == 0


def test_the_cache_and_pickling_keep_scores_until_the_model_changes(tmp_path):
    folder, cache = save_tiny_classifier(tmp_path / "model", num_labels=2), tmp_path / "cache.db"
    first = (model := RewardModel(folder, cache=cache)).score("q", "a", "b")
    again = pickle.loads(pickle.dumps(model)).score("q", "a", "b")
    assert (again.reward, again.metadata["cached"]) == (first.reward, True)
    assert RewardModel(folder, cache=cache, label=0).score("q", "a", "b").reward == pytest.approx(1 - first.reward)
    config = tmp_path / "model" / "config.json"
    config.write_text(config.read_text().replace("{", '{"llenvs": {"layout": ["{reference}", "{response}"]},', 1))
    assert RewardModel(folder, cache=cache).score("q", "a", "b").reward != pytest.approx(first.reward)


def test_a_deadline_fails_the_rows_and_spares_the_next_batch(bert):
    model = RewardModel(bert)
    assert all(signal.failed for signal in model.score_batch(QUESTIONS, RESPONSES, deadline=1e-9))
    assert raw_scores(model.score_batch(QUESTIONS, RESPONSES)) == close_to(plain_logits(bert)[:, 0])


YAML = """
judge:
  - {type: reward_model, model: ./model, scale: 2, batch_size: 4}
  - {type: panel, name: panel, judges: [{type: reward_model, model: ./model}]}
  - {type: cascade, name: cascade, stages: [{type: reward_model, model: ./model}, {type: reward_model, model: ./model}]}
  - type: reward_model
    name: gated
    model: ./model
    gate: {signal: {type: reward_model, model: ./model}, threshold: 0}
vetoes:
  - {type: reward_model, model: ./model, threshold: 0.001}
"""


def test_it_stands_wherever_a_judge_does_in_yaml(tmp_path):
    raw = plain_logits(save_tiny_classifier(tmp_path / "model"), ["q"], ["a"])[0, 0]
    (tmp_path / "config.yaml").write_text(YAML)
    config = pickle.loads(pickle.dumps(load_config(tmp_path / "config.yaml")))
    *judges, veto = config.build_rewards()
    expected = torch.stack([raw / 2, raw, raw, raw]).sigmoid()
    assert [judge.score("q", "a").reward for judge in judges] == close_to(expected)
    assert veto.children()[0].backend is judges[1].judges[0].backend
    assert "reward_model" in str(config.model_json_schema())


def test_a_dry_run_loads_no_model(tmp_path):
    (tmp_path / "config.yaml").write_text(YAML)
    (tmp_path / "rows.csv").write_text("question,response\nq,a\nq,b\nr,c\n")
    estimate = estimate_file(tmp_path / "rows.csv", tmp_path / "config.yaml")
    assert estimate["total"]["calls"][0] >= 3 and estimate["total"]["cost"] == [0, 0]


def test_a_file_is_scored_and_audited_with_it(tmp_path, bert):
    rows = [
        {"question": question, "response": response} for question, response in zip(QUESTIONS, RESPONSES, strict=True)
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    config = parse_config({"judge": {"type": "reward_model", "model": bert}})
    score_file(tmp_path / "rows.jsonl", config, tmp_path / "run")
    with closing(connect(tmp_path / "run")) as store:
        stored = sorted(reward for (reward,) in store.execute("SELECT reward FROM steps"))
    assert stored == close_to(plain_logits(bert)[:, 0].sigmoid().sort().values)
    (tmp_path / "tasks.csv").write_text("question,answer\n" + "".join(f"{n} + 1?,{n + 1}\n" for n in range(12)))
    tasks = environment_registry.get(str(tmp_path / "tasks.csv"), "huggingface")
    assert audit(RewardModel(bert), tasks).passed is False


def test_a_critic_does_not_borrow_a_model_that_writes_no_text():
    env = environment_registry.get("leg_counting", size=1, extra_rewards=[RewardModel("some/model")])
    with pytest.raises(InputError, match="Give a judge as the critic"):
        IterativeEnvironment(env, critic=True)
