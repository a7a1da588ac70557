"""An MCP server on the real SDK whose tools a test can change, in process or over HTTP behind a faulty network."""

import asyncio
import inspect
import json
import socket
import threading

import mcp_types as types
import uvicorn
from mcp.server import Server

from tests.support.loopback import HOST, eventually, free_port

ORDER = {
    "type": "object",
    "properties": {"item": {"type": "string"}, "count": {"type": "integer", "default": 1}, "note": {"type": "string"}},
    "required": ["item"],
    "additionalProperties": False,
}


def text(words, **fields):
    return types.CallToolResult(content=[types.TextContent(text=words)], **fields)


class Shop:
    def __init__(self):
        self.tools = {}
        self.orders = []
        self.keys = []
        self.listings = 0
        self.page_size = 100
        self.endless = False
        self.open = threading.Event()
        self.open.set()
        self.add("order", "Order an item from the supplier.", self.order, ORDER)
        self.add("stock", "Count how many of an item are in stock.", lambda item, **_: {"left": 7}, ORDER, read=True)

    def add(self, name, description, handler=lambda **_: "ok", schema=None, *, read=False):
        hints = types.ToolAnnotations(read_only_hint=read)
        schema = schema or {"type": "object"}
        self.tools[name] = (
            types.Tool(name=name, description=description, input_schema=schema, annotations=hints),
            handler,
        )

    def order(self, **arguments):
        self.orders.append(arguments)
        return {"order": len(self.orders)}

    def server(self):
        return Server("shop", on_list_tools=self._list, on_call_tool=self._call)

    async def _list(self, ctx, params):
        while not self.open.is_set():
            await asyncio.sleep(0.01)
        start = int(params.cursor) if params and params.cursor else 0
        self.listings += start == 0
        end = start + self.page_size
        tools = [tool for tool, _ in self.tools.values()]
        cursor = "1" if self.endless else str(end) if end < len(tools) else None
        return types.ListToolsResult(tools=tools[start:end], next_cursor=cursor)

    async def _call(self, ctx, params):
        self.keys.append((ctx.meta or {}).get("onceward/idempotency_key"))
        answer = self.tools[params.name][1](**params.arguments)
        answer = await answer if inspect.isawaitable(answer) else answer
        return answer if isinstance(answer, types.CallToolResult) else text(json.dumps(answer))


class HttpShop(Shop):
    """`faults` holds what happens to the next calls.

    That is an HTTP status, a status with its body, or "drop" to cut the line after the handler.
    """

    def __init__(self, sessions):
        super().__init__()
        self.sessions = sessions
        self.faults = []
        self.accepts = lambda authorization: True
        self.calls = []
        """The authorization and session of each call that arrived."""
        self.documents = {}
        """By path, JSON to serve in place of the SDK's answer."""
        self._port = free_port()
        self.url = f"http://{HOST}:{self._port}/mcp"
        self._running = None

    def application(self):
        return self.server().streamable_http_app()

    def start(self):
        self._app = self.application()
        config = uvicorn.Config(self._front, interface="asgi3", log_config=None, ws="none", timeout_graceful_shutdown=1)
        server, listener = uvicorn.Server(config), socket.create_server((HOST, self._port))
        thread = threading.Thread(target=self._serve, args=(server, listener), daemon=True)
        thread.start()
        eventually(lambda: server.started)
        self._running = server, thread
        return self

    def stop(self):
        if self._running:
            self._loop.call_soon_threadsafe(self._cut)
            server, thread = self._running
            server.should_exit = True
            thread.join()
            self._running = None

    def _serve(self, server, listener):
        with asyncio.Runner() as runner:
            self._loop, self._connections = runner.get_loop(), server.server_state.connections
            runner.run(server.serve([listener]))

    def _cut(self):
        for connection in list(self._connections):
            connection.transport.abort()

    async def _front(self, scope, receive, send):
        if document := self.documents.get(scope.get("path")):
            await send({"type": "http.response.start", "status": 200})
            return await send({"type": "http.response.body", "body": json.dumps(document).encode()})
        if scope.get("method") != "POST":
            return await self._app(scope, receive, send)
        headers = {name.decode(): value.decode() for name, value in scope["headers"]}
        parts = [await receive()]
        while parts[-1].get("more_body"):
            parts.append(await receive())
        method, fault = json.loads(b"".join(each["body"] for each in parts)).get("method"), None
        if not self.accepts(headers.get("authorization")):
            fault = 401
        elif method == "server/discover" and self.sessions:
            fault = 400  # As a server of the older protocol does.
        elif method == "tools/call":
            self.calls.append((headers.get("authorization"), headers.get("mcp-session-id")))
            fault = self.faults.pop(0) if self.faults else None
        if isinstance(fault, int | tuple):
            status, body = fault if isinstance(fault, tuple) else (fault, b"")
            await send({"type": "http.response.start", "status": status})
            return await send({"type": "http.response.body", "body": body})

        async def again():
            return parts.pop(0) if parts else await receive()

        async def drop(message):
            if b'"result"' in message.get("body", b""):
                self._cut()

        return await self._app(scope, again, drop if fault else send)
