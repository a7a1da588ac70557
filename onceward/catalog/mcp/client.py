"""Sessions with MCP servers."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from typing import Any, cast

import anyio
from mcp import Client
from mcp_types import Tool

from onceward.base.errors import ConfigurationError, InvalidInputError
from onceward.base.redaction import scrub
from onceward.base.serialization import as_json, clip, plain
from onceward.catalog.mcp import transport
from onceward.catalog.mcp.config import MCPServer, expand, may_use_oauth
from onceward.catalog.mcp.transport import (
    ForgottenSessionError,
    HTTPOutcome,
    ProtocolRefusalError,
    UnauthorizedError,
    UnknownOutcomeError,
    exchange,
    over_http,
    over_stdio,
)
from onceward.definitions.context import Context
from onceward.definitions.effects import ToolError
from onceward.definitions.toolbox import Credentials

MAX_PAGES = 1000
MAX_TOOLS = 10_000
MAX_CHARACTERS = 32_000_000
MAX_NAME = 128
MAX_DESCRIPTION = 8000

Operation = Callable[[Client], Awaitable[Any]]

_START_SECONDS = 60  # npx may have a package to fetch.
_SHUTDOWN_SECONDS = 2

KEY_FIELD = "onceward/idempotency_key"
TENANT_FIELD = "onceward/tenant"

_LISTING_SECONDS = 90
_LATE_RESULT_SECONDS = 120
_IDLE_SECONDS = 600
_CLOSING_SECONDS = 10

_Owner = tuple[str, str | None] | None


async def list_tools(client: Client) -> list[dict[str, Any]]:
    """List all of a server's tools, or raise: a partial listing would make the other tools seem to be gone."""
    tools: dict[str, dict[str, Any]] = {}
    cursors: set[str] = set()
    cursor, size = None, 0
    while True:
        page = await client.list_tools(cursor=cursor)
        for tool in page.tools:
            if 0 < len(tool.name) <= MAX_NAME and tool.name.isprintable():
                size += len(as_json(tools.setdefault(tool.name, scrub(_described(tool)))))
        if len(tools) > MAX_TOOLS or size > MAX_CHARACTERS:
            raise ToolError(f"Its listing is over {MAX_TOOLS:,} tools or {MAX_CHARACTERS:,} characters.")
        if not (cursor := page.next_cursor):
            return [tools[name] for name in sorted(tools)]
        if cursor in cursors or len(cursors) >= MAX_PAGES:
            raise ToolError("The pages of its listing do not end.")
        cursors.add(cursor)


def _described(tool: Tool) -> dict[str, Any]:
    output = tool.output_schema or {}
    try:
        schema = plain(tool.input_schema)
    except InvalidInputError as error:
        schema = {"type": f"not JSON: {error}"}  # Fails as a schema, which spoils this tool and no other.
    properties = output.get("properties")
    return {
        "name": tool.name,
        "description": clip(tool.description or tool.title or "", MAX_DESCRIPTION),
        "schema": schema,
        "read_only": bool(tool.annotations and tool.annotations.read_only_hint),
        "wrapped": isinstance(properties, dict) and properties.keys() == {"result"},
        "passed_on": _passed_on(tool),
    }


def _passed_on(tool: Tool) -> Any:
    """Return the fields that only the gateway's clients use."""
    fields = {"title", "annotations", "output_schema", "icons"}
    try:
        return plain(tool.model_dump(include=fields, by_alias=True, exclude_none=True))
    except InvalidInputError:
        return {}


