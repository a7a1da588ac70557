"""Adds credentials to a tool's requests, and tracks which of those may have changed something."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import httpx

from onceward.base.errors import ConfigurationError, ConflictError, OncewardError, choices
from onceward.connectors.connector import Connector, Credential, IssuerError
from onceward.connectors.http import TIMEOUT, SharedTransport
from onceward.connectors.presets import ACCOUNT
from onceward.connectors.refresh import TokenRefresher
from onceward.connectors.registration import ImpliedOAuth, Registrations, connected_elsewhere
from onceward.definitions.context import Context
from onceward.definitions.effects import ToolError
from onceward.definitions.toolbox import CHANGES, RETURNED, ReconnectError, SetupError
from onceward.ledger.grants import Grants, Slot

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")


class PartialWriteError(OncewardError):
    """A write could not go on after a request that may have changed something, so its outcome is unknown."""


def _changes_of(ctx: Context) -> list[object]:
    """This attempt's requests that may have changed something. Outside the body of a write, none is kept."""
    changes: list[object] = ctx._scratch.get(CHANGES, [])
    return changes


@contextmanager
def _unknown_after_changes(ctx: Context) -> Iterator[None]:
    """Turn a ToolError, which claims no effect, into an unknown outcome once a request may have had one."""
    try:
        yield
    except ToolError as error:
        if _changes_of(ctx):
            raise PartialWriteError(f"An earlier request of this call may have taken effect. Then: {error}") from None
        raise


Authorize = Callable[[httpx.Request, dict[str, str] | None], dict[str, str]]
"""The headers for a request, given those that it was just refused with, if any."""


class AuthorizingTransport(httpx.BaseTransport):
    """Adds the token below the client, so that no object a tool can see holds it, and each redirect is checked."""

    def __init__(self, connector: Connector, ctx: Context, authorize: Authorize, network: httpx.BaseTransport) -> None:
        self._connector = connector
        self._ctx = ctx
        self._authorize = authorize
        self._network = network

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        headers = self._authorize(request, None)
        request.read()  # It may have to be sent twice.
        if response := self._send(request, headers, last=False):
            return response
        response = self._send(request, self._authorize(request, headers), last=True)
        assert response is not None
        return response

    def _send(self, request: httpx.Request, headers: dict[str, str], *, last: bool) -> httpx.Response | None:
        """Send the request. Returns None if the token was refused and a retry is left."""
        copy = httpx.Request(
            request.method, request.url, headers=request.headers, stream=request.stream, extensions=request.extensions
        )
        # A front end that serves many sites routes by Host, so that too must be the host which was checked.
        copy.headers.update(headers | {"Host": request.url.netloc.decode()})
        changes, this = _changes_of(self._ctx), object()
        if request.method not in _SAFE_METHODS:
            changes.append(this)
        response = self._network.handle_request(copy)
        answer = response if last else self._connector._unless_rejected(response)
        if (answer is None or answer.status_code == 401) and this in changes:
            changes.remove(this)
        if answer is None:
            response.close()
        return answer


