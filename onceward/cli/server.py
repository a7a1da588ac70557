"""The servers behind `dev` and `connect`. This module loads Flask, so commands import it only when they run."""

import copy
import errno
import hmac
import json
import logging
import os
import queue
import re
import socket
import threading
from collections.abc import Iterable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, cast
from urllib.parse import parse_qsl, urlsplit
from wsgiref.types import StartResponse, WSGIEnvironment

import flask
import httpx
from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser
from waitress.server import create_server
from waitress.task import ErrorTask

from onceward import ConfigurationError, Onceward, OncewardError
from onceward.base.redaction import explain, redact
from onceward.cli.output import warn
from onceward.http import MAX_BODY, PROBLEM_TYPE, problem_document
from onceward.web.console.middleware import TOKEN_COMMAND
from onceward.web.uploads import MAX_UPLOAD, MULTIPART

# With a real Inngest server each running step holds a thread, and so does each open stream.
_THREADS = 100
_UPLOAD_PATHS = re.compile(r"/v1/runs|/runs/new|(/v1)?/runs/[^/]+/steer")

_SWEEP_INTERVAL = 10
_SYNC_RETRY_INTERVAL = 1

_CONSENT_TIMEOUT = 600  # As long as `Connections.begin` keeps an authorization open.

REDIRECT_PATH = "/callback"


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError, UnicodeError) as error:
        code = getattr(error, "errno", None) or 0
        if code == errno.EADDRINUSE:
            raise ConfigurationError(
                f"Port {port} is taken, perhaps by another `onceward dev`. Choose one with --port; 0 picks a free one."
            ) from None
        cause = os.strerror(code) if code > 0 else "it is not an address of this machine"
        raise ConfigurationError(f"Cannot listen on {host!r:.80}, port {port}: {cause}.") from None


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _UploadLimitParser(HTTPRequestParser):
    """Raises the body limit for uploads only. Waitress has one limit, and reads a body before authentication."""

    path: str
    limit = MAX_BODY

    def parse_header(self, header_plus: bytes) -> None:
        super().parse_header(header_plus)
        if _UPLOAD_PATHS.fullmatch(self.path) and self.headers.get("CONTENT_TYPE", "").lower().startswith(MULTIPART):
            self.limit, self.adj = MAX_UPLOAD, copy.copy(self.adj)
            self.adj.max_request_body_size += MAX_UPLOAD - MAX_BODY


class _ProblemTask(ErrorTask):
    """Sends waitress's own errors as problem documents."""

    def execute(self) -> None:
        request = cast(Any, self.request)
        error = request.error
        detail = f"The body is larger than {request.limit:,} bytes." if error.code == 413 else str(error.body)
        body = json.dumps(problem_document(error.code, detail)).encode()
        self.status, self.content_length = f"{error.code} {error.reason}", len(body)
        self.response_headers = [*self.response_headers, ("Content-Type", PROBLEM_TYPE)]
        self.set_close_on_finish()
        self.write(body)


class _Channel(HTTPChannel):
    error_task_class = _ProblemTask
    parser_class = _UploadLimitParser


class DevServer:
    """Serves on threads that end with the process."""

    def __init__(self, app: Onceward, listener: socket.socket, *, token_command: str | None = None) -> None:
        """`token_command` is shown on the sign-in page, to a person who was given no sign-in link."""
        self._site = flask.Flask("onceward.dev", static_folder=None)
        self._site.config[TOKEN_COMMAND] = token_command
        self._site.register_blueprint(app.blueprint())
        self._changed = threading.Condition()
        self._working = 0
        self._draining = False
        server: Any = create_server(
            self._serve,
            sockets=[listener],
            threads=_THREADS,
            connection_limit=500,
            asyncore_use_poll=True,
            # Waitress takes in a whole body before the app sees any of it.
            max_request_body_size=MAX_BODY + 2**16,
            # Lets a stream notice that its reader has gone.
            channel_request_lookahead=1,
            ident="onceward",
        )
        server.channel_class = _Channel
        threading.Thread(target=server.run, name="onceward-http", daemon=True).start()

    def drain(self) -> None:
        """Refuse new requests, and wait for those at work. An open stream is not work: its reader resumes it."""
        with self._changed:
            self._draining = True
            self._changed.wait_for(lambda: not self._working)

    def _serve(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        with self._changed:
            if self._draining:
                start_response("503 Service Unavailable", [("Content-Type", PROBLEM_TYPE), ("Retry-After", "5")])
                return [json.dumps(problem_document(503, "The server is stopping.")).encode()]
            self._working += 1
        try:
            return self._site(environ, start_response)
        finally:
            with self._changed:
                self._working -= 1
                self._changed.notify_all()


def sync_and_sweep(app: Onceward, address: str, until: threading.Event) -> None:
    """Do for `onceward dev` what a deployment does for an app on an Inngest server.

    A dev server forgets its apps when it restarts, so the sync is repeated. Only a change is reported.
    """
    services = app._services
    syncs = services.own_client and not services.client.is_production
    if syncs and isinstance(log := services.client.logger, logging.Logger):
        # The SDK would log every failed try.
        log.addFilter(lambda record: "/fn/register" not in record.getMessage())
    last_message = None
    with httpx.Client(trust_env=False, timeout=15) as http:
        while not until.is_set():
            failure = (_sync(http, address) if syncs else None) or _sweep(app)
            message = failure or (f"Synced with Inngest at {services.client.api_origin}." if syncs else None)
            if message and message != last_message:
                warn(message, "yellow" if failure else "")
            last_message = message
            until.wait(_SYNC_RETRY_INTERVAL if failure and syncs else _SWEEP_INTERVAL)


def _sync(http: httpx.Client, address: str) -> str | None:
    try:
        reply = http.put(f"{address}/api/inngest")
        # The SDK answers 200 even when the server rejects the functions.
        if reply.status_code == 200 and reply.json().get("ok"):
            return None
        cause = redact(str(reply.json().get("message") or reply.text), 300)
    except (httpx.HTTPError, ValueError) as error:
        cause = explain(error)
    return f"Not synced with Inngest yet, so no run moves. Is `inngest dev` running? Still trying. Cause: {cause}"


def _sweep(app: Onceward) -> str | None:
    try:
        app.sweep()
    except Exception as error:
        return f"The sweep failed, and will be tried again: {explain(error)}"
    return None


def await_redirect(listener: socket.socket, consent_url: str) -> dict[str, str]:
    """The query of the first request that carries the `state` of `consent_url`. Any other is turned away."""
    state = dict(parse_qsl(urlsplit(consent_url).query))["state"].encode()
    answers: queue.Queue[dict[str, str]] = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path, _, text = self.path.partition("?")
            query = dict(parse_qsl(text))
            ours = path == REDIRECT_PATH and hmac.compare_digest(query.get("state", "").encode(), state)
            body = b"You can close this page, and go back to the terminal.\n" if ours else b"Not found.\n"
            try:
                self.send_response(200 if ours else 404)
                self.send_header("Content-Type", "text/plain")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)
            finally:
                if ours:
                    answers.put(query)

        def log_message(self, format: str, *args: object) -> None:
            """Log nothing, because the request line holds the authorization code."""

    with ThreadingHTTPServer(listener.getsockname(), Handler, bind_and_activate=False) as server:
        server.socket.close()
        server.socket = listener
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            return answers.get(timeout=_CONSENT_TIMEOUT)
        except queue.Empty:
            raise OncewardError("The browser did not come back in ten minutes. Run the command again.") from None
        finally:
            server.shutdown()
