"""Operations that start and read runs and their files."""

import re
from datetime import datetime

import flask

from onceward.app.run import Run
from onceward.app.views import RunSummary, RunView, UploadUrl
from onceward.base.errors import InvalidInputError
from onceward.http import as_json
from onceward.web.api import responses, schemas
from onceward.web.api.routing import ApiOperations, Caller, idempotency_key, named_by
from onceward.web.uploads import OCTETS, download, uploaded_files

operations = ApiOperations()


@operations.add(
    "POST /v1/runs",
    "start",
    answers={201: RunSummary, 200: RunSummary},
    headers={
        "Idempotency-Key": "The same key gives the same run (200), and with other input or files a conflict (409).",
        "X-Requested-With": "Any value. A multipart request needs it unless it has a token.",
    },
    uploads=True,
)
def start_run(caller: Caller, body: schemas.StartBody) -> flask.Response:
    """Start a run, perhaps with files."""
    key, deadline = idempotency_key(), _deadline(body.deadline)
    with named_by("agent"):
        files = uploaded_files(caller.app, caller.tenant, [(each.path, each.digest) for each in body.uploads])
        run, fresh = caller.app._start(body.agent, body.input, key, caller.tenant, caller.actor, deadline, files)
    return _located(run, 201 if fresh else 200)


@operations.add("GET /v1/runs/{run_id}", "read")
def get_run(caller: Caller, run_id: str) -> RunView:
    """Read a run, with its output and open calls."""
    return caller.run(run_id).snapshot().view()


@operations.add(
    "POST /v1/runs/{run_id}/fork",
    "start",
    answers={201: RunSummary},
    headers={"Idempotency-Key": "The same key gives the same fork, and with another body a conflict (409)."},
)
def fork_run(caller: Caller, run_id: str, body: schemas.ForkBody) -> flask.Response:
    """Start a run from a point in another's history. It repeats none of that run's writes."""
    fork = caller.run(run_id).fork(
        hop=body.hop, message=body.message, model=body.model, actor=caller.actor, key=idempotency_key()
    )
    return _located(fork, 201)


def summary(run: Run) -> RunSummary:
    return run.snapshot().summary()


def _located(run: Run, status: int) -> flask.Response:
    response = as_json(summary(run).model_dump(), status)
    response.headers["Location"] = flask.url_for(".get_run", run_id=run.id)
    return response


def _deadline(given: str | float | None) -> str | float | datetime | None:
    if not (isinstance(given, str) and re.match(r"\d{4}-", given)):
        return given
    try:
        moment = datetime.fromisoformat(given.upper())
    except ValueError:
        moment = None
    if moment is None or not 2000 <= moment.year < 2200:
        raise InvalidInputError('deadline: Write a time like "2030-01-31T17:00:00Z", in the years 2000 to 2199.')
    return moment


@operations.add("POST /v1/uploads", "start")
def offer_upload(caller: Caller, body: schemas.UploadRequestBody) -> UploadUrl:
    """Get a URL to which to PUT a large file. A start can then name it by its digest."""
    return caller.app._files.upload_url(caller.tenant, body.digest, body.size)


@operations.add("GET /v1/runs/{run_id}/files", "read")
def list_files(caller: Caller, run_id: str, query: schemas.Paging) -> responses.FilePage:
    """List a run's files, by path."""
    found = [each for each in caller.run(run_id).files() if each.path > (query.cursor or "")]
    return responses.FilePage(
        items=[responses.FileResponse(**vars(each)) for each in found[: query.limit]],
        next_cursor=found[query.limit - 1].path if len(found) > query.limit else None,
    )


@operations.add(
    "GET /v1/runs/{run_id}/files/{path}",
    "read",
    answers={200: OCTETS, 303: None, 304: None},
    headers={"If-None-Match": "The file's ETag, which is its digest in quotes. If it is unchanged, the answer is 304."},
)
def get_file(caller: Caller, run_id: str, path: str) -> flask.Response:
    """Download a file. The slashes of its path need no escaping. A large one may be a redirect to the store."""
    return download(caller.app, caller.tenant, caller.run(run_id).snapshot().workspace(), path)