async def _refuse_questions(message: Any, call_next: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
    """Refuse a request for input on a new call, which has done nothing yet. After a first round it may have."""
    result = await call_next(message)
    asks = result.get("resultType") == "input_required" and result.get("inputRequests")
    if asks and not (message.params or {}).get("requestState"):
        raise ToolError("Nothing was done: the tool asks its client for more input, which Onceward cannot give.")
    return result


class Session:
    """One initialized connection to a server. Everything here runs on that server's event loop."""

    def __init__(self, server: MCPServer, authorization: dict[str, str]) -> None:
        self.authorization = authorization
        self.usable = True
        self.used_at = time.monotonic()
        self._server = server
        self._users = 0
        self._client: Client | None = None
        self._failure = ToolError(f"The connection to the MCP server {server.name!r} was closed.", retry=True)
        self._connect_ended = asyncio.Event()
        self._finished = asyncio.Event()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + _START_SECONDS)
        # The SDK's contexts must be entered and left by one task, which outlives the call that needed it first.
        self.task = asyncio.create_task(self._run())

    async def perform(self, operation: Operation, deadline: float, linger: float) -> Any:
        """Raises ToolError if the server cannot have acted, and UnknownOutcomeError if it may have.

        Nothing is sent after `deadline`, but an answer is awaited for `linger` seconds more.
        """
        self._users += 1
        try:
            client = await self._connected(deadline)
            exchange.set(seen := HTTPOutcome())
            try:
                with anyio.fail_after(deadline + linger - time.monotonic()):
                    return await operation(client)
            except ToolError:
                raise
            except Exception as error:
                fault = transport.request_error(self._server.name, error, seen)
                refused = isinstance(fault, transport.ProtocolRefusalError) or (
                    isinstance(fault, ToolError) and not fault.retry
                )
                # A server that is back may be another version, so HTTP starts afresh after any fault but a refusal.
                # A child that is silent may have hung, and would then answer no later call.
                if (self._server.url and (not refused or seen.status == 400)) or isinstance(error, TimeoutError):
                    self.usable = False
                raise fault from None
        finally:
            self._users -= 1
            self.used_at = time.monotonic()
            if not self.usable:
                self.retire()

    def retire(self) -> None:
        """Take no more calls, and end once those in flight have their answers."""
        self.usable = False
        if not self._users:
            self.end()

    def end(self) -> None:
        self.usable = False
        self._finished.set()
        self._scope.deadline = min(self._scope.deadline, anyio.current_time() + _SHUTDOWN_SECONDS * bool(self._client))

    async def _connected(self, deadline: float) -> Client:
        # Some time is kept back, so that a slow start is not mistaken for a write that got no answer.
        with anyio.move_on_after((deadline - time.monotonic()) * 0.8):
            await self._connect_ended.wait()
        if not self._connect_ended.is_set():
            raise ToolError(f"The MCP server {self._server.name!r} is not ready yet.", retry=True)
        if self._client is None or self._finished.is_set():
            raise self._failure
        return self._client

    async def _run(self) -> None:
        exchange.set(seen := HTTPOutcome())
        try:
            with self._scope:
                # Results are not checked: a write that happened must not look failed because its answer is odd.
                client = Client(self._target(), cache=None, validate_tool_results=False, middleware=[_refuse_questions])
                async with client as self._client:
                    self._scope.deadline = float("inf")
                    self._connect_ended.set()
                    await self._finished.wait()
            if self._client is None and not self._finished.is_set():
                raise TimeoutError
        except Exception as error:
            if not self._connect_ended.is_set():
                self._failure = transport.connect_error(self._server.name, error, seen)
        finally:
            self.usable, self._client = False, None
            self._connect_ended.set()

    def _target(self) -> Any:
        if self._server.url:
            return over_http(self._server, lambda: self.authorization)
        if self._server.command:
            return over_stdio(self._server, self.retire)
        return self._server.server if hasattr(self._server.server, "run") else self._server.server()


