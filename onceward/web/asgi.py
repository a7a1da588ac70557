"""The HTTP fronts as an ASGI app. A request borrows a thread; an event stream holds none while it waits."""

import asyncio
from collections.abc import Awaitable, Callable, Generator, MutableMapping
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any

import flask
from a2wsgi import WSGIMiddleware

from onceward.web.api.events import HANDED_OVER

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

_THREADS = 100  # With an Inngest server, each running step holds one.


class AsgiApp:
    def __init__(
        self,
        routes: flask.Blueprint,
        lifespan: Callable[[], AbstractAsyncContextManager[None]],
        work: Callable[[], None],
    ) -> None:
        self._site = flask.Flask("onceward", static_folder=None)
        self._site.register_blueprint(routes)
        self._lifespan, self._work = lifespan, work
        self._requests: Any = WSGIMiddleware(self._serve, workers=_THREADS)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await receive()
            async with self._lifespan():
                await send({"type": "lifespan.startup.complete"})
                await receive()
            return await send({"type": "lifespan.shutdown.complete"})

        async def keep_open(message: Message) -> None:
            await send({**message, "more_body": True} if streams and "body" in message else message)

        streams: list[Generator[str | float, None, None]] = []
        try:
            await self._requests({**scope, HANDED_OVER: streams}, receive, keep_open)
            for stream in streams:
                await _relay(stream, receive, send)
        finally:
            for stream in streams:
                with suppress(ValueError):  # A thread is still reading it, and drops it when it has.
                    stream.close()

    def _serve(self, environ: Any, start_response: Any) -> Any:
        self._work()  # A host that does not use the lifespan still gets an engine.
        if "CONTENT_LENGTH" not in environ:
            environ["wsgi.input_terminated"] = True  # Or a chunked body would be read as empty.
        return self._site(environ, start_response)


async def _relay(stream: Generator[str | float, None, None], receive: Receive, send: Send) -> None:
    async def until_gone() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    gone = asyncio.create_task(until_gone())
    try:
        while not gone.done() and (item := await asyncio.to_thread(next, stream, None)) is not None:
            if isinstance(item, str):
                await send({"type": "http.response.body", "body": item.encode(), "more_body": True})
            else:
                await asyncio.wait([gone], timeout=item)
        await send({"type": "http.response.body", "body": b""})
    finally:
        gone.cancel()
