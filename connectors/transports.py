"""Serves an MCP server to another process: on standard input and output, or over HTTP on the loopback interface."""

import argparse
import hmac
import os
import socket
from typing import Any

import anyio
import uvicorn
from dotenv import load_dotenv
from mcp.server import Server
from mcp.server.stdio import stdio_server
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send


def serve(server: Server[Any], url_setting: str, token_setting: str, arguments: list[str] | None = None) -> None:
    """The command line of `python -m connectors.NAME`."""
    parser = argparse.ArgumentParser(prog=f"python -m connectors.{server.name}", description=__doc__)
    parser.add_argument("--http", type=int, metavar="PORT", help=f"needs {token_setting}; 0 takes any free port")
    port = parser.parse_args(arguments).http
    try:
        load_dotenv(".env", encoding="utf-8-sig")
    except ValueError:
        parser.error(".env is not UTF-8 text. Save it as UTF-8.")
    if port is None:
        _serve_stdio(server)
        return
    if not (token := os.environ.get(token_setting, "").strip()):
        parser.error(f"--http needs a bearer token. Set {token_setting} to a long random text, here and for the agent.")
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        parser.error(f"Port {port} cannot be used: {error}. Choose another.")
    with listener:
        print(f"{url_setting}=http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
        _serve_http(server, listener, token)


def _serve_stdio(server: Server[Any]) -> None:
    async def serve() -> None:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    anyio.run(serve)


def _serve_http(server: Server[Any], listener: socket.socket, token: str) -> None:
    """Serve over HTTP without sessions, so that a client does not notice a restart."""
    app = server.streamable_http_app(json_response=True, stateless_http=True)
    uvicorn.Server(uvicorn.Config(_guarded(app, token), log_level="warning", ws="none")).run([listener])


def _guarded(app: ASGIApp, token: str) -> ASGIApp:
    refusal = PlainTextResponse("Send this server's bearer token.", 401, {"WWW-Authenticate": "Bearer"})

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        allowed = scope["type"] == "lifespan" or _bears(Headers(scope=scope), token)
        await (app if allowed else refusal)(scope, receive, send)

    return guard


def _bears(headers: Headers, token: str) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), token.encode())
