"""`/mcp`. Each request gets a server and an event loop of its own, so it works under any WSGI server and on Lambda."""

import asyncio
import re
from collections.abc import Callable

import flask
from werkzeug.exceptions import Forbidden, MethodNotAllowed, NotFound, Unauthorized, UnsupportedMediaType

from onceward.app.application import Application
from onceward.app.keyless import KeylessCaller
from onceward.base.errors import ConfigurationError
from onceward.base.extras import require_extra
from onceward.definitions.approval import Principal
from onceward.http import MAX_BODY, problem, read_body

_SECONDS = 20  # API Gateway gives up after 29.
_LOOPBACK = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")


def build_blueprint(app: Application, identify: Callable[[flask.Request], Principal | None]) -> flask.Blueprint:
    blueprint = flask.Blueprint("gateway", __name__)

    @blueprint.route("/mcp", methods=["GET", "POST", "DELETE"])
    def mcp() -> flask.Response:
        try:
            caller = _caller(app, identify(flask.request))
            return asyncio.run(_exchange(caller, list(flask.request.headers.items()), read_body()))
        except Exception as error:
            response = problem(error)
            if response.status_code == 401:
                response.headers.setdefault("WWW-Authenticate", 'Bearer realm="onceward"')
            return response

    return blueprint


def _caller(app: Application, principal: Principal | None) -> KeylessCaller:
    if principal is None:
        raise Unauthorized("Send `Authorization: Bearer TOKEN`. `onceward tokens create --scope start` makes a token.")
    principal.require("start")
    # Not compared with Host, which a page also chooses once it has pointed its own name at this machine.
    origin, own = flask.request.headers.get("Origin"), app._services.settings.public_url
    if origin and not _LOOPBACK.fullmatch(origin) and not f"{own}/".startswith(f"{origin}/"):
        raise Forbidden("A page may call this only from the site that ONCEWARD_PUBLIC_URL names.")
    if flask.request.method != "POST":
        raise MethodNotAllowed(["POST"], "This server keeps no session, and opens no stream.")
    # The host's `authenticate` may go by a cookie. Another site can have a browser send that, but not with this type.
    if flask.request.mimetype != "application/json":
        raise UnsupportedMediaType("Send `Content-Type: application/json`.")
    try:
        require_extra("mcp", "mcp", "Serving MCP")
        return KeylessCaller(app, principal.tenant, principal.actor)
    except ConfigurationError as error:
        raise NotFound(str(error)) from None


async def _exchange(caller: KeylessCaller, headers: list[tuple[str, str]], body: bytes) -> flask.Response:
    import httpx2
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

    from onceward.gateway.server import Gateway

    server = Gateway(caller, _SECONDS).server
    manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True, max_request_body_size=MAX_BODY)
    raw = [(name.encode("latin-1"), value.encode("latin-1", "replace")) for name, value in headers]
    request = httpx2.Request("POST", "http://onceward/mcp", headers=raw, content=body)
    async with manager.run():
        answer = await httpx2.ASGITransport(manager.handle_request).handle_async_request(request)
        return flask.Response(await answer.aread(), answer.status_code, {**answer.headers, "Cache-Control": "no-store"})
