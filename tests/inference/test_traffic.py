import asyncio
import gzip
import logging
import resource
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from llenvs import JudgeReward, OpenAIBackend
from llenvs.inference import Request, health
from llenvs.inference.backends.api import connection
from llenvs.inference.errors import BackendError
from llenvs.testing import Fault, JudgeServer


def echo(prompt):
    return f"[[{prompt.split('#')[1]}]]" if "#" in prompt else "pong"


def judge_for(url, **options):
    return JudgeReward(OpenAIBackend("m", base_url=url, **options), normalize=False)


def lost_or_misplaced(judge, count, tag=""):
    signals = judge.score_batch(["Q"] * count, [f"{tag}{index} #{index % 10 + 1}#" for index in range(count)])
    return sum(signal.failed or signal.reward != index % 10 + 1 for index, signal in enumerate(signals))


def wait_until(condition):
    while not condition():
        time.sleep(0.01)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(health, "SUSPECT_AFTER_SECONDS", 0.3)
    monkeypatch.setattr(health, "SILENCE_SECONDS", 0.3)
    monkeypatch.setattr("llenvs.inference.dispatcher.PROBE_TIMEOUT", 0.5)


def test_no_judgment_is_lost_when_a_fifth_of_calls_fail():
    with JudgeServer(echo, fault_rate=0.2) as server:
        assert lost_or_misplaced(judge_for(server.url), 2000) == 0
    assert len(server.outcomes) == 7


def test_the_limit_settles_on_the_servers_slots():
    with JudgeServer(echo, latency=0.02, slots=8) as server:
        judge = judge_for(server.url)
        assert lost_or_misplaced(judge, 200) == 0
        server.outcomes.clear()
        assert lost_or_misplaced(judge, 400, "settled") == 0
    assert server.peak_concurrency == 8 and server.outcomes[429] < 100


def test_the_limit_rises_with_no_setting():
    with JudgeServer(echo, latency=1.5) as server:
        assert lost_or_misplaced(judge_for(server.url), 200) == 0
    assert server.peak_concurrency > 100


def test_judges_on_one_endpoint_share_a_ceiling():
    with JudgeServer(echo, latency=0.05) as server, ThreadPoolExecutor() as pool:
        judges = [judge_for(server.url, max_concurrency=4) for _ in range(3)]
        assert list(pool.map(lost_or_misplaced, judges, [20] * 3)) == [0] * 3
    assert server.peak_concurrency == 4


