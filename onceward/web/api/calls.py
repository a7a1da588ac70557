"""Operations for outside callers of the open tools."""

from contextlib import suppress

import flask

from onceward.app.views import CallOutcome
from onceward.base.errors import InvalidInputError
from onceward.http import as_json
from onceward.web.api import schemas
from onceward.web.api.routing import ApiOperations, Caller, idempotency_key, named_by

operations = ApiOperations()


@operations.add(
    "POST /v1/calls",
    "start",
    answers={200: CallOutcome, 202: CallOutcome},
    headers={"Idempotency-Key": "Required. The same key gives the same call, or with other arguments a 409."},
)
def make_call(caller: Caller, body: schemas.CallBody) -> flask.Response:
    """Call an open tool. The answer is 200 once the call has its result, and until then 202."""
    if (key := idempotency_key()) is None:
        raise InvalidInputError("Send an Idempotency-Key, and the same one when you retry.")
    calls = caller.app._calls
    with named_by("tool"):
        run = calls.submit(body.tool, body.args, key=key, tenant=caller.tenant, actor=caller.actor)
    with suppress(TimeoutError):
        run.wait(body.wait)
    result = calls.result(run)
    response = as_json(result.view().model_dump(), 202 if result.status in ("waiting", "unknown") else 200)
    response.headers["Location"] = flask.url_for(".get_call", call_id=result.id)
    return response


@operations.add("GET /v1/calls/{call_id}", "read")
def get_call(caller: Caller, call_id: str) -> CallOutcome:
    """Read how a call of an open tool stands."""
    return caller.app._calls.by_id(call_id, caller.tenant, caller.actor).view()
