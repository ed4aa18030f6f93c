"""The sender, against loopback listeners that answer with exactly the bytes that a test gives them."""

import asyncio
import gzip
import os
import pickle
import re
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
import zlib
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from shutil import which

import pytest
from yarl import URL

from llenvs import InputError
from llenvs.inference import http
from llenvs.inference.errors import FatalError, TransientError, UnreachableError
from llenvs.inference.http import Body, Route
from llenvs.runtime.bridge import run_sync
from llenvs.testing import JudgeServer

KEYS = {"Authorization": "Bearer secret-1", "X-Api-Key": "secret-2", "Content-Type": "application/json"}
OK = b"HTTP/1.1 200 OK\r\n"


def reply(content=b"fine", status=200, **headers):
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} X\r\n{lines}Content-Length: {len(content)}\r\n\r\n".encode() + content


class Listener(socketserver.ThreadingTCPServer):
    """Gives its `replies` in turn, and then the last again. A reply is bytes, or a function of the socket."""

    daemon_threads = True

    def __init__(self, *replies, tls=None, hang_up=False):
        super().__init__(("127.0.0.1", 0), None)
        self.replies, self.tls, self.hang_up = list(replies), tls, hang_up
        self.requests, self.connections, self.closed = [], 0, threading.Event()
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.url = f"{'https' if tls else 'http'}://{self.address}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def finish_request(self, client, _):
        self.connections += 1
        with suppress(OSError), self.tls.wrap_socket(client, server_side=True) if self.tls else client as client:
            self.converse(client)
        self.closed.set()

    def converse(self, client):
        with client.makefile("rb") as stream:
            while head := b"".join(iter(lambda: stream.readline().removeprefix(b"\r\n"), b"")).decode():
                length = re.search(r"Content-Length: (\d+)", head)
                self.requests.append((head, stream.read(int(length[1]) if length else 0)))
                answer = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
                answer(client) if callable(answer) else client.sendall(answer)
                if self.hang_up:
                    return


@pytest.fixture
def listen(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with ExitStack() as stack:

        def start(*replies, **options):
            listener = stack.enter_context(Listener(*replies, **options))
            stack.callback(listener.shutdown)
            return listener

        yield start


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """The file of a self-signed certificate for 127.0.0.1, in a hashed folder, and a server's context with it."""
    if not which("openssl"):
        pytest.skip("needs openssl")
    pem, key = tmp_path_factory.mktemp("trusted") / "own.pem", tmp_path_factory.mktemp("key") / "own.key"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", pem, *subject]
    subprocess.run(command, check=True, capture_output=True)
    subprocess.run(["openssl", "rehash", pem.parent], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem, key)
    return pem, context


def post(url, body=b"{}"):
    return run_sync(Route(URL(url), KEYS).request("POST", body))


def test_a_request_arrives_whole_and_its_connection_is_reused(listen):
    server = listen(reply(Retry_After=3))
    route, bodies = Route(URL(f"{server.url}/a b"), KEYS), [b"%d \xff" * 1_000_000, b"", b"{}"]
    for body in bodies:
        status, headers, content = run_sync(route.request("POST", body))
        assert (status, headers["retry-after"], content) == (200, "3", b"fine")
    run_sync(route.request("GET"))
    assert [body for _, body in server.requests] == [*bodies, b""] and server.connections == 1
    first, *lines = server.requests[2][0].splitlines()
    assert first == "POST /a%20b HTTP/1.1" and server.requests[3][0].startswith("GET /a%20b ")
    assert {f"Host: {server.address}", "Content-Length: 2", *map(": ".join, KEYS.items())} <= set(lines)
    assert len({line.split(":")[0].lower() for line in lines}) == len(lines)


def test_a_header_cannot_add_another():
    with pytest.raises(InputError, match="'X-Team' holds a line break") as caught:
        Route(URL("http://127.0.0.1:1"), {"X-Team": "secret\r\nX-Other: 1"})
    assert "secret" not in str(caught.value)


LONG = b"long " * 500_000


@pytest.mark.parametrize(
    "answer",
    [
        reply(LONG),
        reply(gzip.compress(LONG), Content_Encoding="gzip"),
        reply(zlib.compress(LONG), Content_Encoding="deflate"),
        OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\nl\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(LONG) - 1, LONG[1:]),
        OK + b"X-Name: \xe9\r\n\r\n" + LONG,
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 102 Processing\r\n\r\n" + reply(LONG),
    ],
    ids=["plain", "gzip", "deflate", "chunked", "until closed", "interim"],
)
def test_each_framing_of_a_reply(listen, answer):
    server = listen(answer, hang_up=True)
    status, _, content = post(server.url)
    assert (status, content == LONG) == (200, True) and "gzip" in server.requests[0][0]


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        (b"", UnreachableError, "No connection"),
        (OK + b"Conte", UnreachableError, "No connection"),
        (reply()[:-1], UnreachableError, "cut short"),
        (OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n", UnreachableError, "cut short"),
        (reply(b"no gzip", Content_Encoding="gzip"), UnreachableError, "cut short"),
        (b"SSH-2.0\r\n\r\n", TransientError, "bad response"),
        (OK + b"Content-Length: many\r\n\r\n", TransientError, "bad response"),
        (reply(status=307, Location="/again", Connection="close"), TransientError, "more than 10 times"),
        (reply(status=307, Location="file:///nowhere"), UnreachableError, "not HTTP"),
        (reply(status=307, Location="http://[broken"), UnreachableError, "not HTTP"),
    ],
)
def test_each_broken_reply_has_its_class(listen, answer, kind, words):
    with pytest.raises(kind, match=words) as caught:
        post(listen(answer, hang_up=True).url)
    assert type(caught.value) is kind and "secret" not in str(caught.value)


