import json
import os
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from shutil import which

import anthropic
import openai
import pytest

from llenvs import AnthropicBackend, InputError, JudgeReward, OpenAIBackend, SamplingParams
from llenvs.inference import Completion, Request
from llenvs.testing import Fault, JudgeServer
from llenvs.testing.server import openai_body

SYSTEM, USER = {"role": "system", "content": "Judge."}, {"role": "user", "content": "Größe?"}
KEY = "sk-secret-0123456789"


@pytest.fixture
def server():
    with JudgeServer() as running:
        yield running


def meaningful(headers):
    transport = ("x-stainless", "content-length", "accept-encoding", "connection")
    return {name.lower(): value for name, value in headers.items() if not name.lower().startswith(transport)}


def test_our_openai_request_equals_the_sdks(server, monkeypatch):
    for name, value in {"BASE_URL": server.url, "API_KEY": KEY, "ORG_ID": "org", "PROJECT_ID": "project"}.items():
        monkeypatch.setenv(f"OPENAI_{name}", value)
    shared = {
        "temperature": 0.5,
        "top_p": 0.9,
        "stop": ["x"],
        "seed": 3,
        "reasoning_effort": "low",
        "extra_body": {"k": 1},
    }
    OpenAIBackend("m").generate(Request([SYSTEM, USER], SamplingParams(max_tokens=9, **shared)))
    openai.OpenAI().chat.completions.create(model="m", messages=[SYSTEM, USER], max_completion_tokens=9, **shared)
    assert server.requests[0] == server.requests[1]
    assert meaningful(server.headers[0]) == meaningful(server.headers[1])


def test_a_request_to_another_server_has_the_sdks_headers(server):
    OpenAIBackend("m", base_url=server.url, api_key=KEY).generate(Request([USER]))
    openai.OpenAI(base_url=server.url, api_key=KEY).chat.completions.create(model="m", messages=[USER])
    assert meaningful(server.headers[0]) == meaningful(server.headers[1])


def test_our_anthropic_request_equals_the_sdks(server, monkeypatch):
    for name, value in {"BASE_URL": server.anthropic_url, "API_KEY": KEY, "CUSTOM_HEADERS": "X-Team: a"}.items():
        monkeypatch.setenv(f"ANTHROPIC_{name}", value)
    AnthropicBackend("m").generate(Request([SYSTEM, USER], SamplingParams(None, 9, stop="x", reasoning_effort="low")))
    anthropic.Anthropic().messages.create(
        model="m", system="Judge.", messages=[USER], max_tokens=9, stop_sequences=["x"], output_config={"effort": "low"}
    )
    assert server.requests[0] == server.requests[1]
    assert meaningful(server.headers[0]) == meaningful(server.headers[1])


@pytest.mark.parametrize("backend", [OpenAIBackend, AnthropicBackend])
def test_secrets_from_the_environment_go_to_no_other_server(server, monkeypatch, backend):
    for provider in ("OPENAI", "ANTHROPIC"):
        monkeypatch.setenv(f"{provider}_API_KEY", KEY)
        monkeypatch.setenv(f"{provider}_CUSTOM_HEADERS", f"X-Gateway: {KEY}\nAuthorization: Bearer {KEY}")
    for name in ("OPENAI_ORG_ID", "OPENAI_ADMIN_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("OTHER_KEY", "other\n")
    backend("m", base_url=server.url).generate(Request([USER]))
    backend("m", base_url=server.url, api_key_env="OTHER_KEY").generate(Request([USER]))
    assert KEY not in str([dict(headers) for headers in server.headers])
    assert [headers.getall("Authorization", []) for headers in server.headers] == [[], ["Bearer other"]]


def test_a_key_stays_out_of_errors_logs_and_reprs(tmp_path, caplog):
    with JudgeServer(Fault(401, f"Wrong key: {KEY}")) as server:
        backend = OpenAIBackend("m", base_url=server.url, api_key=KEY)
        signal = JudgeReward(backend, log=tmp_path).score("Q", "R")
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"Wrong key" in stored and KEY.encode() not in stored
    assert KEY not in f"{signal} {backend} {caplog.text}"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Set OPENAI_API_KEY"),
        ({"api_key_env": "ABSENT_KEY"}, "ABSENT_KEY is not set"),
        ({"api_key_env": KEY}, "variable named by api_key_env is not set"),
        ({"api_key": "a\nb: c"}, "character"),
        ({"base_url": "localhost:8000"}, "must look like"),
        ({"base_url": "me:secret@localhost:8000"}, "not 'localhost:8000'"),
        ({"max_concurency": 4}, "Did you mean 'max_concurrency'"),
        ({"max_concurrency": 0.5}, "at least 1"),
        ({"timeout": "8"}, "a number above 0"),
        ({"budget": "8"}, "a number of at least 0"),
        ({"prices": {"in": 1}}, "takes input and output"),
        ({"prices": {"input": 1, "output": float("nan")}}, "A price must be"),
        ({"base_url": "http://127.0.0.1:1", "budget": 1}, "needs prices"),
    ],
)
def test_mistakes_name_their_cause(options, message):
    with pytest.raises(InputError, match=message):
        OpenAIBackend("m", **options)