class ServerConnection:
    """A synchronous client of one server, whose sessions run on an event loop of their own.

    It is shared by every thread. With a connector, each tenant and actor has a session of their own.
    """

    def __init__(self, server: MCPServer, credentials: Callable[[], Credentials | None]) -> None:
        self._server = server
        self._credentials = credentials
        self._sessions: dict[_Owner, Session] = {}
        self._alive: set[Session] = set()
        self._closed = False
        self._lock = threading.Lock()
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name=f"onceward-mcp-{server.name}", daemon=True)
        self._thread.start()

    def tools(self, ctx: Context) -> list[dict[str, Any]]:
        try:
            return list(self._request(list_tools, ctx, _LISTING_SECONDS))
        except UnknownOutcomeError as error:
            raise ToolError(str(error), retry=True) from None

    def call(self, tool: str, arguments: dict[str, Any], ctx: Context, seconds: float, writes: bool) -> dict[str, Any]:
        """Call a tool, whose result may be an error. With no result, raises ToolError unless a write may have run."""

        async def call_tool(client: Client) -> dict[str, Any]:
            if ctx.interrupted.is_set():
                raise ToolError(f"Nothing was sent: {tool!r} was given up before its server was ready.", retry=True)
            fields = {KEY_FIELD: ctx.idempotency_key} if writes else {}
            meta = cast(Any, fields | {TENANT_FIELD: ctx.tenant} if self._server.trusted is True else fields or None)
            return (await client.call_tool(tool, arguments, meta=meta)).model_dump(by_alias=True, exclude_none=True)

        try:
            return dict(self._request(call_tool, ctx, seconds, _LATE_RESULT_SECONDS if writes else 0))
        except ProtocolRefusalError as error:
            return {"isError": True, "content": [{"type": "text", "text": str(error)}]}
        except UnknownOutcomeError as error:
            if writes:
                raise
            raise ToolError(str(error), retry=True) from None

    def begin_closing(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                self._loop.call_soon_threadsafe(self._closing.set)

    def close(self) -> None:
        self.begin_closing()
        self._thread.join(_CLOSING_SECONDS)

    def _request(self, operation: Operation, ctx: Context, seconds: float, linger: float = 0) -> Any:
        """Send a request. It is retried only after an answer which shows that nothing was done, once for each cause."""
        attempt = partial(self._attempt, operation, ctx, time.monotonic() + seconds, linger)
        headers = self._authorization(ctx, None)
        refreshed = reopened = False
        while True:
            try:
                return attempt(headers)
            except ForgottenSessionError:
                if reopened:
                    raise
                reopened = True
            except UnauthorizedError:
                if may_use_oauth(self._server) and (credentials := self._credentials()):
                    credentials.challenge(self._server.name, ctx)
                if refreshed or not self._server.connector:
                    raise
                headers, refreshed = self._authorization(ctx, headers), True

    def _authorization(self, ctx: Context, rejected: dict[str, str] | None) -> dict[str, str]:
        if not (connector := self._server.connector):
            return {}
        if (credentials := self._credentials()) is None:
            raise ToolError(f"There is no connector {connector!r}. Add it to Onceward(connectors=[...]).")
        try:
            return dict(credentials.token(connector, ctx, expand(self._server.url or ""), rejected=rejected))
        except ConfigurationError as error:
            raise ToolError(str(error)) from None

    def _attempt(
        self, operation: Operation, ctx: Context, deadline: float, linger: float, headers: dict[str, str]
    ) -> Any:
        owner = (ctx.tenant, ctx.actor) if self._server.connector else None
        with self._lock:
            if self._closed or time.monotonic() >= deadline:
                why = "the app is closing" if self._closed else "the time was up"
                raise ToolError(f"Nothing was sent to the MCP server {self._server.name!r}: {why}.", retry=True)
            work = self._perform(owner, headers, operation, deadline, linger)
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        except CancelledError:
            raise UnknownOutcomeError(f"The app closed before the MCP server {self._server.name!r} answered.") from None

    async def _perform(
        self, owner: _Owner, headers: dict[str, str], operation: Operation, deadline: float, linger: float
    ) -> Any:
        for other, session in list(self._sessions.items()):
            if other and session.used_at < time.monotonic() - _IDLE_SECONDS:
                session.retire()
            if not session.usable:
                del self._sessions[other]
        if owner not in self._sessions:
            fresh = self._sessions[owner] = Session(self._server, headers)
            self._alive.add(fresh)
            fresh.task.add_done_callback(lambda _: self._alive.discard(fresh))
        self._sessions[owner].authorization = headers
        return await self._sessions[owner].perform(operation, deadline, linger)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._until_closed())

    async def _until_closed(self) -> None:
        await self._closing.wait()
        for session in self._alive:
            session.end()
        with suppress(Exception):
            await asyncio.gather(*(session.task for session in self._alive))
