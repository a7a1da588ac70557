"""The JSON API."""

from functools import cache, partial

import flask
from flask.blueprints import BlueprintSetupState
from werkzeug.exceptions import MethodNotAllowed, NotFound

from onceward.app.application import Application
from onceward.http import as_json, problem
from onceward.web.access import Access
from onceward.web.api import calls, control, events, listings, runs
from onceward.web.api.openapi import document
from onceward.web.api.routing import StreamLimit, dispatch

OPERATIONS = [operation for module in (runs, listings, events, control, calls) for operation in module.operations]


def build(app: Application, access: Access) -> flask.Blueprint:
    blueprint = flask.Blueprint("api", __name__)
    streams = StreamLimit.from_settings()
    for operation in OPERATIONS:
        view = partial(dispatch, operation, app, access, streams)
        blueprint.add_url_rule(operation.rule, operation.name, view, methods=[operation.method])
    described = cache(partial(document, OPERATIONS))

    @blueprint.get("/v1/openapi.json")
    def openapi() -> flask.Response:
        root = flask.url_for(".openapi").removesuffix("/v1/openapi.json")
        return as_json(described() | {"servers": [{"url": root or "/"}]})

    @blueprint.get("/healthz")
    def health() -> flask.Response:
        try:
            app._now()
        except Exception as error:
            return problem(error)
        return as_json({"status": "ok"})

    blueprint.record(_handle_unmatched)
    return blueprint


def _handle_unmatched(state: BlueprintSetupState) -> None:
    """Answer unknown routes under /v1. They belong to no blueprint, and an error handler would replace the host's."""
    root = f"{(state.url_prefix or '').rstrip('/')}/v1/"

    @state.app.before_request
    def handle_unmatched() -> flask.Response | None:
        error = flask.request.routing_exception
        if not f"{flask.request.path}/".startswith(root):
            return None
        if isinstance(error, NotFound):
            return problem(NotFound(f"There is no such route. {root}openapi.json lists them."))
        return problem(error) if isinstance(error, MethodNotAllowed) else None