class CredentialBroker:
    """What `ctx.connector` and MCP servers get their credentials from."""

    def __init__(
        self,
        connectors: Mapping[str, Connector],
        grants: Grants,
        refresher: TokenRefresher,
        registrations: Registrations,
        network: SharedTransport,
    ) -> None:
        self._registrations = registrations
        self._connectors = connectors
        self._grants = grants
        self._refresher = refresher
        self._network = network

    def ensure(self, connector: str, ctx: Context) -> None:
        with _as_tool_errors(connector, ctx):
            # A tool declared the connector, so a wrong name is the app's fault, which the model cannot fix.
            self._fresh(self._find(connector, SetupError), ctx)

    def client(self, connector: str, ctx: Context) -> httpx.Client:
        with _as_tool_errors(connector, ctx):
            found = self._find(connector)
            base_url = found.base_url
            if ACCOUNT in base_url:
                base_url = base_url.replace(ACCOUNT, self._fresh(found, ctx)[0].account or "")

        def authorize(request: httpx.Request, rejected: dict[str, str] | None) -> dict[str, str]:
            return self._headers(connector, ctx, request.method, request.url, rejected)

        transport = AuthorizingTransport(found, ctx, authorize, self._network)
        headers = {"Accept": "application/json"}
        return httpx.Client(base_url=base_url, transport=transport, timeout=TIMEOUT, headers=headers)

    def token(
        self, connector: str, ctx: Context, url: str, *, rejected: Mapping[str, str] | None = None
    ) -> dict[str, str]:
        try:
            target = httpx.URL(url)
        except httpx.InvalidURL:
            target = httpx.URL()
        return self._headers(connector, ctx, "", target, rejected)

    def is_connected(self, server: str, tenant: str) -> bool:
        implied = isinstance(self._connectors.get(server), ImpliedOAuth)
        return implied and self._grants.read(Slot(tenant, server, ""))[0].status != "missing"

    def challenge(self, server: str, ctx: Context) -> None:
        if not isinstance(connector := self._connectors.get(server), ImpliedOAuth):
            return
        try:
            self._registrations.discover(connector)
        except IssuerError as error:
            why = f"The MCP server {server!r} refused the credentials (HTTP 401), and OAuth cannot be used: {error}"
            raise ToolError(why, retry=error.source == "issuer") from None
        if not ctx.run_id:
            raise ReconnectError(f"{server} is not connected. Run `onceward connect {server}`.", server)
        self.ensure(server, ctx)
        raise ToolError(f"Nothing was done: {server} has only just been connected.", retry=True)

    def finish(self, run_id: str) -> None:
        self._refresher.finish(run_id)

    def _headers(
        self, name: str, ctx: Context, method: str, url: httpx.URL, rejected: Mapping[str, str] | None
    ) -> dict[str, str]:
        if ctx._scratch.get(RETURNED):
            raise ConflictError(f"Not sent: the call {ctx.call_id} has returned, and may since have been made again.")
        origin = f"{url.scheme}://{url.netloc.decode()}"
        with _as_tool_errors(name, ctx):
            connector = self._find(name)
            if url not in connector._hosts:
                raise ToolError(f"Not sent to {origin:.200}: {name} reaches only {connector._hosts}, over https.")
            credential, version = self._fresh(connector, ctx)
            if rejected is not None and connector._headers(credential).items() <= rejected.items():
                credential, _ = self._fresh(connector, ctx, spent=version)
        self._grants.record_use(_slot(connector, ctx), ctx.call_id or None, f"{method} {origin}".strip())
        return connector._headers(credential)

    def _fresh(self, connector: Connector, ctx: Context, spent: int | None = None) -> tuple[Credential, int]:
        slot = _slot(connector, ctx)
        fresh = self._refresher.fresh(connector, slot, run_id=ctx.run_id, by=ctx.call_id or None, spent=spent)
        if not connector._was_issued_for(fresh[0]):
            raise connected_elsewhere(connector)
        return fresh

    def _find(self, name: str, error: type[ToolError] = ToolError) -> Connector:
        if name not in self._connectors:
            raise error(f"There is no connector {name!r:.80}. {choices(str(name), self._connectors)}")
        return self._connectors[name]


def _slot(connector: Connector, ctx: Context) -> Slot:
    if connector.per_actor and ctx.actor is None:
        raise ToolError(f"{connector.name} acts for the person who started the run, and this one has no actor.")
    return Slot(ctx.tenant, connector.name, ctx.as_actor() if connector.per_actor else "")


@contextmanager
def _as_tool_errors(name: str, ctx: Context) -> Iterator[None]:
    with _unknown_after_changes(ctx):
        try:
            yield
        except ConfigurationError as error:
            raise SetupError(str(error)) from None
        except IssuerError as error:
            why = f"{name} could not be refreshed: {error}"
            if error.source == "client":
                raise SetupError(f"{why} Check its client id, secret and scopes.") from None
            # A tool's own back-off would spend its retries in four seconds, too soon for any outage to end.
            raise ToolError(why, retry_after=min(5 * 6 ** min(ctx.attempt - 1, 5), 900)) from None