def test_a_request_on_a_lost_connection_is_not_sent_again_unasked(listen):
    server = listen(reply(), lambda client: client.shutdown(socket.SHUT_RDWR), reply())
    post(server.url)
    with pytest.raises(UnreachableError):
        post(server.url)
    assert len(server.requests) == 2 and post(server.url)[2] == b"fine"


@pytest.mark.parametrize(("queue_is_full", "words"), [(False, "No connection"), (True, "within 0.2 s")])
def test_a_body_that_got_no_connection_is_not_sent(listen, monkeypatch, queue_is_full, words):
    with socket.socket() as port, ExitStack() as stack:
        port.bind(("127.0.0.1", 0))
        if queue_is_full:
            monkeypatch.setattr(http, "CONNECT_TIMEOUT", 0.2)
            port.listen(0)
            stack.enter_context(socket.create_connection(port.getsockname()))
        with pytest.raises(UnreachableError, match=words):
            post(f"http://127.0.0.1:{port.getsockname()[1]}", body := Body(b"{}"))
    assert not body.sent


@pytest.mark.parametrize("so_far", [b"", reply(b"late")[:-2]])
def test_a_cancelled_call_closes_its_connection_so_that_the_server_stops(listen, so_far):
    server, body = listen(so_far, reply()), Body(b"{}")

    async def abandon():
        call = asyncio.create_task(Route(URL(server.url), KEYS).request("POST", body))
        while not server.requests:
            await asyncio.sleep(0.01)
        call.cancel()

    run_sync(abandon())
    assert server.closed.wait(60) and body.sent and post(server.url)[2] == b"fine"


@pytest.mark.parametrize(("status", "method", "body"), [(307, "POST", b"{}"), (308, "POST", b"{}"), (302, "GET", b"")])
def test_a_redirect_keeps_keys_on_its_server_and_takes_none_to_another(listen, status, method, body):
    other = listen(reply(b"there"))
    home = listen(reply(status=status, Location="/moved"), reply(status=status, Location=f"{other.url}/far"))
    assert post(home.url)[2] == b"there"
    (moved, _), (far, far_body) = home.requests[1], other.requests[0]
    assert moved.startswith(f"{method} /moved ") and "secret-1" in moved and "secret-2" in moved
    assert far.startswith(f"{method} /far ") and far_body == body and "secret" not in far and "application/json" in far


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy", "ALL_PROXY"])
def test_a_proxy_gets_its_password_and_no_proxy_passes_it_by(listen, monkeypatch, variable):
    server, proxy = listen(reply(b"direct")), listen(reply(b"proxied"))
    monkeypatch.setenv(variable, f"http://me:p%40ss@{proxy.address}")
    assert [post(f"{server.url}/chat")[2] for _ in "ab"] == [b"proxied"] * 2 and proxy.connections == 1
    for head, _ in proxy.requests:
        assert head.startswith(f"POST {server.url}/chat ") and b64encode(b"me:p@ss").decode() in head
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert post(server.url)[2] == b"direct" and "Proxy" not in server.requests[0][0]


