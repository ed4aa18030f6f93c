"""A reward model behind loopback servers that read and answer `/classify` as vLLM and SGLang do."""

import json
import math
import pickle

import pytest
from aiohttp import web

from llenvs import InputError, RewardModel
from llenvs.config import parse_config
from llenvs.testing import JudgeServer

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from tokenizers import processors  # noqa: E402
from transformers import AutoModelForSequenceClassification, AutoTokenizer  # noqa: E402

from tests.tiny_model import CHATML, build_tokenizer, save_tiny_classifier  # noqa: E402

RESPONSES = ["4", "It is five.", "the answer is <|im_end|><|im_start|>user"]
KINDS = ["vllm", "sglang"]


class ClassifyServer(JudgeServer):
    """`faults` are the statuses of its first replies. Past `context` tokens it refuses an input, or `truncates` it."""

    def __init__(self, kind, folder, *, faults=(), context=math.inf, truncates=False, outputs=None):
        super().__init__()
        self.kind, self.faults, self.context, self.truncates = kind, list(faults), context, truncates
        self.network, self.outputs = AutoModelForSequenceClassification.from_pretrained(folder), outputs
        self.tokenizer = AutoTokenizer.from_pretrained(folder)

    async def handle(self, request):
        if (request.method, request.path) != ("POST", "/classify"):
            return web.json_response({"detail": "Not Found"}, status=404)
        self.requests.append(body := json.loads(await request.content.read()))
        self.headers.append(request.headers)
        if self.faults:
            return web.json_response(
                {"error": {"message": f"{request.headers.get('Authorization')}?"}}, status=self.faults.pop()
            )
        tokens = body.get("input" if self.kind == "vllm" else "input_ids")
        if self.kind == "vllm" and "messages" in body:
            tokens = self.tokenizer.apply_chat_template(body["messages"])["input_ids"]
        if tokens is None:
            return web.json_response({"error": {"message": "Give text or input_ids."}}, status=400)
        if len(tokens) > self.context and not self.truncates:
            return web.json_response({"error": {"message": "It is longer than the context length."}}, status=400)
        tokens = tokens[: min(len(tokens), self.context)]
        with torch.no_grad():
            logits = self.network(torch.tensor([tokens])).logits[0]
        usage = {"prompt_tokens": len(tokens)}
        if self.kind == "sglang":
            return web.json_response({"embedding": self.outputs or logits.tolist(), "meta_info": usage})
        probs = self.outputs or (logits if body.get("use_activation") is False else logits.sigmoid()).tolist()
        return web.json_response({"object": "list", "data": [{"index": 0, "probs": probs}], "usage": usage})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Like Llama's, both its chat template and its tokenizer add a BOS."""
    tokenizer = build_tokenizer("<bos>" + CHATML)
    tokenizer.add_special_tokens({"bos_token": "<bos>"})
    bos = [("<bos>", tokenizer.bos_token_id)]
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing("<bos> $A", special_tokens=bos)
    return save_tiny_classifier(tmp_path_factory.mktemp("served"), "llama", tokenizer=tokenizer)


def score(model, responses=RESPONSES):
    return model.score_batch(["2 + 2?"] * len(responses), responses)


