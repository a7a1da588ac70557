"""The hosts that a connector may reach, and the pooled connections to them."""

import ipaddress
import re
import threading
from collections.abc import Collection
from urllib.request import getproxies, proxy_bypass

import httpx

from onceward.base.errors import ConfigurationError

_ENTRY = re.compile(r"(\*\.(?=.+\.))?([a-z0-9_-]+(?:\.[a-z0-9_-]+)*|\[[0-9a-f:]+\])(?::(\d{1,5}))?")
TIMEOUT = 30


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_secure(url: httpx.URL) -> bool:
    return bool(url.host) and (url.scheme == "https" or (url.scheme == "http" and is_loopback(url.host)))


def check_url(what: str, text: str) -> str:
    try:
        url = httpx.URL(text)
    except (httpx.InvalidURL, TypeError):
        url = httpx.URL()
    if not is_secure(url) or url.userinfo:
        raise ConfigurationError(f"{what} must be an https URL without a password; plain http is for loopback only.")
    return text


class Hosts:
    """The host of `base_url`, and `others`: each a name, a name and port, or `*.name` for one more label."""

    def __init__(self, base_url: str, others: Collection[str]) -> None:
        self._names = [httpx.URL(base_url).netloc.decode(), *([others] if isinstance(others, str) else others)]
        self._rules = []
        for name in self._names:
            if not (found := _ENTRY.fullmatch(str(name).lower())):
                raise ConfigurationError(
                    f"{name!r} is not a host. Write api.example.com, api.example.com:8443 or *.example.com."
                )
            self._rules.append((bool(found[1]), found[2].strip("[]"), int(found[3]) if found[3] else None))

    def __contains__(self, url: httpx.URL) -> bool:
        host, usual = url.raw_host.decode("ascii").lower(), 443 if url.scheme == "https" else 80
        return is_secure(url) and any(
            name == (host.partition(".")[2] if wild else host)
            and (port or usual) == (usual if url.port is None else url.port)
            for wild, name, port in self._rules
        )

    def __str__(self) -> str:
        return ", ".join(dict.fromkeys(self._names))


class SharedTransport(httpx.BaseTransport):
    """Pooled connections that outlive their clients, so a tool may close its client or leave it open."""

    def __init__(self) -> None:
        self._pools: dict[str | None, httpx.HTTPTransport] = {}
        self._lock = threading.Lock()

    def client(self) -> httpx.Client:
        return httpx.Client(transport=self, timeout=TIMEOUT, headers={"Accept": "application/json"})

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        proxy = _proxy_for(request.url.host)
        with self._lock:
            if proxy not in self._pools:
                self._pools[proxy] = httpx.HTTPTransport(proxy=proxy)
            pool = self._pools[proxy]
        return pool.handle_request(request)

    def close_pools(self) -> None:
        with self._lock:
            while self._pools:
                self._pools.popitem()[1].close()


def _proxy_for(host: str) -> str | None:
    """Return the proxy for a host. Loopback never gets one, since a request to it may be plain text."""
    if is_loopback(host) or proxy_bypass(host):
        return None
    proxy = getproxies().get("https") or getproxies().get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
