"""The page's server. It listens on loopback only, and under a secret path that no other site can know."""

import asyncio
import getpass
import hmac
import os
import secrets
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

from aiohttp import web
from pydantic import TypeAdapter, ValidationError

from llenvs.errors import InputError, LlenvsError
from llenvs.runtime.bridge import run_sync
from llenvs.text import to_json
from llenvs.viewer.listing import Query
from llenvs.viewer.page import build_page
from llenvs.viewer.reader import RunReader

LOOPBACK_NAMES = {"127.0.0.1", "localhost"}
REQUESTS = (
    *("version", "summary", "charts", "curves", "by_environment", "signs"),
    *("episode", "groups", "group", "to_label", "label", "free_scale"),
)
"""The reader's methods that the page calls by name."""
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Viewer:
    """Serves a run at `url` until it is closed. Use it in a `with` block.

    Scores: a failed judgment is counted, and is in no mean and no histogram. A blamed one is in both, with its worst
    score. The Failures table also counts earlier turns, and the judges inside a panel, cascade or gate. A signal with a
    negative weight is marked as a penalty, and agrees with the checker when it is high on wrong answers. The checker is
    the signal named `correctness`, and only its full score counts as right. Search looks in names, questions,
    responses, rationales and errors, and ignores the case of ASCII letters.

    Training: totals are also plotted by environment and by each label that has at most eight values, and a trainer's
    evaluations have their own curve. Past 300 steps, each point is the mean of several. A group is flat when two or
    more responses were scored and all earned the same. An advantage is a response's total less the mean of its group's
    scored responses. It comes from the logged totals, so it leaves out the trainer's other rewards and its filling of
    failed rows. Differences are not marked in responses of over 10,000 words, and a group of over 64 shows an even
    spread.

    Large logs: the page looks for news every two seconds, and pauses three times as long as the last reading took. A
    log of over 50,000 turns opens with figures from a sample of about 10,000, and the other tabs wait for the exact
    ones. Past 20,000 episodes, the signs of hacking are read from a sample of whole groups.

    Labels: the first label fixes the run's scale. "Change the scale" removes your labels after asking, and is refused
    once someone else has labelled the run. A label lapses if its episode is played again and gets another response. The
    store's `labels` table has `episode`, `rater`, `response`, `value`, `low`, `high` and `time`. Calibrating again
    against the same labels replaces the report, and one against other labels is kept beside it.

    Args:
        port: By default, any that is free.
        rater: Whose labels are given on the page. By default it is the user's login name.
    """

    def __init__(self, run: str | os.PathLike[str], *, port: int = 0, rater: str | None = None) -> None:
        self._reader = reader = RunReader(run, rater or getpass.getuser())
        methods = [getattr(reader, name) for name in REQUESTS]
        self._calls: dict[str, Callable[[bytes], Any]] = {
            "run": lambda _: reader.describe(),
            "episodes": lambda body: reader.episodes(Query.model_validate_json(body)),
            **{method.__name__: TypeAdapter(method).validate_json for method in methods},  # It checks, and then calls.
        }
        self._preloading = ThreadPoolExecutor(2)  # The overview is worked out while the browser opens.
        self._preloading.submit(reader.summary)
        self._preloading.submit(lambda: [reader.charts(name) for name in reader.describe()["environments"][:1]])
        self._secret, self._page = secrets.token_urlsafe(18), build_page()
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except (OSError, OverflowError):
            raise InputError(f"Cannot listen on port {port}. Choose another, or leave --port out.") from None
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/{self._secret}/"
        self._runner = run_sync(self._start(listener))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        run_sync(self._runner.cleanup())
        self._preloading.shutdown()
        self._reader.close()

    async def _start(self, listener: socket.socket) -> web.ServerRunner:
        runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=1)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        return runner

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        secret, slash, name = request.raw_path.partition("?")[0].removeprefix("/").partition("/")
        if not self._is_allowed(request, secret):
            return _reply("Open the whole address that `llenvs view` printed.", "text/plain", 403)
        if not slash:
            return web.Response(status=302, headers={**HEADERS, "Location": f"/{self._secret}/"})
        if not name and request.method in ("GET", "HEAD"):
            return _reply(self._page, "text/html")
        # No other site can send JSON without asking first, and that request is refused here.
        if name not in self._calls or request.method != "POST" or request.content_type != "application/json":
            return _reply("There is no such page.", "text/plain", 404)
        try:
            body = await request.read()
            return _reply(await asyncio.to_thread(lambda: to_json(self._calls[name](body))), "application/json")
        except ValidationError as error:
            return _reply(f"This request is malformed: {error.errors()[0]['msg']}.", "text/plain", 400)
        except LlenvsError as error:
            return _reply(str(error), "text/plain", 400)

    def _is_allowed(self, request: web.BaseRequest, secret: str) -> bool:
        """Whether a request is from our own page. The host's port is not checked, so that a tunnel works."""
        own = f"http://{request.host}"
        return (  # The host's name guards against DNS rebinding.
            hmac.compare_digest(secret.encode(errors="replace"), self._secret.encode())
            and request.host.partition(":")[0] in LOOPBACK_NAMES
            and request.headers.get("Origin", own) == own
        )


def _reply(text: str, content_type: str, status: int = 200) -> web.Response:
    return web.Response(
        body=text.encode(errors="replace"), status=status, content_type=content_type, charset="utf-8", headers=HEADERS
    )