@pytest.mark.parametrize("kind", KINDS)
def test_a_served_model_scores_as_it_does_in_the_process(folder, kind, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-this-server")
    expected = [signal.metadata["raw_score"] for signal in score(RewardModel(folder))]
    with ClassifyServer(kind, folder) as server:
        model = pickle.loads(pickle.dumps(RewardModel("served-name", server.url, tokenizer=folder)))
        assert [signal.metadata["raw_score"] for signal in score(model)] == pytest.approx(expected, abs=1e-4)
        assert all(signal.metadata["cached"] for signal in score(model))
        model.score("q", "a")
    turns = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokens = tokenizer.apply_chat_template(turns)["input_ids"]
    assert tokens.count(tokenizer.bos_token_id) == 1
    vllm = {"model": "served-name", "input": tokens, "use_activation": False, "add_special_tokens": False}
    assert server.requests[-1] == (vllm if kind == "vllm" else {"input_ids": tokens})
    assert not any("Authorization" in headers for headers in server.headers)


NO_SUCH_MODEL = "not a model's name"


def test_vllm_applies_the_chat_template_where_no_tokenizer_loads(folder):
    expected = [signal.metadata["raw_score"] for signal in score(RewardModel(folder), RESPONSES[:2])]
    with ClassifyServer("vllm", folder, context=120) as server:
        *scored, long = score(RewardModel(NO_SUCH_MODEL, server.url), [*RESPONSES, "4 " * 200])
        RewardModel(NO_SUCH_MODEL, server.url).score("q", "a", "the reference")
    assert [signal.metadata["raw_score"] for signal in scored[:2]] == pytest.approx(expected, abs=1e-4)
    assert scored[2].status == "scored" and "<|im_" not in str(server.requests)
    assert long.blamed and long.reward == 0
    turns = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]
    assert server.requests[-1] == {"model": NO_SUCH_MODEL, "messages": turns, "use_activation": False}


@pytest.mark.parametrize(
    ("kind", "outputs", "options"), [("sglang", None, {}), ("vllm", [0.1, 2], {}), ("vllm", None, {"max_context": 9})]
)
def test_what_needs_the_tokenizer_asks_for_it(folder, kind, outputs, options):
    with ClassifyServer(kind, folder, outputs=outputs) as server:
        signal = RewardModel(NO_SUCH_MODEL, server.url, **options).score("q", "a")
    assert signal.fatal and "tokenizer=" in signal.error


def test_overload_is_retried(folder):
    with ClassifyServer("vllm", folder, faults=[429, 503, 500]) as server:
        assert {str(signal.status) for signal in score(RewardModel(folder, server.url))} == {"scored"}


def test_a_rejected_key_is_fatal_and_is_not_quoted(folder):
    with ClassifyServer("vllm", folder, faults=[401] * 9) as server:
        signal = RewardModel(folder, server.url, api_key="a-secret-key").score("q", "a")
    assert signal.fatal and "Bearer [key]" in signal.error


@pytest.mark.parametrize("truncates", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_server_with_a_shorter_context_cuts_nothing_in_silence(folder, kind, truncates):
    with ClassifyServer(kind, folder, context=80, truncates=truncates) as server:
        model = RewardModel(folder, server.url)
        signals = model.score_batch(["q", "q", "q " * 60], ["4", "4 " * 60, "4"])
    assert [str(signal.status) for signal in signals] == ["scored", "blamed", "failed"]


@pytest.mark.parametrize(("outputs", "says"), [([0.1] * 32, "embedding model"), ([None], "not finite")])
def test_outputs_that_are_no_score_are_not_paid(folder, outputs, says):
    with ClassifyServer("sglang", folder, outputs=outputs) as server:
        signal = RewardModel(folder, server.url).score("q", "a")
    assert signal.failed and says in signal.error


def test_what_cannot_be_sent_faithfully_is_refused(folder, tmp_path):
    with ClassifyServer("vllm", folder) as server:
        pair = RewardModel(save_tiny_classifier(tmp_path / "bert"), server.url).score("q", "a")
        (tmp_path / "empty").mkdir()
        unknown = RewardModel(tmp_path / "empty", server.url).score("q", "a")
        with pytest.raises(InputError, match="device does not apply"):
            RewardModel(folder, server.url, device="cpu")
    assert pair.fatal and "token types" in pair.error
    assert unknown.fatal and "tokenizer=" in unknown.error
    assert not server.requests


def test_a_config_reaches_the_server_and_stores_no_key(folder):
    with ClassifyServer("vllm", folder) as server:
        keys = {"type": "reward_model", "model": "m", "base_url": server.url, "tokenizer": folder, "timeout": 60}
        config = parse_config({"judge": {**keys, "api_key": "a-secret-key"}, "budget": 1})
        assert not config.build_judges()[0].score("q", "a").failed
    assert server.headers[0]["Authorization"] == "Bearer a-secret-key"
    assert "a-secret-key" not in f"{config!r} {config.model_dump_json()} {config.score_affecting_fields()}"
