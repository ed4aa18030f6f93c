"""The routes."""

import asyncio
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.types import Receive

from llenvs.core.reward import Reward, any_can_veto
from llenvs.core.veto import Veto
from llenvs.errors import InputError
from llenvs.integrations.openrlhf import protocol as openrlhf
from llenvs.integrations.rewarder import SHARE_OF_HOST_TIMEOUT, Scored
from llenvs.integrations.server import schema
from llenvs.integrations.server.direct import Direct, Endpoint
from llenvs.integrations.server.guard import OPENRLHF, Guard, problem
from llenvs.integrations.server.openenv import OpenEnv
from llenvs.integrations.server.service import Item, Service
from llenvs.runtime.bridge import next_turn
from llenvs.text import to_json
from llenvs.wrappers import shown_feedback

_CHARACTERS_REDACTED_ON_THE_LOOP = 20_000


def create_app(service: Service, token: str | None, max_body: int, openenv: OpenEnv | None = None) -> Guard:
    problems: dict[int | str, Any] = {code: {"model": schema.Problem} for code in ("4XX", "5XX")}
    # The pages under /docs would load their scripts from another host.
    app = FastAPI(title="llenvs", version=version("llenvs"), responses=problems, docs_url=None, redoc_url=None)
    for kind in (HTTPException, InputError, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    if openenv is not None:
        openenv.add_routes(app)
    rewarder = service.rewarder

    async def scored(receive: Receive, items: Sequence[Item], timeout: float | None) -> list[Scored]:
        if not rewarder.needs_groups:
            return await service.score(items, timeout, lambda: False)
        disconnect = asyncio.ensure_future(receive())
        try:
            return await service.score(items, timeout, lambda: disconnect.done() and not disconnect.cancelled())
        finally:
            disconnect.cancel()

    async def results(receive: Receive, samples: Sequence[schema.Sample], options: schema.Options) -> list[Any]:
        rows = await scored(receive, [sample.item() for sample in samples], options.timeout)
        stop = service.must_stop([row.bundle for row in rows])
        feedback = await _feedback(rows, service.rewarder.all_rewards) if options.feedback else [[]] * len(rows)
        return [_result(row, shown, stop) for row, shown in zip(rows, feedback, strict=True)]

    async def score(request: schema.ScoreRequest, receive: Receive) -> Any:
        """Score one response."""
        return (await results(receive, [request], request))[0]

    async def score_batch(request: schema.BatchRequest, receive: Receive) -> Any:
        """Score many responses at once. The results are in their order."""
        return {"results": await results(receive, request.samples, request)}

    async def score_for_openrlhf(request: schema.OpenRLHFRequest, receive: Receive) -> Any:
        """OpenRLHF's remote reward protocol. It sends no header, so add the token to the path: /openrlhf/TOKEN."""
        rows = openrlhf.read_request(request.query, request.prompts, request.labels, bool(rewarder.tasks.environments))
        timeout = openrlhf.HOST_TIMEOUT * SHARE_OF_HOST_TIMEOUT
        readable = iter(await scored(receive, [Item(row) for row in rows if row], timeout))
        every = [next(readable) if row else openrlhf.unreadable(rewarder) for row in rows]
        if service.must_stop([row.bundle for row in every]):  # Only a missing reward stops OpenRLHF.
            raise HTTPException(503, "Judgments keep failing, so training should stop. The server's output says why.")
        return openrlhf.write_reply(every, rewarder.names)

    endpoints = [
        _add_route(app, Endpoint("/score", schema.ScoreRequest, score), schema.Result),
        _add_route(app, Endpoint("/score_batch", schema.BatchRequest, score_batch), schema.BatchResult),
        _add_route(app, Endpoint(OPENRLHF, schema.OpenRLHFRequest, score_for_openrlhf), None),
    ]

    reward_sets = filter(None, map(rewarder.rewards_of, [None, *rewarder.tasks.environments]))
    description = schema.Info(
        signals=rewarder.names,
        needs_groups=rewarder.needs_groups and service.group_size is None,
        bounds=None if rewarder.has_costs else _bounds(list(reward_sets)),
        can_veto=any_can_veto(rewarder.all_rewards),
        max_body=max_body,
        max_queue=service.max_queue,
    )

    @app.get("/info")
    async def info() -> schema.Info:
        """What a client must know to split its batches, and to stand beside other rewards."""
        return description

    @app.get("/health")
    async def health() -> dict[str, str]:
        """`ok`, or `judge_failing`. Both come with a 200, since restarting the server would not mend its judge."""
        return {"status": "judge_failing" if service.failing else "ok"}

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    # Around FastAPI and not in it, so that its tracing never sees the token.
    return Guard(Direct(app, endpoints), token, max_body, service.metrics)


def _add_route(app: FastAPI, endpoint: Endpoint, reply: type[BaseModel] | None) -> Endpoint:
    """Have FastAPI describe an endpoint in /openapi.json, and answer the requests that `Direct` passes on."""

    async def route(request: Any, http: Request) -> Response:
        return Response(to_json(await endpoint.answer(request, http.receive)), media_type="application/json")

    route.__annotations__["request"] = endpoint.request
    name, description = endpoint.answer.__name__, endpoint.answer.__doc__
    app.post(endpoint.path, name=name, description=description, response_model=reply)(route)
    return endpoint


def _bounds(reward_sets: Sequence[Sequence[Reward]]) -> tuple[float, float] | None:
    """The lowest and the highest total of any of these sets of rewards. One that does not apply gives 0."""
    totals = [0.0]
    for rewards in reward_sets:
        if any(reward.weight and reward.bounds is None for reward in rewards):
            return None
        ends = [[0.0, *(end * reward.weight for end in reward.bounds or ())] for reward in rewards]
        totals += [sum(map(min, ends)), sum(map(max, ends))]
        totals += [reward.floor_beside(rewards) for reward in rewards if isinstance(reward, Veto)]
    return min(totals), max(totals)


async def _feedback(rows: Sequence[Scored], judges: Sequence[Reward]) -> list[list[str]]:
    def redact() -> list[list[str]]:
        return [shown_feedback(bundle, state, [action.text], judges) for (state, action, _), bundle, _ in rows]

    size = sum(len(action.text) + len(state.observation.prompt) + 1000 for (state, action, _), *_ in rows)
    await next_turn()
    return redact() if size < _CHARACTERS_REDACTED_ON_THE_LOOP else await asyncio.to_thread(redact)


def _result(row: Scored, feedback: list[str], stop: bool) -> dict[str, Any]:
    _, bundle, filled = row
    failed = bundle.failed
    signals = [
        {
            "name": signal.name,
            "reward": None if signal.score is None else float(signal.score),
            "weight": float(signal.weight),
            "status": signal.status,
            "failed": signal.failed,
            "blamed": signal.any_blamed,
        }
        for signal in bundle
    ]
    return {
        "reward": bundle.score,
        "failed": failed,
        "masked": failed and all(signal.masked for signal in bundle if signal.failed),
        "blamed": bundle.blamed,
        "vetoed": bundle.vetoed,
        "fallback": {"reward": filled.total, "vetoed": filled.vetoed} if failed else None,
        "stop": stop,
        "signals": signals,
        "feedback": feedback,
        "cost": bundle.cost,
    }


async def _explain(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):  # FastAPI's own reply would repeat the request, reference and all.
        first = error.errors()[0]
        if first["type"] == "json_invalid":
            return problem(HTTPException(400, f"The body is not JSON: {first['ctx']['error']} at {first['loc'][1]}."))
        if len(first["loc"]) == 1:
            return problem(HTTPException(400, "Send a JSON object, with Content-Type: application/json."))
        place = ".".join(map(str, first["loc"][1:]))
        return problem(HTTPException(422, f"{place:.100}: {first['msg']}. /openapi.json lists the fields."))
    return problem(error if isinstance(error, HTTPException) else HTTPException(422, str(error)))