@pytest.mark.parametrize(
    "make",
    [
        lambda s: OpenAIBackend("m", client=openai.OpenAI(base_url=s.url, api_key="k")),
        lambda s: OpenAIBackend(
            "m", client=openai.AsyncAzureOpenAI(azure_endpoint=s.url, api_key="k", api_version="1")
        ),
        lambda s: AnthropicBackend("m", client=anthropic.Anthropic(base_url=s.anthropic_url, api_key="k")),
        lambda s: AnthropicBackend("m", client=anthropic.AsyncAnthropic(base_url=s.anthropic_url, api_key="k")),
    ],
)
def test_an_sdk_client_follows_the_same_rules(make):
    with JudgeServer([Fault(400, "temperature is unsupported"), Fault("reset"), "[[4]]", Fault(401)]) as server:
        judge = JudgeReward(make(server))
        assert judge.score("Q", "a").metadata["raw_score"] == 4
        assert judge.score("Q", "b").metadata["fatal"]
    assert len(server.requests) == 4


def test_anthropic_thinking_is_skipped_and_cached_tokens_are_counted():
    usage = {"input_tokens": 5, "cache_read_input_tokens": 90, "cache_creation_input_tokens": None, "output_tokens": 7}
    blocks = [{"type": "thinking", "thinking": "[[9]]"}, {"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    body = json.dumps({"content": blocks, "stop_reason": "end_turn", "usage": usage}).encode()
    with JudgeServer(Fault(200, body)) as server:
        reply = AnthropicBackend("m", base_url=server.anthropic_url).generate(Request([USER]))
    assert (reply.text, reply.prompt_tokens, reply.cache_read_tokens) == ("ab", 95, 90)


def test_a_long_shared_prefix_is_marked_for_anthropics_cache(server):
    judge = JudgeReward(AnthropicBackend("m", base_url=server.anthropic_url))
    signals = judge.score_batch(["long question " * 500] * 2, ["first", "second"])
    (head, tail), (other_head, _) = (body["messages"][0]["content"] for body in server.requests)
    assert head == other_head and head["cache_control"] == {"type": "ephemeral"}
    assert head["text"] + tail["text"] in [signal.metadata["judge_prompt"] for signal in signals]


class Answering(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        body = json.dumps(openai_body(Completion(self.path), "m")).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def plain_server():
    with HTTPServer(("127.0.0.1", 0), Answering) as running:
        yield running
        running.shutdown()


def test_proxy_variables(server, plain_server, monkeypatch):
    threading.Thread(target=plain_server.serve_forever, daemon=True).start()
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{plain_server.server_port}")
    assert OpenAIBackend("m", base_url=server.url).generate(Request([USER])).text == f"{server.url}/chat/completions"
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert OpenAIBackend("m", base_url=server.url).generate(Request([USER])).text == "[[7]]"


@pytest.mark.skipif(not which("openssl"), reason="needs openssl")
def test_certificate_variables(plain_server, tmp_path, monkeypatch):
    pem, subject = tmp_path / "own.pem", ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", pem, "-out", pem, *subject]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    plain_server.socket = context.wrap_socket(plain_server.socket, server_side=True)
    threading.Thread(target=plain_server.serve_forever, daemon=True).start()
    url = f"https://127.0.0.1:{plain_server.server_port}"
    assert "SSL_CERT_FILE" in JudgeReward(OpenAIBackend("m", base_url=url)).score("Q", "R").error
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    assert OpenAIBackend("m", base_url=url).generate(Request([USER])).text == "/chat/completions"


@pytest.mark.parametrize(("backend", "path"), [(OpenAIBackend, "/v1"), (AnthropicBackend, "")])
def test_judging_through_llama_server(llama_server, backend, path):
    judge = JudgeReward(backend("smollm", base_url=llama_server + path), "reference_match")
    right, too_long = judge.score_batch(["What is 6 * 7?"] * 2, ["It is 42.", "long " * 9000], ["42"] * 2)
    assert not right.failed and right.reward in (0, 1) and right.metadata["completion_tokens"] > 0
    assert (too_long.reward, too_long.failed) == (0, False) and "too long" in too_long.error


@pytest.mark.parametrize("variable", ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"])
def test_anthropics_variables_are_sent_as_the_sdk_sends_them_and_never_quoted(monkeypatch, variable):
    with JudgeServer(["[[5]]", Fault(401, f"Wrong key: {KEY}")]) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.anthropic_url)
        monkeypatch.setenv(variable, KEY)
        anthropic.Anthropic().messages.create(model="m", messages=[USER], max_tokens=9)
        backends = AnthropicBackend("m"), AnthropicBackend("m", client=anthropic.Anthropic())
        errors = [JudgeReward(backend).score("Q", "R").error for backend in backends]
    assert all("Wrong key" in error and KEY not in error for error in errors)
    assert meaningful(server.headers[0]) == meaningful(server.headers[1])


def test_a_key_in_the_address_is_refused():
    with pytest.raises(InputError, match="Use api_key") as caught:
        OpenAIBackend("m", base_url=f"http://{KEY}@127.0.0.1:1/v1")
    assert KEY not in str(caught.value)


def test_an_sdk_client_does_not_share_its_connections_with_a_fork(server):
    judge = JudgeReward(OpenAIBackend("m", client=openai.OpenAI(base_url=server.url, api_key="k")))
    assert not judge.score("Q", "parent").failed
    if (child := os.fork()) == 0:
        try:
            os._exit("after the fork" not in judge.score("Q", "child").error)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0 and len(server.requests) == 1


def test_an_anthropic_reply_that_is_all_thinking_is_no_verdict():
    body = json.dumps({"content": [{"type": "thinking", "thinking": "[[9]]"}], "stop_reason": "end_turn"}).encode()
    with JudgeServer(Fault(200, body)) as server:
        assert "No verdict" in JudgeReward(AnthropicBackend("m", base_url=server.anthropic_url)).score("Q", "R").error


def test_a_temperature_in_extra_body_counts_as_sampling(server):
    params = SamplingParams(extra_body={"temperature": 1})
    JudgeReward(OpenAIBackend("m", base_url=server.url), sampling_params=params).score_batch(["Q"] * 2, ["R"] * 2)
    assert len(server.requests) == 2


@pytest.mark.parametrize("backend", [OpenAIBackend, AnthropicBackend])
def test_a_second_backend_loads_no_certificates(backend, monkeypatch):
    backend("m", base_url="https://127.0.0.1:1")
    monkeypatch.setattr(ssl.SSLContext, "__new__", lambda *_: pytest.fail("Certificates were loaded again."))
    assert backend("other", base_url="https://127.0.0.1:2", api_key=KEY).urls == ["https://127.0.0.1:2"]
