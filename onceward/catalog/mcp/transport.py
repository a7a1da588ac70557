"""Transports to MCP servers, and their failures, classified by whether the server can have acted."""

import os
import re
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import anyio
import httpx2
from mcp import StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError
from mcp_types import INVALID_PARAMS, METHOD_NOT_FOUND, URL_ELICITATION_REQUIRED

from onceward.base.errors import ConfigurationError, OncewardError
from onceward.base.redaction import explain, redact, scrub_log
from onceward.base.serialization import as_json
from onceward.catalog.mcp.config import MCPServer, expand, expand_all, keep_secrets_of
from onceward.definitions.effects import ToolError

_LONGEST_LINE = 2000
_PIECE = 2**16

_LARGEST_EVENT = 64 * 2**20
_SESSION_GONE = re.compile(rb"(?i)session[ _-]?id|(invalid|unknown|expired) session|session not found|not initialized")

_NOT_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
# No 5xx is among these: a proxy answers so when the server behind it dies halfway.
_REJECTED_STATUSES = (403, 404, 405, 406, 413, 415, 421, 431)


def redacted_stderr() -> TextIO:
    """Return a pipe for the child's stderr. Its relay ends once the child and the caller have both closed it."""
    source, sink = os.pipe()
    threading.Thread(target=_relay, args=(source,), name="onceward-stderr", daemon=True).start()
    return os.fdopen(sink, "w")


def _relay(source: int) -> None:
    with os.fdopen(source, encoding="utf-8", errors="replace") as pipe:
        begins = True
        while piece := pipe.readline(_PIECE):
            # The rest of a very long line is dropped: a secret cut in two would not be recognized.
            if begins:
                line = redact(scrub_log(piece.removesuffix("\n")), _LONGEST_LINE)
                with suppress(OSError):  # Unread, the pipe would fill and stop the child.
                    os.write(2, f"{line}\n".encode())
            begins = piece.endswith("\n")


@dataclass
class HTTPOutcome:
    """What became of the HTTP requests of one operation. The SDK drops their statuses."""

    accepted: bool = False
    status: int | None = None
    in_session: bool = False
    blames_session: bool = False
    retry_after: int | None = None


exchange: ContextVar[HTTPOutcome] = ContextVar("exchange")


@asynccontextmanager
async def over_stdio(server: MCPServer, ended: Callable[[], None]) -> AsyncIterator[Any]:
    """Start a child server. `ended` is called when its output ends, so that no write goes to a dead process."""
    keep_secrets_of(server)
    command = str(Path(text).expanduser()) if (text := expand(server.command or "")).startswith("~") else text
    parameters = StdioServerParameters(
        command=command,
        args=[expand(each) for each in server.args],
        env=expand_all(server.env),
        cwd=Path(expand(server.cwd)).expanduser() if server.cwd else None,
    )
    send, receive = anyio.create_memory_object_stream[Any](0)

    async def relay(source: Any) -> None:
        with send, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in source:
                await send.send(message)
            ended()

    with redacted_stderr() as log, send, receive:
        async with stdio_client(parameters, log) as (read, write), anyio.create_task_group() as tasks:
            tasks.start_soon(relay, read)
            yield receive, write
            tasks.cancel_scope.cancel()


