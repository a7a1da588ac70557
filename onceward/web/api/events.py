"""A run's facts, as pages and as a stream."""

import json
import math
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

import flask

from onceward.app.run import Run
from onceward.base.errors import InvalidInputError, NotAllowedError, NotFoundError
from onceward.base.threads import time_left
from onceward.http import as_json
from onceward.telemetry.errors import report
from onceward.web.api import responses, schemas
from onceward.web.api.routing import ApiOperations, Caller
from onceward.web.uploads import redirect_to_store

operations = ApiOperations()

HANDED_OVER = "onceward.streams"
"""In an ASGI scope: a list for the stream that the server is to go on with, on its event loop."""

_PAGE = 100
_KEEP_ALIVE = 10
_PAUSE_RUNNING, _PAUSE_WAITING = 0.1, 0.4
_HEADERS = {"Cache-Control": "no-store, no-transform", "X-Accel-Buffering": "no", "X-Content-Type-Options": "nosniff"}


@operations.add("GET /v1/runs/{run_id}/facts", "read")
def list_facts(caller: Caller, run_id: str, query: schemas.FactRange) -> responses.FactPage:
    """Read a run's facts in order. Poll it to follow a run where streams are buffered."""
    return read_page(caller, caller.run(run_id), query.after, query.limit)


@operations.add("GET /v1/runs/{run_id}/facts/{seq}/value", "read", answers={200: "application/json", 303: None})
def get_fact_value(caller: Caller, run_id: str, seq: str) -> flask.Response:
    """Read the whole input, message, result or output that a fact holds, perhaps only as a preview."""
    run = caller.run(run_id)
    snapshot = run.snapshot()
    if not re.fullmatch("[0-9]{1,16}", seq):
        raise NotFoundError(f"{run_id} has facts 1 to {snapshot.last_seq}, and no fact {seq!r:.40}.")
    blob, name = snapshot.blob_of(int(seq)), f"{run_id}-{seq}.json"
    if blob and (redirect := redirect_to_store(caller.app, run.tenant, *blob, name, "application/json")):
        return redirect
    for value in snapshot.values(int(seq)).values():
        return as_json(value)
    raise NotFoundError(f"Fact {seq} of {run_id}, a {snapshot.entry(int(seq)).kind}, holds no value.")


def read_page(caller: Caller, run: Run, after: int, limit: int) -> responses.FactPage:
    """Read a page of facts from one snapshot, so that no fact can slip between the page and its `ended`."""
    snapshot = run.snapshot()
    items = [each.public() for each in snapshot.entries(after, limit)]
    last = items[-1].seq if items else after
    more = last < snapshot.last_seq
    page = responses.FactPage(
        items=items,
        next_after=last,
        more=more,
        ended=snapshot.ended and snapshot.caught_up and not more,
        status=snapshot.status,
        waiting_for=list(snapshot.reasons),
        draft="" if more or snapshot.status != "running" else snapshot.draft(),
    )
    caller.run(run.id)  # Authorized again after the read: a run becomes private before it holds anything private.
    return page


@operations.add(
    "GET /v1/runs/{run_id}/events",
    "read",
    answers={200: "text/event-stream", 204: None, 429: None},
    headers={"Last-Event-ID": "The `seq` of the last fact that you have. It wins over `after`."},
)
def follow_run(caller: Caller, run_id: str, query: schemas.Since) -> flask.Response:
    """Follow a run by the events `fact`, `status`, `draft` and `end`."""
    run, after = caller.run(run_id), query.after
    if resumed := flask.request.headers.get("Last-Event-ID"):
        if not re.fullmatch("[0-9]{1,15}", resumed):
            raise InvalidInputError("Last-Event-ID must be the id of an event of this stream: a whole number.")
        after = int(resumed)
        # Only this status stops an EventSource from reconnecting for ever.
        if read_page(caller, run, after, 0).ended:
            return flask.Response(status=204, headers=_HEADERS)
    gone = flask.request.environ.get("waitress.client_disconnected", lambda: False)
    stream = _stream(caller, run, after, gone)
    handed_over = flask.request.environ.get("asgi.scope", {}).get(HANDED_OVER)
    release = caller.streams.take(caller.principal, holds_thread=handed_over is None)
    if handed_over is not None:
        handed_over.append(_closing(stream, release))
        return flask.Response(iter([next(handed_over[0])]), headers=_HEADERS, mimetype="text/event-stream")
    response = flask.Response(_sleeping(stream), headers=_HEADERS, mimetype="text/event-stream")
    response.call_on_close(release)
    return response


def _sleeping(stream: Iterator[str | float]) -> Iterator[str]:
    for item in stream:
        if isinstance(item, str):
            yield item
        else:
            time.sleep(item)


def _closing(stream: Iterator[str | float], release: Callable[[], None]) -> Iterator[Any]:
    try:
        yield from stream
    finally:
        release()


def _stream(caller: Caller, run: Run, after: int, gone: Callable[[], bool]) -> Iterator[str | float]:
    """Yield text to send, and seconds to pause. If it stops before `end`, the reader reconnects and loses nothing."""
    # Lambda sends nothing until the stream has ended, so there each connection reads once.
    lifetime = caller.streams.lifetime if time_left() == math.inf else 0
    services = caller.app._services
    began = checked = time.monotonic()
    yield "retry: 1000\n\n"
    try:
        for events in _poll(caller, run, after):
            if events:
                yield events
            now = time.monotonic()
            if now - began >= lifetime or gone() or services.steps.draining or services.host_is_stopping:
                return
            if now - checked >= min(_KEEP_ALIVE, lifetime / 4):
                if not caller.still_valid():
                    return
                checked = now
                yield ": keep-alive\n\n"
    except NotAllowedError:
        return  # The run has become private. The reader gets a 403 when it reconnects.
    except Exception as error:
        report("The stream of %s broke off.", run.id, error=error, run_id=run.id)


def _poll(caller: Caller, run: Run, after: int) -> Iterator[str | float]:
    """The events of each read of the ledger, and pauses. Polling lets any process serve any run's stream."""
    sent, shown = None, ""
    while True:
        page = read_page(caller, run, after, _PAGE)
        after, status = page.next_after, {"status": page.status, "waiting_for": page.waiting_for}
        events = [f"id: {each.seq}\n{_event('fact', each.model_dump())}" for each in page.items]
        if page.ended:
            yield "".join([*events, _event("end", status)])
            return
        if not page.more and status != sent:
            events.append(_event("status", sent := status))
        if page.items:
            shown = ""
        if page.draft and page.draft != shown:
            append = bool(shown) and page.draft.startswith(shown)
            events.append(_event("draft", {"text": page.draft[len(shown) * append :], "append": append}))
            shown = page.draft
        yield "".join(events)
        if not page.more:
            yield _PAUSE_WAITING if page.status in ("waiting", "stuck") else _PAUSE_RUNNING


def _event(name: str, data: Any) -> str:
    # JSON in ASCII has no line break of any kind, so no text of a model's can forge an event.
    return f"event: {name}\ndata: {json.dumps(data, separators=(',', ':'))}\n\n"
