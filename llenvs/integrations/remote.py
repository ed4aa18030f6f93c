"""The client of `llenvs serve`."""

import asyncio
import math
import os
import re
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from yarl import URL

from llenvs.core.groups import groups_of
from llenvs.core.inputs import form_of
from llenvs.core.judge.base import Judge
from llenvs.core.log import LogSetting
from llenvs.core.signal import RewardType, Signal, Status
from llenvs.core.state import Action, State, Transition
from llenvs.errors import InputError, LlenvsError, check_count
from llenvs.inference.backend import PAST_DEADLINE
from llenvs.inference.errors import FatalError, TransientError
from llenvs.inference.http import Route
from llenvs.integrations.filling import TotalSignal
from llenvs.runtime.backoff import backoff
from llenvs.runtime.bridge import PerProcess, map_concurrently, on_loop, run_sync
from llenvs.runtime.context import CallContext
from llenvs.store.records import CallRecord
from llenvs.text import from_json, to_json_bytes
from llenvs.thinking import FORMATS, ThinkingFormat, split_thinking
from llenvs.turns import render_messages

TOKEN_VARIABLE = "LLENVS_SERVER_TOKEN"
SAMPLES_A_REQUEST, REQUESTS_AT_ONCE = 256, 32
FIRST_CONTACT_WAIT = 10.0
FIRST_BACKOFF, LONGEST_BACKOFF = 0.1, 2.0

_ENVELOPE_BYTES = 100