def test_a_tunnel_hides_the_key_from_the_proxy_and_its_password_from_the_server(listen, monkeypatch, certificate):
    server = listen(reply(), tls=certificate[1], hang_up=True)

    def tunnel(client):
        with socket.create_connection(server.server_address) as far:
            client.sendall(OK + b"\r\n")
            while data := (ready := select.select([client, far], [], [])[0][0]).recv(65536):
                (far if ready is client else client).sendall(data)

    proxy = listen(reply(status=407), tunnel, hang_up=True)
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:password@{proxy.address}")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    with pytest.raises(TransientError, match="407") as caught:
        post(server.url)
    assert "password" not in str(caught.value) and post(f"{server.url}/chat")[2] == b"fine"
    (connect, _), (inside, _) = proxy.requests[1], server.requests[0]
    assert connect.startswith(f"CONNECT {server.address} ") and "Basic" in connect and "secret" not in connect
    assert inside.startswith("POST /chat ") and "secret-1" in inside and "Basic" not in inside


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "SSL_CERT_DIR"])
def test_a_certificate_is_trusted_only_while_a_variable_names_it(listen, monkeypatch, certificate, variable):
    pem, context = certificate
    server = listen(reply(), tls=context)
    with monkeypatch.context() as trusting:
        trusting.setenv(variable, str(pem if variable == "SSL_CERT_FILE" else pem.parent))
        assert post(server.url)[2] == b"fine"
        with pytest.raises(FatalError, match="mismatch"):
            post(server.url.replace("127.0.0.1", "localhost"))
    with pytest.raises(FatalError, match="Point SSL_CERT_FILE"):
        post(server.url)
    assert len(server.requests) == 1


def test_a_certificate_file_is_read_again_once_it_has_changed(listen, monkeypatch, certificate, tmp_path):
    server, bundle = listen(reply(), tls=certificate[1]), tmp_path / "bundle.pem"
    bundle.touch()
    monkeypatch.setenv("SSL_CERT_FILE", str(bundle))
    with pytest.raises(FatalError):
        post(server.url)
    bundle.write_bytes(certificate[0].read_bytes())
    assert post(server.url)[2] == b"fine"


def test_a_used_route_can_be_pickled(listen):
    route = Route(URL(listen(reply()).url), KEYS)
    run_sync(route.request("GET"))
    assert run_sync(pickle.loads(pickle.dumps(route)).request("GET"))[2] == b"fine"


def test_a_fork_has_its_own_connections_and_both_exit_quietly():
    script = """if True:
        import os, sys, threading, llenvs
        judge = llenvs.JudgeReward(llenvs.OpenAIBackend("m", base_url=sys.argv[1], max_retries=0), normalize=False)
        def check(tag):
            signals = judge.score_batch(["Q"] * 10, [f"{tag} #{score}#" for score in range(1, 11)])
            assert [signal.reward for signal in signals] == list(range(1, 11))
        check("before")
        if os.fork() == 0:
            sys.exit(check("child"))
        check("meanwhile")
        assert os.wait()[1] == 0
        check("after")
    """
    with JudgeServer(lambda prompt: f"[[{prompt.split('#')[1]}]]", latency=0.05) as server:
        done = subprocess.run([sys.executable, "-c", script, server.url], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr, len(server.requests)) == (0, b"", 40)


def test_replies_never_cross_between_calls_that_share_the_pool():
    async def ask(route, number):
        body = b'{"model": "m", "messages": [{"role": "user", "content": "<%d>"}]}' % number
        with suppress(TimeoutError):
            async with asyncio.timeout(0.002 if number % 3 == 0 else None):
                return b"<%d>" % number in (await route.request("POST", body))[2]
        return True

    with JudgeServer(lambda prompt: prompt, latency=0.002) as server, ThreadPoolExecutor(8) as pool:
        route = Route(URL(f"{server.url}/chat/completions"), {})
        assert all(pool.map(lambda number: run_sync(ask(route, number)), range(300)))
