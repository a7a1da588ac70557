"""Declares the API's operations, and dispatches requests to them."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_type_hints

import flask
from pydantic import BaseModel, ValidationError
from werkzeug.exceptions import RequestEntityTooLarge, TooManyRequests, Unauthorized, UnsupportedMediaType

from onceward.app.application import Application
from onceward.app.approvals import ApprovalRequest
from onceward.app.run import Run
from onceward.app.settings import duration, setting
from onceward.base.errors import ConfigurationError, InvalidInputError, NotFoundError, choices, problems
from onceward.base.names import MAX_KEY
from onceward.definitions.approval import Principal
from onceward.http import MAX_BODY, as_json, parse_json, problem, query_parameters, read_body
from onceward.web.access import Access
from onceward.web.uploads import MAX_UPLOAD_FILES, MULTIPART, read_multipart, stated_limits

Handler = TypeVar("Handler", bound=Callable[..., BaseModel | flask.Response])


class StreamLimit:
    """Limits the open event streams, since each polls the ledger, and under WSGI holds a thread."""

    def __init__(self, most: int | None, lifetime: float) -> None:
        self.lifetime = lifetime
        self._most = most
        self._open: Counter[tuple[str, str]] = Counter()
        self._lock = threading.Lock()

    @classmethod
    def from_settings(cls) -> "StreamLimit":
        most = setting("ONCEWARD_MAX_STREAMS")
        if most and not re.fullmatch("[0-9]{1,6}", most):
            raise ConfigurationError(f"ONCEWARD_MAX_STREAMS is {most!r}. Give a whole number, or 0 for no streams.")
        return cls(int(most) if most else None, duration("ONCEWARD_STREAM_LIFETIME", 300))

    def take(self, principal: Principal, *, holds_thread: bool) -> Callable[[], None]:
        """Take a slot, and return the function that releases it. One actor gets at most half, so others get theirs."""
        who, most = (principal.tenant, principal.actor), self._most
        if most is None:
            most = 32 if holds_thread else 256
        with self._lock:
            if self._open.total() >= most or 2 * self._open[who] >= most:
                raise TooManyRequests("No more streams can be open. Close one, or poll the run's facts.", retry_after=5)
            self._open[who] += 1
        held = [who]

        def release() -> None:
            with self._lock:
                self._open -= Counter(held)
                held.clear()

        return release


@dataclass(frozen=True)
class Caller:
    """A handler's only source of actor and tenant."""

    app: Application
    principal: Principal
    streams: StreamLimit
    still_valid: Callable[[], bool]
    """For an answer that outlasts its request."""

    @property
    def actor(self) -> str:
        return self.principal.actor

    @property
    def tenant(self) -> str:
        return self.principal.tenant

    def run(self, run_id: str) -> Run:
        return self.app.run(run_id, tenant=self.tenant, viewer=self.actor)

    def approval(self, approval_id: str) -> ApprovalRequest:
        return self.app.approval(approval_id, tenant=self.tenant, viewer=self.actor)


@dataclass(frozen=True)
class ApiOperation:
    """One route. Routing, access, validation and the OpenAPI document all come from it.

    The handler takes a `Caller`, the path's parts, and optionally the models `body` and `query`.
    """

    method: str
    path: str
    scope: str
    handler: Callable[..., BaseModel | flask.Response]
    answers: Mapping[int, Any]
    """Each status of success, to a model, a media type, or None for no body."""
    body: type[BaseModel] | None
    query: type[BaseModel] | None
    headers: Mapping[str, str] = field(default_factory=dict)
    uploads: bool = False
    """The body may also come as multipart, with files."""

    @property
    def name(self) -> str:
        return self.handler.__name__

    @property
    def rule(self) -> str:
        return self.path.replace("{path}", "{path:path}").replace("{", "<").replace("}", ">")


