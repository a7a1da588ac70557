"""Request bodies and error responses, for every HTTP front."""

import json
from http import HTTPStatus
from typing import Any

import flask
from werkzeug.exceptions import BadRequest, HTTPException, RequestEntityTooLarge

from onceward.app.listings import StillIndexingError
from onceward.base.errors import ConflictError, InvalidInputError, NotAllowedError, NotFoundError, OncewardError
from onceward.base.serialization import parse
from onceward.ledger.rows import is_run_id
from onceward.telemetry.errors import report

PROBLEM_TYPE = "application/problem+json"

_STATUSES: dict[type[OncewardError], int] = {
    InvalidInputError: 422,
    NotAllowedError: 403,
    NotFoundError: 404,
    ConflictError: 409,
}

MAX_BODY = 5 * 2**20


def is_callers_fault(error: Exception) -> bool:
    return isinstance(error, tuple(_STATUSES))


def classify(error: Exception) -> tuple[int, str]:
    """The status, and a message that is safe to show. What is not the caller's fault is logged and answered 503."""
    if isinstance(error, HTTPException):
        return error.code or 400, error.description or error.name
    if isinstance(error, StillIndexingError):
        return 503, str(error)
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return status, error.without_hint
    about = {"run_id": run_id} if is_run_id(run_id := (flask.request.view_args or {}).get("run_id", "")) else {}
    report("%s %s failed.", flask.request.method, flask.request.endpoint, error=error, **about)
    return 503, "The request could not be carried out just now; the server's log has the cause. Try again."


def problem_document(status: int, detail: str) -> dict[str, Any]:
    return {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": detail}


def problem(error: Exception) -> flask.Response:
    status, detail = classify(error)
    response = as_json(problem_document(status, detail), status, PROBLEM_TYPE)
    if isinstance(error, HTTPException):
        response.headers.extend((name, value) for name, value in error.get_headers() if name != "Content-Type")
    if status == 503:
        response.headers["Retry-After"] = "5"
    return response


def as_json(value: Any, status: int = 200, mimetype: str = "application/json") -> flask.Response:
    """A JSON response in ASCII and with its keys in their order, whatever the host app has set."""
    headers = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
    return flask.Response(json.dumps(value, separators=(",", ":")), status, headers, mimetype)


def read_body(limit: int = MAX_BODY) -> bytes:
    """The request's body. One whose declared length is too large is refused before any of it is read."""
    flask.request.max_content_length = limit + 1
    try:
        if (flask.request.content_length or 0) <= limit and len(body := flask.request.get_data()) <= limit:
            return body
    except RequestEntityTooLarge:
        pass
    raise RequestEntityTooLarge(f"The body is larger than {limit:,} bytes.")


def parse_json(body: bytes) -> Any:
    try:
        return parse(body.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise BadRequest("The body is not UTF-8 text.") from None
    except InvalidInputError as error:
        raise BadRequest(f"The body is not JSON that can be accepted: {error}.") from None


def query_parameters() -> dict[str, str]:
    for name, values in flask.request.args.lists():
        if values[1:]:
            raise InvalidInputError(f"The parameter {name!r:.80} is given more than once. Give one value.")
    return flask.request.args.to_dict()
