import asyncio
import json

import pytest

from llenvs import (
    Backend,
    GroupJudge,
    InputError,
    JudgeCascade,
    JudgeGate,
    JudgeReward,
    PairwiseJudge,
    RubricJudge,
    SamplingParams,
    StepJudge,
    TrajectoryJudge,
)
from llenvs.config import parse_config
from llenvs.inference.errors import BackendError, FatalError, OverloadedError
from llenvs.runs.estimate import estimate_file
from llenvs.testing.scripted import as_completion, prompt_of
from tests.judges.stand_ins import by_merit, by_position, rewards, scoring, winner


class BySample(Backend):
    """Answers each sample in its own way: with a reply, an error, or a function of the prompt."""

    def __init__(self, *replies, **options):
        super().__init__("by-sample", **options)
        self.replies, self.requests = replies, []

    async def _complete(self, request):
        self.requests.append(request)
        reply = self.replies[int(request.sample)]
        if isinstance(reply := reply(prompt_of(request.messages)) if callable(reply) else reply, Exception):
            raise reply
        return as_completion(reply, 10)


def pointwise(*replies, **options):
    backend = BySample(*(f"[[{each}]]" if isinstance(each, int) else each for each in replies))
    return JudgeReward(backend, score_range=(0, 10), samples=len(replies), **options)


def breaks_on_poison(otherwise):
    return lambda prompt: BackendError("It broke.") if "poison" in prompt else otherwise


def test_the_reward_is_the_mean_of_the_samples():
    signal = pointwise(2, 7, 9).score("q", "a")
    assert (signal.reward, signal.metadata["raw_score"]) == pytest.approx((0.6, 6))
    assert signal.metadata["samples"] == [0.2, 0.7, 0.9]
    assert (signal.feedback, signal.disagreement) == ("[[7]]", pytest.approx(0.7))
    assert (len(signal.calls), signal.metadata["prompt_tokens"]) == (3, 30)


def test_samples_differ_in_seed_and_are_cached_apart(tmp_path):
    options = {"cache": tmp_path / "cache.db", "sampling_params": SamplingParams(seed=5, max_tokens=99)}
    judge = pointwise(2, 8, **options)
    assert rewards(judge.score_batch(["q"] * 2, ["a"] * 2)) == [0.5, 0.5]
    sent = [request.params for request in judge.backend.requests]
    assert sorted((each.seed, each.temperature, each.max_tokens) for each in sent) == [(5, 1, 99), (6, 1, 99)]
    more = pointwise(0, 0, 8, **options)
    assert more.score("q", "a").metadata["samples"] == [0.2, 0.8, 0.8]
    assert len(more.backend.requests) == 1


def test_a_chosen_temperature_is_kept_and_one_sample_changes_nothing():
    assert pointwise(1, 1, sampling_params=SamplingParams(temperature=0.6)).sampling_params.temperature == 0.6
    signal = (judge := scoring(7, samples=1)).score("q", "a")
    [request] = judge.backend.requests
    assert (request.sample, request.params.temperature, "samples" in signal.metadata) == (None, 0, False)


@pytest.mark.parametrize("samples", [0, 1.5, "3"])
def test_a_bad_count_is_refused(samples):
    with pytest.raises(InputError, match="samples"):
        scoring(7, samples=samples)


def test_all_samples_are_in_flight_together():
    class Waiting(BySample):
        barrier = asyncio.Barrier(6)

        async def _complete(self, request):
            await self.barrier.wait()
            return await super()._complete(request)

    judge = JudgeReward(Waiting(*["[[10]]"] * 3), samples=3)
    assert rewards(judge.score_batch(["q"] * 2, ["a", "b"], deadline=60)) == [1, 1]


@pytest.mark.parametrize(("weight", "broken", "kept"), [(1, 2, 9), (-1, 9, 2)])
def test_breaking_the_unfavourable_samples_gains_nothing(weight, broken, kept):
    judge = pointwise(breaks_on_poison(f"[[{broken}]]"), kept, weight=weight)
    honest, poisoned = judge.score_batch(["q"] * 2, ["a", "poison"])
    assert weight * poisoned.reward < weight * honest.reward
    assert poisoned.any_blamed and not poisoned.failed and poisoned.feedback == f"[[{kept}]]"


def test_breaking_some_samples_neither_opens_a_gate_nor_chooses_another_judge():
    judge = pointwise(breaks_on_poison("[[2]]"), 10)
    assert JudgeGate(scoring(10), judge, threshold=0.4).score("q", "poison").reward == 0
    assert JudgeCascade([judge, scoring(10)]).score("q", "poison").reward == 0


