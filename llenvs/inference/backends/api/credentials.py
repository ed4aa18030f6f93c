"""Which address a backend calls, and which key may go there."""

import importlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

from yarl import URL

from llenvs.errors import InputError
from llenvs.inference.http import PUBLIC_HEADERS

_version = cache(version)


@dataclass(frozen=True)
class Provider:
    """A provider's SDK and address. `path` is that of a chat request, and `resource` the SDK client's name for it."""

    sdk: str
    client_class: str
    default_url: str
    path: str
    resource: str
    key_variables: Sequence[str]
    versioned: bool = False
    """Whether a request must name the protocol's version, which only the SDK knows."""

    @property
    def home(self) -> str:
        """The address that the SDK would call."""
        return (os.environ.get(f"{self.sdk.upper()}_BASE_URL") or self.default_url).rstrip("/")

    def addresses(self, base_url: str | Sequence[str] | None) -> list[str]:
        given = [self.home] if base_url is None else [base_url] if isinstance(base_url, str) else base_url
        if not given:
            raise InputError("base_url is an empty list. Give at least one address.")
        urls = sorted({url.strip().rstrip("/") for url in given})
        for url in urls:
            try:
                parsed = URL(url)
            except ValueError:
                parsed = URL()
            if parsed.user or parsed.password or parsed.query:
                raise InputError("base_url may hold no user, password or query. Use api_key, or client=.")
            if parsed.scheme not in ("http", "https") or not parsed.host:
                shown = url.rpartition("@")[2].partition("?")[0]  # Without a scheme, a password is not found above.
                raise InputError(f"base_url must look like http://host:port/path, not {shown!r}.")
        return urls

    def key(self, url: str, api_key: str | None, api_key_env: str | None) -> str | None:
        """The key for `url`. The provider's own variables count only for the provider's own address."""
        if api_key and api_key_env:
            raise InputError("Give api_key or api_key_env, not both.")
        variables = [api_key_env] if api_key_env else self.key_variables if self._is_home(url) else []
        key = (api_key or next(filter(None, map(os.environ.get, variables)), "")).strip()
        if not key and api_key_env:
            name = api_key_env if api_key_env.isidentifier() and len(api_key_env) < 40 else "named by api_key_env"
            raise InputError(f"The environment variable {name} is not set. It should hold the key.")
        if not key and url == self.default_url:
            raise InputError(f"No API key. Set {variables[0]}, or give api_key, or a base_url for your own server.")
        if not (key.isascii() and key.isprintable()):
            raise InputError("The API key holds a character that no key has. Copy it again.")
        return key or None

    def client(self, url: str, api_key: str | None, api_key_env: str | None, http_client: Any = None) -> Any:
        """The SDK's client for `url`, with only the key and the headers that may go there."""
        client_class = getattr(sdk := importlib.import_module(self.sdk), self.client_class)
        key = self.key(url, api_key, api_key_env)
        headers = {} if key else {"Authorization": sdk.Omit()}
        if not self._is_home(url):  # Headers that the SDK takes from the environment are private, like the key.
            plain = client_class(base_url=url, api_key="none", http_client=_idle_http_client(self.sdk))
            headers = {name: sdk.Omit() for name in plain.default_headers if name.lower() not in PUBLIC_HEADERS}
            headers["Authorization"] = f"Bearer {key}" if key else sdk.Omit()
        return client_class(base_url=url, api_key=key or "none", default_headers=headers, http_client=http_client)

    def headers(self, url: str, api_key: str | None, api_key_env: str | None) -> dict[str, str]:
        """What the SDK would send, less its telemetry."""
        if not (self.versioned or self._is_home(url)):  # Importing the SDK takes most of a second.
            headers = dict.fromkeys(("Accept", "Content-Type"), "application/json")
            headers["User-Agent"] = f"{self.client_class}/Python {_version(self.sdk)}"
            key = self.key(url, api_key, api_key_env)
            return headers | ({"Authorization": f"Bearer {key}"} if key else {})
        client = self.client(url, api_key, api_key_env, _idle_http_client(self.sdk))
        headers = {**client.auth_headers, **client.default_headers}
        return {n: v for n, v in headers.items() if isinstance(v, str) and not n.lower().startswith("x-stainless")}

    def _is_home(self, url: str) -> bool:
        return url in (self.home, self.default_url)


@cache
def _idle_http_client(sdk: str) -> Any:
    """One HTTP client for all the SDK clients that are only asked for their headers. Making one takes 25 ms."""
    return importlib.import_module(sdk).DefaultHttpxClient()
