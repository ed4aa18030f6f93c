"""What Prometheus reads."""

from collections.abc import Iterable
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, Summary

from llenvs.core.signal import SignalBundle
from llenvs.integrations.rewarder import Rewarder

_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600)


class Metrics:
    def __init__(self, rewarder: Rewarder) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter("llenvs_requests", "Requests answered.", ["route", "status"], registry=registry)
        self._seconds = Histogram(
            "llenvs_request_seconds", "Time to answer.", ["route"], buckets=_SECONDS, registry=registry
        )
        self.queued = Gauge("llenvs_queued_samples", "Samples waiting or being scored.", registry=registry)
        self.sessions = Gauge("llenvs_sessions", "OpenEnv sessions that are open.", registry=registry)
        self.failing = Gauge("llenvs_judge_failing", "1 while clients are told to stop.", registry=registry)
        self.incomplete = Counter("llenvs_incomplete_groups", "Groups not whole at their deadline.", registry=registry)
        self._samples = Counter("llenvs_samples", "Samples answered, failed ones included.", registry=registry)
        self._rewards = Summary("llenvs_reward", "Rewards, without failures.", ["signal"], registry=registry)
        self._failures = Counter("llenvs_failures", "Failed judgments.", ["signal"], registry=registry)
        self._blamed = Counter("llenvs_blamed", "Responses that broke a judgment.", ["signal"], registry=registry)
        self._calls = Counter("llenvs_judge_calls", "Judge calls.", ["cached"], registry=registry)
        self._cost = Counter("llenvs_cost_dollars", "Paid for judge calls.", registry=registry)
        self._labelled = cache(lambda metric, *labels: metric.labels(*labels))  # Finding one costs more than counting.
        for name in rewarder.names:
            self._failures.labels(name)
            self._blamed.labels(name)
        if budgets := rewarder.budgets:
            left = Gauge("llenvs_budget_left_dollars", "What may still be spent.", registry=registry)
            left.set_function(lambda: min(budget.dollars - budget.spent for budget in budgets))

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._labelled(self._requests, route, status).inc()
        self._labelled(self._seconds, route).observe(seconds)

    def count(self, bundles: Iterable[SignalBundle]) -> None:
        for bundle in bundles:
            self._samples.inc()
            if cost := bundle.cost:
                self._cost.inc(cost)
            for signal in bundle:
                if signal.failed:
                    self._failures.labels(signal.name).inc()
                elif signal.reward is not None:
                    self._labelled(self._rewards, signal.name).observe(signal.reward)
                if signal.any_blamed:
                    self._blamed.labels(signal.name).inc()
                for call in signal.calls:
                    self._labelled(self._calls, "true" if call["cached"] else "false").inc()