class RemoteReward(Judge):
    """A server's whole weighted bundle as one reward. Its signals are in `parts`, and by name in `metadata["signals"]`.

    Its `bounds` are those of the server's total, and blame, cost and a tripped veto come with it. It sends a response's
    turns as they are, keeps groups whole when it splits a batch, and raises if a reward on the server raises. In YAML,
    write `rewards: [{path: "llenvs:RemoteReward", args: {url: "http://host:8321"}}]`. At a `weight` of 0 it is only
    recorded, and vetoes nothing: to use a server as a veto alone, put this in a `Veto`.

    Args:
        token: By default the environment's LLENVS_SERVER_TOKEN.
        group_size: Has the server gather each task's responses from separate calls, for its group judge.
        feedback: Ask for the judges' redacted feedback. Turn it off if no agent reads it, to spare the server work.
        outage_wait: Seconds to wait for a server that has gone away, after which training stops. One that never
            answered gets ten at most.
        deadline: As for any judge, like `name`, `weight`, `default_score` and `log`.
        thinking: How the policy marks its thinking. By default as the caller or else the server knows it.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8321",
        *,
        token: str | None = None,
        group_size: int | None = None,
        feedback: bool = True,
        outage_wait: float = 300.0,
        name: str = "remote",
        reward_type: RewardType | str = RewardType.OUTCOME,
        weight: float = 1.0,
        default_score: float = 0.0,
        deadline: float | None = 3600.0,
        log: LogSetting = None,
        thinking: ThinkingFormat = "auto",
    ) -> None:
        labels: dict[str, Any] = {"name": name, "reward_type": reward_type, "weight": weight}
        super().__init__(**labels, default_score=default_score, deadline=deadline, log=log, thinking=thinking)
        if weight < 0:
            raise InputError("The sign of a judge's weight decides its worst score. Set it in the server's config.")
        if not outage_wait >= 0:
            raise InputError(f"outage_wait must be at least 0, not {outage_wait!r}.")
        self.url, self.feedback, self.outage_wait = _checked_url(url), feedback, outage_wait
        self.group_size = None if group_size is None else check_count("group_size", group_size)
        self._token = checked_token(token)
        self._routes = PerProcess(self._make_routes)
        self._info: Mapping[str, Any] | None = None

    @property
    def needs_groups(self) -> bool:  # type: ignore[override]
        """Asks the server, unless it is told to gather the groups itself."""
        return self.group_size is None and bool((self._info or run_sync(self._ask_info()))["needs_groups"])

    @property
    def bounds(self) -> tuple[float, float] | None:  # type: ignore[override]
        """The lowest and the highest total, which it asks the server for."""
        bounds = (self._info or run_sync(self._ask_info()))["bounds"]
        return bounds and (bounds[0], bounds[1])

    @property
    def can_veto(self) -> bool:  # type: ignore[override]
        """Whether the server has a gate or a veto. Until it has answered, it may."""
        return self._info is None or bool(self._info["can_veto"])

    async def ascore_batch(self, *batch: Any, **options: Any) -> list[Signal]:
        if options.get("sample", 1) != 1:  # Sampling reads `needs_groups`, which cannot block here.
            await self._ask_info()
        return await super().ascore_batch(*batch, **options)

    async def _judge_batch(self, transitions: Sequence[Transition], context: CallContext) -> list[Signal]:
        batch = uuid.uuid4().hex
        samples = [self._sample(*each[:2], f"{batch}-{row}") for row, each in enumerate(transitions)]
        signals: dict[int, Signal] = {}

        def seconds_left(share: float) -> float | None:
            return None if context.deadline == math.inf else max(share * (context.deadline - time.monotonic()), 0.001)

        async def score(rows: list[int]) -> None:
            # The server is told to finish sooner, so that one slow judgment does not lose the rest of its request.
            options = to_json_bytes({"feedback": self.feedback, "timeout": seconds_left(0.9)})
            body = b'%s,"samples":[%s]}' % (options[:-1], b",".join(samples[row] for row in rows))
            reply = await self._request("score_batch", body)
            signals.update(zip(rows, map(self._read, reply["results"]), strict=True))

        error, fatal = PAST_DEADLINE, False
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds_left(1)):
                    info = await self._ask_info()
                    states = (transition.state for transition in transitions)
                    groups = groups_of(states) if info["needs_groups"] else [[row] for row in range(len(samples))]
                    await map_concurrently(score, list(_requests(groups, samples, info)), REQUESTS_AT_ONCE)
        except FatalError as stop:
            error, fatal = str(stop), True
        unscored = self._total(self.default_score, error, error=error, failed=True, fatal=fatal)
        if self.can_veto:
            lowest = min((self._info and self._info["bounds"]) or [0.0])
            unscored = replace(unscored, fallback=self._total(lowest, vetoed=True))
        return [signals.get(row, unscored) for row in range(len(samples))]

    def _sample(self, state: State, action: Action, sample_id: str) -> bytes:
        row = state.row or {}
        seen, task_id, group = state.observation, row.get("task_id"), state.metadata.get("group")
        is_chat = seen.messages and seen.prompt == render_messages(seen.messages)
        written = action.original
        sample = {
            "question": seen.messages if is_chat else seen.question,
            "tools": seen.tools or None,
            "response": written.messages if written.turns or written.tool_calls else written.text,
            "truncated": bool(action.truncated),
            "thinking": _thinking_format(action, seen.prompt),
            "reference": state.reference,
            "task_id": task_id if isinstance(task_id, str) else None,
            "columns": {**row, **form_of(state.reference)} or None,
            "step": state.metadata.get("step"),
            "group": None if group is None else str(group),
            "group_size": self.group_size,
            "id": sample_id,
        }
        return to_json_bytes({key: value for key, value in sample.items() if value is not None})

    def _read(self, result: Mapping[str, Any]) -> Signal:
        reported, why = result["signals"], "The server's output says why."
        parts = [
            Signal(
                each["name"], self.reward_type, **{key: each[key] for key in ("reward", "weight", "failed", "blamed")}
            )
            for each in reported
        ]
        fields: dict[str, Any] = {
            "metadata": {"signals": {part.name: part.reward for part in parts}, "remote_cost": result["cost"]},
            "calls": [_paid_call(self.url, result["cost"])] if result["cost"] else (),
            "parts": parts,
        }
        if result["failed"]:
            names = ", ".join(repr(part.name) for part in parts if part.failed)
            error = None if result["masked"] else f"{names} failed on {self.url}. {why}"
            fields |= {"error": error, "masked": result["masked"], "fatal": result["stop"] and not result["masked"]}
            fallback = self._total(result["fallback"]["reward"], vetoed=result["fallback"]["vetoed"])
            return self._total(self.default_score, error, failed=True, fallback=fallback, **fields)
        if result["stop"]:
            error = f"A judge on {self.url} cannot go on. {why}"
            parts.append(Signal("server", self.reward_type, failed=True, fatal=True, error=error))
        if (result["blamed"] or result["vetoed"]) and self.bounds:
            fields["span"] = result["reward"], self.bounds[1]
        if {each["status"] for each in reported} - {Status.NOT_APPLICABLE} == {Status.BLAMED}:
            fields |= {"blamed": True, "error": f"The response broke its judgment on {self.url}. {why}"}
        feedback = "\n\n".join(result["feedback"]) or None
        return self._total(result["reward"], feedback, vetoed=result["vetoed"], **fields)

    def _total(self, reward: Any, feedback: str | None = None, *, vetoed: bool = False, **fields: Any) -> TotalSignal:
        floor = reward * self.weight if vetoed and self.weight else None
        return TotalSignal(self.name, self.reward_type, reward, feedback, weight=self.weight, floor=floor, **fields)

    async def _ask_info(self) -> Mapping[str, Any]:
        if self._info is None:
            self._info = await on_loop(self._request("info"))
        return self._info

    async def _request(self, path: str, body: bytes | None = None) -> Any:
        patience = self.outage_wait if self._info else min(self.outage_wait, FIRST_CONTACT_WAIT)
        tries, away_since = 0, None
        while True:
            try:
                status, _, content = await self._routes.get()[path].request("POST" if body else "GET", body)
                if status in (408, 502, 503, 504):
                    raise TransientError(f"It answers {status}.")
                if status != 429:  # A full queue is no outage.
                    return self._content(status, content)
                away_since = None
            except TransientError as error:
                away_since = away_since or time.monotonic()
                if time.monotonic() - away_since >= patience:
                    raise FatalError(f"{self.url} is not serving. Check that `llenvs serve` runs. {error}") from None
            await asyncio.sleep(backoff(tries := tries + 1, FIRST_BACKOFF, LONGEST_BACKOFF))

    def _content(self, status: int, content: bytes) -> Any:
        try:
            reply = from_json(content)
            if status == 200 and ("results" in reply or "needs_groups" in reply):
                return reply
            error = f"{self.url}: {reply['error']}"
        except (ValueError, LookupError, TypeError):
            raise FatalError(f"{self.url} answers {status}, and not as `llenvs serve` does. Check it.") from None
        raise {400: InputError, 413: InputError, 422: InputError, 500: LlenvsError}.get(status, FatalError)(error)

    def _make_routes(self) -> dict[str, Route]:
        headers = {"Content-Type": "application/json"}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        return {path: Route(URL(self.url) / path, headers) for path in ("info", "score_batch")}


def checked_token(token: str | None) -> str | None:
    """`token`, or else the environment's. It must fit in a header and in a URL's path."""
    token = (token or os.environ.get(TOKEN_VARIABLE, "")).strip()
    if token and not re.fullmatch(r"[\w-]{16,}", token, re.ASCII):
        raise InputError("A token is 16 or more letters, digits, - or _. Make one with: openssl rand -hex 16")
    return token or None


def _checked_url(url: str) -> str:
    try:
        parsed = URL(url)
    except (ValueError, TypeError):
        parsed = URL()
    if parsed.scheme not in ("http", "https") or not parsed.host or parsed.user or parsed.password or parsed.query:
        raise InputError("The server's URL must look like http://host:port. Its token goes in token=.")
    if "openrlhf" in parsed.parts:
        raise InputError("That URL is for OpenRLHF. Give what comes before /openrlhf, and the token as token=.")
    return str(parsed).rstrip("/")


def _thinking_format(action: Action, prompt: str) -> str | None:
    """A format that splits the response as it was split here. None leaves it to the server, as nothing was known."""
    pairs = zip(action.original.messages, action.messages, strict=True)
    own = [(before, after) for before, after in pairs if before.role == "assistant"]
    if not own or own[-1][0].thinking:
        return None
    written, shown = (turn.text for turn in own[-1])
    formats: list[Any] = ["auto", *FORMATS, "opened", "none"]
    for name in formats:
        split = split_thinking(written, name, prompt)
        if (split.answer, split.shown) == (action.text, shown):
            return None if name == "auto" else name
    return None


def _paid_call(url: str, cost: float) -> CallRecord:
    """The server's calls for one response, of which it tells only the cost."""
    return CallRecord(
        model=url,
        system_prompt=None,
        prompt="",
        reply=None,
        finish_reason=None,
        error=None,
        prompt_tokens=0,
        completion_tokens=0,
        cost=cost,
        latency=0.0,
        cached=False,
    )


def _requests(groups: list[list[int]], samples: Sequence[bytes], info: Mapping[str, Any]) -> Iterator[list[int]]:
    """The rows of each request: whole groups, as many at a time as the server takes."""
    rows: list[int] = []
    size, most = _ENVELOPE_BYTES, min(SAMPLES_A_REQUEST, info["max_queue"])
    for group in groups:
        added = sum(len(samples[row]) + 1 for row in group)
        if rows and (len(rows) + len(group) > most or size + added > info["max_body"]):
            yield rows
            rows, size = [], _ENVELOPE_BYTES
        rows, size = rows + group, size + added
    if rows:
        yield rows
