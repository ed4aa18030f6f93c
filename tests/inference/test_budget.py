"""What a budget is charged for, and how processes share one."""

import asyncio
import json
import os
import time

import openai
import pytest

from llenvs import Budget, JudgeReward, OpenAIBackend
from llenvs.inference import Completion, Request
from llenvs.inference.budget import BudgetError
from llenvs.inference.errors import BackendError, DeadlineError
from llenvs.runtime.context import CallContext
from llenvs.testing import Fault, JudgeServer

PRICES = {"input": 1.0, "output": 10.0}
HI = Request([{"role": "user", "content": "Hi"}])


def priced(server, **options):
    where = {} if "client" in options else {"base_url": server.url}
    return OpenAIBackend("m", prices=PRICES, budget=Budget(100), **where, **options)


@pytest.mark.parametrize("client", [None, openai.AsyncOpenAI])
def test_only_the_calls_that_were_sent_are_charged_at_a_deadline(client):
    with JudgeServer(latency=lambda: 600 if len(server.requests) > 1 else 0) as server:
        options = {"client": client(base_url=server.url, api_key="k")} if client else {}
        backend = priced(server, max_concurrency=3, **options)
        judge = JudgeReward(backend)
        before = judge.score("Q", "first").cost
        signals = judge.score_batch(["Q"] * 10, list("abcdefghij"), deadline=2)
    assert all(signal.failed for signal in signals)
    assert sum(bool(signal.cost) for signal in signals) == len(server.requests) - 1 == 3
    assert backend.budget.spent == pytest.approx(before + sum(signal.cost or 0 for signal in signals))


def test_a_call_that_never_reached_the_server_costs_nothing():
    with JudgeServer() as server:
        backend = priced(server)
    with pytest.raises(DeadlineError) as caught:
        backend.generate(HI, context=CallContext(time.monotonic() + 0.3))
    assert not caught.value.unused and backend.budget.spent == 0


def test_a_hedges_losing_copy_is_charged_and_shown():
    delays = iter([0.05] * 16 + [600] + [0.05] * 100)
    with JudgeServer(Completion("[[5]]", "stop", 100, 10), latency=lambda: next(delays)) as server:
        backend = priced(server, hedge=True)
        judge, signals = JudgeReward(backend), []
        # The straggler goes alone, after the 16 calls that set the pace, so that no other call can take its hedge.
        for count in (16, 1, 47):
            signals += judge.score_batch(["Q"] * count, [f"{count} {row}" for row in range(count)])
    calls = sum(len(signal.calls) for signal in signals)
    assert calls == backend.usage.calls >= len(server.requests) > 64
    assert backend.budget.spent == pytest.approx(calls * 200e-6) == sum(signal.cost for signal in signals)


def test_a_reply_that_ends_in_an_error_is_charged_once_however_many_wait_for_it():
    body = {"choices": [{"finish_reason": "error"}], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}

    async def merged():
        return await asyncio.gather(*(backend.agenerate(HI) for _ in range(3)), return_exceptions=True)

    with JudgeServer(Fault(200, json.dumps(body).encode())) as server:
        backend = priced(server, max_retries=1)
        errors = asyncio.run(merged())
    assert all(isinstance(error, BackendError) for error in errors)
    assert sum(len(error.unused) for error in errors) == len(server.requests)
    assert backend.budget.spent == pytest.approx(200e-6 * len(server.requests))


def test_a_ledger_waits_for_other_reservations_and_stops_only_when_spent(tmp_path):
    async def main():
        first, second = (Budget(3, ledger=tmp_path / "spent") for _ in range(2))
        await first.reserve(2.5)
        waiting = asyncio.create_task(second.reserve(1))
        await asyncio.sleep(0.2)
        assert not waiting.done() and second.spent == 0
        first.settle(2.5, 1.5)
        await waiting
        second.settle(1, 1)
        with pytest.raises(BudgetError, match=r"2\.5000 so far"):
            await first.reserve(1)

    asyncio.run(main())
    assert float((tmp_path / "spent").read_text()) == 2.5


def forked(work):
    if (child := os.fork()) == 0:
        try:
            asyncio.run(work())
            os._exit(0)
        finally:
            os._exit(1)
    return child


def test_processes_spend_a_shared_budget_to_its_end_and_no_further(tmp_path):
    budget = Budget(3, ledger=tmp_path / "spent")

    async def call():
        await budget.reserve(0.2)
        await asyncio.sleep(0.002)
        budget.settle(0.2, 0.01)

    async def calls():
        await asyncio.gather(*(call() for _ in range(60)))

    assert [os.waitpid(child, 0)[1] for child in [forked(calls) for _ in range(4)]] == [0] * 4
    assert Budget(3, ledger=tmp_path / "spent").spent == pytest.approx(2.4)
    for child in [forked(calls) for _ in range(4)]:
        os.waitpid(child, 0)
    assert 2.8 < Budget(3, ledger=tmp_path / "spent").spent <= 3


def test_the_reservations_of_a_dead_process_count_as_spent(tmp_path):
    budget = Budget(3, ledger=tmp_path / "spent")
    os.waitpid(forked(lambda: budget.reserve(2.5)), 0)
    with pytest.raises(BudgetError, match=r"2\.5000 so far"):
        asyncio.run(budget.reserve(1))