class ApiOperations(list[ApiOperation]):
    def add(
        self,
        route: str,
        scope: str,
        *,
        answers: Mapping[int, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        uploads: bool = False,
    ) -> Callable[[Handler], Handler]:
        """`answers` defaults to 200 with the handler's return type."""

        def declare(handler: Handler) -> Handler:
            method, path = route.split()
            hints = get_type_hints(handler)
            success = answers or {200: hints["return"]}
            body, query = hints.get("body"), hints.get("query")
            self.append(ApiOperation(method, path, scope, handler, success, body, query, headers or {}, uploads))
            return handler

        return declare


@contextmanager
def named_by(parameter: str) -> Iterator[None]:
    """Turn NotFoundError into invalid input for `parameter`. A 404 is only for what the path names."""
    try:
        yield
    except NotFoundError as error:
        raise InvalidInputError(f"{parameter}: {error}") from None


def read_json_part() -> bytes:
    """Read the JSON of a multipart request. It is the part `run`, beside any number of parts `files`."""
    read_multipart()
    form, files = flask.request.form, flask.request.files
    # A part that was ignored would start the run without its file.
    if "files" in form:
        raise InvalidInputError("Each part `files` needs a filename, as curl sends for -F files=@sales.csv.")
    if unknown := sorted(map(str, {*form, *files} - {"run", "files"})):
        raise InvalidInputError(f"There is no part {unknown[0]!r:.80}. Send the JSON as `run`, and files as `files`.")
    given = [each.encode() for each in form.getlist("run")] + [each.read(MAX_BODY + 1) for each in files.getlist("run")]
    if len(given) != 1:
        raise InvalidInputError('Send one part `run`, with JSON such as {"agent": "analyst", "input": "Chart it"}.')
    if len(given[0]) > MAX_BODY:
        raise RequestEntityTooLarge(f"The part `run` is larger than {MAX_BODY:,} bytes.")
    return given[0]


def describe_parts(json_schema: dict[str, Any]) -> dict[str, Any]:
    """Describe a multipart body as an OpenAPI media type."""
    files = {
        "type": "array",
        "maxItems": MAX_UPLOAD_FILES,
        "items": {"type": "string", "format": "binary"},
        "description": f"At most {stated_limits()}. A part's filename is its path in the workspace.",
    }
    parts = {"run": json_schema, "files": files}
    return {
        "schema": {"type": "object", "properties": parts, "required": ["run"], "additionalProperties": False},
        "encoding": {"run": {"contentType": "application/json"}},
    }


def dispatch(
    operation: ApiOperation, app: Application, access: Access, streams: StreamLimit, /, **path: str
) -> flask.Response:
    # Caught here, because a host's handler for a status would win over a blueprint's for Exception.
    try:
        caller = _authenticate(operation, app, access, streams)
        given: dict[str, Any] = dict(path)
        query = _known_parameters(operation)
        if operation.query:
            given["query"] = _validate(operation.query, query, "query")
        if operation.body:
            body = read_json_part() if _is_upload(operation) else read_body()
            given["body"] = _validate(operation.body, parse_json(body) if body else {}, "body")
        answer = operation.handler(caller, **given)
        return as_json(answer.model_dump()) if isinstance(answer, BaseModel) else answer
    except Exception as error:
        response = problem(error)
        if response.status_code == 401:
            response.headers.setdefault("WWW-Authenticate", 'Bearer realm="onceward"')
        return response


def idempotency_key() -> str | None:
    if (key := flask.request.headers.get("Idempotency-Key")) is None:
        return None
    try:
        key = key.encode("latin-1").decode()  # So that it equals the same key given in Python or on the command line.
    except UnicodeError:
        raise InvalidInputError("Idempotency-Key must be UTF-8 text.") from None
    if not 0 < len(key) <= MAX_KEY:
        raise InvalidInputError(f"Idempotency-Key must have 1 to {MAX_KEY:,} characters.")
    return key


def _authenticate(operation: ApiOperation, app: Application, access: Access, streams: StreamLimit) -> Caller:
    request = flask.request
    holder = access.by_bearer(request)
    if (principal := holder or access.by_host(request)) is None:
        if "Authorization" in request.headers:
            raise Unauthorized("The token is unknown, expired or revoked, or is not sent as `Bearer TOKEN`.")
        raise Unauthorized("Send `Authorization: Bearer TOKEN`. `onceward tokens create` makes a token.")
    principal.require(operation.scope)
    # The host may go by a cookie. Another site can have a browser send that, but not with this content type.
    if holder is None and _is_upload(operation):
        # Any site's form can send multipart, but none can add a header.
        if not request.headers.get("X-Requested-With"):
            raise UnsupportedMediaType("Without a token, an upload needs the header `X-Requested-With: onceward`.")
    elif holder is None and operation.method != "GET" and request.mimetype != "application/json":
        raise UnsupportedMediaType("Send `Content-Type: application/json`, even with an empty body.")
    detached = flask.Request(request.environ, populate_request=False, shallow=True)
    return Caller(app, principal, streams, lambda: holder is None or access.by_bearer(detached) is not None)


def _known_parameters(operation: ApiOperation) -> dict[str, str]:
    """Read the query, and refuse unknown names: ignoring a misspelt filter would give a wrong answer."""
    query, known = query_parameters(), operation.query.model_fields if operation.query else {}
    for name in query:
        if name not in known:
            advice = choices(name, known) if known else "This route takes none."
            raise InvalidInputError(f"There is no query parameter {name!r:.80}. {advice}")
    return query


def _is_upload(operation: ApiOperation) -> bool:
    return operation.uploads and flask.request.mimetype == MULTIPART


def _validate(model: type[BaseModel], value: Any, what: str) -> BaseModel:
    if not isinstance(value, dict):
        raise InvalidInputError(f"The {what} must be a JSON object.")
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise InvalidInputError(f"The {what} is not valid: {problems(error)}.") from None