def test_a_response_that_breaks_a_sample_is_not_dropped_when_the_rest_fail():
    busy = OverloadedError("Busy.")
    for others in ([breaks_on_poison("[[2]]")], [busy, busy], [busy, busy, busy, 10]):
        signal = pointwise(breaks_on_poison("[[2]]"), *others).score("q", "poison")
        assert (str(signal.status), signal.reward) == ("blamed", 0)


def test_the_judges_own_failures_punish_nobody():
    busy = OverloadedError("Busy.")
    assert pointwise(8, busy, 6).score("q", "a").reward == pytest.approx(0.7)
    assert pointwise(8, busy, busy).score("q", "a").failed
    assert pointwise(8, 8, FatalError("Bad key.")).score("q", "a").fatal


def test_an_empty_response_keeps_the_worst_score_under_a_mapping():
    judge = pointwise(9, 9, calibration={"mapping": [[0, 0.3], [1, 0.8]]})
    assert rewards(judge.score_batch(["q"] * 2, ["", "a"])) == pytest.approx([0, 0.75])


def test_pairwise():
    judge = PairwiseJudge(BySample(by_merit, winner("tie"), winner("tie")), samples=3)
    assert judge.score("q", "merit 2", baseline="merit 1").reward == pytest.approx(2 / 3)
    found = judge.compare("q", "merit 1", "merit 2")
    assert (found.winner, found.consistent, found.signal.metadata["winner"]) == ("b", False, "b")


@pytest.mark.parametrize("method", ["listwise", "tournament"])
def test_group(method):
    responses = ["merit 1", "merit 2", "merit 3"]
    each = [
        rewards(GroupJudge(BySample(reply, reply), method, samples=2).score_group("q", responses))
        for reply in (by_merit, by_position)
    ]
    assert each[0][0] < each[0][1] < each[0][2]
    signals = (judge := GroupJudge(BySample(by_merit, by_position), method, samples=2)).score_group("q", responses)
    for signal, by_merit_alone in zip(signals, each[0], strict=True):
        first, second = signal.metadata["samples"]
        assert (first, signal.reward) == pytest.approx((by_merit_alone, (first + second) / 2))
    assert sum(len(signal.calls) for signal in signals) == len(judge.backend.requests)


def test_a_groups_samples_average_out_a_preference_for_a_position():
    judge = GroupJudge(BySample(*[by_position] * 32), samples=32)
    assert rewards(judge.score_group("q", ["a", "b"])) == pytest.approx([0.5, 0.5], abs=0.15)


def test_rubric():
    def found(clear, short):
        return json.dumps({"clear": {"reason": "", "score": clear}, "short": {"reason": "", "score": short}})

    judge = RubricJudge(BySample(found("yes", "yes"), found("yes", "no")), ["clear", "short"], samples=2)
    assert judge.score("q", "a").reward == 0.75


def test_steps():
    def faults_the_second(prompt):
        return "[[no]]" if "second" in prompt else "[[yes]]"

    judge = StepJudge(BySample("[[yes]]", faults_the_second), samples=2)
    assert judge.score("q", "first\n\nsecond").reward == 0.5
    assert rewards(judge.score_steps("q", "first\n\nsecond")) == [1, 0.5]


def test_trajectory():
    signal = TrajectoryJudge(BySample("[[5]]", "[[3]]"), samples=2).score("q", "Done.")
    assert (signal.reward, signal.metadata["outcome"], len(signal.calls)) == (pytest.approx(0.75), 0.75, 4)


@pytest.mark.parametrize(
    "judge",
    [{}, {"type": "pairwise"}, {"type": "group"}, {"type": "rubric", "criteria": ["clear"]}, {"type": "steps"}],
)
def test_the_estimate_counts_every_sample(tmp_path, judge):
    (tmp_path / "rows.csv").write_text("question,response,reference\nq,a,1\nq,b,1\nr,c,2\n")

    def total(samples):
        model = {"model": "m", "base_url": "http://127.0.0.1:9", "prices": {"input": 1, "output": 2}}
        config = parse_config({"judge": {**judge, "model": model, "samples": samples}})
        return estimate_file(tmp_path / "rows.csv", config)["total"]

    one, four = total(1), total(4)
    assert one["calls"][0] > 0
    for figure in ("calls", "cost"):
        assert four[figure] == pytest.approx([4 * end for end in one[figure]], rel=0.02)