@pytest.mark.parametrize(
    "fault",
    [
        Fault(429, headers={"retry-after": "1"}),
        Fault(429, headers={"retry-after-ms": "1000", "retry-after": "0"}),
        Fault(429, headers={"x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "0m1s"}),
        Fault(
            200,
            b'{"choices": [{"message": {"content": "Hm."}}]}',
            {"x-ratelimit-remaining-requests": "0", "x-ratelimit-reset-requests": "1000ms"},
        ),
    ],
    ids=["seconds", "milliseconds", "reset", "nothing left"],
)
def test_the_server_is_left_alone_for_as_long_as_it_asks(fault):
    arrivals = []

    def reply(_):
        arrivals.append(time.monotonic())
        return fault if len(arrivals) == 1 else "[[5]]"

    with JudgeServer(reply) as server:
        assert judge_for(server.url).score("Q", "R").reward == 5
    assert arrivals[1] - arrivals[0] >= 1


@pytest.mark.parametrize("limit", [{"requests_per_minute": 1200}, {"tokens_per_minute": 1200 * 600}])
def test_rates_are_kept(limit):
    arrivals = []
    with JudgeServer(lambda prompt: arrivals.append(time.monotonic()) or echo(prompt)) as server:
        started = time.monotonic()
        assert lost_or_misplaced(judge_for(server.url, **limit), 21) == 0
    assert arrivals[-1] - started >= 0.9


def test_replicas_are_balanced_and_fail_over():
    with JudgeServer(echo, latency=0.02) as first, JudgeServer(echo, latency=0.02) as second:
        judge = judge_for([first.url, second.url])
        assert lost_or_misplaced(judge, 200) == 0
        assert min(len(first.requests), len(second.requests)) > 60
        second.stop()
        assert lost_or_misplaced(judge, 200, "later") == 0


def test_a_timeout_is_retried():
    delays = iter([60, 0])
    with JudgeServer(latency=lambda: next(delays)) as server:
        assert judge_for(server.url, timeout=1).score("Q", "R").reward == 7


def test_a_straggler_is_hedged():
    delays = iter([0.05] * 16 + [600] + [0.05] * 100)
    with JudgeServer(echo, latency=lambda: next(delays)) as server:
        judge = judge_for(server.url, hedge=True)
        # The straggler goes alone, after the 16 calls that set the pace, so that no other call can take its hedge.
        assert [lost_or_misplaced(judge, count, f"{count} ") for count in (16, 1, 47)] == [0] * 3
    assert 64 < len(server.requests) <= 70


def test_an_outage_is_waited_out(impatient, caplog):
    with JudgeServer(echo, latency=0.05) as server, ThreadPoolExecutor() as pool, caplog.at_level(logging.WARNING):
        pending = pool.submit(lost_or_misplaced, judge_for(server.url, max_concurrency=8, max_retries=2), 200)
        wait_until(lambda: server.outcomes[200] > 16)
        server.stop()
        wait_until(lambda: "is down" in caplog.text)
        time.sleep(1)
        server.start()
        assert pending.result() == 0
    assert "is back" in caplog.text


def test_an_outage_past_its_limit_fails_and_the_backend_recovers_later(impatient):
    with JudgeServer(echo) as server:
        judge = judge_for(server.url, outage_wait=1)
        assert lost_or_misplaced(judge, 1) == 0
        server.stop()
        signal = judge.score("Q", "R")
        assert signal.metadata["fatal"] and "down for over 1 s" in signal.error
        server.start()
        assert lost_or_misplaced(judge, 5, "later") == 0


def test_one_poisoned_request_is_no_outage(impatient):
    with JudgeServer(lambda prompt: Fault(503) if "poison" in prompt else "[[5]]") as server:
        good, bad = judge_for(server.url, max_retries=2).score_batch(["Q"] * 2, ["fine", "poison"])
    assert not good.failed and bad.failed and not bad.metadata["fatal"]


@pytest.mark.parametrize("silent", [False, True])
def test_an_endpoint_that_never_answered_fails_the_whole_batch(impatient, silent):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if silent:
            port.listen(2048)
        assert lost_or_misplaced(judge_for(f"http://127.0.0.1:{port.getsockname()[1]}"), 6000) == 6000


def test_a_slow_first_reply_is_not_taken_for_silence(impatient, monkeypatch):
    monkeypatch.setattr("llenvs.inference.dispatcher.PROBE_TIMEOUT", 3)  # Longer than a pause, shorter than the reply.
    with JudgeServer(echo, latency=4) as server:
        assert lost_or_misplaced(judge_for(server.url), 2) == 0


def test_the_limit_on_open_files_is_respected():
    script = """if True:
        import sys, llenvs
        judge = llenvs.JudgeReward(llenvs.OpenAIBackend("m", base_url=sys.argv[1], max_retries=0))
        sys.exit(any(signal.failed for signal in judge.score_batch(["Q"] * 200, list(map(str, range(200))))))
    """
    with JudgeServer(latency=0.3) as server:
        done = subprocess.run(
            [sys.executable, "-c", script, server.url],
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (96, 96)),
            capture_output=True,
        )
    assert (done.returncode, done.stderr) == (0, b"")
    assert 32 < server.peak_concurrency < 72


def test_an_old_failure_does_not_use_up_the_wait_for_a_later_outage(impatient):
    with JudgeServer(lambda prompt: Fault(500) if "poison" in prompt else "[[5]]") as server:
        judge = judge_for(server.url, max_retries=1, outage_wait=1.5)
        assert not judge.score("Q", "fine").failed and judge.score("Q", "poison").blamed
        time.sleep(1.5)  # The trainer's turn.
        server.stop()
        with ThreadPoolExecutor() as pool:
            pending = pool.submit(judge.score, "Q", "later")
            time.sleep(0.5)
            server.start()
            assert pending.result().reward == 5


class Streaming(JudgeServer):
    """Gives whatever `stream(request)` gives, once that is set."""

    stream = None

    async def handle(self, request):
        return await (self.stream or super().handle)(request)


def endless(chunk, pause):
    async def stream(request):
        await (response := web.StreamResponse()).prepare(request)
        while True:
            await response.write(chunk)
            await asyncio.sleep(pause)

    return stream


def test_a_server_that_worked_and_then_drips_is_noticed(impatient, caplog):
    with Streaming(echo) as server, ThreadPoolExecutor() as pool:
        judge = judge_for(server.url)
        assert lost_or_misplaced(judge, 1) == 0
        server.stream = endless(b" ", 0.05)
        pending = pool.submit(lost_or_misplaced, judge, 5, "later")
        wait_until(lambda: "is down or stalled" in caplog.text)
        server.stream = None
        assert pending.result() == 0


async def compressed(_):
    return web.Response(body=gzip.compress(b" " * 3_000_000), headers={"Content-Encoding": "gzip"})


async def declared(_):
    return web.Response(body=b" " * 3_000_000)


@pytest.mark.parametrize("stream", [endless(b" " * 65536, 0), compressed, declared])
def test_a_reply_past_the_size_limit_is_refused(stream, monkeypatch):
    monkeypatch.setattr(connection, "MAX_REPLY_MB", 1)
    with Streaming() as server, pytest.raises(BackendError, match="over the limit of 1 MB"):
        server.stream = stream
        OpenAIBackend("m", base_url=server.url).generate(Request([{"role": "user", "content": "Hi"}]))
