"""Listening, and stopping without losing a request."""

import ipaddress
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

import uvicorn
from yarl import URL

from llenvs.core.log import LogSetting
from llenvs.errors import InputError, check_count
from llenvs.integrations.remote import TOKEN_VARIABLE, checked_token
from llenvs.integrations.rewarder import Rewarder, Source
from llenvs.integrations.server.app import create_app
from llenvs.integrations.server.openenv import OpenEnv
from llenvs.integrations.server.service import Service
from llenvs.runtime.bridge import run_sync
from llenvs.runtime.gc_tuning import less_frequent_gc
from llenvs.thinking import ThinkingFormat

BACKLOG = 8192
KEEP_ALIVE_SECONDS = 620
"""Longer than clients keep an idle connection, so that none is closed just as it is being reused."""


class RewardServer:
    """Listens from the moment that it is made. `run` serves until a signal; a `with` block serves in a thread.

    Blocking rewards run one call at a time in the thread that serves, so give a slow one `threads` or make it async.

    Args:
        source: A YAML config, an environment, or rewards.
        port: 0 picks a free one, which `url` gives.
        token: By default the environment's LLENVS_SERVER_TOKEN. Any host but loopback needs one. Every route but
            `/health` then asks for it.
        log: Records every judgment, and keeps the budget's spend across restarts.
        thinking: How the policy marks its thinking, for samples that do not say.
        group_size: For a group judge, the size of groups that do not state theirs.
        group_deadline: Seconds that a group's first response waits for the rest.
        max_body: Bytes in a request.
        max_queue: Samples waiting or being scored. Requests beyond it get a 429.
        openenv: Also serve the environments over OpenEnv's protocol.
        max_sessions: OpenEnv sessions that may be open at once.
        session_seconds: How long a session lasts after its latest reset.
    """

    def __init__(
        self,
        source: Source,
        *,
        host: str = "127.0.0.1",
        port: int = 8321,
        token: str | None = None,
        log: LogSetting = None,
        thinking: ThinkingFormat = "auto",
        group_size: int | None = None,
        group_deadline: float = 60.0,
        max_body: int = 16 * 2**20,
        max_queue: int = 32_768,
        openenv: bool = False,
        max_sessions: int = 4096,
        session_seconds: float = 3600.0,
    ) -> None:
        for name, count in (("max_body", max_body), ("max_queue", max_queue), ("max_sessions", max_sessions)):
            check_count(name, count)
        if group_size is not None and check_count("group_size", group_size) > max_queue:
            raise InputError(f"A group of {group_size} would never fit a queue of {max_queue}. Raise max_queue.")
        for name, seconds in (("group_deadline", group_deadline), ("session_seconds", session_seconds)):
            if not seconds > 0:
                raise InputError(f"{name} must be above 0 seconds, not {seconds!r}.")
        token = checked_token(token)
        family, address = _address(host, port, token)
        _allow_many_connections()
        self._service = Service(Rewarder(source, log=log, thinking=thinking), max_queue, group_size, group_deadline)
        sessions = OpenEnv(self._service, max_sessions, session_seconds) if openenv else None
        config = uvicorn.Config(
            create_app(self._service, token, max_body, sessions),
            access_log=False,  # A path may hold the token.
            log_config=None,
            lifespan="off",
            ws="websockets-sansio" if openenv else "none",
            ws_max_size=max_body,
            ws_per_message_deflate=False,
            ws_ping_timeout=None,  # A client's loop may be held up by its own generation. The session expires anyway.
            proxy_headers=False,
            backlog=BACKLOG,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
        )
        self._server = _Draining(config, self._service)
        try:
            self._socket = socket.create_server(address, family=family, backlog=BACKLOG)
        except OSError as error:
            reason = os.strerror(error.errno or 0)
            raise InputError(f"Cannot listen on {host}, port {port}: {reason}. Choose another --port.") from None
        # Connections inherit it. Without it, each reply's body would wait 40 ms for its headers to be acknowledged.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = str(URL.build(scheme="http", host=address[0], port=self._socket.getsockname()[1]))

    def run(self) -> None:
        """Serve until SIGTERM or Ctrl-C.

        The first signal closes the port, scores the groups that wait and finishes the requests under way. A second one
        does not wait.
        """
        # On the judges' own loop, which spares each request two changes of thread. Blocking rewards run in this one.
        with self._socket, self._stopped_by_signals(), less_frequent_gc(self._service.max_queue):
            run_sync(self._server.serve([self._socket]))

    def stop(self) -> None:
        self._server.force_exit, self._server.should_exit = self._server.should_exit, True

    def __enter__(self) -> Self:
        self._thread = threading.Thread(target=self.run, name="llenvs-server", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.should_exit = True
        self._thread.join()

    @contextmanager
    def _stopped_by_signals(self) -> Iterator[None]:
        handled = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, lambda *_: self.stop()) for number in handled}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


class _Draining(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service = service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.groups.close_all()
        await super().shutdown(sockets)


def _address(host: str, port: int, token: str | None) -> tuple[socket.AddressFamily, tuple[str, int]]:
    if not 0 <= port < 2**16:
        raise InputError(f"port must be from 0 to 65535, not {port!r}.")
    try:
        family, *_, (ip, *_) = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    except (OSError, UnicodeError):
        raise InputError(f"{host!r} is no address. Give one of this machine's, or 0.0.0.0 for all.") from None
    if token is None and not ipaddress.ip_address(ip).is_loopback:
        raise InputError(
            f"Anyone who can reach {host} could spend the judge's budget, so it needs a token."
            f" Run: export {TOKEN_VARIABLE}=$(openssl rand -hex 16)"
        )
    return family, (str(ip), port)


def _allow_many_connections() -> None:
    """Raise the limit on open files, usually 1,024, since OpenRLHF opens a connection for each sample."""
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):
            _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
