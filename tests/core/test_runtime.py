"""One judge, wherever a trainer may put it."""

import asyncio
import copy
import gc
import multiprocessing
import pickle
import random
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from llenvs import FunctionReward, JudgeReward, LlenvsError, OpenAIBackend
from llenvs.runs import read_steps
from llenvs.runtime.bridge import map_concurrently
from llenvs.testing import Fault, JudgeServer, ScriptedBackend


@pytest.fixture
def judge(tmp_path):
    with JudgeServer(lambda prompt: f"[[{prompt.split('#')[1]}]]") as server:
        backend = OpenAIBackend("m", base_url=server.url, cache=tmp_path / "cache.db")
        warm = JudgeReward(backend, normalize=False, log=tmp_path / "log.db")
        assert is_right(warm, "warm")
        yield warm


def is_right(judge, tag):
    signals = judge.score_batch(["Q"] * 10, [f"{tag} #{score}#" for score in range(1, 11)])
    return [signal.reward for signal in signals] == list(range(1, 11))


def test_from_32_threads(judge):
    with ThreadPoolExecutor(32) as pool:
        assert all(pool.map(is_right, [judge] * 64, range(64)))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_in_other_processes_while_the_parent_goes_on(judge, method):
    children = [multiprocessing.get_context(method).Process(target=is_right, args=(judge, tag)) for tag in "ab"]
    if method == "spawn":  # A fresh interpreter cannot import this module.
        children = [
            multiprocessing.get_context(method).Process(
                target=judge.score_batch, args=(["Q"] * 10, [f"{tag} #{n}#" for n in range(1, 11)])
            )
            for tag in "ab"
        ]
    for child in children:
        child.start()
    assert is_right(judge, "meanwhile")
    for child in children:
        child.join()
    assert is_right(judge, "after")
    steps = list(read_steps(judge.log.path))
    assert len({step.episode for step in steps}) == 50
    assert all(f"#{step.reward:g}#" in step.response for step in steps)


def test_after_pickling_and_copying(judge):
    assert is_right(pickle.loads(pickle.dumps(judge)), "pickled") and is_right(copy.deepcopy(judge), "copied")


def test_inside_a_running_loop_and_in_two_loops(judge):
    async def use(tag):
        return is_right(judge, tag), (await judge.ascore(tag, "#3#")).reward

    assert asyncio.run(use("first")) == asyncio.run(use("second")) == (True, 3)


def test_a_blocking_call_in_an_async_reward_is_refused_rather_than_hung(judge):
    async def careless(response):
        return judge.score("Q", response).reward

    from llenvs import Action, Observation, State

    state = State(Observation("Q"))
    with pytest.raises(LlenvsError, match="Await its twin"):
        FunctionReward(careless).compute(state, Action("#3#"), state)


def test_retries_leave_the_global_generator_alone():
    with JudgeServer([Fault(500), "[[5]]"]) as server:
        judge, before = JudgeReward(OpenAIBackend("m", base_url=server.url)), random.getstate()
        judge.score("Q", "R")
    assert random.getstate() == before


def test_no_everyday_name_loads_a_heavy_package():
    script = """if True:
        import sys, llenvs
        for name in llenvs.__all__:
            getattr(llenvs, name)
        print(*{"openai", "anthropic", "torch", "datasets", "reasoning_gym", "scipy", "sympy"} & set(sys.modules))
    """
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "\n"


def test_a_large_batch_leaves_the_collector_as_it_was():
    before = gc.get_threshold()
    JudgeReward(ScriptedBackend()).score_batch(["Q"] * 100, list(map(str, range(100))))
    assert gc.get_threshold() == before


def test_a_reward_that_exits_or_stops_iterating_raises_rather_than_hangs():
    script = """if True:
        import asyncio, sys, pytest
        from llenvs import Action, FunctionReward, Observation, State
        from llenvs.core.state import Transition

        step = Transition(State(Observation("Q")), Action("R"), State(Observation("Q")))
        with pytest.raises(SystemExit):
            FunctionReward(lambda: sys.exit(3), threads=2).compute(*step)
        for threads in (1, 2):
            with pytest.raises(RuntimeError, match="StopIteration"):
                asyncio.run(FunctionReward(lambda: next(iter(())), threads=threads).acompute_batch([step]))
        print(FunctionReward(lambda: 1).compute(*step).reward)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=20)
    assert (done.stdout, done.stderr) == ("1.0\n", "")


@pytest.mark.parametrize(("count", "width"), [(0, 8), (1, 8), (1000, 4096), (1000, 100)])
def test_slow_items_all_get_under_way_up_to_the_width_behind_quick_ones(count, width):
    async def main():
        together = asyncio.Barrier(min(count, width) or 1)

        async def double(item):
            await (asyncio.sleep(0) if item < 0 else together.wait())
            return 2 * item

        return await map_concurrently(double, range(-count, count), width)

    assert asyncio.run(main()) == list(range(-2 * count, 2 * count, 2))


def test_quick_items_share_a_few_tasks():
    async def task_of(_):
        return await asyncio.sleep(0, asyncio.current_task())

    assert len(set(asyncio.run(map_concurrently(task_of, range(4000))))) < 200


def test_the_first_error_cancels_every_item_under_way():
    under_way = set()

    async def wait(item):
        if item == 300:
            raise KeyError(item)
        under_way.add(item)
        try:
            await asyncio.Event().wait()
        finally:
            under_way.remove(item)

    async def main():
        with pytest.raises(KeyError):
            await map_concurrently(wait, range(1000))
        for _ in range(100):
            await asyncio.sleep(0)
        assert not under_way and len(asyncio.all_tasks()) == 1

    asyncio.run(main())


def test_a_finished_batch_is_freed_without_the_cycle_collector():
    class Item:
        pass

    async def same(item):
        return item

    items = [Item() for _ in range(200)]
    first = weakref.ref(items[0])
    gc.disable()
    try:
        asyncio.run(map_concurrently(same, items))
        del items
        assert first() is None
    finally:
        gc.enable()