@asynccontextmanager
async def over_http(server: MCPServer, authorization: Callable[[], dict[str, str]]) -> AsyncIterator[Any]:
    keep_secrets_of(server)
    url, fixed = expand(server.url or ""), expand_all(server.headers)
    if not url.lower().startswith(("http://", "https://")):
        raise ConfigurationError("Its url does not start with http:// or https://.")

    async def authorize(request: httpx2.Request) -> None:
        request.headers.update(authorization())

    async with (
        httpx2.AsyncClient(
            headers=fixed,
            timeout=httpx2.Timeout(None, connect=10, pool=10),
            event_hooks={"request": [authorize], "response": [_record_response]},
        ) as http,
        streamable_http_client(
            url, http_client=http, max_sse_event_size=_LARGEST_EVENT, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


async def _record_response(response: httpx2.Response) -> None:
    if response.request.method == "POST" and (seen := exchange.get(None)):
        wait = response.headers.get("retry-after", "")
        # The SDK may list the tools in the middle of a call. That this was accepted says nothing of the call.
        seen.accepted |= response.is_success and response.request.headers.get("mcp-method") != "tools/list"
        seen.status = response.status_code
        seen.in_session = "mcp-session-id" in response.request.headers
        seen.retry_after = min(int(wait), 3600) if wait.isdecimal() and len(wait) < 10 else None
        seen.blames_session = seen.status == 400 and bool(_SESSION_GONE.search(await response.aread()))


class UnauthorizedError(ToolError):
    pass


class ForgottenSessionError(ToolError):
    pass


class UnknownOutcomeError(OncewardError):
    """The request went out, and no answer says what it did."""


class ProtocolRefusalError(UnknownOutcomeError):
    """The server answered with a JSON-RPC error. A handler can raise one too, so it counts as the tool's error."""


def connect_error(name: str, error: BaseException, seen: HTTPOutcome) -> ToolError:
    error = _innermost(error)
    if seen.status == 401:
        return _unauthorized(name)
    if isinstance(error, ConfigurationError):
        return ToolError(f"The MCP server {name!r} cannot be reached. {error}")
    if isinstance(error, FileNotFoundError | PermissionError | NotADirectoryError):
        return ToolError(f"The MCP server {name!r} cannot be started: {explain(error)}. Check its command.")
    why = f"HTTP {seen.status}" if seen.status and seen.status >= 400 else _reason(error)
    return ToolError(f"The MCP server {name!r} cannot be reached: {why}.", retry=True, retry_after=seen.retry_after)


def request_error(name: str, error: BaseException, seen: HTTPOutcome) -> ToolError | UnknownOutcomeError:
    error = _innermost(error)
    who, why = f"The MCP server {name!r}", _reason(error)
    if isinstance(error, MCPError) and error.code == URL_ELICITATION_REQUIRED:
        where = redact(as_json(error.data), 1000)
        return ToolError(f"{who} did nothing, because a person must first visit a page: {why}. {where}")
    # A handler's "no such method" comes as a 404. The SDK words a 404 that has no such body as "Not Found".
    coded = isinstance(error, MCPError) and error.code in (INVALID_PARAMS, METHOD_NOT_FOUND)
    if coded and seen.status == 404 and not seen.in_session and why != "Not Found":
        return ProtocolRefusalError(why)
    # After a timeout, the recorded status may be that of the cancellation notice.
    if not seen.accepted and not isinstance(error, TimeoutError):
        if isinstance(error, ConnectionClosedError) and isinstance(error.__cause__, _NOT_SENT):
            return ToolError(f"{who} cannot be reached: {why}.", retry=True)
        if seen.status == 401:
            return _unauthorized(name)
        # The protocol says 404 for a session that is gone; many servers say 400.
        if seen.in_session and (seen.status == 404 or seen.blames_session):
            return ForgottenSessionError(f"{who} does not keep its session: {why}.", retry=True)
        if seen.status == 429:
            return ToolError(f"{who} is over its rate limit.", retry=True, retry_after=seen.retry_after)
        if seen.status in _REJECTED_STATUSES:
            return ToolError(f"{who} refused the request with HTTP {seen.status}: {why}.")
    if coded:
        return ProtocolRefusalError(why)
    status = f" (HTTP {seen.status})" if seen.status and seen.status >= 400 else ""
    return UnknownOutcomeError(f"{who} gave no result{status}: {why}.")


def _unauthorized(name: str) -> UnauthorizedError:
    return UnauthorizedError(f"The MCP server {name!r} refused the credentials (HTTP 401).")


def _innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _reason(error: BaseException) -> str:
    if isinstance(error, TimeoutError | RequestTimeoutError):
        return "it did not answer in time"
    if isinstance(error, ConnectionClosedError) and error.__cause__:
        error = error.__cause__
    return (redact(error.message, 1000) if isinstance(error, MCPError) else explain(error)).rstrip(".")
